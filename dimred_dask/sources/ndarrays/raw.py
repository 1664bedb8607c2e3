"""A box of an uncompressed array in a file, by plain reads: a memory map would count as memory."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from math import prod

import numpy as np

from dimred_dask.numerics.blocks.tiles import copy_tile, spans
from dimred_dask.sources.ndarrays.cube import Box
from dimred_dask.store.locations import Location

SLAB_BYTES = 4 << 20
REQUESTS_AT_ONCE = 8
_GAP_WORTH_A_READ = {False: 8 << 10, True: 1 << 20}  # by whether the file is remote

Read = tuple[int, np.ndarray, tuple[int, ...], Box | None]
"""An offset, where its values go, the shape stored there, and the part of that to keep."""


def read_box(
    file: Location, offset: int, shape: tuple[int, ...], box: Box, out: np.ndarray
) -> None:
    """Fill `out` from the array of this shape, in C order, that starts at `offset`."""
    reads = _reads(offset, shape, box, out, _GAP_WORTH_A_READ[file.remote])
    if file.remote:
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            list(pool.map(lambda read: _perform(file, *read), reads))
        return
    descriptor = os.open(str(file), os.O_RDONLY)
    try:
        for read in reads:
            _perform(descriptor, *read)
    finally:
        os.close(descriptor)


def as_bytes(values: np.ndarray) -> np.ndarray:
    return values.reshape(-1).view(np.uint8)


def _reads(
    offset: int, shape: tuple[int, ...], box: Box, out: np.ndarray, gap: int
) -> Iterator[Read]:
    stride = prod(shape[1:]) * out.itemsize
    offset += box[0].start * stride
    if out.shape[1:] == shape[1:] and out.flags.c_contiguous:
        yield offset, out, out.shape, None
    elif len(shape) == 1 or (stride <= SLAB_BYTES and stride - out[0].nbytes <= gap):
        for part in spans(len(out), max(1, SLAB_BYTES // stride)):
            slab = (part.stop - part.start, *shape[1:])
            yield offset + part.start * stride, out[part], slab, (slice(None), *box[1:])
    else:
        for at, row in enumerate(out):
            yield from _reads(offset + at * stride, shape[1:], box[1:], row, gap)


def _perform(
    file: int | Location, offset: int, out: np.ndarray, shape: tuple[int, ...], keep: Box | None
) -> None:
    slab = out if keep is None else np.empty(shape, out.dtype)
    rest = as_bytes(slab)
    while len(rest):
        if isinstance(file, int):
            count = os.preadv(file, [rest.data], offset)
        else:
            content = file.read(offset, offset + min(len(rest), 4 * SLAB_BYTES)) or b""
            rest[: (count := len(content))] = np.frombuffer(content, np.uint8)
        if not count:
            raise EOFError(f"it ends at byte {offset:,}")
        rest, offset = rest[count:], offset + count
    if keep is not None:
        copy_tile(slab[keep], out)
