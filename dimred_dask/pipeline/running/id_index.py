"""Find ids among those of a result, without reading its ids.

An entry of the array `id_index` is the top 42 bits of an id's key and the low 22 bits of its row.
Each batch of rows has its entries at the batch's own places, sorted. So the array only ever grows,
an entry lies near enough to its row to tell the other bits, and a scan reads its table in order.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset
from dimred_dask.engine.data.matrix import InMemory
from dimred_dask.engine.execute.reduce import reduce, stream
from dimred_dask.engine.runtime import Footprint, using
from dimred_dask.numerics.blocks.tiles import spans
from dimred_dask.pipeline.running.comparing import column_of, without_values
from dimred_dask.pipeline.running.ties import BATCH_ROW_BYTES, BATCH_ROWS, rows_at
from dimred_dask.pipeline.running.writing import Writer
from dimred_dask.store.arrays import StoredArray, StoredMatrix, blank
from dimred_dask.store.id_keys import id_keys
from dimred_dask.store.result import ID_INDEX
from dimred_dask.store.rows import write_rows

_ROW_BITS = 22
_LOW = np.uint64((1 << _ROW_BITS) - 1)
_CHUNK_ROWS = 1 << 17
_REPEATS_COMPARED = 1000


@dataclass
class IdIndex:
    writer: Writer
    entries: StoredArray

    @classmethod
    def built(cls, writer: Writer) -> "IdIndex | None":
        """From the stored ids; or None if one of them stands for rows with different values."""
        writer.draft.drop(ID_INDEX)
        place, dtype = writer.draft.location / ID_INDEX, np.dtype("<u8")
        empty = StoredArray(place, (0,), dtype, _CHUNK_ROWS, ("sample",))
        index, ids = cls(writer, writer.draft.add_rows(ID_INDEX, empty)), writer.arrays["ids"]
        stored = Dataset(StoredMatrix(ids), ids=ids)
        for span in spans(len(ids), BATCH_ROWS):
            keys = index.keys_of(rows_at(stored, rows := np.arange(span.start, span.stop)))
            earliest = index.earliest(keys)[0]
            again = np.flatnonzero(earliest != rows)
            again = again[keys[again] != _blank_key(ids.dtype)]  # `--force` leaves lost ids blank
            again = again[:: 1 + len(again) // _REPEATS_COMPARED]
            if not writer.are_alike(rows[again], earliest[again]):
                return None
            index.extend(keys)
        return index

    def keys_of(self, data: Dataset) -> np.ndarray:
        each, parts = partial(_keys_of, self.writer.arrays["ids"].dtype), list[np.ndarray]()
        stream(without_values(data), each, parts.append, title="read ids")
        return np.concatenate(parts)

    def earliest(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first row that has each key, if all these rows were added at the end.

        Also pairs of stored rows with one of the keys: the first of them, and a later one.
        """
        ordered, own = np.sort(keys), np.arange(len(keys)) + len(self.entries)
        rows = self._candidates(ordered)
        held = id_keys(self.writer.arrays["ids"].take(rows))
        is_hit = ordered.take(ordered.searchsorted(held), mode="clip") == held
        rows, held = rows[is_hit], held[is_hit]
        if not len(rows) and np.diff(ordered).all():
            return own, np.empty((0, 2), np.int64)
        _, first, which = np.unique(np.r_[held, keys], return_index=True, return_inverse=True)
        firsts, earliest = np.split(np.r_[rows, own][first[which]], [len(rows)])
        return earliest, np.column_stack([firsts, rows])[firsts != rows]

    def extend(self, keys: np.ndarray) -> None:
        """With the keys of the result's next rows, at most a batch of them."""
        if not len(keys):
            return
        draft, start = self.writer.draft, len(self.entries)
        entries = np.arange(start, start + len(keys), dtype=np.uint64) & _LOW | keys & ~_LOW
        entries.sort()
        self.entries = draft.add_rows(ID_INDEX, self.entries.with_length(start + len(keys)))
        data, arrays = Dataset(InMemory(entries[:, None])), {ID_INDEX: self.entries}
        with using(passes=[]):
            write_rows(draft, f"index-{start}", data, _as_entries, arrays, [8], start, "index ids")

    def _candidates(self, ordered: np.ndarray) -> np.ndarray:
        """The stored rows, in order, whose keys agree with one of these in the top bits."""
        if not len(self.entries):
            return np.empty(0, np.int64)
        bits = max(16, min(25, len(ordered).bit_length() + 5))
        table = np.zeros(1 << bits, bool)
        table[(ordered >> np.uint64(64 - bits)).view(np.int64)] = True
        each = partial(_scan, table, ordered & ~_LOW)
        with using(footprint=Footprint(held=BATCH_ROW_BYTES * len(ordered)), checkpoints=None):
            found = reduce(Dataset(StoredMatrix(self.entries)), each, title="look up ids")
        return np.sort(np.concatenate(found))


def _scan(table: np.ndarray, wanted: np.ndarray, block: Block) -> list[np.ndarray]:
    entries = block.values[:, 0]
    slots = entries >> np.uint64(65 - len(table).bit_length())
    places = np.flatnonzero(table.take(slots.view(np.int64)))
    tops = entries[places] & ~_LOW
    places = places[wanted.take(wanted.searchsorted(tops), mode="clip") == tops]
    low, near = (entries[places] & _LOW).astype(np.int64), block.span.start + places
    half = 1 << _ROW_BITS - 1
    return [near + (low - near + half) % (2 * half) - half]


def _keys_of(dtype: np.dtype, block: Block) -> np.ndarray:
    return id_keys(column_of(block, "ids", dtype))


def _blank_key(dtype: np.dtype) -> np.uint64:
    return np.uint64(id_keys(np.array([blank(dtype)], dtype))[0])


def _as_entries(block: Block, tile: slice) -> tuple[dict[str, np.ndarray], dict[str, int]]:
    return {ID_INDEX: block.values[tile, 0]}, {}
