"""What the engine asks of stored data: its shape, its grain, and a rectangle of it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from dimred_dask.numerics.blocks.arrays import Array, is_sparse

ALL = slice(None)
Region = tuple[slice, slice]


class PerFile(dict[int, Any]):
    """Something for each of many files, by its number. A task is sent only those that it needs."""


Files = Iterable[tuple[PerFile, int]]


class Matrix(ABC):
    """Samples by features, read a rectangle at a time.

    A matrix is sent to workers and read from many threads at once, so it holds paths and
    metadata, never an open file.
    """

    shape: tuple[int, int]
    dtype: np.dtype
    row_edges: np.ndarray | None = None
    """Where stored chunks begin and end, from 0 to the length. None: any cut is as cheap."""
    column_edges: np.ndarray | None = None
    density: float | None = None
    """The share of cells that are stored, if `read` returns CSR arrays."""
    read_overhead: float = 1.0
    """Bytes that `read` needs for a moment, for each byte that it returns."""
    read_buffers: int = 0
    """And the bytes that it needs besides, however little it returns."""
    in_memory: bool = False
    """It lives in this process, so it is never sent to a cluster."""
    decodes: bool = True
    """Reading is more work than a copy from the page cache."""
    may_wait: bool = True
    """Reads may wait for storage, so more of them may run at once than there are cores."""
    remote: bool = False
    """Reads mostly wait for a network."""
    row_copy: "Matrix | None" = None
    """Its copy on scratch, once a pass has needed rows that it cannot give cheaply."""

    @abstractmethod
    def read(self, rows: slice, columns: slice = ALL) -> Array:
        """A NumPy or CSR array of `dtype`, which the caller does not change."""

    def files_of(self, region: Region) -> Files:
        """What a task needs of each file to read `region`, if there are many files."""
        return ()

    def values_of(self, region: Region, chunks: Sequence[Array]) -> Array:
        """What a task reads. Only a `GraphMatrix` is given chunks."""
        return self.read(*region)

    def locate(self, row: int) -> str:
        """A row as a message names it."""
        return f"row {row:,}"

    def origin(self) -> tuple[str, ...] | None:
        """Its first and last row in a job's input files; None if its values are not from there."""
        ends = self.locate(0), self.locate(self.shape[0] - 1)
        return None if self.in_memory or ends[0] == Matrix.locate(self, 0) else ends

    def keep_at_most(self, size: int) -> None:  # noqa: B027
        """A pass is to begin that leaves this many bytes for blocks kept from earlier ones."""

    @property
    def cell_bytes(self) -> float:
        if self.density is None:
            return self.dtype.itemsize
        return self.density * (self.dtype.itemsize + 4)

    def transposed(self) -> "Matrix":
        return Transposed(self)


class GraphMatrix(Matrix):
    """A matrix whose chunks are made by Dask tasks, which become part of each pass's graph."""

    @property
    @abstractmethod
    def graph(self) -> dict[Any, Any]: ...

    @abstractmethod
    def chunk_keys(self, region: Region) -> list[Any]:
        """The tasks whose results `values_of` needs."""


class InMemory(Matrix):
    """A NumPy array or a SciPy sparse matrix."""

    in_memory = True
    read_overhead = 0.0

    def __init__(self, values: Array) -> None:
        if is_sparse(values):
            values = as_csr(values)
            self.density = values.nnz / max(1, values.shape[0] * values.shape[1])
        self.values, self.shape, self.dtype = values, values.shape, values.dtype

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        return self.values[rows] if columns == ALL else self.values[rows, columns]

    def transposed(self) -> Matrix:
        return InMemory(self.values.T)


class Transposed(Matrix):
    """Features by samples."""

    def __init__(self, source: Matrix) -> None:
        self.source = source
        self.shape, self.dtype, self.density = source.shape[::-1], source.dtype, source.density
        self.row_edges, self.column_edges = source.column_edges, source.row_edges
        self.read_overhead, self.read_buffers = source.read_overhead, source.read_buffers
        self.in_memory, self.remote = source.in_memory, source.remote

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        values = self.source.read(slice(*columns.indices(self.shape[1])[:2]), rows).T
        return as_csr(values) if is_sparse(values) else values

    def files_of(self, region: Region) -> Files:
        return self.source.files_of((region[1], region[0]))

    def origin(self) -> tuple[str, ...] | None:
        return (own := self.source.origin()) and (*own, "transposed")

    def transposed(self) -> Matrix:
        return self.source


def as_csr(values: Array) -> Array:
    """A CSR array with sorted indices and no duplicates, leaving `values` as it was."""
    from scipy.sparse import csr_array

    values = csr_array(values)
    if not values.has_canonical_format:
        values = values.copy()
        values.sum_duplicates()
    return values


def part_of(values: Array, rows: slice, columns: slice) -> Array:
    """Slicing would copy sparse `values` even if it took them all."""
    taken = (
        len(range(length)[part]) for length, part in zip(values.shape, (rows, columns), strict=True)
    )
    return values if values.shape == tuple(taken) else values[rows, columns]


def regular_edges(length: int, step: int) -> np.ndarray:
    return np.append(np.arange(0, length, max(step, 1)), length)


def grouped_edges(edges: np.ndarray | None, length: int, step: int) -> np.ndarray:
    """Edges about `step` apart that cut no stored chunk."""
    if edges is None:
        return regular_edges(length, step)
    edges = edges[np.diff(edges, prepend=-1) > 0]  # `unique` would import numpy.ma
    kept = [0]
    while kept[-1] < len(edges) - 1:
        within_reach = int(edges.searchsorted(edges[kept[-1]] + step, side="right")) - 1
        kept.append(max(within_reach, kept[-1] + 1))
    return edges[kept]


def between(edges: np.ndarray) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise(edges.tolist())]


def overlaps(edges: np.ndarray, wanted: slice) -> Iterator[tuple[int, slice, slice]]:
    """Each chunk that `wanted` touches: its number, the part of it, and where that part goes."""
    start, stop, _ = wanted.indices(int(edges[-1]))
    first = int(edges.searchsorted(start, side="right")) - 1
    for index in range(first, int(edges.searchsorted(stop))):
        yield from _overlap(index, int(edges[index]), int(edges[index + 1]), start, stop)


def regular_overlaps(step: int, wanted: slice) -> Iterator[tuple[int, slice, slice]]:
    """`overlaps` with chunks of one length, however many there are."""
    for index in range(wanted.start // step, -(-wanted.stop // step)):
        yield from _overlap(index, index * step, (index + 1) * step, wanted.start, wanted.stop)


def _overlap(
    index: int, origin: int, end: int, start: int, stop: int
) -> Iterator[tuple[int, slice, slice]]:
    if (low := max(start, origin)) < (high := min(stop, end)):
        yield index, slice(low - origin, high - origin), slice(low - start, high - start)
