"""The CF conventions of NetCDF and of xarray's Zarr: packed values, gaps and times."""

import re
from contextlib import suppress
from threading import Lock
from typing import Any

import numpy as np

from dimred_dask.errors import InputError
from dimred_dask.sources.ndarrays.cube import Box, Cube

_GAP_MARKS = ("_FillValue", "missing_value")
DEFAULT_FILL = "netcdf_default_fill"
"""An attribute that we give to each variable of a NetCDF file; None unless it holds integers."""
_INTEGER_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
}
"""Bytes have too few values to spare one."""
_PACKING = ("scale_factor", "add_offset")
_TIME_UNITS = re.compile(r"\w+ +since +-?\d+-\d")
_REAL_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")
_DECODING_TIMES = Lock()  # xarray swaps the process's warning filters meanwhile


class Decoded(Cube):
    """Gaps become NaN, and packed integers their values."""

    def __init__(
        self, cube: Cube, attributes: dict[str, Any], strict: bool, units: str | None
    ) -> None:
        self.cube, self.attributes, self.strict, self.units = cube, attributes, strict, units
        self.source, self.shape, self.grain = cube.source, cube.shape, cube.grain
        self.buffers, self.copies = cube.buffers, cube.copies + 1
        self.scale, self.offset = (
            next(iter(_numbers(attributes.get(name))), None) for name in _PACKING
        )
        packing = [number for number in (self.scale, self.offset) if number is not None]
        self.dtype = np.result_type(np.float32, cube.dtype, *packing)
        unsigned = cube.dtype.kind == "i" and str(attributes.get("_Unsigned")).lower() == "true"
        self.stored = np.dtype(f"u{cube.dtype.itemsize}") if unsigned else cube.dtype
        self.marks = _marks(attributes, cube.dtype)
        self.ranges = self._valid_ranges() if strict else []
        if strict and not unsigned and (fill := attributes.get(DEFAULT_FILL)):
            self.marks.append(fill)

    def read(self, box: Box) -> np.ndarray:
        stored = self.cube.read(box)
        gaps = [stored == mark for mark in self.marks]
        stored = stored.view(self.stored)
        outside = [(stored < low) | (stored > high) for low, high in self.ranges]
        if len(outside) > 1 and (doubtful := outside[0] != outside[1]).any():
            self._refuse(stored[doubtful & ~np.any(gaps, axis=0)])
        gaps += outside[:1]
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
        return Decoded(self.cube.unpacked(copies), self.attributes, self.strict, self.units)

    def _valid_ranges(self) -> list[tuple[Any, Any]]:
        """In stored numbers: none, one, or two if the attributes can be read both ways."""
        given = [*np.ravel(self.attributes.get("valid_range", ()))]
        if len(given) != 2 or (self.units != "unpacked" and None in map(self._as_stored, given)):
            given = [self.attributes.get(name) for name in ("valid_min", "valid_max")]
        if self.units == "unpacked" and (unpacked := self._packed(given)):
            return [unpacked]
        # As in netCDF4, a bound that the stored type cannot hold is ignored.
        low, high = bounds = [self._as_stored(bound) for bound in given]
        if low is None and high is None:
            return []
        ranges = [(-np.inf if low is None else low, np.inf if high is None else high)]
        given = [None if ours is None else own for own, ours in zip(given, bounds, strict=True)]
        are_floats = any(np.asarray(bound).dtype.kind == "f" for bound in given)
        if not self.units and are_floats and (other := self._packed(given)):
            limits = np.iinfo(self.stored)
            if all(limits.min - 1 <= end <= limits.max + 1 or np.isinf(end) for end in other):
                ranges.append(other)
        return ranges

    def _packed(self, given: list[Any]) -> tuple[float, float] | None:
        """The stored integers that bounds in unpacked units stand for."""
        if self.stored.kind == "f" or (self.scale is None and self.offset is None):
            return None
        ends = [
            np.ravel(bound).astype(np.float64)[0] if np.asarray(bound).dtype.kind in "iuf" else end
            for bound, end in zip(given, (-np.inf, np.inf), strict=True)
        ]
        low, high = np.sort((np.array(ends) - (self.offset or 0)) / (self.scale or 1))
        return float(np.floor(low)), float(np.ceil(high))

    def _refuse(self, doubtful: np.ndarray) -> None:
        for value in doubtful[:1]:
            raise InputError(
                f"{self.source}: the valid range of its packed integers is given in floats, so it "
                f"may be in packed or unpacked units, and the stored value {value} is valid in "
                "only one of them. Set input.valid_range to packed, as netCDF4 reads it, "
                "or to unpacked."
            )

    def _as_stored(self, bound: Any) -> Any:
        given = np.ravel(bound)
        if given.dtype.kind not in "iuf" or len(given) != 1:
            return None
        with np.errstate(all="ignore"):
            cast = given.astype(self.cube.dtype)
        fits = cast == given or cast.view(self.stored) == given
        return cast.view(self.stored)[0] if fits else None


def decoded(
    cube: Cube, attributes: dict[str, Any], strict: bool = False, units: str | None = None
) -> Cube:
    """With `strict`, values outside the valid range and the default fill of integers are gaps too.

    That is for features alone: ids must stay integers, and a coordinate's range is often stale.
    `units` are those of the valid range, `packed` or `unpacked`, if the user has said.
    """
    if cube.dtype.kind not in "iuf":
        return cube
    found = Decoded(cube, attributes, strict, units)
    has_gaps = found.marks or found.ranges
    return found if has_gaps or {*_PACKING, "_Unsigned"} & attributes.keys() else cube


def is_time(attributes: dict[str, Any]) -> bool:
    return bool(_TIME_UNITS.match(str(attributes.get("units"))))


def as_times(values: np.ndarray, attributes: dict[str, Any]) -> np.ndarray:
    """datetime64, or ISO text in a model's calendar, where February may have 30 days.

    The unit is microseconds, which reach any year, unless the times need nanoseconds.
    Times that cannot be decoded, such as weeks or days since the year 0, stay numbers.
    """
    if (fill := attributes.get(DEFAULT_FILL)) and (values == fill).any():
        values = np.where(values == fill, np.nan, values)
    try:
        return _as_times(values.ravel(), attributes).reshape(values.shape)
    except (ValueError, OverflowError):
        return values


def _as_times(values: np.ndarray, attributes: dict[str, Any]) -> np.ndarray:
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


def _numbers(attribute: Any) -> list[Any]:
    """Some writers give a number as text, or a word such as "none"."""
    given = np.ravel(() if attribute is None else attribute)
    try:
        return list(given if given.dtype.kind in "iuf" else given.astype(np.float64))
    except ValueError:
        return []


def _marks(attributes: dict[str, Any], dtype: np.dtype) -> list[Any]:
    marks = [np.float64(mark) for name in _GAP_MARKS for mark in _numbers(attributes.get(name))]
    return list({dtype.type(m) if dtype.kind == "f" else m for m in marks if not np.isnan(m)})


def with_default_fill(attributes: dict[str, Any], dtype: np.dtype) -> dict[str, Any]:
    """NetCDF puts these numbers in cells that were never written, unless it is given another."""
    fill = None if "_FillValue" in attributes else _INTEGER_FILLS.get(dtype.str[1:])
    floats = {"_FillValue": 9.969209968386869e36} if dtype.kind == "f" else {}
    return {**floats, **attributes, DEFAULT_FILL: fill}
