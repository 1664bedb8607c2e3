"""Dask arrays as input, and datasets as Dask arrays."""

import uuid
import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import dask
import dask.array as da
import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.data.matrix import (
    ALL,
    GraphMatrix,
    Matrix,
    Region,
    as_csr,
    between,
    overlaps,
    part_of,
)
from dimred_dask.engine.execute.blas import one_blas_thread
from dimred_dask.engine.execute.scratch import made_ready
from dimred_dask.engine.passes.block_cache import USUALLY_KEPT
from dimred_dask.errors import InputError
from dimred_dask.numerics.blocks.arrays import Array, dtype_with_nan, is_sparse, masked_as_nan
from dimred_dask.numerics.blocks.tiles import joined

_FEW_CHUNKS = 4  # too few to keep the cores busy
_datasets: weakref.WeakValueDictionary[str, Dataset] = weakref.WeakValueDictionary()


class DaskMatrix(GraphMatrix):
    """A two-dimensional Dask array of dense, masked or SciPy sparse chunks."""

    may_wait = False
    read_overhead = 2.0  # a chunk, what it was made from, and the joined block

    def __init__(self, array: da.Array, density: float | None = None) -> None:
        if np.isnan(array.shape).any():
            array = array.copy().compute_chunk_sizes()
        self.array: Any = array
        self.shape, self.dtype = (int(array.shape[0]), int(array.shape[1])), array.dtype
        if np.ma.isMaskedArray(array._meta):
            self.dtype = dtype_with_nan(array.dtype)
        self.chunk_edges = np.cumsum((0, *array.chunks[0]))
        small = array.nbytes <= USUALLY_KEPT and not is_sparse(array._meta)
        if small and len(array.chunks[0]) < _FEW_CHUNKS:
            self.read_buffers = int(array.nbytes)  # a graph makes a chunk once, however it is cut
        else:
            self.row_edges = self.chunk_edges
        self.column_edges: np.ndarray = np.cumsum((0, *array.chunks[1]))
        if density is None and is_sparse(array._meta):
            first = array.blocks[int(np.argmax(array.chunks[0])), 0].compute()
            density = first.nnz / max(1, first.shape[0] * first.shape[1])
        self.density = density

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        return _plain(self.array[rows, columns].compute(), self.dtype)

    def transposed(self) -> Matrix:
        return DaskMatrix(self.array.T, self.density)

    def __getstate__(self) -> dict[str, Any]:
        """Tasks get their chunks from the graph, so the array never travels with them."""
        return {**vars(self), "array": None, "_optimized": None}

    @property
    def graph(self) -> dict[Any, Any]:
        return self._optimized[0]

    def chunk_keys(self, region: Region) -> list[Any]:
        (down, across), keys = self._parts(region), self._optimized[1]
        return [keys[row][column] for row, _, _ in down for column, _, _ in across]

    def values_of(self, region: Region, chunks: Sequence[Array]) -> Array:
        (down, across), plain = self._parts(region), (_plain(one, self.dtype) for one in chunks)
        return joined(
            [[part_of(next(plain), rows, part) for _, part, _ in across] for _, rows, _ in down]
        )

    def _parts(self, region: Region) -> list[list[tuple[int, slice, slice]]]:
        return [list(one) for one in map(overlaps, (self.chunk_edges, self.column_edges), region)]

    @cached_property
    def _optimized(self) -> tuple[dict[Any, Any], list[list[Any]]]:
        [array] = dask.optimize(self.array)
        return dict(array.__dask_graph__()), array.__dask_keys__()


def from_memory(values: np.ndarray, row_chunks: tuple[int, ...]) -> da.Array:
    """`da.from_array`, less its copy and its hash."""
    name, spans = f"dimred-{uuid.uuid4().hex}", between(np.cumsum((0, *row_chunks)))
    graph = {(name, at, 0): values[span] for at, span in enumerate(spans)}
    return da.Array(graph, name, (row_chunks, (values.shape[1],)), meta=values[:0, :0])


def to_dask(data: Dataset) -> da.Array:
    """The values of `data`, block by block."""
    name = f"dimred-{uuid.uuid4().hex}"
    laid_out = made_ready(data)[0]
    matrix, spans = laid_out.matrix, laid_out.spans
    shared = dask.delayed(laid_out, name=f"{name}-dataset", traverse=False)
    meta = np.empty((0, 0), data.dtype)
    if data.density is not None:
        from scipy.sparse import csr_array

        meta = csr_array(meta)
    if not spans:
        return da.empty(data.shape, dtype=data.dtype)
    chunks = tuple(span.stop - span.start for span in spans), (data.shape[1],)
    stored = [matrix.array.rechunk((chunks[0], -1))] if isinstance(matrix, DaskMatrix) else []
    array = da.map_blocks(_block, shared, *stored, chunks=chunks, meta=meta, name=name)
    _datasets[array.name] = data
    vars(laid_out)["origin"] = data  # the graph keeps the dataset alive, and so findable
    return array


def dataset_of(array: da.Array) -> Dataset | None:
    """The dataset whose `array` this is, if any."""
    return _datasets.get(array.name)


def datasets_behind(array: da.Array) -> list[Dataset]:
    """The datasets from whose `array` this one is computed."""
    return [data for name in array.dask.layers if (data := _datasets.get(name)) is not None]


def _block(data: Dataset, *stored: Array, block_id: tuple[int, int]) -> Array:
    span = slice(*data.edges[block_id[0] : block_id[0] + 2].tolist())
    with one_blas_thread():
        values = _plain(stored[0], data.matrix.dtype) if stored else data.matrix.read(span)
        block = data.block(span, values)
    values = block.spread(block.values)
    return values if data.density is None else as_csr(values)


def _plain(chunk: Array, dtype: np.dtype) -> Array:
    if is_sparse(chunk):
        return as_csr(chunk).astype(dtype, copy=False)
    if not np.ma.is_masked(chunk):
        return np.asarray(chunk, dtype)
    if dtype.kind != "f":
        raise InputError(
            f"X has masked (missing) cells, but Dask describes it as a plain {dtype} array, which "
            "cannot hold NaN. Pass dask.array.ma.masked_array(X), or X.astype(float)."
        )
    return np.asarray(masked_as_nan(chunk), dtype)
