"""Zarr, versions 2 and 3. The library reads the metadata, and the chunks of unusual codecs."""

import base64
import struct
import warnings
from collections.abc import Iterator, Sequence
from functools import cache
from math import prod
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore, MemoryStore

from dimred_dask.engine.data.matrix import Matrix
from dimred_dask.errors import InputError
from dimred_dask.sources.files import Source, is_web, members
from dimred_dask.sources.ndarrays.arrays import as_matrix, read_tree
from dimred_dask.sources.ndarrays.chunked import Chunked, Index, Place
from dimred_dask.sources.ndarrays.codecs import COMPRESSORS, decode
from dimred_dask.sources.ndarrays.cube import Box, Cube, plain, plain_dtype
from dimred_dask.sources.ndarrays.tree import Node, Tree
from dimred_dask.sources.parts import Part, Request, Side
from dimred_dask.store.locations import Location, locate

_NO_CHUNK = 2**64 - 1


class ZarrTree(Tree):
    def __init__(self, source: Source) -> None:
        self.source = source
        # Consolidated metadata goes stale when an array grows, but a web server lists nothing.
        consolidated = None if is_web(str(source)) else False
        store = source.location.zarr_store()
        with warnings.catch_warnings(action="ignore"):
            try:
                self.root: Any = zarr.open_array(store, mode="r")
            except (ValueError, FileNotFoundError):
                self.root = zarr.open_group(store, mode="r", use_consolidated=consolidated)
        self._get = cache(self._open)

    def node(self, name: str) -> Node | None:
        if (found := self._get(name)) is None:
            return None
        attributes = dict(found.attrs)
        if isinstance(found, zarr.Group):
            return Node(attributes)
        dims = getattr(found.metadata, "dimension_names", None) or attributes.get(
            "_ARRAY_DIMENSIONS"
        )
        if "_ARRAY_DIMENSIONS" in attributes and found.metadata.zarr_format == 2:
            attributes.setdefault("_FillValue", found.metadata.fill_value)  # xarray's convention
        if isinstance(mark := attributes.get("_FillValue"), str) and found.dtype.kind == "f":
            attributes["_FillValue"] = (
                struct.unpack("<d", base64.b64decode(mark))[0]
                if mark.endswith("=")
                else float(mark)
            )
        return Node(
            attributes, found.shape, found.dtype, tuple(dims) if dims and all(dims) else None
        )

    def arrays(self) -> list[str]:
        if isinstance(self.root, zarr.Array):
            return [""]
        with warnings.catch_warnings(action="ignore"):
            found = self.root.members(max_depth=None)
        return [name for name, node in found if isinstance(node, zarr.Array)]

    def cube(self, name: str) -> Cube:
        return _cube(self.source, self._get(name))

    def absent_chunks(self, name: str) -> int:
        array = self._get(name)
        if is_web(str(self.source)):
            return 0
        stored = {entry.name for entry in members(self.source.location / name)}
        return sum(key not in stored for _, key in chunk_keys(array))

    def _open(self, name: str) -> Any:
        if not name or isinstance(self.root, zarr.Array):
            return None if name else self.root
        if {".", ".."} & set(name.split("/")):
            raise InputError(f"{name!r} is not the name of an array in {self.source}.")
        with warnings.catch_warnings(action="ignore"):
            return self.root.get(name)


class _Opened(Source):
    """A store that only the caller's array knows how to reach."""

    def __str__(self) -> str:
        return "The Zarr array"


class LibraryArray(Cube):
    def __init__(self, source: Source, array: Any) -> None:
        self.source, self.array = source, array
        self.shape, self.dtype, self.grain = array.shape, plain_dtype(array.dtype), array.chunks
        self.buffers, self.copies = 3 * prod(array.chunks) * self.dtype.itemsize, 2.0

    def read(self, box: Box) -> np.ndarray:
        with self.source.explained():
            return plain(np.asarray(self.array[box]))


class DirectArray(Chunked):
    """Chunks, or the chunks within shards, whose codecs need nothing but numcodecs."""

    def __init__(
        self, source: Source, array: Any, codecs: list[str], order: Any, endian: str, shard: Any
    ) -> None:
        fill = 0 if array.fill_value is None else array.fill_value
        stored = array.dtype.newbyteorder(endian) if endian else array.dtype
        super().__init__(source, array.shape, stored, array.chunks, codecs, order, fill)
        self.folder, self.key = source.location / array.path, array.metadata.encode_chunk_key
        self.shard = shard
        self.per_shard = tuple(
            a // b for a, b in zip(array.shards or (), array.chunks, strict=False)
        )

    def places(self, indices: Sequence[Index]) -> Iterator[Place | None]:
        table_of = cache(self._shard_table)
        for index in indices:
            if not self.shard:
                yield Place(self.folder / self.key(index))
                continue
            outer, inner = zip(*map(divmod, index, self.per_shard), strict=True)
            file, table = table_of(outer)
            start, length = (_NO_CHUNK, 0) if table is None else table[inner].tolist()
            yield None if start == _NO_CHUNK else Place(file, start, start + length)

    def _shard_table(self, index: Index) -> tuple[Location, np.ndarray | None]:
        file = self.folder / self.key(index)
        if (entry := file.stat()) is None:
            return file, None
        table = np.empty((*self.per_shard, 2), dtype="<u8")
        length = table.nbytes + 4 * len(self.shard["checksums"])
        start = 0 if self.shard["at_start"] else max(0, entry.size - length)
        with self.source.explained(f"{file}: "):
            content = file.read(start, start + length)
            decode(content, self.shard["checksums"], table.reshape(-1).view(np.uint8), 8)
        return file, table


def read(source: Source, request: Request) -> Part | Side:
    return read_tree(ZarrTree(source), request)


def matrix_of(array: Any) -> Matrix:
    store = array.store_path.store
    if type(store) is LocalStore:
        cube = _cube(Source(locate(store.root)), array)
    else:
        cube = LibraryArray(_Opened(locate(".")), array)
    matrix = as_matrix(cube, [0], "The Zarr array")
    matrix.in_memory = isinstance(store, MemoryStore)
    return matrix


def _cube(source: Source, array: Any) -> Cube:
    chain = _plain_chain(array.metadata.to_dict()) if array.dtype.kind in "biuf" else None
    if chain is None or not array.shape:
        return LibraryArray(source, array)
    return DirectArray(source, array, **chain)


def chunk_keys(array: Any) -> Iterator[tuple[Index, str]]:
    """Each stored object that the array may have: its place among them, and its name."""
    steps = array.shards or array.chunks
    counts = [-(-length // max(step, 1)) for length, step in zip(array.shape, steps, strict=True)]
    return ((index, array.metadata.encode_chunk_key(index)) for index in np.ndindex(*counts))


def _plain_chain(metadata: dict[str, Any]) -> dict[str, Any] | None:
    """What `DirectArray` needs to know of the codecs, or None if they are for the library."""
    if metadata["zarr_format"] == 2:
        codecs = [metadata["compressor"]["id"]] if metadata["compressor"] else []
        if metadata["filters"] or not set(codecs) <= set(COMPRESSORS):
            return None
        order: Any = range(len(metadata["shape"]))[:: -1 if metadata["order"] == "F" else 1]
        return {"codecs": codecs, "order": order, "endian": "", "shard": None}
    chain, shard = _steps(metadata["codecs"]), None
    if metadata.get("storage_transformers") or metadata["chunk_grid"]["name"] != "regular":
        return None
    if [name for name, _ in chain] == ["sharding_indexed"]:
        settings = chain[0][1]
        (first, how), *checksums = _steps(settings["index_codecs"])
        if (first, how.get("endian")) != ("bytes", "little") or checksums not in (
            [],
            [("crc32c", {})],
        ):
            return None
        at_start = settings.get("index_location") == "start"
        shard = {"checksums": [name for name, _ in checksums], "at_start": at_start}
        chain = _steps(settings["codecs"])
    order = chain.pop(0)[1]["order"] if chain[0][0] == "transpose" else None
    (first, how), *rest = chain
    codecs = [name for name, _ in reversed(rest)]
    compressor = codecs[codecs[:1] == ["crc32c"] :]
    if first != "bytes" or len(compressor) > 1 or not set(compressor) <= set(COMPRESSORS):
        return None
    endian = ">" if how.get("endian") == "big" else "<"
    return {"codecs": codecs, "order": order, "endian": endian, "shard": shard}


def _steps(codecs: Sequence[dict[str, Any]]) -> list[tuple[str, dict[str, Any]]]:
    return [(codec["name"], codec.get("configuration", {})) for codec in codecs]
