"""Types of parameters. They are checked by pydantic, for estimators and configs alike."""

from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator


def _check_components(value: Any) -> int | float | str:
    if value is None or (isinstance(value, str) and value.lower() == "all"):
        return "all"
    if isinstance(value, float) and value == 1:
        raise ValueError("1.0 is ambiguous: write 1 for one component, or all for all of them")
    if isinstance(value, float) and 0 < value < 1:
        return value
    if isinstance(value, int) and not isinstance(value, bool) and value >= 1:
        return value
    raise ValueError("must be a whole number from 1, a variance share between 0 and 1, or all")


Count = Annotated[int, Field(ge=1, strict=True)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Seed = Annotated[int, Field(ge=0, strict=True)]
Components = Annotated[
    int | float | str,
    PlainValidator(
        _check_components,
        json_schema_input_type=Count | Annotated[float, Field(gt=0, lt=1)] | Literal["all"],
    ),
]
