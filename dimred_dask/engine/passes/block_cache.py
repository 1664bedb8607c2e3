"""Blocks that are kept in memory, so that they are decoded or computed only once."""

from dataclasses import replace
from functools import partial
from threading import Lock

import numpy as np

from dimred_dask.engine.data.dataset import Dataset, is_present
from dimred_dask.engine.data.matrix import ALL, GraphMatrix, Matrix, Region, overlaps, part_of
from dimred_dask.engine.execute.budget import budget
from dimred_dask.engine.execute.reduce import spread_rows, stream
from dimred_dask.engine.execute.running import active_client
from dimred_dask.engine.execute.scratch import Tiles, fill, made_ready
from dimred_dask.engine.runtime import current
from dimred_dask.numerics.blocks.arrays import Array, is_sparse
from dimred_dask.numerics.blocks.tiles import stack

USUALLY_KEPT = 256 << 20
_SHARE_OF_BUDGET = 0.25
_MANY_PASSES = 4


class BlockCache(Matrix):
    """The row blocks of `data` that there is room for. The first to come stay."""

    def __init__(self, data: Dataset, room: float) -> None:
        vars(self).update({name: getattr(data.matrix, name) for name in Matrix.__annotations__})
        self.source, self.shape, self.dtype = data.matrix, data.shape, data.dtype
        self.edges, self.density = data.edges, data.density
        self.room, self.taken, self.lock = room, 0, Lock()
        self.blocks: dict[int, Array] = {}
        self.by_columns: BlockCache | None = None

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        wanted = [(self.blocks.get(at), part) for at, part, _ in overlaps(self.edges, rows)]
        if wanted and all(block is not None for block, _ in wanted):
            return stack([part_of(block, part, columns) for block, part in wanted])
        values = self.source.read(rows, columns)
        if columns == ALL:
            self.keep((rows, values))
        return values

    def keep(self, rows: tuple[slice, Array]) -> None:
        (span, values), at = rows, int(self.edges.searchsorted(rows[0].start))
        is_a_block = self.edges[at : at + 2].tolist() == [span.start, span.stop]
        with self.lock:
            if is_a_block and self.taken + (size := _bytes_of(values)) <= self.room:
                self.taken, self.blocks[at] = self.taken + size, values

    def keep_at_most(self, size: int) -> None:
        """A fit may find that it needs more than its plan said, as for many classes."""
        self.room = self.room if self.in_memory else min(self.room, size)
        while self.blocks and self.taken > self.room:
            self.taken -= _bytes_of(self.blocks.popitem()[1])

    def locate(self, row: int) -> str:
        return self.source.locate(row)

    def origin(self) -> tuple[str, ...] | None:
        return None if self.in_memory else self.source.origin()

    def transposed(self) -> Matrix:
        """Blocks of columns take over the room that is left."""
        if self.in_memory:
            return super().transposed()
        if self.by_columns is None:
            self.by_columns = BlockCache(Dataset(self.source.transposed()), self.room - self.taken)
            self.room = self.taken
        return self.by_columns


def is_cheap_to_read(data: Dataset) -> bool:
    """It is in memory, or so small that it is usually kept there after its first reading."""
    return data.matrix.in_memory or data.shape[0] * data.row_bytes <= USUALLY_KEPT


def room() -> int:
    """Bytes that may be kept in memory. Without a stated budget, little is taken."""
    share = int(budget() * _SHARE_OF_BUDGET)
    return share if current().memory else min(share, USUALLY_KEPT)


def worth_caching(data: Dataset, passes: int, spare: int) -> int:
    """How many bytes of the input to keep between its `passes`, if the budget has `spare`."""
    matrix = data.matrix
    if matrix.in_memory or not matrix.decodes or active_client():
        return 0
    size = int(matrix.shape[0] * matrix.shape[1] * matrix.cell_bytes)
    if passes < _MANY_PASSES:  # fresh memory can cost as much as the one decoding that it saves
        return size if size <= min(spare, room()) else 0
    return min(size, spare if current().memory else min(spare, room()))


def cached(data: Dataset, size: int) -> Dataset:
    """`data`, of which `size` bytes are decoded only once."""
    if not size:
        return data
    cache = BlockCache(replace(data, stages=()), size)
    cache.edges = data.edges
    return replace(data, matrix=cache)


def persist_if_small(data: Dataset) -> Dataset:
    """`data`, computed once if it is a small Dask array, and not again for each pass."""
    is_dense_array = isinstance(data.matrix, GraphMatrix) and data.density is None
    if not is_dense_array or not _fits(data) or active_client():
        return data
    return replace(data, matrix=_in_memory(data))


def materialize(data: Dataset) -> Dataset:
    """Compute dense, mapped `data` once: into memory if there is room, else into scratch.

    Either way it is one pass and gives the same blocks, so neither later results nor the numbers of
    their checkpoints depend on the budget.
    """
    data = made_ready(data)[0]
    if _fits(data):
        matrix = _in_memory(data)
        matrix.row_edges, matrix.column_edges = data.edges, None
    else:
        tiles = Tiles(data.edges, np.array([0, data.shape[1]]), data.dtype, None)
        matrix = fill(tiles, data, [(span, ALL) for span in data.spans], partial(_mapped, data))
    return replace(data, matrix=matrix, stages=()).where(is_present)


def _fits(data: Dataset) -> bool:
    return data.shape[0] * data.shape[1] * data.dtype.itemsize <= room()


def _in_memory(data: Dataset) -> Matrix:
    data = made_ready(data)[0]
    cache = BlockCache(data, np.inf)
    stream(data, spread_rows, cache.keep, title="compute once")
    cache.in_memory, cache.read_overhead, cache.read_buffers = True, 1.0, 0
    return cache


def _mapped(data: Dataset, region: Region, stored: Array) -> tuple[Region, Array]:
    return region, spread_rows(data.block(region[0], stored))[1]


def _bytes_of(values: Array) -> int:
    arrays = (values.data, values.indices, values.indptr) if is_sparse(values) else (values,)
    return sum(getattr(array.base, "nbytes", array.nbytes) for array in arrays)
