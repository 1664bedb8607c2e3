"""Write arrays that have an entry for each row, as a `reduce`.

A task writes the chunks that it wholly covers. The rows left over are its summary, and `merge`
joins and writes those. So each chunk has one writer, and a checkpoint of the pass resumes it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset
from dimred_dask.engine.execute.reduce import reduce
from dimred_dask.engine.execute.running import active_client
from dimred_dask.engine.runtime import current, using
from dimred_dask.numerics.blocks.tiles import spans
from dimred_dask.numerics.summaries.classes import add_by_key
from dimred_dask.store.arrays import StoredArray, storable
from dimred_dask.store.checkpoints import Checkpoints
from dimred_dask.store.draft import Draft
from dimred_dask.store.locks import Fence
from dimred_dask.store.verify import lost_among

SMALLEST_CHUNK, USUAL_CHUNK, LARGEST_CHUNK = 32 << 10, 1 << 20, 16 << 20

Produce = Callable[[Block, slice], tuple[dict[str, np.ndarray], dict[str, Any]]]
"""Gives each array's entries for some rows of a block, and totals to add up."""
Piece = tuple[int, np.ndarray]
"""Consecutive entries, and the row of the first."""


def chunk_rows(data: Dataset, row_bytes: int, will_grow: bool) -> int:
    """Rows in a chunk: those of a block, or a divisor, if that leaves no row to travel."""
    smallest = USUAL_CHUNK if will_grow else SMALLEST_CHUNK
    lengths = np.diff(data.edges)
    if len(lengths) > 1 and (lengths[:-1] == lengths[0]).all() and lengths[-1] <= lengths[0]:
        rows = int(lengths[0])
        fewest_parts = -(-rows * row_bytes // LARGEST_CHUNK)
        for parts in range(fewest_parts, 8 * fewest_parts):
            if rows % parts == 0 and rows // parts * row_bytes >= smallest:
                return rows // parts
    size = min(max(data.block_rows * row_bytes // 4, smallest), 4 * USUAL_CHUNK)
    if will_grow or data.shape[0] * row_bytes > 64 * USUAL_CHUNK:
        size = max(size, USUAL_CHUNK)
    return max(1, size // row_bytes)


def rows_at_once(data: Dataset, entry_bytes: list[int]) -> int:
    """How many of a block's rows are made and written together, given each array's entry size."""
    return max(1, min(data.block_rows, LARGEST_CHUNK // max(entry_bytes, default=1)))


@dataclass(frozen=True)
class Written:
    """The summary of rows up to `stop`: all are stored but the pieces."""

    stop: int
    pieces: dict[str, list[Piece]]
    counts: dict[str, Any]


@dataclass(frozen=True)
class _Writer:
    arrays: dict[str, StoredArray]
    offset: int
    tile_rows: int
    fence: Fence
    durable: bool

    def write(self, produce: Produce, block: Block) -> Written:
        written = Written(0, {name: [] for name in self.arrays}, {})
        for tile in spans(block.span.stop - block.span.start, self.tile_rows):
            entries, counts = produce(block, tile)
            start, stop = (self.offset + block.span.start + row for row in (tile.start, tile.stop))
            pieces = {
                name: [(start, storable(entries[name], array.dtype))]
                for name, array in self.arrays.items()
            }
            written = self.merge(written, Written(stop, pieces, counts))
        return written

    def merge(self, left: Written, right: Written) -> Written:
        pieces: dict[str, list[Piece]] = {name: [] for name in self.arrays}
        chunks = []
        for name, array in self.arrays.items():
            for piece in _joined(left.pieces[name], right.pieces[name]):
                whole, rest = _split(array, piece)
                chunks += [(array, *chunk) for chunk in whole]
                pieces[name] += rest
        if chunks:
            self.fence.check()
        for array, index, values in chunks:
            array.write_chunk(index, values, self.durable)
        return Written(max(left.stop, right.stop), pieces, add_by_key(left.counts, right.counts))


class DurableCheckpoints:
    """Checkpoints that are saved only once their chunks are durable, and believed only if so."""

    def __init__(
        self, draft: Draft, phase: str, arrays: dict[str, StoredArray], offset: int
    ) -> None:
        self.arrays, self.offset, self.flushed = arrays, offset, offset
        self.saved: Checkpoints = draft.checkpoints(phase, self.flush)
        self.folder, self.save = self.saved.folder, self.saved.save

    def load(self, key: str) -> tuple[int, Written] | None:
        if (found := self.saved.load(key)) is None:
            return None
        if any(lost_among(one, self._chunks(one, found[1].stop)) for one in self.arrays.values()):
            return None
        self.flushed = found[1].stop
        return found

    def flush(self, written: Written) -> None:
        for array in self.arrays.values():
            if chunks := self._chunks(array, written.stop):
                array.location.flush(map(array.key, chunks))
        self.flushed = written.stop

    def _chunks(self, array: StoredArray, stop: int) -> range:
        first = max(self.flushed // array.chunk_rows, -(-self.offset // array.chunk_rows))
        last = len(array.chunks) if stop == len(array) else stop // array.chunk_rows
        return range(first, last)


def write_rows(
    draft: Draft,
    phase: str,
    data: Dataset,
    produce: Produce,
    arrays: dict[str, StoredArray],
    entry_bytes: list[int],
    offset: int = 0,
) -> dict[str, Any]:
    """Write the rows of `data` from row `offset` of each array, durably, and return the counts."""
    tile = rows_at_once(data, entry_bytes)
    if tile < data.block_rows:  # whole chunks of the widest array leave no rows to join
        widest = list(arrays.values())[int(np.argmax(entry_bytes))]
        tile = tile - tile % widest.chunk_rows or tile
    # This process cannot flush what another node has written.
    on_cluster = active_client() is not None
    writer = _Writer(arrays, offset, tile, draft.space.lock.fence, on_cluster)
    checkpoints = DurableCheckpoints(draft, phase, arrays, offset)
    with using(checkpoints=checkpoints, passes=[]) as runtime:
        written = reduce(
            data, partial(writer.write, produce), writer.merge, title="project and write"
        )
    current().passes.extend(runtime.passes)
    checkpoints.flush(written)
    # An append begins within the last chunk. That is rewritten with its old rows as they were.
    heads = {name: _old_tail(array, offset) for name, array in arrays.items()}
    last = replace(writer, durable=True).merge(Written(0, heads, {}), written)
    assert not any(last.pieces.values())
    return written.counts


def _old_tail(array: StoredArray, offset: int) -> list[Piece]:
    start = offset - offset % array.chunk_rows
    return [(start, array[start:offset])] if start < offset else []


def _joined(left: list[Piece], right: list[Piece]) -> list[Piece]:
    if left and right and left[-1][0] + len(left[-1][1]) == right[0][0]:
        middle = left[-1][0], np.concatenate([left[-1][1], right[0][1]])
        return [*left[:-1], middle, *right[1:]]
    return [*left, *right]


def _split(array: StoredArray, piece: Piece) -> tuple[list[Piece], list[Piece]]:
    """The whole chunks in a piece, by their number, and the pieces before and after them."""
    (start, values), rows = piece, array.chunk_rows
    stop = start + len(values)
    first, last = -(-start // rows), len(array.chunks) if stop == len(array) else stop // rows
    if first >= last:
        return [], [piece]
    whole = [(n, values[n * rows - start : (n + 1) * rows - start]) for n in range(first, last)]
    rest = (start, values[: first * rows - start]), (last * rows, values[last * rows - start :])
    return whole, [(row, part.copy()) for row, part in rest if len(part)]
