"""Which chunks of a Zarr array are stored: its files, and the index of each shard."""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.core.sync import sync

from dimred_dask.sources.files import below
from dimred_dask.sources.ndarrays.absent import Absent
from dimred_dask.sources.ndarrays.chunked import Index
from dimred_dask.store.locations import Entry, Location

METADATA = {2: ".zarray", 3: "zarr.json"}
_INDEXES_AT_ONCE = 32
_NOT_STORED = 2**64 - 1


class Inventory:
    """The chunks or shards that an array had when it was opened. Only the others may be filled."""

    def __init__(self, array: Any, names: Iterable[str] | None) -> None:
        """`names` are the files in the array's folder, or None if the store cannot list them."""
        self.counts, self.unlisted = chunk_counts(array), array if names is None else None
        numbers = []
        for name in names or ():
            index = tuple(map(int, re.findall("[0-9]+", name)))[: len(self.counts)]
            if name == array.metadata.encode_chunk_key(index):
                with suppress(ValueError):  # a chunk that was left behind when the array shrank
                    numbers.append(self._number(index))
        stored = np.array(numbers, dtype=np.int64)
        # Where each run of stored chunks starts and stops: two numbers for a whole array.
        self.runs = np.setxor1d(stored, stored + 1, assume_unique=True)

    def may_lack(self, index: Index) -> bool:
        if (array := self.unlisted) is not None:  # at least it must be in sight from here
            return exists(array, METADATA[array.metadata.zarr_format])
        return not self.runs.searchsorted(self._number(index), side="right") % 2

    def absent(
        self, array: Any, root: Location | None = None, files: Iterable[Entry] = ()
    ) -> Absent | None:
        """With the store's `root` and `files`, the indexes of shards are read without zarr."""
        if self.unlisted is not None:
            return None
        lengths = np.diff(np.r_[0, self.runs, prod(self.counts)])
        flags = (np.arange(len(lengths)) % 2 == 0).repeat(lengths).reshape(self.counts)
        if array.shards:
            flags = _in_shards(array, flags, root, files)
        return Absent.chunks(array.shape, array.chunks, flags, may_be_fill=True)

    def _number(self, index: Index) -> int:
        return int(np.ravel_multi_index(index, self.counts)) if self.counts else 0


def chunk_counts(array: Any, steps: Index | None = None) -> Index:
    """Along each axis; of shards, if it has them."""
    steps = steps or array.shards or array.chunks
    return tuple(-(-length // max(n, 1)) for length, n in zip(array.shape, steps, strict=True))


def exists(array: Any, key: str) -> bool:
    return bool(sync((array.store_path / key).exists()))


def _in_shards(
    array: Any, absent_shards: np.ndarray, root: Location | None, files: Iterable[Entry]
) -> np.ndarray:
    """A flag for each absent chunk. A shard whose index is unsound fails when it is read."""
    sharding = array.metadata.codecs[0].to_dict()["configuration"]
    codecs = [codec["name"] for codec in sharding["index_codecs"]]
    is_plain = codecs in (["bytes"], ["bytes", "crc32c"])
    at_start = sharding["index_location"] == "start"
    inner = tuple(a // b for a, b in zip(array.shards, array.chunks, strict=True))
    length = 16 * prod(inner) + 4 * ("crc32c" in codecs)
    sizes = {entry.name: entry.size for entry in below(files, array.path)}
    flags = np.ones(chunk_counts(array, array.chunks), bool)

    def index_of(key: str) -> bytes | None:
        if root is not None:
            start = 0 if at_start else max(0, sizes[key] - length)
            return (root / array.path / key).read(start, start + length)
        part = RangeByteRequest(0, length) if at_start else SuffixByteRequest(length)
        with suppress(Exception):  # a web server may give only whole files
            return sync((array.store_path / key).get(byte_range=part)).to_bytes()
        return None

    def mark(shard: Index) -> None:
        here = flags[tuple(slice(at * n, at * n + n) for at, n in zip(shard, inner, strict=True))]
        content = index_of(array.metadata.encode_chunk_key(shard)) if is_plain else None
        here[...] = False
        if content and len(content) == length:
            entries = np.frombuffer(content, np.uint64, 2 * prod(inner)).reshape(*inner, 2)
            here[...] = (entries == _NOT_STORED).all(axis=-1)[tuple(map(slice, here.shape))]

    shards = map(tuple, np.argwhere(~absent_shards).tolist())
    if root is not None and not root.remote:
        list(map(mark, shards))
    else:
        with ThreadPoolExecutor(_INDEXES_AT_ONCE) as pool:
            list(pool.map(mark, shards))
    return flags
