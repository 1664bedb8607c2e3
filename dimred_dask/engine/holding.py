"""Keep data that will be read again, so that it is decoded or computed only once."""

from dataclasses import replace
from functools import partial

import numpy as np

from dimred_dask.engine.budget import budget, tasks_at_once
from dimred_dask.engine.dataset import Dataset, is_present
from dimred_dask.engine.matrix import ALL, InMemory, Matrix
from dimred_dask.engine.runtime import current
from dimred_dask.engine.scratch import Tiles, fill, in_row_blocks
from dimred_dask.engine.tasks import Region, active_client
from dimred_dask.engine.verbs import collect
from dimred_dask.numerics.arrays import Array

_KEPT_UNASKED = 256 << 20
_SHARE_OF_BUDGET = 0.25


def room() -> int:
    """Bytes that may be kept in memory. Without a stated budget, little is taken."""
    share = int(budget() * _SHARE_OF_BUDGET)
    return share if current().memory else min(share, _KEPT_UNASKED)


def hold(data: Dataset) -> Dataset:
    """Compute dense, mapped `data` once: into memory if there is room, else into scratch.

    Either way it is one pass and gives the same blocks, so neither later results nor the numbers of
    their checkpoints depend on the budget.
    """
    if not data.stages:
        return data
    at_once = tasks_at_once(data, current().footprint)
    data = in_row_blocks(data, at_once)
    matrix: Matrix
    if data.shape[0] * data.shape[1] * data.dtype.itemsize <= room():
        matrix = InMemory(collect(data))
        matrix.row_edges = data.edges
    else:
        tiles = Tiles(data.edges, np.array([0, data.shape[1]]), data.dtype, None)
        regions = [(span, ALL) for span in data.spans]
        matrix = fill(tiles, data.matrix, regions, partial(_mapped, data), at_once)
    return replace(data, matrix=matrix, stages=()).where(is_present)


def _mapped(data: Dataset, region: Region, stored: Array) -> tuple[Region, Array]:
    block = data.block(region[0], stored)
    return region, block.spread(block.values)


class Remembered(Matrix):
    """A matrix that keeps the row blocks it has read."""

    def __init__(self, source: Matrix) -> None:
        vars(self).update(
            {name: getattr(source, name) for name in Matrix.__annotations__},
            in_memory=True,
        )
        self.source = source
        self.blocks: dict[tuple[int, int], Array] = {}

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        if columns != ALL:
            return self.source.read(rows, columns)
        key = rows.start, rows.stop
        if key not in self.blocks:
            self.blocks[key] = self.source.read(rows)
        return self.blocks[key]

    def locate(self, row: int) -> str:
        return self.source.locate(row)


def remembered_bytes(data: Dataset) -> int:
    """What `remembering` will keep: all of the input, or nothing."""
    matrix = data.matrix
    size = int(matrix.shape[0] * matrix.shape[1] * matrix.cell_bytes)
    if matrix.in_memory or hasattr(matrix, "results") or active_client() or size > room():
        return 0
    return size


def remembering(data: Dataset) -> Dataset:
    """`data`, spared its second decoding if the budget has room for all of it."""
    return replace(data, matrix=Remembered(data.matrix)) if remembered_bytes(data) else data
