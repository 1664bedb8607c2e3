"""`open_result`: a result as an xarray dataset, on the axes and with the names of its input."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from dimred_dask.engine.data.dataset import BLOCK_BYTES
from dimred_dask.methods.base import Method
from dimred_dask.models import read_model
from dimred_dask.sources import Preparation
from dimred_dask.sources.layout import Grid
from dimred_dask.store.arrays import StoredArray
from dimred_dask.store.locations import Place
from dimred_dask.store.result import Result, read_result

_NAMED_AXES = {"component", "feature", "class", "landmark"}


def open_result(store: Place, storage_options: Mapping[str, Any] | None = None) -> xr.Dataset:
    """Arrays with an entry for each row are lazy, and are checked as they are read.

    The last step's fitted arrays go by their names, such as `components`; those of an earlier
    step N end in `_N`. A grid's axes take the place of `sample` and of `feature`.
    """
    result = read_result(store, storage_options)
    steps = read_model(result).steps
    preparation = steps[0].known_preparation()
    preparation = replace(preparation, grid=preparation.grid and _apart(preparation.grid))
    found = xr.Dataset(coords=_feature_coordinates(preparation), attrs={"dimred": result.record})
    if "input" in result:
        found = found.merge(_rows(result, preparation), combine_attrs="override")
    for number, step in enumerate(steps):
        found = found.assign(_fitted(result, step, number, len(steps), preparation))
    found = found.assign_coords(component=np.arange(steps[-1].n_components_))
    found.encoding["location"] = result.location
    result.watch()()  # ids and coordinates have been read by now
    return found


def _rows(result: Result, preparation: Preparation) -> xr.Dataset:
    samples: Grid | None = result.provenance.samples
    taken = {*_NAMED_AXES, *_feature_dims(preparation)}
    if samples is None or prod(samples.shape) != result.record["rows"] or taken & {*samples.dims}:
        samples = Grid(("sample",), (result.record["rows"],))
    found = xr.Dataset(coords=samples.coordinates)
    for name in result.record["arrays"]:
        array = result[name]
        values, dims = _lazy(array, samples.shape, result.watch()), array.dimensions[1:]
        if dims == ("feature",) and preparation.grid:
            dims, shape = preparation.grid.dims, preparation.grid.shape
            axes = list(range(len(samples.dims), len(samples.dims) + len(shape)))
            layout = {"chunks": (*values.chunks[:-1], *zip(shape)), "new_axis": axes[1:]}
            values = values.map_blocks(preparation.on_grid, dtype=values.dtype, **layout)
        found[name] = (*samples.dims, *dims), values
    if "ids" in found and len(samples.dims) == 1 and samples.dims != ("sample",):
        found = found.assign_coords({samples.dims[0]: result["ids"][:]})
    return found.set_coords([name for name in ("ids", "labels") if name in found])


def _lazy(array: StoredArray, shape: tuple[int, ...], check: Callable[[], None]) -> da.Array:
    """`array` with its rows folded into `shape`, in chunks along the first axis."""
    inner, rest = prod(shape[1:]), (*shape[1:], *array.shape[1:])
    chunk_bytes = prod(array.chunk_shape) * array.dtype.itemsize
    step = max(1, array.chunk_rows * max(1, BLOCK_BYTES // chunk_bytes) // inner)
    chunks = da.core.normalize_chunks((step, *rest), (shape[0], *rest))
    read = partial(_read, array, step * inner, rest, check)
    meta = np.empty((0,) * len(chunks), array.dtype)
    return da.map_blocks(read, chunks=chunks, meta=meta)


def _read(
    array: StoredArray,
    rows: int,
    rest: tuple[int, ...],
    check: Callable[[], None],
    block_id: Any = None,
) -> np.ndarray:
    try:
        return array[block_id[0] * rows : (block_id[0] + 1) * rows].reshape(-1, *rest)
    finally:
        check()


def _fitted(
    result: Result, step: Method, number: int, count: int, preparation: Preparation
) -> dict[str, xr.Variable]:
    suffix = "" if number == count - 1 else f"_{number}"
    renamed = {"feature": f"component_{number - 1}" if number else "feature"}
    found = {}
    for attribute, values in step.state.items():
        path = f"model/{number}/{attribute[:-1]}"
        if path not in result or attribute == "feature_names_in_":
            continue
        dims = result[path].dimensions
        variable = xr.Variable([renamed.get(dim, dim + suffix) for dim in dims], values)
        if "feature" in variable.dims and preparation.grid:
            last = variable.transpose(..., "feature")
            on_grid = preparation.on_grid(last.values)
            variable = xr.Variable((*last.dims[:-1], *preparation.grid.dims), on_grid)
        if _NAMED_AXES.issuperset(dims) or attribute in ("eigenvalues_", "positions_"):
            found[attribute[:-1] + suffix] = variable
    return found


def _apart(grid: Grid) -> Grid:
    """An input's axis may have a name that is ours, as when it is another result's scores."""
    dims = {dim: f"input_{dim}" if dim in {*_NAMED_AXES, "sample"} else dim for dim in grid.dims}
    coordinates = {dims[dim]: values for dim, values in grid.coordinates.items()}
    return Grid(tuple(dims.values()), grid.shape, coordinates)


def _feature_dims(preparation: Preparation) -> tuple[str, ...]:
    return preparation.grid.dims if preparation.grid else ("feature",)


def _feature_coordinates(preparation: Preparation) -> dict[str, np.ndarray]:
    if preparation.grid:
        return preparation.grid.coordinates
    names = preparation.feature_names
    return {"feature": preparation.features if names is None else names}
