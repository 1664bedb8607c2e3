"""Verify a result: the checksum of every chunk, or only that each is there with its size."""

import json
import math
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from dimred_dask.engine.runtime import current
from dimred_dask.store.arrays import TEXT, DamageError, StoredArray
from dimred_dask.store.result import METADATA, Result

_READS_AT_ONCE = 8
_MOST_FAULTS = 20


def verify(result: Result) -> int:
    """The number of chunks, if all are sound. Otherwise an error names the first faults."""
    faults = [fault for path in result.nodes if (fault := _metadata_fault(result, path))]
    arrays = result.arrays.values()
    total, done = sum(len(array.chunks) for array in arrays), 0
    chunks = ((array, index) for array in arrays for index in array.chunks)
    with ThreadPoolExecutor(_READS_AT_ONCE) as pool, current().progress("verify", total) as advance:
        while len(faults) <= _MOST_FAULTS and (batch := list(islice(chunks, 8 * _READS_AT_ONCE))):
            faults += filter(None, pool.map(_fault, *zip(*batch, strict=True)))
            advance(done := done + len(batch))
    if faults:
        listed = [*faults[:_MOST_FAULTS], *["And more."] * (len(faults) > _MOST_FAULTS)]
        fix = "Restore it from a copy, or delete it and run its job again."
        raise DamageError("\n".join([f"{result.location} is damaged.", *listed, fix]))
    return total


def lost_chunks(result: Result) -> dict[str, list[int]]:
    """The chunks of each array that are absent or of the wrong size, mostly from a listing."""
    lost, recorded = {}, result.record.get("text_bytes", {})
    for path, array in result.arrays.items():
        sizes, doubtful = _sizes(array), array.chunks
        if array.dtype == TEXT and recorded.get(path) == _full_bytes(array, sizes):
            doubtful = doubtful[len(array) // array.chunk_rows :]
        if found := lost_among(array, doubtful, sizes):
            lost[path] = found
    return lost


def lost_among(
    array: StoredArray, chunks: Iterable[int], sizes: dict[str, int] | None = None
) -> list[int]:
    """Chunks of text have no fixed size, so they are read."""
    if array.dtype == TEXT:
        return [index for index in chunks if _fault(array, index)]
    sizes, size = sizes or _sizes(array), math.prod(array.chunk_shape) * array.dtype.itemsize + 4
    return [index for index in chunks if sizes.get(array.key(index)) != size]


def text_bytes(result: Result) -> dict[str, int]:
    """The size of each text array's full chunks. A killed append may have rewritten the last."""
    texts = ((path, array) for path, array in result.arrays.items() if array.dtype == TEXT)
    return {path: _full_bytes(array, _sizes(array)) for path, array in texts}


def _sizes(array: StoredArray) -> dict[str, int]:
    return {entry.name: entry.size for entry in array.location.files()}


def _full_bytes(array: StoredArray, sizes: dict[str, int]) -> int:
    return sum(sizes.get(array.key(index), 0) for index in range(len(array) // array.chunk_rows))


def _fault(array: StoredArray, index: int) -> str | None:
    try:
        array.read_chunk(index)
    except DamageError as error:
        return str(error)
    return None


def _metadata_fault(result: Result, path: str) -> str | None:
    file = result.location / path / METADATA
    try:
        stored = json.loads(file.read() or b"")
        if all(stored.get(key) == value for key, value in result.nodes[path].items()):
            return None
    except (ValueError, AttributeError, RecursionError):
        return f"{file} is missing or is not Zarr metadata."
    return f"{file} disagrees with the root's. If a job was interrupted here, run it again."
