"""Verify the metadata and the checksum of every chunk of a result."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from dimred_dask.engine.runtime import current
from dimred_dask.store.arrays import DamageError, StoredArray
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
