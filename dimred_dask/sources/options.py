"""The `input` section of a config, which is also the arguments of `open_dataset`."""

import codecs
import os
from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    ValidationError,
    model_validator,
)

from dimred_dask.errors import InputError, first_refusal
from dimred_dask.store.secrets import redact


def _plain(value: Any) -> Any:
    """What a Python caller hands over, as YAML would have given it."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, date):
        return value.isoformat().removesuffix("T00:00:00")
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return _plain(value.tolist()) if hasattr(value, "tolist") else value


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else _plain(value)


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError("this is not an encoding; try utf-8, cp1252 or utf-16") from None


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give the sum that each row is scaled to, such as 1e4, or l2")
    return _lower(value)


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


AnyCase = BeforeValidator(_lower)
Plain = BeforeValidator(_plain)
Text = Annotated[str, Field(min_length=1)]
Paths = Annotated[Text | Annotated[list[Text], Field(min_length=1)], Plain]
Waiver = Literal["absent_chunks", "repeated_samples", "mixed_units", "empty_features"]
Name = StrictInt | str
Bound = StrictInt | float | str | None


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Elsewhere(_Section):
    """An array or a column in another file."""

    path: Paths
    variable: Name | None = None

    def __str__(self) -> str:
        return ", ".join(map(redact, listed(self.path)))


class CsvOptions(_Section):
    """Overrides for what the reader detects."""

    delimiter: Annotated[str, Field(min_length=1, max_length=4)] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    header: bool | None = None
    skip: Annotated[int, Field(ge=0)] | None = None
    quote: Annotated[str, Field(pattern=r"^[!-~]?$")] | None = None
    missing: Annotated[list[StrictInt | float | str] | None, BeforeValidator(listed)] = None

    @property
    def quote_mark(self) -> str:
        """Empty if cells are never quoted."""
        return '"' if self.quote is None else self.quote


class InputOptions(_Section):
    """None stands for a key that is not set: the default, or what a fitted model says."""

    path: Paths
    variable: str | None = None
    columns: Annotated[list[StrictBool] | list[Name] | str | Elsewhere | None, Plain] = None
    exclude: Annotated[list[Name] | None, BeforeValidator(listed)] = None
    ids: Name | Elsewhere | None = None
    labels: Name | Elsewhere | None = None
    unlabelled: Annotated[StrictBool | StrictInt | float | str | None, Plain] = None
    weights: Name | Elsewhere | None = None
    sample_dims: Annotated[
        Annotated[list[Name], Field(min_length=1)] | None, BeforeValidator(listed)
    ] = None
    range: dict[Name, Annotated[tuple[Bound, Bound], Plain]] | None = None
    normalize: Annotated[
        Literal["l2"] | Annotated[float, Field(gt=0, allow_inf_nan=False)] | None,
        BeforeValidator(_not_a_switch),
    ] = None
    log1p: bool | None = None
    feature_weights: Annotated[list[float] | str | Elsewhere | None, Plain] = None
    missing: Annotated[Literal["error", "drop", "mean"] | None, AnyCase] = None
    valid_range: Annotated[Literal["packed", "unpacked"] | None, AnyCase] = None
    allow: Annotated[list[Annotated[Waiver, AnyCase]] | None, BeforeValidator(listed)] = None
    csv: CsvOptions | None = None
    storage_options: Annotated[dict[str, Any] | None, Field(repr=False)] = None

    @model_validator(mode="after")
    def _one_way_to_select(self) -> Self:
        if self.columns is not None and self.exclude is not None:
            raise ValueError("give `columns` or `exclude`, not both")
        return self

    def allows(self, check: Waiver) -> bool:
        return check in (self.allow or ())

    @property
    def has_rows_elsewhere(self) -> bool:
        """Ids, labels or weights have a file of their own, and go with the rows by position."""
        return any(isinstance(given, Elsewhere) for given in (self.ids, self.labels, self.weights))

    @property
    def paths(self) -> list[str]:
        """All that the job reads: `path`, then the files of ids, labels and the like."""
        given = [self.path, *(value.path for _, value in self if isinstance(value, Elsewhere))]
        return [path for paths in given for path in listed(paths)]

    @property
    def for_model(self) -> dict[str, Any]:
        """What chose the features and their weights, less any path: a URL may hold a login."""
        given = {key: getattr(self, key) for key in ("columns", "exclude", "feature_weights")}
        return {
            key: "{path: ...}" if isinstance(value, Elsewhere) else value
            for key, value in given.items()
            if value is not None
        }

    @classmethod
    def parse(cls, given: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            key, reason = first_refusal(error)
            if key and key not in cls.model_fields:
                reason = f"no such option; there are {', '.join(cls.model_fields)}"
            raise InputError(f"input{'.' * bool(key)}{key}: {reason}.") from None
