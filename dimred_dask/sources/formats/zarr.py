"""Zarr, versions 2 and 3. `zarr` reads the metadata, and one of three readers the chunks.

| chunks | read by |
| --- | --- |
| in shards or small, on a disk, with plain codecs and no CRC | `zarrs` |
| other plain ones, each in a file or object of its own | numcodecs, with no event loop |
| the rest, and all in a zip file | `zarr` |
"""

import base64
import json
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from itertools import compress
from math import prod
from typing import Any

import numpy as np
import zarr
from zarr.core.sync import collect_aiterator
from zarr.errors import NodeTypeValidationError
from zarr.storage import LocalStore, MemoryStore

from dimred_dask.engine.data.matrix import Matrix
from dimred_dask.errors import InputError
from dimred_dask.sources.files import Source, below, folders_above, is_web, missing
from dimred_dask.sources.formats.containers import read_container
from dimred_dask.sources.formats.zarr_inventory import METADATA, Inventory, chunk_counts, exists
from dimred_dask.sources.formats.zarr_probes import Unprobed
from dimred_dask.sources.ndarrays.absent import Absent, announce, checked_count
from dimred_dask.sources.ndarrays.arrays import as_matrix
from dimred_dask.sources.ndarrays.chunked import (
    Chunked,
    Index,
    Place,
    Unpacked,
    pieces_of,
)
from dimred_dask.sources.ndarrays.codecs import COMPRESSORS
from dimred_dask.sources.ndarrays.cube import Box, Cube, plain, plain_dtype, shape_of, size
from dimred_dask.sources.ndarrays.limits import check_size
from dimred_dask.sources.ndarrays.raw import REQUESTS_AT_ONCE
from dimred_dask.sources.ndarrays.tree import Node, Tree, join
from dimred_dask.sources.parts import Part, Request, Side
from dimred_dask.store.locations import locate
from dimred_dask.store.secrets import redact

_SMALL_CHUNK_BYTES = 256 << 10
_MOST_PROBES = 1000
"""A web server is asked for each chunk of an array that has no more than this."""


class ZarrTree(Tree):
    def __init__(self, source: Source) -> None:
        self.source, self.members = replace(source, members=()), source.members  # cubes travel
        self.is_listed = bool(source.entry) or not is_web(str(source))
        if source.entry:
            from dimred_dask.sources.formats.zarr_zip import Zipped

            store = Zipped(source)
            self.members = store.entries()
        else:
            store = source.location.zarr_store()
        is_new = any(entry.name == METADATA[3] for entry in self.members)
        # Unless it is told the format, zarr warns of a store that has the metadata of both.
        options: Any = {"mode": "r", "zarr_format": 3 if is_new else 2}
        # Consolidated metadata goes stale when an array grows, but a web server lists nothing.
        consolidated = False if self.is_listed else None
        try:
            self.root: Any = zarr.open_array(store, **options)
        except (NodeTypeValidationError, FileNotFoundError):
            self.root = zarr.open_group(store, use_consolidated=consolidated, **options)
        self._get, self._inventory = cache(self._open), cache(self._take_inventory)

    def may_hold(self, leaf: str) -> bool:
        return leaf in self._leaves or is_web(str(self.source))

    @cached_property
    def _leaves(self) -> set[str]:
        paths = (one.name for one in self.members if one.name.endswith(("/zarr.json", "/.zarray")))
        return {path.split("/")[-2] for path in paths}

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
        if not self.is_listed:
            found = self.root.members(max_depth=None)
            return [name for name, node in found if isinstance(node, zarr.Array)]
        paths = (entry.name.rpartition("/") for entry in self.members)
        return [
            name
            for name, _, leaf in paths
            if leaf == METADATA[self.root.metadata.zarr_format]
            and isinstance(self._get(name), zarr.Array)
            and all(self._get(group) is not None for group in folders_above(name))
        ]

    def cube(self, name: str) -> Cube:
        return _cube(self.source, self._get(name), self._inventory(name))

    def absent(self, name: str) -> Absent | None:
        inventory = self._inventory(name)
        if inventory.unlisted is not None:
            return Unprobed.of(inventory.unlisted)
        if self.source.entry or is_web(str(self.source)):
            return inventory.absent(self._get(name))
        return inventory.absent(self._get(name), self.source.location, self.members)

    def _take_inventory(self, name: str) -> Inventory:
        array = self._get(name)
        check_size(self.source, "chunks", prod(chunk_counts(array, array.chunks)))
        if self.is_listed:
            return Inventory(array, (entry.name for entry in below(self.members, array.path)))
        if prod(counts := chunk_counts(array)) > _MOST_PROBES and array.ndim > 1:
            return Inventory(array, None)
        keys = list(map(array.metadata.encode_chunk_key, np.ndindex(counts)))
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            found = pool.map(lambda key: exists(array, key), keys)
            return Inventory(array, compress(keys, found))

    def _open(self, name: str) -> Any:
        if not name or isinstance(self.root, zarr.Array):
            return None if name else self.root
        if {".", ".."} & set(name.split("/")):
            raise InputError(f"{name!r} is not the name of an array in {self.source}.")
        return self.root.get(name)


class _Opened(Source):
    """A store that only the caller's array knows how to reach."""

    def __str__(self) -> str:
        return "The Zarr array"

    def check_unchanged(self) -> None:
        pass


class DirectArray(Chunked):
    def __init__(
        self, source: Source, array: Any, inventory: Inventory, endian: str, **chain: Any
    ) -> None:
        fill = 0 if array.fill_value is None else array.fill_value
        stored = array.dtype.newbyteorder(endian)
        super().__init__(source, array.shape, stored, array.chunks, fill=fill, **chain)
        self.folder, self.key = source.location / array.path, array.metadata.encode_chunk_key
        self.inventory = inventory

    def place(self, index: Index) -> Place:
        return Place(index, self.folder / self.key(index))

    def may_lack(self, index: Index) -> bool:
        return self.inventory.may_lack(index)


class LibraryArray(Cube):
    def __init__(self, source: Source, array: Any, inventory: Inventory) -> None:
        self.source, self.array, self.inventory = source, array, inventory
        self.shape, self.dtype, self.grain = array.shape, plain_dtype(array.dtype), array.chunks
        self.buffers, self.copies = 3 * prod(array.chunks) * self.dtype.itemsize, 2.0
        self.stored_shape = array.shards or array.chunks

    def read(self, box: Box) -> np.ndarray:
        pieces = pieces_of(box, self.stored_shape)
        try:
            out = self._read(box)
        except Exception:  # neither library says which file is at fault, so each is tried alone
            for index, _, part in pieces:
                with self.source.explained(f"{self._key(index)}: "):
                    self._check_present(index)
                    self._read(_shifted(part, box))
            with self.source.explained():
                out = self._read(box)
        # Both fill a missing file in silence. Asking only where that may be saves requests.
        with self.source.explained():
            for index, _, part in pieces:
                if _is_constant(np.asarray(out[part])):
                    self._check_present(index)
        return plain(out)

    def unpacked(self, copies: list[Any]) -> Cube:
        return Unpacked(self, copies) if self.dtype.kind in "biuf" else self

    def _read(self, box: Box) -> np.ndarray:
        if not (self.source.location.remote and self.array.shards and size(box)):
            return np.asarray(self.array[box])
        # zarr fetches the chunks of a shard one after another, so several threads each take some.
        axis = int(np.argmax(np.divide(shape_of(box), self.grain)))
        step = self.grain[axis] * -(-shape_of(box)[axis] // (REQUESTS_AT_ONCE * self.grain[axis]))
        steps = [step if at == axis else length for at, length in enumerate(self.shape)]
        parts = [_shifted(part, box) for _, _, part in pieces_of(box, steps)]
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            return np.concatenate(list(pool.map(self.array.__getitem__, parts)), axis)

    def _key(self, index: Index) -> str:
        return join(self.array.path, self.array.metadata.encode_chunk_key(index))

    def _check_present(self, index: Index) -> None:
        key = self.array.metadata.encode_chunk_key(index)
        if not self.inventory.may_lack(index) and not exists(self.array, key):
            where = self.array.store if isinstance(self.source, _Opened) else self.source
            raise missing(redact(f"{where}/{self._key(index)}"))


class ZarrsArray(LibraryArray):
    """zarr's config would choose `zarrs` for the whole process, so its core is called directly."""

    def _read(self, box: Box) -> np.ndarray:
        from zarrs._internal import ChunkItem, CodecPipelineImpl

        out = np.empty(shape_of(box), self.dtype)
        metadata = {**self.array.metadata.to_dict(), "attributes": {}}
        pipeline = CodecPipelineImpl(
            json.dumps(metadata),
            self.source.location.zarr_store(),
            validate_checksums=True,
            num_threads=1,  # the engine runs as many tasks as the cores and the budget allow
            chunk_concurrent_minimum=1,
            chunk_concurrent_maximum=1,
        )
        items = [
            ChunkItem(self._key(index), within, self.stored_shape, part, out.shape)
            for index, within, part in pieces_of(box, self.stored_shape)
        ]
        if items:
            pipeline.retrieve_chunks_and_apply_index(items, out)
        return out


def read(source: Source, request: Request) -> Part | Side:
    return read_container(ZarrTree(source), request)


def matrix_of(array: Any) -> Matrix:
    store, prefix, title = array.store, f"{array.path}/".lstrip("/"), "The Zarr array"
    check_size(title, "chunks", prod(chunk_counts(array, array.chunks)))
    if type(store) is LocalStore:
        source = Source(locate(store.root))
        inventory = Inventory(array, [one.name for one in (source.location / array.path).files()])
        cube = _cube(source, array, inventory)
    else:
        names = []
        with suppress(Exception):  # stores that cannot list say so in many ways
            names = [
                key.removeprefix(prefix) for key in collect_aiterator(store.list_prefix(prefix))
            ]
        is_listed = METADATA[array.metadata.zarr_format] in names
        inventory = Inventory(array, names if is_listed else None)
        cube = LibraryArray(_Opened(locate(".")), array, inventory)
    copies: list[Unpacked] = []
    matrix = as_matrix(cube, [0], title, copies)
    matrix.in_memory = isinstance(store, MemoryStore)
    remedy = 'use open_dataset(path, allow=["absent_chunks"]) or dask.array.from_zarr(X)'
    announce(checked_count(inventory.absent(array), cube, title, remedy=remedy))
    for copy in copies:
        copy.stage(None)
    return matrix


def _cube(source: Source, array: Any, inventory: Inventory) -> Cube:
    is_numbers = array.dtype.kind in "biuf" and array.shape
    if source.entry or not is_numbers or (chain := _plain_chain(array.metadata.to_dict())) is None:
        return LibraryArray(source, array, inventory)
    # zarrs verifies no CRC when it reads part of a chunk or shard, and pools no connections.
    suits_zarrs = "crc32c" not in chain["codecs"] and not source.location.remote
    if array.shards:
        return (ZarrsArray if suits_zarrs else LibraryArray)(source, array, inventory)
    is_small = prod(array.chunks) * array.dtype.itemsize <= _SMALL_CHUNK_BYTES
    if suits_zarrs and is_small and prod(inventory.counts) > 1 and array.fill_value is not None:
        return ZarrsArray(source, array, inventory)
    return DirectArray(source, array, inventory, **chain)


def _plain_chain(metadata: dict[str, Any]) -> dict[str, Any] | None:
    """What `DirectArray` needs to know of the chunks' codecs, or None if they are unusual."""
    if metadata["zarr_format"] == 2:
        codecs = [metadata["compressor"]["id"]] if metadata["compressor"] else []
        if metadata["filters"] or not set(codecs) <= set(COMPRESSORS):
            return None
        order: Any = range(len(metadata["shape"]))[:: -1 if metadata["order"] == "F" else 1]
        return {"codecs": codecs, "order": order, "endian": "|"}
    if metadata.get("storage_transformers") or metadata["chunk_grid"]["name"] != "regular":
        return None
    chain = list(metadata["codecs"])
    if [codec["name"] for codec in chain] == ["sharding_indexed"]:
        chain = list(chain[0]["configuration"]["codecs"])
    order = chain.pop(0)["configuration"]["order"] if chain[0]["name"] == "transpose" else None
    codecs = [codec["name"] for codec in reversed(chain[1:])]
    compressor = codecs[codecs[:1] == ["crc32c"] :]
    if chain[0]["name"] != "bytes" or len(compressor) > 1 or not {*compressor} <= {*COMPRESSORS}:
        return None
    endian = ">" if chain[0].get("configuration", {}).get("endian") == "big" else "<"
    return {"codecs": codecs, "order": order, "endian": endian}


def _shifted(part: Box, box: Box) -> Box:
    """A part of `box`, by the array's own positions."""
    return tuple(slice(a.start + b.start, a.stop + b.start) for a, b in zip(part, box, strict=True))


def _is_constant(values: np.ndarray) -> bool:
    first = values.flat[0]
    return bool(first != first or (first == values.flat[-1] and (values == first).all()))
