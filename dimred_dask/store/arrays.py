"""The Zarr v3 arrays of a result: chunked by rows, uncompressed, each chunk with a CRC-32C.

Scores do not compress, so a chunk is an array's own bytes. Writing them directly costs no copy,
and lets a model of thirty small arrays load in a millisecond or two.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import google_crc32c
import numpy as np

from dimred_dask.engine.data.matrix import ALL, Matrix, regular_edges, regular_overlaps
from dimred_dask.errors import InputError
from dimred_dask.store.base import Buffer, Location

TEXT = np.dtype(object)
_TIMES = {"numpy.datetime64": "M8", "numpy.timedelta64": "m8"}


class DamageError(InputError):
    """Something that we stored is missing or is not as it was written."""


def stored_dtype(dtype: np.dtype) -> np.dtype:
    """Numbers and times keep their type; anything else is stored as text."""
    return dtype.newbyteorder("<") if dtype.kind in "biufmM" else TEXT


def blank(dtype: np.dtype) -> Any:
    """The fill value for a missing or dropped row."""
    if dtype.kind == "u":
        return np.iinfo(dtype).max
    return {"f": np.nan, "i": -1, "b": False, "m": "NaT", "M": "NaT"}.get(dtype.kind, "")


def storable(values: np.ndarray, like: np.dtype | None = None) -> np.ndarray:
    """`values` in their `stored_dtype`, or that of `like`. Missing text is the empty string."""
    if (dtype := stored_dtype(values.dtype if like is None else like)) != TEXT:
        return values.astype(dtype, copy=False)
    items = (values.astype(str) if values.dtype.kind in "mM" else values).ravel().tolist()
    if set(map(type, items)) - {str}:
        items = [_as_text(item) for item in items]
    return np.array(items, dtype=TEXT).reshape(values.shape)


def encode(values: np.ndarray) -> tuple[Buffer, bytes]:
    """The bytes of `storable` values, and their checksum."""
    values = np.ascontiguousarray(values).reshape(-1)
    if values.dtype == TEXT:
        from numcodecs.vlen import VLenUTF8

        content = np.frombuffer(VLenUTF8().encode(values), np.uint8)
    else:
        content = values.view(np.uint8)
    return content, google_crc32c.value(content).to_bytes(4, "little")


def decode(stored: Buffer, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    """The inverse of `encode`, without a copy. Damage is a ValueError."""
    stored = np.frombuffer(stored, np.uint8)
    content, checksum = stored[:-4], stored[-4:].tobytes()
    if dtype != TEXT and len(content) != (size := math.prod(shape) * dtype.itemsize):
        raise ValueError(f"has {len(stored):,} bytes instead of {size + 4:,}")
    if google_crc32c.value(content).to_bytes(4, "little") != checksum:
        raise ValueError("does not match its checksum")
    if dtype == TEXT:
        from numcodecs.vlen import VLenUTF8

        return VLenUTF8().decode(content).reshape(shape)
    return content.view(dtype).reshape(shape)


@dataclass(frozen=True)
class StoredArray:
    """An array at `location`. Slicing it reads those rows and verifies their checksums."""

    location: Location
    shape: tuple[int, ...]
    dtype: np.dtype
    chunk_rows: int
    dimensions: tuple[str, ...]
    separator: str = "/"

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(len(self))
        whole = np.empty((max(0, stop - start), *self.shape[1:]), self.dtype)
        if whole.size:
            for index, part, place in regular_overlaps(self.chunk_rows, slice(start, stop)):
                whole[place] = self.read_chunk(index)[part]
        return whole

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The entries of these rows, in any order. Each chunk is read once."""
        taken = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for index, places in self.by_chunk(rows):
            taken[places] = self.read_chunk(index)[rows[places] % self.chunk_rows]
        return taken

    def by_chunk(self, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Each chunk that holds some of `rows`, and their places in `rows`."""
        order = np.argsort(chunks := rows // self.chunk_rows, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(chunks[order])) + 1):
            if len(places):
                yield int(chunks[places[0]]), places

    def with_length(self, rows: int) -> Self:
        return replace(self, shape=(int(rows), *self.shape[1:]))

    @property
    def chunks(self) -> range:
        return range(-(-len(self) // self.chunk_rows) if all(self.shape) else 0)

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        return self.chunk_rows, *(max(1, length) for length in self.shape[1:])

    def key(self, index: int) -> str:
        return self.separator.join(["c", str(index), *"0" * (len(self.shape) - 1)])

    def read_chunk(self, index: int) -> np.ndarray:
        chunk = self.location / self.key(index)
        if (stored := chunk.read()) is None:
            raise DamageError(f"The chunk {chunk} is missing.")
        try:
            return decode(stored, self.dtype, self.chunk_shape)
        except ValueError as error:
            raise DamageError(f"The chunk {chunk} {error}.") from None

    def read_chunks(self) -> Iterator[np.ndarray]:
        """Yield the chunks in order, the last without its padding."""
        for index in self.chunks:
            yield self.read_chunk(index)[: len(self) - index * self.chunk_rows]

    def read_all(self) -> np.ndarray:
        if self.chunks:  # a damaged shape must fail here, before memory is allocated for it
            self.read_chunk(self.chunks[-1])
        return self[:]

    def write_chunk(self, index: int, values: np.ndarray, durable: bool = False) -> None:
        if len(values) < self.chunk_rows:
            whole = np.full(self.chunk_shape, blank(self.dtype), self.dtype)
            whole[: len(values)] = values
            values = whole
        (self.location / self.key(index)).write(*encode(values), durable=durable)

    @property
    def metadata(self) -> dict[str, Any]:
        """The array's zarr.json. Importing `zarr` to write it would slow a small job by 20%."""
        data_type: Any = self.dtype.name
        fill: Any = "NaN" if self.dtype.kind == "f" else blank(self.dtype)
        codec: dict[str, Any] = {"name": "bytes", "configuration": {"endian": "little"}}
        if self.dtype == TEXT:
            data_type, codec = "string", {"name": "vlen-utf8", "configuration": {}}
        elif self.dtype.kind in "mM":
            unit, scale = np.datetime_data(self.dtype)
            name = f"numpy.{self.dtype.type.__name__}"
            data_type = {"name": name, "configuration": {"unit": unit, "scale_factor": scale}}
            fill = np.iinfo(np.int64).min
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": list(self.shape),
            "data_type": data_type,
            "chunk_grid": {
                "name": "regular",
                "configuration": {"chunk_shape": [*self.chunk_shape]},
            },
            "chunk_key_encoding": {
                "name": "default",
                "configuration": {"separator": self.separator},
            },
            "fill_value": fill,
            "codecs": [codec, {"name": "crc32c"}],
            "dimension_names": list(self.dimensions),
            "attributes": {},
        }

    @classmethod
    def from_metadata(cls, location: Location, metadata: dict[str, Any]) -> Self:
        data_type = metadata["data_type"]
        if isinstance(data_type, dict):
            time = data_type["configuration"]
            data_type = f"{_TIMES[data_type['name']]}[{time['scale_factor']}{time['unit']}]"
        array = cls(
            location,
            tuple(metadata["shape"]),
            TEXT if data_type == "string" else stored_dtype(np.dtype(str(data_type))),
            metadata["chunk_grid"]["configuration"]["chunk_shape"][0],
            tuple(metadata["dimension_names"]),
            metadata["chunk_key_encoding"]["configuration"]["separator"],
        )
        lengths = (array.shape[0], array.chunk_rows - 1, *array.shape)
        if any(type(n) is not int or n < 0 for n in lengths) or array.separator not in ("/", "."):
            raise ValueError(f"the shape or the chunks of {location.name} make no sense")
        return array


class StoredMatrix(Matrix):
    """A stored array as a `Matrix`. A one-dimensional array becomes one column."""

    def __init__(self, array: StoredArray) -> None:
        self.array, self.dtype, self.remote = array, array.dtype, array.location.remote
        self.shape = len(array), math.prod(array.shape[1:])
        self.row_edges = regular_edges(len(array), array.chunk_rows)
        self.column_edges = np.array([0, self.shape[1]])

    def read(self, rows: slice, columns: slice = ALL) -> np.ndarray:
        index, offset = divmod(rows.start or 0, self.array.chunk_rows)
        if not offset and rows.stop == (index + 1) * self.array.chunk_rows <= self.shape[0]:
            return self.array.read_chunk(index).reshape(-1, self.shape[1])[:, columns]  # no copy
        return self.array[rows].reshape(-1, self.shape[1])[:, columns]


def _as_text(item: Any) -> str:
    if isinstance(item, bytes):
        return item.decode(errors="backslashreplace")
    if isinstance(item, float) and item.is_integer():  # missing values turn integers into floats
        return str(int(item))
    return "" if item is None or (isinstance(item, float) and item != item) else str(item)
