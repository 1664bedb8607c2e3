"""HDF5, and so NetCDF-4 and .h5ad. h5py finds the values; plain ones are then read without it.

Every call to h5py holds one global lock, decompression included, so threads would take turns.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

import numpy as np

from dimred_dask.errors import InputError, require
from dimred_dask.sources.files import Source, missing
from dimred_dask.sources.formats.containers import read_container
from dimred_dask.sources.formats.hdf5_inventory import absent_in, lists_its_chunks
from dimred_dask.sources.formats.hdf5_virtual import mappings, source_file
from dimred_dask.sources.ndarrays.absent import Absent
from dimred_dask.sources.ndarrays.chunked import Chunked, Contiguous, Index, Place
from dimred_dask.sources.ndarrays.conventions import with_default_fill
from dimred_dask.sources.ndarrays.cube import Box, Cube, plain, plain_dtype
from dimred_dask.sources.ndarrays.tree import Node, Tree
from dimred_dask.sources.parts import Part, Request, Side

h5py = require("h5py", "hdf5", "Reading HDF5, NetCDF-4 and .h5ad files")

_FILTERS = {1: "zlib", 2: "shuffle", 3: "fletcher32", 32001: "blosc", 32015: "zstd"}
_LINKS = ("DIMENSION_LIST", "REFERENCE_LIST")
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"


class Hdf5Tree(Tree):
    def __init__(self, source: Source, file: Any) -> None:
        self.source, self.file = source, file
        self._nodes: dict[str, Node | None] = {}
        self._cubes: dict[str, Cube] = {}

    def node(self, name: str) -> Node | None:
        if name not in self._nodes:
            self._nodes[name] = self._read_node(name)
        return self._nodes[name]

    def cube(self, name: str) -> Cube:
        if name not in self._cubes:
            self._cubes[name] = self._read_cube(name)
        return self._cubes[name]

    def arrays(self) -> list[str]:
        names: list[str] = []
        self.file.visit(names.append)
        return [name for name in names if (node := self.node(name)) and node.shape is not None]

    def absent(self, name: str) -> Absent | None:
        return absent_in(self.file[name], self.source)

    def _read_node(self, name: str) -> Node | None:
        found = self.file.get(name or "/")
        if not isinstance(found, h5py.Group | h5py.Dataset):
            return None
        attributes = {key: _attribute(found.attrs[key]) for key in found.attrs if key not in _LINKS}
        if isinstance(found, h5py.Group):
            return Node(attributes)
        if found.shape is None or str(attributes.get("NAME")).startswith(_BARE_DIMENSION):
            return None
        if "_Netcdf4Coordinates" in attributes or "_NCProperties" in self.file.attrs:
            attributes = with_default_fill(attributes, found.dtype)
        return Node(attributes, found.shape, found.dtype, _dims(found))

    def _read_cube(self, name: str) -> Cube:
        array = self.file[name]
        # Linked files, odd number formats and data inside the header are for the library.
        plain_numbers = array.dtype.kind in "biuf" and array.id.get_type() == h5py.h5t.py_create(
            array.dtype, logical=True
        )
        if not plain_numbers or not array.shape or array.file != self.file or array.external:
            return LibraryArray(self.source, name, array)
        if array.chunks is None:
            if array.is_virtual or not array.id.get_storage_size() or array.id.get_offset() is None:
                return LibraryArray(self.source, name, array)
            return Contiguous(self.source, array.id.get_offset(), array.shape, array.dtype)
        codecs = [_FILTERS.get(number, "") for number, _ in _filters(array)]
        rest = [codec for codec in codecs if codec not in ("fletcher32", "shuffle")]
        in_order = codecs == [
            name for name in ("fletcher32", *rest[:1], "shuffle") if name in codecs
        ]
        if all(codecs) and in_order and not self.file.userblock_size and lists_its_chunks(array):
            direct = DirectArray(self.source, array, codecs)
            if direct.all_filtered:
                return direct
        return LibraryArray(self.source, name, array)


class DirectArray(Chunked):
    def __init__(self, source: Source, array: Any, codecs: list[str]) -> None:
        super().__init__(
            source, array.shape, array.dtype, array.chunks, codecs, fill=array.fillvalue
        )
        self.extents = np.zeros((*self.counts, 2), dtype=np.int64)
        self.all_filtered = True
        array.id.chunk_iter(self._record)

    def place(self, index: Index) -> Place | None:
        start, length = self.extents[index].tolist()
        return Place(index, self.source.location, start, start + length) if length else None

    def _record(self, chunk: Any) -> None:
        index = tuple(at // step for at, step in zip(chunk.chunk_offset, self.chunks, strict=True))
        self.extents[index] = chunk.byte_offset, chunk.size
        self.all_filtered &= not chunk.filter_mask


class LibraryArray(Cube):
    def __init__(self, source: Source, name: str, array: Any) -> None:
        self.source, self.name = source, name
        self.shape, self.dtype = array.shape, plain_dtype(array.dtype)
        self.grain = array.chunks or (1,) * len(array.shape)
        self.buffers = 3 * prod(self.grain) * self.dtype.itemsize
        names = {part.file for part in mappings(array)} if array.is_virtual else ()
        self.linked = list(filter(None, (source_file(name, source) for name in names)))
        self.filters = _filters(array)
        _load_filters(f"{source} ({name})", self.filters)

    def read(self, box: Box) -> np.ndarray:
        for path in self.linked:  # HDF5 fills in what a virtual dataset's files would hold
            if not os.path.isfile(path):
                raise missing(path)
        _load_filters(f"{self.source} ({self.name})", self.filters)
        with self.source.explained(), _opened(self.source) as file:
            return plain(np.asarray(file[self.name][box]))


def read(source: Source, request: Request) -> Part | Side:
    with _opened(source) as file:
        tree = Hdf5Tree(source, file)
        if source.location.name.lower().endswith(".mat"):
            from dimred_dask.sources.formats.matlab import read_matlab

            return read_matlab(tree, request)
        if groups := [name for name in file if _holds_10x(file, name)]:
            from dimred_dask.sources.formats.tenx import read_10x_groups

            return read_10x_groups(tree, groups, request)
        return read_container(tree, request)


def _holds_10x(file: Any, group: str) -> bool:
    found = file.get(group)
    return isinstance(found, h5py.Group) and all(
        name in found for name in ("barcodes", "indptr", "shape")
    )


def _load_filters(name: str, filters: list[tuple[int, str]]) -> None:
    """Importing hdf5plugin registers its filters, in this process only."""
    for number, label in filters:
        if not h5py.h5z.filter_avail(number):
            require("hdf5plugin", "hdf5", f"{name} has the HDF5 filter {number} {label}, and")
        if not h5py.h5z.filter_avail(number):
            raise InputError(
                f"{name} needs the HDF5 filter {number} {label}. "
                "Install it and set HDF5_PLUGIN_PATH."
            )


def _filters(array: Any) -> list[tuple[int, str]]:
    """The number and label of each, in the order of decoding."""
    settings = array.id.get_create_plist()
    found = map(settings.get_filter, reversed(range(settings.get_nfilters())))
    return [(number, label.decode().partition(";")[0]) for number, *_, label in found]


@contextmanager
def _opened(source: Source) -> Iterator[Any]:
    if source.location.remote:
        with source.location.open() as stream, h5py.File(stream, "r") as file:
            yield file
    else:
        with h5py.File(str(source.location), "r") as file:
            yield file


def _dims(array: Any) -> tuple[str, ...] | None:
    if array.is_scale and array.ndim == 1:
        return (array.name.rpartition("/")[2],)
    scales = "DIMENSION_LIST" in array.attrs
    dims = [
        axis[0].name.rpartition("/")[2] if scales and len(axis) else axis.label
        for axis in array.dims
    ]
    return tuple(dims) if dims and all(dims) else None


def _attribute(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
