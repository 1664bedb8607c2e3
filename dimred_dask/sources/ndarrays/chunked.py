"""Arrays whose chunks lie at known places, read with no library's lock or event loop in the way."""

import os
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from dimred_dask.engine.data.dataset import BLOCK_BYTES
from dimred_dask.engine.data.matrix import regular_overlaps
from dimred_dask.engine.execute.scratch import Folder, check_visible
from dimred_dask.engine.resources import host_memory
from dimred_dask.numerics.blocks.tiles import copy_tile
from dimred_dask.sources.files import Source
from dimred_dask.sources.ndarrays.cube import Box, Cube, plain, plain_dtype, shape_of
from dimred_dask.sources.ndarrays.raw import REQUESTS_AT_ONCE, SLAB_BYTES, as_bytes, read_box
from dimred_dask.sources.staging import run_all
from dimred_dask.store.disk import uncache
from dimred_dask.store.locations import Location, locate

Index = tuple[int, ...]
_SHORTEST_RUN = {False: 4 << 10, True: 256 << 10}  # by whether the file is remote


class Place(NamedTuple):
    file: Location
    start: int = 0
    stop: int | None = None


class Chunked(Cube):
    def __init__(
        self,
        source: Source,
        shape: Sequence[int],
        stored: np.dtype,
        chunks: Sequence[int],
        codecs: Sequence[str] = (),
        order: Sequence[int] | None = None,
        fill: Any = 0,
    ) -> None:
        """`order` lists the axes as a chunk stores them, slowest first."""
        self.source, self.shape, self.stored = source, tuple(shape), stored
        self.dtype, self.codecs, self.fill = plain_dtype(stored), tuple(codecs), fill
        self.chunks = tuple(max(1, length) for length in chunks)
        self.order = tuple(range(len(shape)) if order is None else order)
        self.chunk_bytes = prod(self.chunks) * stored.itemsize
        self.counts = tuple(-(-a // b) for a, b in zip(self.shape, self.chunks, strict=True))
        remote = source.location.remote
        self.decodes = bool(codecs) or remote
        self.grain = self.chunks if codecs or self._is_small() else self._fine_grain(remote)
        slow_steps = len({"gzip", "zlib", "shuffle", "fletcher32"} & set(codecs))
        self.buffers = (
            (2 + slow_steps) * self.chunk_bytes if codecs else min(SLAB_BYTES, self.chunk_bytes)
        )
        self.buffers *= REQUESTS_AT_ONCE if remote and not codecs else 1
        self.copies = remote + (self.dtype != stored)

    @abstractmethod
    def places(self, indices: Sequence[Index]) -> Iterator[Place | None]:
        """Where each chunk is. If there is no place, or no such file, the chunk is absent."""

    def read(self, box: Box) -> np.ndarray:
        out = np.empty(self._as_stored(shape_of(box)), self.stored)
        cuts = map(regular_overlaps, self.chunks, box)
        pieces = [tuple(zip(*piece, strict=True)) for piece in product(*cuts)]
        with self.source.explained():
            places = list(self.places([index for index, _, _ in pieces]))
            parts = [(self._as_stored(a), out[self._as_stored(b)]) for _, a, b in pieces]
            (self._decode if self.codecs else self._copy)(places, parts)
            if not self.source.location.remote:
                self.source.check_unchanged()
        return plain(out).transpose(np.argsort(self.order))

    def unpacked(self, fill: bool) -> Cube:
        if not self.codecs:
            return self
        from dimred_dask.sources.ndarrays.codecs import can_stream

        copy = _Unpacked(self)
        streamed = self.chunk_bytes > BLOCK_BYTES and can_stream(self.codecs)
        if fill:
            jobs = [partial(self._unpack, at, copy, streamed) for at in np.ndindex(self.counts)]
            run_all(jobs, 6 * SLAB_BYTES if streamed else self.buffers)
        return copy

    def _copy(self, places: list[Place | None], parts: list[tuple[Box, np.ndarray]]) -> None:
        for place, (within, target) in zip(places, parts, strict=True):
            if place is None or (self.source.entry is None and place.file.stat() is None):
                target[...] = self.fill
            else:
                try:
                    read_box(place.file, place.start, self._as_stored(self.chunks), within, target)
                except EOFError as error:
                    raise self.source.damaged(f"{place.file}: {error}") from error

    def _decode(self, places: list[Place | None], parts: list[tuple[Box, np.ndarray]]) -> None:
        from dimred_dask.sources.ndarrays.codecs import decode

        shape, spare = self._as_stored(self.chunks), None
        contents = _fetch(places, prod(self.counts))
        for place, content, (within, target) in zip(places, contents, parts, strict=True):
            if place is None or (content is None and self.source.entry is None):
                target[...] = self.fill
                continue
            direct = target.shape == shape and target.flags.c_contiguous
            if not direct and spare is None:
                spare = np.empty(shape, self.stored)
            chunk = target if direct or spare is None else spare
            try:
                decode(content, self.codecs, as_bytes(chunk), self.stored.itemsize)
            except MemoryError:
                raise
            except Exception as error:
                raise self.source.damaged(f"{place.file}, byte {place.start}: {error}") from error
            if not direct:
                copy_tile(chunk[within], target)

    def _unpack(self, index: Index, copy: "_Unpacked", streamed: bool) -> None:
        from dimred_dask.sources.ndarrays.codecs import stream

        check_visible(copy.folder.path)
        with self.source.explained():
            (place,) = self.places([index])
            if place is None or (entry := place.file.stat()) is None:
                return
            if streamed:
                pieces = stream(place.file, place.start, place.stop or entry.size, self.codecs)
            else:
                chunk = np.empty(self._as_stored(self.chunks), self.stored)
                self._decode([place], [(tuple(slice(0, n) for n in chunk.shape), chunk)])
                pieces = iter([as_bytes(chunk)])
            with open(str(copy.file(index)), "wb") as file:
                file.writelines(pieces)
                if file.tell() != self.chunk_bytes:
                    raise EOFError(f"{place.file} does not hold a whole chunk")

    def _as_stored(self, per_axis: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(per_axis[axis] for axis in self.order)

    def _is_small(self) -> bool:
        return self.chunk_bytes <= SLAB_BYTES and prod(self.counts) > 1

    def _fine_grain(self, remote: bool) -> tuple[int, ...]:
        """Any cut will do that leaves runs long enough to be worth a read."""
        grain, run = [1] * len(self.shape), self.stored.itemsize
        for axis in reversed(self.order[prod(self.counts) == 1 :]):
            grain[axis] = max(1, min(self.chunks[axis], _SHORTEST_RUN[remote] // run))
            run *= grain[axis]
        return tuple(grain)


class Contiguous(Chunked):
    """An uncompressed array at an offset in its file."""

    def __init__(
        self,
        source: Source,
        offset: int,
        shape: Sequence[int],
        stored: np.dtype,
        fortran: bool = False,
    ) -> None:
        super().__init__(source, shape, stored, shape, order=range(len(shape))[:: 1 - 2 * fortran])
        self.offset = offset
        needed = offset + prod(shape) * stored.itemsize
        if source.entry and source.entry.size < needed:
            raise source.damaged(f"it has {source.entry.size:,} of {needed:,} bytes")

    def places(self, indices: Sequence[Index]) -> Iterator[Place]:
        return (Place(self.source.location, self.offset) for _ in indices)


class _Unpacked(Chunked):
    """Each chunk decoded into a scratch file."""

    def __init__(self, of: Chunked) -> None:
        super().__init__(of.source, of.shape, of.stored, of.chunks, (), of.order, of.fill)
        self.folder, self.grain = Folder(), self._fine_grain(remote=False)

    def file(self, index: Index) -> Location:
        return locate(self.folder.path / ".".join(map(str, index)))

    def places(self, indices: Sequence[Index]) -> Iterator[Place | None]:
        check_visible(self.folder.path)
        return (Place(file) if file.stat() else None for file in map(self.file, indices))


def _fetch(places: list[Place | None], chunks: int) -> Iterator[Any]:
    """Each chunk's stored bytes, which last until the next is asked for; None if it is absent.

    If the array's `chunks` outgrow the page cache, none would last there until the next pass.
    """
    if any(place and place.file.remote for place in places):
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            yield from pool.map(lambda p: p and p.file.read(p.start, p.stop), places)
        return
    # NumPy asks for huge pages. A large bytes object costs a page fault for every 4 kB.
    buffer = np.empty(0, np.uint8)
    for place in places:
        content = None
        if place:
            with suppress(FileNotFoundError), open(str(place.file), "rb") as file:
                length = (place.stop or os.fstat(file.fileno()).st_size) - place.start
                if length > len(buffer):
                    buffer = np.empty(length + length // 8, np.uint8)
                file.seek(place.start)
                content = buffer[: file.readinto(buffer[:length].data)]
                if length * chunks > host_memory():
                    uncache(file.fileno(), place.start, length)
        yield content
