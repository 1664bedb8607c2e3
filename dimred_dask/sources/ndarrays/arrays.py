"""A part from a tree of arrays: its samples and features, and the arrays beside it."""

from math import prod
from typing import Any

import numpy as np

from dimred_dask.engine.data.dataset import LARGEST_BLOCK_BYTES, Column
from dimred_dask.errors import InputError
from dimred_dask.sources.layout import Grid, Layout, some
from dimred_dask.sources.ndarrays.absent import WAIVE, checked_count
from dimred_dask.sources.ndarrays.condensed import with_square
from dimred_dask.sources.ndarrays.conventions import is_time
from dimred_dask.sources.ndarrays.coordinates import (
    coslat,
    is_longitude,
    labelled,
    quantity_of,
    starts_with_space,
    time_of_map,
)
from dimred_dask.sources.ndarrays.cube import Cube, Flattened
from dimred_dask.sources.ndarrays.tree import Tree
from dimred_dask.sources.ndarrays.variables import Measured, Variable, as_coordinate, chosen_name
from dimred_dask.sources.parts import Part, Request, Side
from dimred_dask.sources.ranges import within, within_longitudes
from dimred_dask.sources.timelines import Timeline

_TALLEST = 1 << 20
"""Chunks of more rows are decoded to scratch too: their scores take more than they do."""


def read_tree(tree: Tree, request: Request) -> Part | Side:
    array = Variable(tree, chosen_name(tree, request))
    if request.side:
        grid = array.grid(range(len(array.shape))) if array.node.dims else None
        grid = labelled(array, grid) if grid and request.per_cell else grid
        return Side(array.column(), prod(array.shape), grid, tree.copies)
    if request.distances and len(array.shape) == 1:
        tree = with_square(tree, array.name, request)
    return _part(Measured(tree, array.name, range_units=request.options.valid_range), request)


def as_matrix(cube: Cube, sample_axes: list[int], name: str, copies: list[Any]) -> Flattened:
    if cube.dtype.kind not in "biuf":
        kind = "text" if cube.dtype.kind == "O" else cube.dtype
        raise InputError(f"{name} holds {kind} values, and features must be real numbers.")
    matrix = Flattened(cube, sample_axes)
    tall = matrix.row_edges is not None and np.diff(matrix.row_edges).max(initial=0) > _TALLEST
    if tall or matrix.grain_bytes > LARGEST_BLOCK_BYTES or cube.buffers > 2 * LARGEST_BLOCK_BYTES:
        return Flattened(cube.unpacked(copies), sample_axes)
    return matrix


def _part(array: Variable, request: Request) -> Part:
    axes = _sample_axes(array, request)
    samples = array.grid(axes) if axes else _one_sample(array)
    features = array.grid([axis for axis in range(len(array.shape)) if axis not in axes])
    matrix = as_matrix(array.cube(), axes, str(array), array.tree.copies)
    rows = {role: _per_row(array, name, samples, role) for role, name in request.roles.items()}
    timeline = samples.coordinates.get(samples.dims[0]) if len(axes) <= 1 else None
    own_ids = timeline is not None and request.options.ids is None
    if timeline is not None and own_ids:
        rows["ids"] = timeline.astype(object) if timeline.dtype.kind == "U" else timeline
    per_feature = {
        key: values
        for key, name in request.per_feature.items()
        if (values := _per_feature(array, name, features)) is not None
    }
    in_range, kept = _in_range(array, samples, features, request, per_feature)
    names = features.coordinates.get(features.dims[0]) if len(features.dims) == 1 else None
    names = names.astype(object) if names is not None and names.dtype.kind == "U" else None
    features = labelled(array, features) if names is None else features
    is_grid = names is None and (
        len(array.shape) > 2
        or len(features.dims) > 1
        or bool(samples.coordinates or features.coordinates or features.labels)
    )
    times = _timeline(array, kept) if kept else None
    if kept and len(axes) <= 1:
        kept = Grid(kept.dims, kept.shape) if own_ids else None
    taken = {"variable": array.name, "sample_axes": axes, "axes": len(array.shape)}
    return Part(
        str(array.tree.source),
        matrix,
        Layout(matrix.shape[1], names, features if is_grid and features.dims else None),
        rows,
        per_feature,
        in_range,
        kept,
        taken | ({"variable_is_given": True} if request.options.variable else {}),
        absent_chunks=_absent_chunks(array, axes, in_range, request),
        copies=array.tree.copies,
        quantity=quantity_of(array, samples),
        timeline=times,
    )


def _one_sample(array: Variable) -> Grid:
    if (time := time_of_map(array)) is None:
        return Grid(("sample",), (1,))
    return Grid((time.leaf,), (1,), {time.leaf: as_coordinate(time.values().ravel())})


def _timeline(array: Variable, samples: Grid) -> Timeline | None:
    for dim in samples.coordinates:
        if (axis := array.beside(dim)) and is_time(axis.node.attributes):
            return Timeline.of(samples, dim, axis.text("units"))
    return None


def _sample_axes(array: Variable, request: Request) -> list[int]:
    count, asked, model = len(array.shape), request.options.sample_dims, request.model
    if count == 1 and asked is None and time_of_map(array):
        return []
    if count < 2:
        raise InputError(
            f"{array} has the shape {array.shape}, and samples by features need two axes or more."
        )
    if asked is None:
        if model and model.grid and array.node.dims and set(model.grid.dims) <= set(array.dims):
            return [axis for axis, dim in enumerate(array.dims) if dim not in model.grid.dims]
        if request.fitted("axes") == count:
            fitted = list(request.fitted("sample_axes"))
            return fitted if fitted or time_of_map(array) else [0]
        return _default_axes(array)
    known: dict[Any, int] = {axis: axis % count for axis in range(-count, count)}
    known |= {dim: axis for axis, dim in enumerate(array.dims)}
    axes = [known[dim] for dim in asked if dim in known]
    if len(set(axes)) != len(asked) or len(axes) == count:
        have = some(array.dims) if array.node.dims else f"0 to {count - 1}"
        raise InputError(
            f"input.sample_dims is {asked}, but the axes of {array} are {have}. "
            "Name each at most once, and leave one for the features."
        )
    return axes


def _default_axes(array: Variable) -> list[int]:
    """The first, unless it is one of space in an array that has a time."""
    if not array.node.dims:
        return [0]
    if time_of_map(array):
        return [] if starts_with_space(array) else [0]
    for dim in array.dims[1:] if len(array.dims) > 2 else ():
        if (
            (axis := array.beside(dim))
            and is_time(axis.node.attributes)
            and starts_with_space(array)
        ):
            raise InputError(
                f"{array} has the axes {some(array.dims)}, so by default each {array.dims[0]} "
                f"would be a row. Set input.sample_dims, to [{dim}] for a row for each time."
            )
    return [0]


def _absent_chunks(
    array: Variable, axes: list[int], in_range: np.ndarray | None, request: Request
) -> int:
    if request.metadata_only or not (absent := array.tree.absent(array.name)):
        return 0
    remedy = None if request.options.allows("absent_chunks") else WAIVE
    return checked_count(absent, array.cube(), str(array), axes, in_range, remedy)


def _needed(array: Variable, name: str, key: str) -> Variable:
    if found := array.beside(name):
        return found
    others = [other for other in array.tree.arrays() if other != array.name]
    hint = f"It holds {some(others)}." if others else "Give another file as {path: ...}."
    raise InputError(f"input.{key}: {array.tree.source} has no array {name!r}. {hint}")


def _per_row(array: Variable, name: str, samples: Grid, role: str) -> Column:
    found = _needed(array, name, role)
    dims, rows = found.over(samples), prod(samples.shape)
    if dims and len(dims) == len(samples.dims):
        return found.column([dims.index(dim) for dim in samples.dims])
    if dims:
        return samples.spread(found.values(), dims)
    if rows == 1 and not found.shape:
        return found.values().ravel()
    if found.shape in ((rows,), (rows, 1)):
        return found.column()
    raise InputError(f"input.{role}: {found} has the shape {found.shape}; the rows are {samples}.")


def _per_feature(array: Variable, name: str, features: Grid) -> np.ndarray | None:
    if name == "coslat":
        return coslat(array, features)
    if (found := array.beside(name)) is None:
        return None
    dims = found.over(features)
    return features.spread(found.values(), dims) if dims else found.values().ravel()


def _in_range(
    array: Variable, samples: Grid, features: Grid, request: Request, per_feature: dict[str, Any]
) -> tuple[np.ndarray | None, Grid | None]:
    """The rows in range, and their axes if they form a box. A feature's axis may be cut too."""
    rows: Any = None
    kept: Grid | None = samples
    dims: tuple[str, ...]
    for name, bounds in request.ranges.items():
        found = array.beside(name)
        if found and name in samples.coordinates:  # a map's single time has no axis of its own
            values, dims = found.values().ravel(), (name,)
        elif name in samples.dims and not found:
            values, dims = np.arange(samples.shape[samples.dims.index(name)]), (name,)
        else:
            found = _needed(array, name, "range")
            values, dims = found.values(), found.over(samples) or found.over(features) or ()
        if not dims:
            raise InputError(f"input.range: {name} does not lie along the axes of {array}.")
        is_circle = found and is_longitude(found, values)
        inside = (within_longitudes if is_circle else within)(values, bounds, name)
        if dims[0] in features.dims:
            per_feature["range"] = features.spread(inside, dims) & per_feature.get("range", True)
            continue
        rows = samples.spread(inside, dims) & (True if rows is None else rows)
    if rows is not None:
        kept = _cropped(samples, rows.reshape(samples.shape))
    return rows, kept


def _cropped(grid: Grid, keep: np.ndarray) -> Grid | None:
    axes = range(keep.ndim)
    along = [keep.any(axis=tuple(other for other in axes if other != axis)) for axis in axes]
    shape = tuple(int(flags.sum()) for flags in along)
    if not keep.any():
        along, shape = [along[0], *(np.ones(n, bool) for n in grid.shape[1:])], (0, *grid.shape[1:])
    if prod(shape) != keep.sum():
        return None
    coordinates = {d: values[along[grid.dims.index(d)]] for d, values in grid.coordinates.items()}
    return Grid(grid.dims, shape, coordinates)
