"""Sparse matrices that are stored as three arrays: `data`, `indices` and `indptr`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dimred_dask.engine.data.matrix import ALL, Matrix, as_csr
from dimred_dask.errors import InputError
from dimred_dask.numerics.blocks.arrays import Array
from dimred_dask.numerics.blocks.tiles import spans
from dimred_dask.sources.ndarrays.absent import Absent, merged, runs_of
from dimred_dask.sources.ndarrays.cube import Cube, sliceable
from dimred_dask.sources.ndarrays.limits import check_shape

PARTS = ("data", "indices", "indptr")
_STRETCH_ROWS = 2048


class Compressed(Matrix):
    """A CSR matrix. A CSC one is the same thing transposed."""

    def __init__(self, cubes: Sequence[Cube], shape: tuple[int, int], copies: list[Any]) -> None:
        """`cubes` are its `PARTS`."""
        data, _, indptr = cubes
        self.source, self.shape, self.remote = data.source, shape, data.source.location.remote
        check_shape(self.source, shape, is_sparse=True)
        if indptr.shape != (shape[0] + 1,):
            raise self.source.damaged("its indptr does not fit its shape")
        self.dtype = plain_sparse_dtype(data)
        self.data, self.indices, self.indptr = cubes = [sliceable(cube, copies) for cube in cubes]
        self.density = _densest(indptr, shape)
        self.column_edges = np.array([0, shape[1]])
        self.read_overhead = float(self.indices.dtype.itemsize // 8)
        self.read_buffers = max(cube.buffers for cube in cubes)

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        from scipy.sparse import csr_array

        span = range(self.shape[0])[rows]
        ends = self.indptr.read((slice(span.start, span.start + len(span) + 1),)).astype(np.int64)
        if not 0 <= ends[0] <= ends[-1] <= self.data.shape[0] or (np.diff(ends) < 0).any():
            raise self.source.damaged("its indptr is out of order")
        cells = (slice(int(ends[0]), int(ends[-1])),)
        indices = self.indices.read(cells)
        if len(indices) and not 0 <= indices.min() <= indices.max() < self.shape[1]:
            raise self.source.damaged("an index lies outside the matrix")
        index = np.int32 if max(len(indices), *self.shape) < 2**31 else np.int64
        data = self.data.read(cells).astype(self.dtype, copy=False)
        arrays = data, indices.astype(index, copy=False), (ends - ends[0]).astype(index)
        values = as_csr(csr_array(arrays, shape=(len(span), self.shape[1])))
        return values if columns == ALL else values[:, columns]

    def locate(self, row: int) -> str:
        return f"{self.source}, row {row:,}"


def _densest(indptr: Cube, shape: tuple[int, int]) -> float:
    """The density of the fullest stretch of rows: batches differ, and each block must fit."""
    rows, width = shape
    stretch, most = min(_STRETCH_ROWS, max(1, rows)), 0
    for span in spans(rows, 2048 * stretch):
        ends = indptr.read((slice(span.start, span.stop + 1),)).astype(np.int64)
        most = max(most, int(np.diff(np.append(ends[::stretch], ends[-1])).max()))
    return min(1.0, most / max(1, stretch * width))


class ByColumns(Matrix):
    """A CSC matrix: any columns are cheap, and any rows cost all."""

    def __init__(self, transposed: Compressed) -> None:
        self.stored, self.shape, self.dtype = transposed, transposed.shape[::-1], transposed.dtype
        self.density, self.remote = transposed.density, transposed.remote
        self.row_edges = np.array([0, self.shape[0]])
        self.read_overhead = 1 + transposed.read_overhead
        self.read_buffers = transposed.read_buffers

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        values = self.stored.read(columns).T.tocsr()
        return values if len(range(self.shape[0])[rows]) == self.shape[0] else values[rows]

    def locate(self, row: int) -> str:
        return self.stored.locate(row)

    def transposed(self) -> Matrix:
        return self.stored


def plain_sparse_dtype(data: Cube) -> np.dtype:
    if data.dtype.kind not in "biuf":
        raise InputError(f"{data.source} holds {data.dtype} values, and not real numbers.")
    small = data.dtype.kind == "b" or data.dtype == np.float16  # SciPy has no float16
    return np.dtype(np.float32) if small else data.dtype


def rows_lost(absent: Sequence[Absent | None], cubes: Sequence[Cube], width: int) -> np.ndarray:
    """The runs of a CSR matrix's rows that have lost a chunk of one of its `PARTS`.

    Zarr leaves out a chunk of zeros, so the first of `indptr` is not lost if the rows may be empty.
    """
    data, indices, indptr = absent
    ends = cubes[2].whole().astype(np.int64)
    if indptr:
        runs = indptr.runs()
        start, stop = runs[0]
        fits = ends[stop] <= width if stop < len(ends) else not cubes[0].shape[0]
        starts_empty = indptr.may_be_fill and start == 0 and fits
        if len(runs := runs[int(starts_empty) :]):
            return merged(np.maximum(runs[:, 0] - 1, 0), np.minimum(runs[:, 1], len(ends) - 1))
    lost = np.zeros(len(ends) - 1, bool)
    for part in filter(None, (data, indices)):
        for start, stop in part.runs().tolist():
            first, last = ends.searchsorted([start, stop - 1], side="right") - 1
            lost[first : last + 1] = True
    return runs_of(lost)
