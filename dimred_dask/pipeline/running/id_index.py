"""Find ids among those of a result, without reading its ids.

An entry of the array `id_index` is the top 46 bits of an id's key, and the low 18 bits of the
number of its group of 256 rows. It lies near enough to that group to tell the other bits. Each
batch of entries is added at the end, and each full run of 2²⁴ is sorted once, so that most of the
index is searched and only its end is scanned.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset
from dimred_dask.engine.execute.budget import BASELINE, reserve
from dimred_dask.engine.execute.reduce import reduce, stream
from dimred_dask.engine.passes.text_sizes import without_values
from dimred_dask.engine.runtime import Footprint, using
from dimred_dask.numerics.blocks.tiles import spans
from dimred_dask.pipeline.planning.ledger import BATCH_ROWS, matching_bytes
from dimred_dask.pipeline.running.comparing import column_of
from dimred_dask.pipeline.running.ties import expanded, rows_at
from dimred_dask.pipeline.running.writing import NO_COPIES, Writer, text_in_a_block
from dimred_dask.store.arrays import StoredArray, StoredMatrix, blank
from dimred_dask.store.id_keys import id_keys
from dimred_dask.store.result import ID_INDEX

_GROUP_ROWS, _GROUP_BITS = 256, 18
_LOW = np.uint64((1 << _GROUP_BITS) - 1)
_CHUNK_ROWS, _RUN_ROWS = 1 << 17, 1 << 24
_REPEATS_COMPARED = 1000


@dataclass
class IdIndex:
    writer: Writer
    entries: StoredArray
    largest: Any = None
    """No stored id is larger, so ids that only rise need no scan. Times count as integers."""

    @classmethod
    def built(cls, writer: Writer) -> "IdIndex | None":
        """From the stored ids; or None if one of them stands for rows with different values."""
        writer.draft.drop(ID_INDEX)
        place, dtype = writer.draft.location / ID_INDEX, np.dtype("<u8")
        empty = StoredArray(place, (0,), dtype, _CHUNK_ROWS, ("sample",))
        index, ids = cls(writer, writer.draft.add_rows(ID_INDEX, empty)), writer.arrays["ids"]
        stored = Dataset(StoredMatrix(ids), ids=ids)
        for span in spans(len(ids), BATCH_ROWS):
            rows = np.arange(span.start, span.stop)
            keys, earliest, _ = index.look_up(rows_at(stored, rows))
            again = np.flatnonzero(earliest != rows)
            again = again[keys[again] != _blank_key(ids.dtype)]  # `--force` leaves lost ids blank
            again = again[:: 1 + len(again) // _REPEATS_COMPARED]
            if not writer.are_alike(rows[again], earliest[again]):
                return None
            index.extend(keys)
        return index

    def look_up(self, data: Dataset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The key of each id, and the first row that has it if all these were added at the end.

        Also pairs of stored rows with one of the ids: the first of them, and a later one.
        """
        each, parts = partial(_keys_of, self.writer.arrays["ids"].dtype), list[Any]()
        with using(footprint=Footprint(task=text_in_a_block(data))):
            stream(without_values(data), each, parts.append, title="read ids")
        keys, (lows, highs) = (
            np.concatenate([one[0] for one in parts]),
            zip(*(p[1] for p in parts), strict=True),
        )
        ordered, own = np.sort(keys), np.arange(len(keys)) + len(self.entries)
        has_risen = not len(self.entries) or (self.largest is not None and min(lows) > self.largest)
        rows, held = (own[:0], keys[:0]) if has_risen else self._stored(ordered)
        if None not in highs:
            self.largest = max(highs if self.largest is None else (*highs, self.largest))
        if not len(rows) and np.diff(ordered).all():
            return keys, own, NO_COPIES
        _, first, which = np.unique(np.r_[held, keys], return_index=True, return_inverse=True)
        firsts, earliest = np.split(np.r_[rows, own][first[which]], [len(rows)])
        return keys, earliest, np.column_stack([firsts, rows])[firsts != rows]

    def extend(self, keys: np.ndarray) -> None:
        """With the keys of the result's next rows, at most a batch of them."""
        if not len(keys):
            return
        draft, start = self.writer.draft, len(self.entries)
        entries = np.arange(start, start + len(keys), dtype=np.uint64) // _GROUP_ROWS
        entries = entries & _LOW | keys & ~_LOW
        entries.sort()
        stop, first = start + len(keys), start - start % _CHUNK_ROWS
        entries = np.r_[self.entries[first:start], entries]
        self.entries = draft.add_rows(ID_INDEX, self.entries.with_length(stop))
        self._write(first, entries)
        for run in range(start // _RUN_ROWS, stop // _RUN_ROWS):
            reserve(BASELINE + 8 * _RUN_ROWS)
            self.entries = draft.rewritable(self.entries)
            (entries := self.entries[run * _RUN_ROWS : (run + 1) * _RUN_ROWS]).sort()
            self._write(run * _RUN_ROWS, entries)

    def _write(self, first: int, entries: np.ndarray) -> None:
        """Without checkpoints, since sorting a run rewrites the chunks that one would vouch for."""
        for span in spans(len(entries), _CHUNK_ROWS):
            self.writer.draft.space.lock.fence.check()
            self.entries.write_chunk((first + span.start) // _CHUNK_ROWS, entries[span], True)

    def _stored(self, ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The stored rows that have one of these keys, in order, and their keys."""
        table = np.zeros(1 << max(16, min(24, len(ordered).bit_length() + 4)), bool)
        table[_slots(ordered, table)] = True
        each = partial(_groups, table, ordered & ~_LOW, len(self.entries) // _RUN_ROWS * _RUN_ROWS)
        with using(footprint=Footprint(held=matching_bytes(len(ordered))), checkpoints=None):
            found = reduce(
                Dataset(StoredMatrix(self.entries), block_bytes=1), each, title="look up ids"
            )
        groups, rows, keys = np.unique(np.concatenate(found)), [found[0][:0]], [ordered[:0]]
        for span in spans(len(groups), _CHUNK_ROWS // _GROUP_ROWS):
            near = (groups[span, None] * _GROUP_ROWS + np.arange(_GROUP_ROWS)).ravel()
            near = near[near < len(self.entries)]
            held = id_keys(self.writer.arrays["ids"].take(near))
            rows.append(near[is_hit := _among(ordered, held)])
            keys.append(held[is_hit])
        return np.concatenate(rows), np.concatenate(keys)


def _groups(
    table: np.ndarray, wanted: np.ndarray, sorted_rows: int, block: Block
) -> list[np.ndarray]:
    """The groups that may hold a wanted key."""
    entries = block.values[:, 0]
    if block.span.stop <= sorted_rows:
        ends = wanted.searchsorted([entries[0] & ~_LOW, entries[-1] | _LOW])
        low = entries.searchsorted(tops := wanted[slice(*ends)])
        tops = np.unique(tops[entries.take(low, mode="clip") & ~_LOW == tops])
        low, high = entries.searchsorted(tops), entries.searchsorted(tops | _LOW, "right")
        places = expanded(low, high)[1]
    else:  # the table passes about one other entry in 16
        places = np.flatnonzero(table.take(_slots(entries, table)))
        places = places[_among(wanted, entries[places] & ~_LOW)]
    low, near = (entries[places] & _LOW).view(np.int64), (block.span.start + places) // _GROUP_ROWS
    half = 1 << _GROUP_BITS - 1
    return [np.unique(near + (low - near + half) % (2 * half) - half)]


def _slots(keys: np.ndarray, table: np.ndarray) -> np.ndarray:
    return np.asarray(keys >> (65 - len(table).bit_length())).view(np.int64)


def _among(ordered: np.ndarray, keys: np.ndarray) -> np.ndarray:
    return np.asarray(ordered.take(ordered.searchsorted(keys), mode="clip") == keys)


def _keys_of(dtype: np.dtype, block: Block) -> tuple[np.ndarray, tuple[Any, Any]]:
    """And the least and the greatest id. Floats have no order, for the sake of NaN."""
    ids = column_of(block, "ids", dtype)
    if dtype.kind == "f":
        return id_keys(ids), (None, None)
    plain = ids.view(np.int64) if dtype.kind in "mM" else ids
    return id_keys(ids), (plain.min(keepdims=True).item(), plain.max(keepdims=True).item())


def _blank_key(dtype: np.dtype) -> np.uint64:
    return np.uint64(id_keys(np.array([blank(dtype)], dtype))[0])
