"""Which cells of a text table are numbers, and which stand for no value."""

import math
import re
from collections.abc import Iterable

import numpy as np

from dimred_dask.sources.options import CsvOptions

_MISSING = ("", "NA", "N/A", "n/a", "na", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>")
_DIGITS_AND_SIGNS = re.compile(
    r"[-+−–(<>]?[\s$€£]*[-−]?[.,]?\d([\d.,;|'\u2019\s]|[;|\t,][-+]|[eE][-+]?\d)*[%$€£)-]?"
)
_DATE = re.compile(r"\d\d?\.\s?\d\d?\.\s?\d{2,4}|\d{4}\.\d\d?\.\d\d?")


def missing_marks(given: CsvOptions) -> tuple[str, ...]:
    return (*_MISSING, *(str(mark).strip() for mark in given.missing or ()))


def looks_numeric(cell: str) -> bool:
    """Also for numbers misspelled or in a local form, which must be reported and not dropped."""
    return number(cell) is not None or bool(
        _DIGITS_AND_SIGNS.fullmatch(cell) and not _DATE.fullmatch(cell)
    )


def numbers_in(cells: Iterable[str]) -> np.ndarray:
    return np.array([value for value in map(number, cells) if value is not None])


def number(cell: str) -> float | None:
    try:
        value = float(cell)
    except ValueError:
        return None
    return value if math.isfinite(value) and "_" not in cell else None
