"""NumPy's .npz files: arrays by name, compressed or not, or one of SciPy's sparse matrices."""

import zipfile
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from dimred_dask.errors import InputError
from dimred_dask.numerics.blocks.tiles import spans
from dimred_dask.sources.files import Source
from dimred_dask.sources.formats.anndata import read_anndata
from dimred_dask.sources.formats.npy import read_header, refuse_pickles
from dimred_dask.sources.formats.zips import members_of, opened, seek_member
from dimred_dask.sources.ndarrays.arrays import read_tree
from dimred_dask.sources.ndarrays.chunked import Chunked, Contiguous, Index, Place
from dimred_dask.sources.ndarrays.cube import Box, Cube, sliceable
from dimred_dask.sources.ndarrays.raw import SLAB_BYTES, as_bytes
from dimred_dask.sources.ndarrays.renamed import Renamed
from dimred_dask.sources.ndarrays.sparse import plain_sparse_dtype
from dimred_dask.sources.ndarrays.tree import Node, Tree
from dimred_dask.sources.ndarrays.triplets import PIECE_ENTRIES, Entries, Triplets
from dimred_dask.sources.parts import Part, Request, Side
from dimred_dask.store.locations import Location


class NpzTree(Tree):
    def __init__(self, source: Source) -> None:
        found = members_of(source).items()
        self.members = {name[:-4]: info for name, info in found if name.endswith(".npy")}
        self.source, self._header = source, cache(self._read_header)

    def node(self, name: str) -> Node | None:
        if name not in self.members:
            return None if name else Node()
        shape, _, dtype, _ = self._header(name)
        return Node({}, shape, dtype)

    def arrays(self) -> list[str]:
        return list(self.members)

    def cube(self, name: str) -> Cube:
        info, (shape, fortran, dtype, skip) = self.members[name], self._header(name)
        refuse_pickles(f"{self.source} ({name})", dtype)
        if info.compress_type != zipfile.ZIP_STORED:
            return Packed(self.source, info, shape, dtype, fortran)
        with self.source.location.open() as file:
            return Contiguous(self.source, seek_member(file, info) + skip, shape, dtype, fortran)

    def small(self, name: str) -> Any:
        with opened(self.source, self.members[name]) as member:
            return np.lib.format.read_array(member, allow_pickle=False)

    def _read_header(self, name: str) -> tuple[tuple[int, ...], bool, np.dtype, int]:
        with opened(self.source, self.members[name]) as member:
            return *read_header(member), member.tell()


class Packed(Chunked):
    """A compressed member is one chunk, so a large one is copied to scratch."""

    def __init__(
        self, source: Source, info: zipfile.ZipInfo, shape: Index, stored: np.dtype, fortran: bool
    ) -> None:
        order = range(len(shape))[:: -1 if fortran else 1]
        super().__init__(source, shape, stored, shape, ["zip"], order)
        self.info, self.buffers = info, self.chunk_bytes + 3 * SLAB_BYTES

    def place(self, index: Index) -> Place:
        return Place(index, self.source.location)

    def can_stream(self) -> bool:
        return True

    def stream(self, file: Location, start: int, stop: int) -> Iterator[Any]:
        with opened(self.source, self.info) as member:
            read_header(member)
            yield from iter(partial(member.read, SLAB_BYTES), b"")

    def _decode(self, places: list[Place | None], parts: list[tuple[Box, np.ndarray]]) -> None:
        for within, target in parts:
            shape = self._as_stored(self.chunks)
            chunk = target if target.shape == shape else np.empty(shape, self.stored)
            rest = as_bytes(chunk)
            for piece in self.stream(self.source.location, 0, 0):
                rest[: len(piece)] = np.frombuffer(piece, np.uint8)
                rest = rest[len(piece) :]
            if len(rest):
                raise EOFError(f"{self.info.filename} lacks {len(rest):,} bytes")
            if chunk is not target:
                target[...] = chunk[within]


def read(source: Source, request: Request) -> Part | Side:
    file = NpzTree(source)
    marked = {"format", "shape", "data"} <= file.members.keys()
    if request.side or not marked:
        return read_tree(file, request)
    form, shape = str(file.small("format").astype(str)), tuple(file.small("shape").tolist())
    if form not in ("csr", "csc", "coo", "bsr", "dia"):
        return read_tree(file, request)
    if form in ("bsr", "dia") or len(shape) != 2:
        raise InputError(
            f"{source} holds a sparse {form} array of shape {shape}. Save it with two axes, as csr."
        )
    tree = Renamed(source, file)
    tree.add_sparse("", "csr" if form == "coo" else form, shape)
    if form == "coo":
        cubes = [sliceable(file.cube(name), tree.copies) for name in ("row", "col", "data")]
        count, dtype = cubes[2].shape[0], plain_sparse_dtype(cubes[2])
        entries, buffers = partial(_entries, cubes), max(cube.buffers for cube in cubes)
        tree.matrices[""] = Triplets(source, shape, count, dtype, entries, tree.copies, buffers)
    return read_anndata(tree, request)


def _entries(cubes: list[Cube]) -> Iterator[Entries]:
    for span in spans(cubes[2].shape[0], PIECE_ENTRIES):
        rows, columns, values = (cube.read((span,)) for cube in cubes)
        yield rows, columns, values
