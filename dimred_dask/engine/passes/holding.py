"""Keep mapped rows that will be read again, so that they are computed only once."""

from dataclasses import replace
from functools import partial

import numpy as np

from dimred_dask.engine.data.dataset import Dataset, is_present
from dimred_dask.engine.data.matrix import ALL, InMemory, Matrix
from dimred_dask.engine.execute.budget import budget, made_ready
from dimred_dask.engine.execute.reduce import collect
from dimred_dask.engine.execute.scratch import Tiles, fill
from dimred_dask.engine.execute.tasks import Region
from dimred_dask.engine.runtime import current
from dimred_dask.numerics.blocks.arrays import Array

USUALLY_KEPT = 256 << 20
_SHARE_OF_BUDGET = 0.25


def room() -> int:
    """Bytes that may be kept in memory. Without a stated budget, little is taken."""
    share = int(budget() * _SHARE_OF_BUDGET)
    return share if current().memory else min(share, USUALLY_KEPT)


def hold(data: Dataset) -> Dataset:
    """Compute dense, mapped `data` once: into memory if there is room, else into scratch.

    Either way it is one pass and gives the same blocks, so neither later results nor the numbers of
    their checkpoints depend on the budget.
    """
    if not data.stages:
        return data
    data, at_once = made_ready(data)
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
