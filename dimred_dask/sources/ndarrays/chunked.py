"""Arrays whose chunks lie at known places, read with no library's lock or event loop in the way."""

import os
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from dimred_dask.engine.data.dataset import BLOCK_BYTES
from dimred_dask.engine.data.matrix import regular_overlaps
from dimred_dask.engine.execute.scratch import Folder, check_visible
from dimred_dask.engine.resources import host_memory
from dimred_dask.numerics.blocks.tiles import copy_tile
from dimred_dask.sources.files import Source, missing
from dimred_dask.sources.ndarrays.cube import Box, Cube, plain, plain_dtype, shape_of
from dimred_dask.sources.ndarrays.limits import check_size
from dimred_dask.sources.ndarrays.raw import REQUESTS_AT_ONCE, SLAB_BYTES, as_bytes, read_box
from dimred_dask.sources.staging import copied
from dimred_dask.store.disk import uncache
from dimred_dask.store.locations import Location, locate

Index = tuple[int, ...]
Piece = tuple[Index, Box, Box]
"""A chunk, the part of it that is wanted, and where that goes."""
_SHORTEST_RUN = {False: 4 << 10, True: 256 << 10}  # by whether the file is remote


class Place(NamedTuple):
    chunk: Index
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
        check_size(source, "chunks", prod(self.counts))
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
    def place(self, index: Index) -> Place | None:
        """None if the chunk was never written."""

    def may_lack(self, index: Index) -> bool:
        """Whether the chunk stands for the fill value if its file is not there."""
        return False

    def check_absent(self, place: Place | None) -> None:
        if place and not self.may_lack(place.chunk):
            raise missing(place.file)

    def read(self, box: Box) -> np.ndarray:
        out = np.empty(self._as_stored(shape_of(box)), self.stored)
        pieces = pieces_of(box, self.chunks)
        places = [self.place(index) for index, _, _ in pieces]
        parts = [(self._as_stored(a), out[self._as_stored(b)]) for _, a, b in pieces]
        with self.source.explained():
            (self._decode if self.codecs else self._copy)(places, parts)
            if self.source.entry and not self.source.location.remote:
                self.source.check_unchanged()
        return plain(out).transpose(np.argsort(self.order))

    def unpacked(self, copies: list[Any]) -> Cube:
        return Unpacked(self, copies) if self.codecs else self

    def can_stream(self) -> bool:
        from dimred_dask.sources.ndarrays.codecs import can_stream

        return can_stream(self.codecs)

    def stream(self, file: Location, start: int, stop: int) -> Iterator[Any]:
        """A chunk's decoded bytes, piece by piece."""
        from dimred_dask.sources.ndarrays.codecs import stream

        return stream(file, start, stop, self.codecs)

    def _copy(self, places: list[Place | None], parts: list[tuple[Box, np.ndarray]]) -> None:
        for place, (within, target) in zip(places, parts, strict=True):
            try:
                if place:
                    read_box(place.file, place.start, self._as_stored(self.chunks), within, target)
                    continue
            except (EOFError, FileNotFoundError) as error:
                if place and place.file.stat():
                    raise self.source.damaged(f"{place.file}: {error}") from error
            self.check_absent(place)
            target[...] = self.fill

    def _decode(self, places: list[Place | None], parts: list[tuple[Box, np.ndarray]]) -> None:
        from dimred_dask.sources.ndarrays.codecs import decode

        shape = self._as_stored(self.chunks)
        contents = _fetch(places, prod(self.counts))
        for place, content, (within, target) in zip(places, contents, parts, strict=True):
            if place is None or content is None:
                self.check_absent(place)
                target[...] = self.fill
                continue
            direct = target.shape == shape and target.flags.c_contiguous
            chunk = target if direct else np.empty(shape, self.stored)
            with self.source.explained(f"{place.file}, byte {place.start}: "):
                decode(content, self.codecs, as_bytes(chunk), self.stored.itemsize)
            if not direct:
                copy_tile(chunk[within], target)
            del chunk  # before the next is allocated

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

    def place(self, index: Index) -> Place:
        return Place(index, self.source.location, self.offset)


class Unpacked(Chunked):
    """Each chunk of a cube decoded into a scratch file. It can be read once it has been staged."""

    folder: Folder
    written: np.ndarray

    def __init__(self, of: Cube, copies: list[Any]) -> None:
        if isinstance(of, Chunked):
            super().__init__(of.source, of.shape, of.stored, of.chunks, (), of.order, of.fill)
            self.streamed = self.chunk_bytes > BLOCK_BYTES and of.can_stream()
        else:
            super().__init__(of.source, of.shape, of.dtype, of.grain)
            self.streamed = False
        self.of: Any = of
        self.grain = self._fine_grain(remote=False)
        self.job_bytes = 6 * SLAB_BYTES if self.streamed else of.buffers + self.chunk_bytes
        self.job_count = prod(self.counts)
        copies.append(self)

    def place(self, index: Index) -> Place | None:
        check_visible(self.folder.path)
        path = _chunk_file(self.folder.path, index)
        return Place(index, locate(path)) if self.written[index] else None

    def stage(self, name: Any) -> None:
        jobs = [partial(self.write, index) for index in np.ndindex(self.counts)]
        (self.folder,) = copied([(name, jobs)], self.job_bytes)
        self.written = np.reshape(self.folder.outcome, self.counts)

    def write(self, index: Index, folder: Path) -> bool:
        """False if the chunk is absent."""
        with self.source.explained():
            if isinstance(self.of, Chunked):
                if (place := self.of.place(index)) is None or (entry := place.file.stat()) is None:
                    self.of.check_absent(place)
                    return False
                extent = place.file, place.start, place.stop or entry.size
            pieces: Any = self.of.stream(*extent) if self.streamed else [self._whole(index)]
            with open(_chunk_file(folder, index), "wb") as file:
                file.writelines(pieces)
                if file.tell() != self.chunk_bytes:
                    raise EOFError(f"{extent[0]} does not hold a whole chunk")
        return True

    def _whole(self, index: Index) -> np.ndarray:
        sizes = zip(index, self.chunks, self.shape, strict=True)
        values = self.of.read(tuple(slice(at * n, min(at * n + n, end)) for at, n, end in sizes))
        if values.shape != self.chunks:
            values = np.pad(values, [(0, n) for n in np.subtract(self.chunks, values.shape)])
        return as_bytes(np.ascontiguousarray(values.transpose(self.order), self.stored))


def _chunk_file(folder: Path, index: Index) -> Path:
    return folder / ".".join(map(str, index))


def pieces_of(box: Box, chunks: Sequence[int]) -> list[Piece]:
    cuts = product(*map(regular_overlaps, chunks, box))
    return cast(list[Piece], [tuple(zip(*piece, strict=True)) or ((), (), ()) for piece in cuts])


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
