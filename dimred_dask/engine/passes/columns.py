"""The transposed view, through which wide data is read a block of columns at a time."""

from functools import partial

import numpy as np

from dimred_dask.engine.data.dataset import BLOCK_BYTES, Block, Dataset
from dimred_dask.engine.data.matrix import ALL, Region, regular_edges
from dimred_dask.engine.execute.reduce import reduce
from dimred_dask.engine.execute.scratch import Tiles, fill, made_ready
from dimred_dask.numerics.blocks.arrays import Array, is_sparse


def is_stored_as_used(data: Dataset) -> bool:
    return all(stage.column_wise for stage in data.stages)


def by_columns(data: Dataset) -> tuple[Dataset, np.ndarray, np.ndarray | None]:
    """Features by samples, unchecked; which samples are in use; and their weights, if any.

    Row maps need whole rows, so data that has any is first written to scratch, transposed.
    """
    rows, features = data.shape
    if is_stored_as_used(data):
        weights = Block(data, slice(0, rows), None).weights
        return Dataset(data.matrix.transposed()), np.ones(rows, bool), weights
    data = made_ready(data)[0]
    step = int(2 * BLOCK_BYTES * features / (rows * data.stages[-1].row_bytes or 1))
    tiles = Tiles(regular_edges(features, step), data.edges, data.dtype, data.density)
    fill(tiles, data, [(span, ALL) for span in data.spans], partial(_turn, data))
    in_use, weights = np.zeros(rows, bool), np.zeros(rows)
    for numbers, their_weights in reduce(data, _rows_in_use, title="rows in use"):
        in_use[numbers], weights[numbers] = True, 1.0 if their_weights is None else their_weights
    return Dataset(tiles), in_use, None if (weights == 1).all() else weights


def _turn(data: Dataset, region: Region, stored: Array) -> tuple[Region, Array]:
    block = data.block(region[0], stored)
    values = block.spread(block.values, fill=0)
    if data.density is not None and not is_sparse(values):
        values = type(block.values)(values)
    return (ALL, region[0]), values.T.tocsr() if is_sparse(values) else values.T


def _rows_in_use(block: Block) -> list[tuple[np.ndarray, np.ndarray | None]]:
    return [(block.rows, block.weights)]
