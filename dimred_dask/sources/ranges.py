"""`input.range`: which values lie between two bounds, both included."""

import re
from typing import Any

import numpy as np

from dimred_dask.errors import InputError

_ISO_DATE = re.compile(r"\d{4}(-\d\d(-\d\d([T ]\d\d(:\d\d(:\d\d(\.\d+)?)?)?)?)?)?")


def within(values: np.ndarray, bounds: tuple[Any, Any], name: str) -> np.ndarray:
    """A date stands for its whole year, month or day. A bound of None is open."""
    keep = np.ones(values.shape, dtype=bool)
    for bound, is_upper in zip(bounds, (False, True), strict=True):
        if bound is not None:
            keep &= _compare(values, bound, is_upper, name)
    return keep


def within_longitudes(values: np.ndarray, bounds: tuple[Any, Any], name: str) -> np.ndarray:
    """Eastwards from the first bound to the second, whether either runs from -180 or from 0."""
    if not all(isinstance(bound, int | float) for bound in bounds):
        return within(values, bounds, name)
    west, east = bounds
    east = east if east >= west else west + (east - west) % 360
    # The bounds are turned and not the values, so that a cell on a bound stays on it.
    turned = ((round(west + turn, 10), round(east + turn, 10)) for turn in range(-720, 721, 360))
    return np.asarray(np.any([within(values, ends, name) for ends in turned], axis=0))


def _compare(values: np.ndarray, bound: Any, is_upper: bool, name: str) -> np.ndarray:
    if values.dtype.kind in "biuf":
        if isinstance(bound, str):
            raise InputError(f"input.range: {name} holds numbers, so {bound!r} cannot bound it.")
        return values <= bound if is_upper else values >= bound
    date = f"{bound:04}" if isinstance(bound, int) else str(bound).replace(" ", "T")
    if not _ISO_DATE.fullmatch(date):
        raise InputError(
            f"input.range: {name} holds dates or text, and {bound!r} is not a date. "
            "Write dates as 1981, 1981-06 or 1981-06-30."
        )
    if values.dtype.kind == "M":
        try:
            moment = np.datetime64(date)
        except ValueError as error:
            raise InputError(f"input.range of {name}: {error}.") from None
        whole_units = values.astype(moment.dtype)
        return whole_units <= moment if is_upper else whole_units >= moment
    known = np.not_equal(values, None)  # type: ignore[call-overload]
    for text in values[known].tolist():
        if not _ISO_DATE.match(text) or text[4:5] not in ("", "-"):
            raise InputError(
                f"input.range: {name} holds {text!r}, which is neither a number nor a date "
                "written as 1981-06-30."
            )
    starts = np.strings.replace(values.astype(f"U{len(date)}"), " ", "T")
    padded = np.strings.add(starts, "~" * (not is_upper))  # 1981 is not before 1981-01
    return known & (starts <= date if is_upper else (starts >= date) | (padded >= date))
