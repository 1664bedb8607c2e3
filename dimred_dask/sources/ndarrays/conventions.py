"""The CF conventions of NetCDF and of xarray's Zarr: packed values, fill values and times."""

import re
from contextlib import suppress
from threading import Lock
from typing import Any

import numpy as np

from dimred_dask.sources.ndarrays.cube import Box, Cube

_GAP_MARKS = ("_FillValue", "missing_value")
_TIME_UNITS = re.compile(r"\w+ +since +-?\d+-\d")
_REAL_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")
_DECODING_TIMES = Lock()  # xarray swaps the process's warning filters meanwhile


class Decoded(Cube):
    """Gaps become NaN, and packed integers their values."""

    def __init__(self, cube: Cube, attributes: dict[str, Any]) -> None:
        self.cube, self.attributes = cube, attributes
        self.source, self.shape, self.grain = cube.source, cube.shape, cube.grain
        self.buffers, self.copies = cube.buffers, cube.copies + 1
        self.marks = _marks(attributes, cube.dtype)
        self.scale, self.offset = (
            np.ravel(attributes[name])[0] if name in attributes else None
            for name in ("scale_factor", "add_offset")
        )
        packing = [number for number in (self.scale, self.offset) if number is not None]
        self.dtype = np.result_type(np.float32, cube.dtype, *packing)

    def read(self, box: Box) -> np.ndarray:
        stored = self.cube.read(box)
        gaps = [stored == mark for mark in self.marks]
        if stored.dtype.kind == "i" and str(self.attributes.get("_Unsigned")).lower() == "true":
            stored = stored.view(f"u{stored.itemsize}")
        values = stored.astype(self.dtype, copy=not stored.flags.writeable)
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        for gap in gaps:
            if gap.any():
                np.copyto(values, np.nan, where=gap)
        return values

    def unpacked(self, copies: list[Any]) -> Cube:
        return Decoded(self.cube.unpacked(copies), self.attributes)


def decoded(cube: Cube, attributes: dict[str, Any]) -> Cube:
    if cube.dtype.kind not in "iuf":
        return cube
    coded = {"scale_factor", "add_offset", "_Unsigned"} & attributes.keys()
    return Decoded(cube, attributes) if coded or _marks(attributes, cube.dtype) else cube


def is_time(attributes: dict[str, Any]) -> bool:
    return bool(_TIME_UNITS.match(str(attributes.get("units"))))


def as_times(values: np.ndarray, attributes: dict[str, Any]) -> np.ndarray:
    """datetime64, or ISO text in a model's calendar, where February may have 30 days.

    The unit is microseconds, which reach any year, unless the times need nanoseconds.
    """
    import cftime

    calendar = str(attributes.get("calendar", "standard")).lower()
    units, known = attributes["units"], np.isfinite(values)
    if (count := re.match(r"(month|year)s? since (\d+)-(\d+)", units)) and calendar != "360_day":
        months = np.floor(values * (12 if count[1] == "year" else 1)).astype("m8[M]")
        return (np.datetime64(f"{int(count[2]):04}-{int(count[3]):02}") + months).astype("M8[us]")
    if units.startswith("nanoseconds"):
        with suppress(ValueError):  # a model's calendar, or a year before 1678 or after 2261
            return _in_nanoseconds(values, units, calendar)
        units, values = units.replace("nano", "micro"), values // 1000
    text = np.full(values.shape, None, dtype=object)
    text[known] = [moment.isoformat() for moment in cftime.num2date(values[known], units, calendar)]
    if calendar not in _REAL_CALENDARS:
        return text
    if len(set(text[known])) < len(np.unique(values[known])):  # microseconds merge some
        with suppress(ValueError):
            return _in_nanoseconds(values, units, calendar)
    return text.astype("M8[us]")


def _in_nanoseconds(values: np.ndarray, units: str, calendar: str) -> np.ndarray:
    """Only these go to xarray, since importing it would triple the time of a small job."""
    with _DECODING_TIMES:
        import xarray as xr

        coded = xr.Variable("time", values.ravel(), {"units": units, "calendar": calendar})
        fine = xr.coders.CFDatetimeCoder(use_cftime=False).decode(coded).values
    coarse = fine.astype("M8[us]")
    return (coarse if np.array_equal(coarse, fine, equal_nan=True) else fine).reshape(values.shape)


def _marks(attributes: dict[str, Any], dtype: np.dtype) -> list[Any]:
    given = (attributes[name] for name in _GAP_MARKS if attributes.get(name) is not None)
    marks = [mark for marks in given for mark in np.ravel(marks).astype(np.float64)]
    return list({dtype.type(m) if dtype.kind == "f" else m for m in marks if not np.isnan(m)})


def with_default_fill(attributes: dict[str, Any], dtype: np.dtype) -> dict[str, Any]:
    """NetCDF puts this number in float cells that were never written."""
    return {"_FillValue": 9.969209968386869e36, **attributes} if dtype.kind == "f" else attributes
