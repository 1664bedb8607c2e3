"""A named array in a tree, with its axes and coordinates; and the choice of the one to read."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from dimred_dask.engine.data.dataset import Column
from dimred_dask.errors import InputError
from dimred_dask.sources.layout import Grid
from dimred_dask.sources.ndarrays.conventions import DEFAULT_FILL, as_times, decoded, is_time
from dimred_dask.sources.ndarrays.cube import Cube, CubeColumn, sliceable
from dimred_dask.sources.ndarrays.tree import Node, Tree, join
from dimred_dask.sources.ndarrays.wrappers import Padded, Spelled
from dimred_dask.sources.parts import Request


@dataclass(frozen=True)
class Variable:
    tree: Tree
    name: str
    _near: dict[str, "Variable"] = field(default_factory=dict, compare=False)

    @cached_property
    def node(self) -> Node:
        return self.tree.node(self.name) or Node()

    @property
    def shape(self) -> tuple[int, ...]:
        shape = self.node.shape or ()
        return shape[:-1] if self._is_spelled else shape

    @property
    def dims(self) -> tuple[str, ...]:
        axes = range(len(self.shape))
        return (self.node.dims or tuple(f"dim_{axis}" for axis in axes))[: len(axes)]

    @property
    def leaf(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def holds_numbers(self) -> bool:
        return self.node.dtype is not None and self.node.dtype.kind in "iuf"

    @property
    def _is_spelled(self) -> bool:
        has_axes = self.node.dims or DEFAULT_FILL in self.node.attributes
        return bool(has_axes) and len(self.node.shape or ()) > 1 and self.node.dtype == "S1"

    def text(self, attribute: str) -> str:
        value = self.node.attributes.get(attribute)
        value = value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
        value = value.decode(errors="replace") if isinstance(value, bytes) else value
        return value.strip() if isinstance(value, str) else ""

    def cube(self) -> Cube:
        cube = self.tree.cube(self.name)
        return Spelled(cube) if self._is_spelled else decoded(cube, self.node.attributes)

    def values(self) -> np.ndarray:
        values = self.cube().whole()
        timed = values.dtype.kind in "iuf" and is_time(self.node.attributes)
        return as_times(values, self.node.attributes) if timed else values

    def column(self, axes: list[int] | None = None) -> Column:
        if is_time(self.node.attributes):
            return self.values().transpose(axes).ravel()
        return CubeColumn(sliceable(self.cube(), self.tree.copies), axes)

    def beside(self, name: str) -> "Variable | None":
        """An array in the same group, or else from the root."""
        for path in (join(self.name.rpartition("/")[0], name), name.strip("/")):
            found = self._near.setdefault(path, Variable(self.tree, path))
            if path and found.node.shape is not None:
                return found
        return None

    def grid(self, axes: Any) -> Grid:
        dims, shape = tuple(self.dims[a] for a in axes), tuple(self.shape[a] for a in axes)
        coordinates = {
            dim: as_coordinate(found.values())
            for dim, length in zip(dims, shape, strict=True)
            if self.node.dims and (found := self.beside(dim)) and found.shape == (length,)
        }
        return Grid(dims, shape, coordinates)

    def over(self, grid: Grid) -> tuple[str, ...] | None:
        """Which of the grid's axes this array's are, if it lies on that grid."""
        sizes = dict(zip(grid.dims, grid.shape, strict=True))
        if self.node.dims and tuple(sizes.get(dim) for dim in self.dims) == self.shape:
            return self.dims
        return grid.dims if self.shape == grid.shape and not self.node.dims else None

    def __str__(self) -> str:
        return f"{self.tree.source}" + f" ({self.name})" * bool(self.name)


@dataclass(frozen=True)
class Measured(Variable):
    """The variable that holds the features, with every gap that netCDF4 would mask."""

    range_units: str | None = None

    @cached_property
    def shape(self) -> tuple[int, ...]:
        own = self.node.shape or ()
        if not self.node.dims or DEFAULT_FILL not in self.node.attributes:
            return own
        axes = (self.beside(dim) for dim in self.node.dims)
        lengths = (axis.shape[0] if axis and axis.dims == (axis.leaf,) else 0 for axis in axes)
        return tuple(map(max, own, lengths))

    @property
    def _is_spelled(self) -> bool:
        return False

    def cube(self) -> Cube:
        cube = decoded(self.tree.cube(self.name), self.node.attributes, True, self.range_units)
        return cube if cube.shape == self.shape else Padded(cube, self.shape)


def chosen_name(tree: Tree, request: Request) -> str:
    root, asked = tree.node(""), request.options.variable
    if root and root.shape is not None:
        if asked is not None and asked.strip("/") not in ("", tree.source.location.name):
            raise InputError(
                f"{tree.source} is one array, so it has no {asked!r}. Remove `variable`."
            )
        return ""
    for name in (asked, None if asked else request.fitted("variable")):
        if name and Variable(tree, name.strip("/")).node.shape is not None:
            return str(name.strip("/"))
    arrays = [Variable(tree, name) for name in sorted(tree.arrays())]
    candidates = arrays if request.side and len(arrays) == 1 else _candidates(arrays, request)
    if asked is None and len(candidates) == 1:
        return candidates[0].name
    listed = ", ".join(f"{a.name} {a.shape}" for a in (candidates or arrays)[:20]) or "no array"
    problem = f"has no array {asked!r}" if asked else "has no single array to use"
    raise InputError(f"{tree.source} {problem}. It holds {listed}. Name one as `variable`.")


def _candidates(arrays: list[Variable], request: Request) -> list[Variable]:
    """Numbers on two axes or more, less coordinates, cell bounds and arrays with another job."""
    helpers = {*request.roles.values(), *request.per_feature.values()}
    for array in arrays:
        for key in ("bounds", "climatology", "coordinates"):
            helpers.update(str(array.node.attributes.get(key, "")).split())
    return [
        array
        for array in arrays
        if helpers.isdisjoint((array.name, leaf := array.name.rpartition("/")[2]))
        and leaf not in array.dims
        and (request.side or (len(array.shape) > 1 and np.dtype(array.node.dtype).kind in "biuf"))
    ]


def as_coordinate(values: np.ndarray) -> np.ndarray:
    return values.astype(str) if values.dtype.kind == "O" else values
