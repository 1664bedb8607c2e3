"""A stored array of any number of axes, and its views as a matrix and as a column."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, TypeAlias

import numpy as np

from dimred_dask.engine.data.dataset import BLOCK_BYTES
from dimred_dask.engine.data.matrix import ALL, Matrix, regular_edges, regular_overlaps
from dimred_dask.engine.data.text import TextSize, entry_bytes, sizes_of
from dimred_dask.sources.files import Source
from dimred_dask.sources.ndarrays.limits import check_shape, check_size

Box: TypeAlias = tuple[slice, ...]
"""A start and a stop on each axis."""
_PROBE_STEP, _PROBE_ROWS = 8192, 256
_TEXT_COPIES = 4
"""Of a chunk of text while it is decoded, as measured for Zarr."""


class Cube(ABC):
    """Like a matrix, it holds paths and metadata and never an open file."""

    source: Source
    shape: tuple[int, ...]
    dtype: np.dtype
    """In the machine's byte order; `object` for text."""
    grain: tuple[int, ...]
    """The shape of the smallest box that is worth reading: a chunk, if it is compressed."""
    decodes: bool = True
    buffers: int = 0
    """Bytes that `read` needs for a moment."""
    copies: float = 0.0
    """And as many times what it returns."""

    @abstractmethod
    def read(self, box: Box) -> np.ndarray: ...

    def whole(self) -> np.ndarray:
        check_size(self.source, "values in a coordinate", prod(self.shape))
        return self.read(tuple(slice(0, length) for length in self.shape))

    def unpacked(self, copies: list[Any]) -> "Cube":
        """A cube with a fine grain, if there is a way. What must be staged joins `copies`."""
        return self


class Flattened(Matrix):
    """The sample axes are the rows and the others the columns, both in C order."""

    def __init__(self, cube: Cube, sample_axes: Sequence[int]) -> None:
        self.cube = cube
        self.axes = [*sample_axes, *(a for a in range(len(cube.shape)) if a not in sample_axes)]
        shape, grain = ([sizes[axis] for axis in self.axes] for sizes in (cube.shape, cube.grain))
        split = len(sample_axes)
        self.sample_shape, self.feature_shape = shape[:split], shape[split:]
        self.shape = prod(self.sample_shape), prod(self.feature_shape)
        check_shape(cube.source, self.shape)
        self.dtype = np.dtype(np.uint8) if cube.dtype.kind == "b" else cube.dtype
        self.row_edges = _edges(self.sample_shape, grain[:split], cube.source)
        self.column_edges = _edges(self.feature_shape, grain[split:], cube.source)
        self.remote, self.decodes = cube.source.location.remote, cube.decodes
        rearranged = len(shape) > 2 and (split > 1 or self.axes != sorted(self.axes))
        self.read_overhead, self.read_buffers = cube.copies + 2 * rearranged, cube.buffers

    @property
    def grain_bytes(self) -> int:
        """The size of the smallest rectangle that cuts no chunk."""
        sides = (self.row_edges, self.column_edges)
        longest = (1 if edges is None else int(np.diff(edges).max(initial=0)) for edges in sides)
        return prod(longest) * self.dtype.itemsize

    def read(self, rows: slice, columns: slice = ALL) -> np.ndarray:
        down, across = range(self.shape[0])[rows], range(self.shape[1])[columns]
        tall = list(_boxes(self.sample_shape, down.start, down.stop))
        wide = list(_boxes(self.feature_shape, across.start, across.stop))
        if len(tall) == len(wide) == 1:
            return self._rectangle(tall[0], wide[0])
        out = np.empty((len(down), len(across)), self.dtype)
        for top, row_box in _placed(tall):
            for left, column_box in _placed(wide):
                out[top, left] = self._rectangle(row_box, column_box)
        return out

    def locate(self, row: int) -> str:
        return f"{self.cube.source}, row {row:,}"

    def _rectangle(self, rows: Box, columns: Box) -> np.ndarray:
        box = dict(zip(self.axes, (*rows, *columns), strict=True))
        values = self.cube.read(tuple(box[axis] for axis in sorted(box)))
        values = values.transpose(self.axes).reshape(size(rows), size(columns))
        return values.view(np.uint8) if values.dtype.kind == "b" else values


class CubeColumn:
    """One value for each row. `axes` are the cube's in the order of the rows' axes."""

    def __init__(self, cube: Cube, axes: Sequence[int] | None = None) -> None:
        self.matrix = Flattened(cube, range(len(cube.shape)) if axes is None else axes)
        self.dtype = cube.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.matrix.read(rows)[:, 0].astype(self.dtype, copy=False)

    def text_size(self, rows: slice) -> TextSize:
        edges = self.matrix.row_edges
        chunk = 1 if edges is None else int(np.diff(edges).max(initial=1))
        # What lies between two probes is too little to matter. A long chunk is decoded anyway.
        step, probe = (chunk, chunk) if chunk > _PROBE_STEP else (_PROBE_STEP, _PROBE_ROWS)
        ends = (
            (rows.start + at.start, rows.start + at.stop) for *_, at in regular_overlaps(step, rows)
        )
        probes = (self[max(start, stop - probe) : stop] for start, stop in ends)
        entry = max((entry_bytes(sizes_of(text)) for text in probes), default=0)
        return TextSize(entry, _TEXT_COPIES * chunk * entry)


def sliceable(cube: Cube, copies: list[Any]) -> Cube:
    """For reading in blocks that end anywhere, each of which would decode a large chunk afresh."""
    is_large = prod(cube.grain) * cube.dtype.itemsize > BLOCK_BYTES
    return cube.unpacked(copies) if is_large else cube


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)


def size(box: Box) -> int:
    return prod(shape_of(box))


def plain_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(object) if dtype.kind in "OSUT" else dtype.newbyteorder("=")


def plain(values: np.ndarray) -> np.ndarray:
    """`values` in their `plain_dtype`, with bytes as text."""
    if values.dtype.kind == "S" or (values.size and isinstance(values.flat[0], bytes)):
        encoding = "latin-1" if values.dtype == "S1" else "utf-8"  # a byte may be part of a letter
        text = [item.decode(encoding, "replace") for item in values.ravel().tolist()]
        return np.array(text, dtype=object).reshape(values.shape)
    return values.astype(plain_dtype(values.dtype), copy=False)


def _boxes(shape: Sequence[int], start: int, stop: int) -> Iterator[Box]:
    """The cells `start` to `stop` in C order, as few boxes."""
    if start >= stop:
        return
    if not shape:
        yield ()
        return
    inner = prod(shape[1:])
    while start < stop:
        at, within = divmod(start, inner)
        if not within and (count := (stop - start) // inner):
            yield (slice(at, at + count), *(slice(0, length) for length in shape[1:]))
            start += count * inner
        else:
            end = min(inner, within + stop - start)
            yield from ((slice(at, at + 1), *rest) for rest in _boxes(shape[1:], within, end))
            start += end - within


def _placed(boxes: list[Box]) -> Iterator[tuple[slice, Box]]:
    start = 0
    for box in boxes:
        yield slice(start, start := start + size(box)), box


def _edges(shape: Sequence[int], grain: Sequence[int], source: Source) -> np.ndarray | None:
    """Where flattened axes can be cut without cutting a chunk."""
    coarse = [axis for axis, length in enumerate(shape) if min(grain[axis], length) > 1]
    if not coarse:
        return None
    axis = coarse[0]
    check_size(source, "chunks", prod(shape[:axis]) * -(-shape[axis] // grain[axis]))
    along = regular_edges(shape[axis], grain[axis])[:-1] * prod(shape[axis + 1 :])
    outer = np.arange(prod(shape[:axis])) * prod(shape[axis:])
    return np.append((outer[:, None] + along).ravel(), prod(shape))
