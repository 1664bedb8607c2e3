"""Classic NetCDF (CDF-1, 2 and 5), through netCDF4. NetCDF-4 is HDF5, and is read as such."""

import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from dimred_dask.engine.execute.scratch import Folder, check_visible
from dimred_dask.errors import require
from dimred_dask.sources.files import Source
from dimred_dask.sources.ndarrays.arrays import read_tree
from dimred_dask.sources.ndarrays.conventions import with_default_fill
from dimred_dask.sources.ndarrays.cube import Box, Cube, plain, plain_dtype
from dimred_dask.sources.ndarrays.tree import Node, Tree
from dimred_dask.sources.parts import Part, Request, Side
from dimred_dask.sources.staging import copied

netCDF4 = require("netCDF4", "netcdf", "Reading classic NetCDF files")

_FETCH_BYTES = 16 << 20
_COPY = "copy.nc"
_ONE_AT_A_TIME = threading.RLock()  # the C library is not safe for threads


class _File:
    """The library opens only paths, so an object is first copied to scratch."""

    def __init__(self, source: Source, folder: Folder | None = None) -> None:
        self.source, self.folder = source, folder
        self.path = str(folder.path / _COPY if folder else source.location)

    @contextmanager
    def opened(self) -> Iterator[Any]:
        if self.folder:
            check_visible(self.folder.path)
        with _ONE_AT_A_TIME, self.source.explained(), netCDF4.Dataset(self.path) as dataset:
            dataset.set_auto_maskandscale(False)
            dataset.set_auto_chartostring(False)
            yield dataset


class ClassicTree(Tree):
    def __init__(self, file: _File, dataset: Any) -> None:
        self.source, self.file, self.variables = file.source, file, dataset.variables

    def node(self, name: str) -> Node | None:
        if (array := self.variables.get(name)) is None:
            return None if name else Node()
        axes = array.ndim - _is_text(array)
        attributes = with_default_fill(vars(array), array.dtype)
        return Node(
            attributes, array.shape[:axes], plain_dtype(array.dtype), array.dimensions[:axes]
        )

    def arrays(self) -> list[str]:
        return list(self.variables)

    def cube(self, name: str) -> Cube:
        return ClassicArray(self.file, self.variables[name])


class ClassicArray(Cube):
    def __init__(self, file: _File, array: Any) -> None:
        self.source, self.file = file.source, file
        self.name, self.is_text = array.name, _is_text(array)
        self.shape, self.dtype = array.shape[: array.ndim - self.is_text], plain_dtype(array.dtype)
        self.grain = (1,) * len(self.shape)

    def read(self, box: Box) -> np.ndarray:
        with self.file.opened() as dataset:
            values = np.asarray(dataset[self.name][(*box, ...)])
        if not self.file.folder:
            self.source.check_unchanged()
        return plain(values.view(f"S{values.shape[-1]}")[..., 0] if self.is_text else values)


def read(source: Source, request: Request) -> Part | Side:
    return _read(_File(source), request)


def read_remote(sources: Sequence[Source], request: Request) -> list[Part | Side]:
    copies = [(source.stamped(), [partial(_fetch, source)]) for source in sources]
    files = map(_File, sources, copied(copies, 3 * _FETCH_BYTES))
    return [_read(file, request) for file in files]


def _fetch(source: Source, folder: Path) -> None:
    with source.explained(), source.location.open() as remote, open(folder / _COPY, "wb") as copy:
        shutil.copyfileobj(remote, copy, _FETCH_BYTES)


def _read(file: _File, request: Request) -> Part | Side:
    source = file.source
    with file.opened() as dataset:
        if source.entry and source.entry.size < (needed := _least_size(dataset)):
            raise source.damaged(f"it has {source.entry.size:,} of {needed:,} bytes")
        return read_tree(ClassicTree(file, dataset), request)


def _is_text(array: Any) -> bool:
    """Text is stored with an axis of characters."""
    return bool(array.dtype.kind == "S" and array.ndim)


def _least_size(dataset: Any) -> int:
    """The header and the values, by the format's grammar: the library reads zeros past the end."""
    word = 8 if dataset.file_format == "NETCDF3_64BIT_DATA" else 4
    offset = 4 if dataset.file_format == "NETCDF3_CLASSIC" else 8

    def padded(value: Any) -> int:
        size = (
            len(value.encode("ascii", "replace"))
            if isinstance(value, str)
            else np.asarray(value).nbytes
        )
        return word + -(-size // 4) * 4

    def attributes(owner: Any) -> int:
        return 4 + word + sum(padded(key) + 4 + padded(value) for key, value in vars(owner).items())

    size = 4 + word + 2 * (4 + word) + attributes(dataset)
    size += sum(padded(name) + word for name in dataset.dimensions)
    for name, array in dataset.variables.items():
        size += padded(name) + word * (array.ndim + 2) + attributes(array) + 4 + offset
        size += prod(array.shape) * array.dtype.itemsize
    return size
