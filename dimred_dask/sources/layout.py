"""What the columns of a matrix are, and how two matrices are matched by name or coordinate."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from dimred_dask.errors import InputError
from dimred_dask.sources.cell_labels import are_alike, places_by_label, shared

_LONGITUDES = ("lon", "longitude")
Label: TypeAlias = tuple[tuple[str, ...], np.ndarray]
"""Some axes, and a value for each of their cells."""


@dataclass(frozen=True, eq=False)
class Grid:
    """Axes that were flattened, in C order, into the rows or the columns of a matrix."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    coordinates: dict[str, np.ndarray] = field(default_factory=dict)
    labels: dict[str, Label] = field(default_factory=dict)
    """What tells cells apart where coordinates do not: ids, or `latitude` and `longitude`."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Grids that come from workers share their labels again."""
        labels = {
            name: (dims, shared(values)) for name, (dims, values) in state.get("labels", {}).items()
        }
        vars(self).update(state, labels=labels)

    def along(self, dims: Iterable[str]) -> Grid:
        """These axes alone, in the grid's order."""
        kept = [axis for axis, dim in enumerate(self.dims) if dim in set(dims)]
        return Grid(tuple(self.dims[a] for a in kept), tuple(self.shape[a] for a in kept))

    def spread(self, values: np.ndarray, dims: Iterable[str]) -> np.ndarray:
        """A value for each cell, from `values` over some of the axes."""
        axes = [self.dims.index(dim) for dim in dims]
        sizes = [size if axis in axes else 1 for axis, size in enumerate(self.shape)]
        return np.broadcast_to(
            values.transpose(np.argsort(axes)).reshape(sizes), self.shape
        ).ravel()

    def describe(self, cell: int) -> str:
        index = dict(zip(self.dims, np.unravel_index(cell, self.shape), strict=True))
        named = {
            d: self.coordinates[d][at] if d in self.coordinates else at for d, at in index.items()
        }
        for name, (dims, values) in self.labels.items():
            named[name] = values[tuple(index[dim] for dim in dims)]
        return ", ".join(f"{name}={value}" for name, value in named.items())

    def __str__(self) -> str:
        return " × ".join(f"{dim} {size}" for dim, size in zip(self.dims, self.shape, strict=True))


@dataclass(frozen=True, eq=False)
class Layout:
    """The columns of a source."""

    width: int
    names: np.ndarray | None = None
    grid: Grid | None = None

    def describe(self, column: int) -> str:
        if self.names is not None:
            return str(self.names[column])
        return self.grid.describe(column) if self.grid else str(column)

    def find(self, found: Layout, columns: np.ndarray | None, here: str, there: str) -> np.ndarray:
        """Where our `columns` (default all) are in `found`, which messages call `here`."""
        wanted = np.arange(self.width) if columns is None else columns
        if self.names is not None and np.array_equal(self.names, found.names):  # type: ignore[arg-type]
            return wanted
        if (places := self._by_number(found, wanted)) is not None:
            return places
        if self.names is not None and found.names is not None:
            return positions_of(self.names[wanted], found.names, here, f"which {there} has")
        if self.grid and found.grid:
            places = cells_in(self.grid, found.grid, here, there)[wanted]
            for lost in wanted[places < 0][:1]:
                raise InputError(
                    f"{here} lacks the cell {self.describe(lost)}, which {there} has. "
                    "Bring both to the same grid."
                )
            return places
        if self.width != found.width:
            raise InputError(f"{here} has {found.width} features, but {there} has {self.width}.")
        return wanted

    def _by_number(self, found: Layout, wanted: np.ndarray) -> np.ndarray | None:
        """Names that are numbers, such as wavelengths, match 400 to 400.0 and to a coordinate."""
        if self.names is None and found.names is None:
            return None
        if (ours := self._numbers()) is None or (theirs := found._numbers()) is None:
            return None
        ours = ours[wanted]
        if (ours % 1).any() or (theirs % 1).any():  # whole numbers may be ids, and are not rounded
            ours, theirs = ours.astype(np.float32), theirs.astype(np.float32)
        places = {number: place for place, number in enumerate(theirs.tolist())}
        if len(places) < len(theirs) or not places.keys() >= set(ours.tolist()):
            return None
        return np.array([places[number] for number in ours.tolist()], dtype=np.intp)

    def _numbers(self) -> np.ndarray | None:
        labels = self.names
        if labels is None and self.grid and len(self.grid.dims) == 1:
            labels = self.grid.coordinates.get(self.grid.dims[0])
        if labels is None or labels.dtype.kind in "mM":
            return None
        try:
            numbers = labels.astype(np.float64)
        except ValueError:
            return None
        is_exact = (np.abs(numbers) < 2**53).all() and len(set(numbers.tolist())) == len(numbers)
        return numbers if is_exact else None


def positions_of(wanted: Iterable[Any], names: np.ndarray, here: str, why: str) -> np.ndarray:
    places: dict[str, int] = {}
    for place, name in enumerate(map(str, names.tolist())):
        places[name] = -1 if name in places else place
    wanted = list(map(str, wanted))
    if lacking := [name for name in wanted if name not in places]:
        raise InputError(
            f"{here} lacks the column{'s' * (len(lacking) > 1)} {some(lacking)}, {why}. "
            f"It has {some(places)}."
        )
    if twice := [name for name in wanted if places[name] < 0]:
        raise InputError(f"{here} has several columns named {some(twice)}. Make the names unique.")
    return np.array([places[name] for name in wanted], dtype=np.intp)


def cells_in(wanted: Grid, found: Grid, here: str, there: str) -> np.ndarray:
    """The place in `found` of each cell of `wanted`, or a negative number if it is not there."""
    places, our_rest, their_rest = _by_labels(wanted, found, here, there)
    lost = places < 0
    ours = _without_single_axes(our_rest, their_rest)
    theirs = _without_single_axes(their_rest, our_rest)
    if len(ours) != len(theirs):
        raise InputError(f"{here} has the grid {found}, but {there} has {wanted}.")
    renamed = iter(dim for dim in theirs if dim not in ours)
    pairs = [(dim, dim if dim in theirs else next(renamed)) for dim in ours]
    for dim, other in pairs:
        axis, size = found.dims.index(other), wanted.shape[wanted.dims.index(dim)]
        if dim in wanted.coordinates and other in found.coordinates:
            along = nearest(wanted.coordinates[dim], found.coordinates[other], dim)
        elif size == found.shape[axis]:
            along = np.arange(size)
        else:
            raise InputError(f"{here} has the grid {found}, but {there} has {wanted}.")
        along = wanted.spread(along, [dim])
        places += along * int(np.prod(found.shape[axis + 1 :]))
        lost |= along < 0
    return np.where(lost, -1, places)


def _by_labels(wanted: Grid, found: Grid, here: str, there: str) -> tuple[np.ndarray, Grid, Grid]:
    """How far the labelled axes put each cell into `found`, or -1; and each grid's other axes."""
    names = [name for name in wanted.labels if name in found.labels]
    if not names:
        return np.zeros(int(np.prod(wanted.shape)), dtype=np.intp), wanted, found
    (ours, our_labels), (theirs, their_labels) = (_labelled(g, names) for g in (wanted, found))
    along: np.ndarray | None = np.arange(int(np.prod(ours.shape)))
    if ours.shape != theirs.shape or not are_alike(our_labels, their_labels):
        along = places_by_label(our_labels, their_labels)
    if along is None:
        raise InputError(
            f"{here} has its cells in another order than {there}, and several have the same "
            f"{' and '.join(names)}. Bring both to the same grid."
        )
    corner = tuple(slice(None) if dim in theirs.dims else 0 for dim in found.dims)
    offsets = np.arange(int(np.prod(found.shape))).reshape(found.shape)[corner].ravel()
    places = np.where(along < 0, -1, offsets[along]).reshape(ours.shape)
    return (
        wanted.spread(places, ours.dims).copy(),
        wanted.along({*wanted.dims} - {*ours.dims}),
        found.along({*found.dims} - {*theirs.dims}),
    )


def _labelled(grid: Grid, names: list[str]) -> tuple[Grid, dict[str, np.ndarray]]:
    """The axes that these labels lie on, and each label for all of their cells."""
    labels = {name: grid.labels[name] for name in names}
    axes = grid.along([dim for dims, _ in labels.values() for dim in dims])
    return axes, {
        name: values if dims == axes.dims else axes.spread(values, dims)
        for name, (dims, values) in labels.items()
    }


def nearest(wanted: np.ndarray, found: np.ndarray, dim: str) -> np.ndarray:
    """Where each coordinate is in `found`, to float32's rounding; -1 if nowhere."""
    if np.array_equal(wanted, found):
        return np.arange(len(wanted))
    if not len(found) or "f" not in (wanted.dtype.kind, found.dtype.kind):
        places = {value: place for place, value in enumerate(found.astype(str).tolist())}
        if dim.lower() not in _LONGITUDES or not len(found):
            return np.array([places.get(value, -1) for value in wanted.astype(str).tolist()])
    wanted, found = wanted.astype(np.float64), found.astype(np.float64)
    if dim.lower() in _LONGITUDES:
        wanted, found = wanted % 360, found % 360
    order = np.argsort(found)
    ordered = found[order]
    closest = order[np.searchsorted((ordered[1:] + ordered[:-1]) / 2, wanted)]
    steps = np.diff(np.unique(ordered))
    tolerance = min(1e-6 * np.abs(found).max(), 0.01 * steps.min(initial=np.inf))
    return np.where(np.abs(found[closest] - wanted) <= tolerance, closest, -1)


def joined_grids(grids: Sequence[Grid | None]) -> Grid | None:
    """The files' sample axes end to end along the first, if they agree on the others."""
    known = [grid for grid in grids if grid is not None]
    if len(known) < len(grids):
        return None
    first, lead = known[0], known[0].dims[0]
    for grid in known[1:]:
        same = (grid.dims, grid.shape[1:]) == (first.dims, first.shape[1:])
        if not same or grid.coordinates.keys() != first.coordinates.keys():
            return None
        if any(
            dim != lead and (along != grid.coordinates[dim]).any()
            for dim, along in first.coordinates.items()
        ):
            return None
    coordinates = dict(first.coordinates)
    if lead in coordinates:
        coordinates[lead] = np.concatenate([grid.coordinates[lead] for grid in known])
    return Grid(first.dims, (sum(grid.shape[0] for grid in known), *first.shape[1:]), coordinates)


def some(names: Iterable[Any], most: int = 8) -> str:
    """The first few names, for a message."""
    names = list(names)
    more = f" and {len(names) - most:,} more" * (len(names) > most)
    return ", ".join(repr(str(name)) for name in names[:most]) + more or "none"


def _without_single_axes(grid: Grid, other: Grid) -> list[str]:
    sized = zip(grid.dims, grid.shape, strict=True)
    same_rank = len(grid.dims) == len(other.dims)
    return [dim for dim, size in sized if same_rank or size != 1]
