"""What the arrays beside a variable say of it: where and when it was taken, and in what units."""

import re
from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from dimred_dask.errors import InputError
from dimred_dask.sources.cell_labels import shared
from dimred_dask.sources.layout import Grid, Label
from dimred_dask.sources.ndarrays.conventions import is_time
from dimred_dask.sources.ndarrays.variables import Variable
from dimred_dask.sources.quantities import Quantity, plain_units

_NAMES = {
    "latitude": ("lat", "latitude", "nav_lat", "lats", "xlat"),
    "longitude": ("lon", "longitude", "nav_lon", "lons", "xlong"),
}
_CF_UNITS = {"latitude": r"degrees?[_ ]?n(orth)?", "longitude": r"degrees?[_ ]?e(ast)?"}
_LARGEST = {"latitude": 90.001, "longitude": 720}
_VERTICAL = ("lev", "level", "plev", "pressure", "pressure_level", "height", "depth", "altitude")
_HORIZONTAL = ("x", "y", "rlat", "rlon", *_NAMES["latitude"], *_NAMES["longitude"])
_UNNAMED = ("", "__xarray_dataarray_variable__")


def quantity_of(array: Variable, samples: Grid) -> Quantity:
    found = {"variable": array.leaf} if array.leaf not in _UNNAMED else {}
    if array.text("units") and not is_time(array.node.attributes):
        found["units"] = array.text("units")
    for level in (found for found in _coordinates(array) if found.leaf not in samples.dims):
        if prod(level.shape) == 1 and _is_vertical(level) and level.holds_numbers:
            in_pascals = plain_units(level.text("units")) == plain_units("Pa")
            found[level.leaf] = f"{level.values().item() / (100 if in_pascals else 1):.6g}"
    return found


def time_of_map(array: Variable) -> Variable | None:
    """The single time of an array that has no axis of time."""
    near = _neighbours(array, ["time"] * array.tree.may_hold("time"))
    times = [found for found in near if is_time(found.node.attributes)]
    if any(prod(found.shape) != 1 or found.leaf in array.dims for found in times):
        return None
    # A forecast also has the time at which it was made.
    times.sort(key=lambda found: (found.text("standard_name") != "time", found.leaf != "time"))
    return times[0] if times else None


def starts_with_space(array: Variable) -> bool:
    """Whether the first axis is one of a map or of levels, and so does not count samples."""
    first = array.dims[0]
    return first.lower() in (*_HORIZONTAL, *_VERTICAL) or any(
        found.text("axis").upper() in ("X", "Y")
        or _is_vertical(found)
        or any(_claim(found, kind) for kind in _NAMES)
        for found in _coordinates(array)
        if found.leaf == first or (first in found.dims and len(found.shape) > 1)
    )


def labelled(array: Variable, features: Grid) -> Grid:
    """With the labels of the axes that have no coordinates, or only count their cells."""
    bare = [d for d in features.dims if _counts(features.coordinates.get(d, np.arange(2)))]
    if not bare or not array.node.dims:
        return features
    named = {found.name for found in _coordinates(array)}
    usual = [*_NAMES["latitude"], *_NAMES["longitude"], *(n for d in bare for n in _id_names(d))]
    usual = list(filter(array.tree.may_hold, usual))
    # Opening every array of every file is slow, so only files of stations and the like get that.
    has_roles = "featureType" in Variable(array.tree, "").node.attributes
    near = [
        found
        for found in _neighbours(array, array.tree.arrays() if has_roles else usual)
        if found.node.dims and found.over(features) and set(found.dims) <= set(bare)
        if found.leaf not in bare
    ]
    labels: dict[str, Label] = {}

    def add(name: str, found: Variable, values: np.ndarray) -> None:
        labels[name] = found.dims, shared(values.astype(str) if values.dtype == object else values)

    def free() -> Iterator[Variable]:
        return (f for f in near if not any(set(f.dims) & set(d) for d, _ in labels.values()))

    # An id comes first, since a station may be moved or surveyed again.
    near.sort(key=lambda found: (not found.text("cf_role"), not _is_id(found), found.name))
    for found in free():
        is_name = found.name in named and not found.holds_numbers
        if (_is_id(found) or is_name) and _are_distinct(values := found.values()):
            add(found.leaf, found, values)
    places = {kind: _best(list(free()), kind) for kind in _NAMES}
    for kind, place in places.items():
        if place:
            add(kind, place, place.values())
    for found in free():
        if found.name in named and _are_distinct(values := found.values()) and not _counts(values):
            add(found.leaf, found, values)
    return replace(features, labels=labels)


def coslat(array: Variable, features: Grid) -> np.ndarray:
    near = [found for found in _neighbours(array, array.tree.arrays()) if found.over(features)]
    latitude = _best(near, "latitude")
    if latitude is None or (doubt := _doubt(latitude)):
        named = [found for found in near if found.leaf.lower() in _NAMES["latitude"]]
        cause = f"the features of {array} have none"
        if latitude:
            cause = f"{latitude} {doubt}"
        elif named:
            cause = f"{named[0]} is not one: it is in {named[0].text('units') or 'no units'}"
        raise InputError(
            f"feature_weights: coslat needs a latitude, and {cause}. A latitude has the units "
            "degrees_north. Or give input.feature_weights the weights themselves."
        )
    cosine = np.cos(np.deg2rad(latitude.values().astype(np.float64)))
    return features.spread(np.sqrt(cosine.clip(0)), latitude.over(features) or ())


def is_longitude(found: Variable, values: np.ndarray) -> bool:
    return bool(_claim(found, "longitude")) and _largest(values) <= _LARGEST["longitude"]


def _coordinates(array: Variable) -> list[Variable]:
    """Those of its axes, and those that it names."""
    names = [*(array.node.dims or ()), *array.text("coordinates").split()]
    return [found for name in dict.fromkeys(names) if (found := array.beside(name))]


def _neighbours(array: Variable, names: list[str]) -> list[Variable]:
    """Its coordinates, and then those of these arrays that exist."""
    near = (*_coordinates(array), *filter(None, map(array.beside, names)))
    return list({found.name: found for found in near if found.name != array.name}.values())


def _claim(found: Variable, kind: str) -> int:
    """2 if CF's attributes make it a latitude (or longitude), 1 if only its name does, else 0."""
    units, standard = found.text("units").lower(), found.text("standard_name")
    if not found.holds_numbers or standard.startswith(("grid_", "projection_")):
        return 0
    if re.fullmatch(_CF_UNITS[kind], units):
        return 2
    if units and not units.startswith(("deg", "decimal", "°")):
        return 0
    return 2 if standard == kind else int(found.leaf.lower() in _NAMES[kind])


def _best(near: list[Variable], kind: str) -> Variable | None:
    """Of two that only have the name, an axis may be the mere index of the other."""
    claims = [(_claim(found, kind), found) for found in near]
    ranked = [(claim, claim == 1 and len(found.shape) > 1, found) for claim, found in claims]
    return max((each for each in ranked if each[0]), key=lambda e: e[:2], default=[None] * 3)[2]


def _doubt(latitude: Variable) -> str | None:
    values = latitude.values()
    if (largest := _largest(values)) > _LARGEST["latitude"]:
        return f"reaches {largest:g}"
    if latitude.text("units"):
        return None
    if values.dtype.kind != "f" and _counts(values):
        return "has no units, and may only count the cells"
    return "has no units, and may be in radians" if 0 < largest < 1.571 else None


def _is_vertical(found: Variable) -> bool:
    marked = found.text("axis").upper() == "Z" or found.text("positive")
    is_pressure = plain_units(found.text("units")) in (plain_units("Pa"), plain_units("hPa"))
    return bool(marked) or is_pressure or found.leaf.lower() in _VERTICAL


def _is_id(found: Variable) -> bool:
    return bool(found.text("cf_role")) or found.leaf.lower() in _id_names(found.dims[0].lower())


def _id_names(dim: str) -> tuple[str, str]:
    return f"{dim}_id", f"{dim}_name"


def _are_distinct(values: np.ndarray) -> bool:
    return values.ndim == 1 and values.dtype.kind != "M" and len({*values.tolist()}) == len(values)


def _counts(values: np.ndarray) -> bool:
    """Whether they run 0, 1, 2, ... or 1, 2, 3, ..."""
    if values.ndim != 1 or values.dtype.kind not in "iuf" or not len(values):
        return False
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _largest(values: np.ndarray) -> float:
    return float(np.fmax.reduce(np.abs(values.astype(np.float64)), axis=None, initial=0))
