"""A square table of distances, which may be larger than memory: landmarks' columns are kept."""

from dataclasses import replace
from functools import partial

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset
from dimred_dask.engine.execute.reduce import reduce
from dimred_dask.engine.passes.distinct import DistinctRows, distinct_of, is_crowded
from dimred_dask.errors import InputError, RowError
from dimred_dask.methods.base import naming_rows
from dimred_dask.numerics.blocks.arrays import Array, dense, to_host
from dimred_dask.numerics.blocks.keys import row_hashes, row_keys

ROUNDING = 1e-6


def check_shape(data: Dataset) -> None:
    rows, columns = data.shape
    if rows != columns:
        raise InputError(
            f"metric precomputed needs a square table of distances, and this one has {rows:,} rows "
            f"and {columns:,} columns. If a column holds the rows' names, name it in input.ids."
        )
    if data.density is not None:
        raise InputError(
            "metric precomputed needs every distance, and a sparse matrix would have its absent "
            "cells read as 0. Give a dense table."
        )


def landmarks(data: Dataset, count: int, seed: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The columns of up to `count` landmarks, the distances among them, and the rows in use."""
    chosen = np.argsort(row_keys(np.arange(data.shape[0]), seed))[:count]
    columns, among, rows = _table_among(data, np.sort(chosen))
    if len(among) == rows or not is_crowded(row_hashes(among)):
        return columns, among, rows
    distinct = reduce(data, partial(_distinct_numbers, count, seed), title="distinct rows").rows
    return _table_among(data, np.sort(distinct)) if len(distinct) > 1 else (columns, among, rows)


def _distinct_numbers(count: int, seed: int, block: Block) -> DistinctRows | None:
    """Whole rows of the table are too wide to keep."""
    found = distinct_of(count, seed, block)
    return found and replace(found, values=np.empty((len(found.rows), 0)))


def _table_among(data: Dataset, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    columns = _columns_of_rows(data)[chosen]
    parts = reduce(data, partial(_landmark_rows, chosen, columns), title="landmarks")
    numbers, values, counts = zip(*parts, strict=True)
    in_use = np.isin(chosen, np.concatenate(numbers))
    if in_use.sum() < 2:
        raise InputError("Fewer than 2 rows of the table are complete. Fill in every distance.")
    among = np.concatenate(values)[:, in_use].astype(np.float64)
    _check(among, data, columns[in_use])
    return columns[in_use], among, sum(counts)


def selected(columns: np.ndarray, values: Array) -> np.ndarray:
    """The distances from these rows to the landmarks."""
    distances = dense(values[:, columns])
    if (lowest := distances.min(initial=0)) < -ROUNDING * distances.max(initial=0):
        raise RowError(
            int(distances.min(axis=1).argmin()),
            f"Negative values in data: the table holds {lowest:g}, and metric precomputed takes "
            "distances. Turn similarities into distances first.",
        )
    return distances


def _landmark_rows(
    chosen: np.ndarray, columns: np.ndarray, block: Block
) -> list[tuple[np.ndarray, np.ndarray, int]]:
    here = block.where(np.isin(block.rows, chosen))
    with naming_rows(here):
        return [(here.rows, selected(columns, to_host(here.values)), len(block.rows))]


def _columns_of_rows(data: Dataset) -> np.ndarray:
    """Rows and columns are paired by name where they have the same names, and else by position."""
    size = data.shape[0]
    if data.ids is not None and data.names is not None:
        places = {str(name): place for place, name in enumerate(data.names)}
        found = [places.get(str(name), -1) for name in data.ids[slice(0, size)]]
        if sorted(found) == list(range(size)):
            return np.array(found)
    return np.arange(size)


def _check(among: np.ndarray, data: Dataset, columns: np.ndarray) -> None:
    def name(position: np.intp) -> str:
        column = columns[position]
        return f"row {column:,}" if data.names is None else repr(str(data.names[column]))

    allowed, gaps = ROUNDING * among.max(), np.abs(among - among.T)
    if gaps.max() > allowed:
        one, other = np.unravel_index(gaps.argmax(), gaps.shape)
        raise InputError(
            f"The table of distances is not symmetric: from {name(one)} to {name(other)} is "
            f"{among[one, other]:g}, and back is {among[other, one]:g}. Fill in both halves, with "
            "rows and columns in the same order."
        )
    if among.diagonal().max() > allowed:
        one = among.diagonal().argmax()
        raise InputError(
            f"The distance from {name(one)} to itself is {among[one, one]:g}, and must be 0. "
            "Turn similarities into distances first."
        )
