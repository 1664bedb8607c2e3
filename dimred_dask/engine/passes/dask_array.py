"""Dask arrays as input, and datasets as Dask arrays."""

import uuid
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.data.matrix import ALL, Matrix, as_csr, between, overlaps
from dimred_dask.engine.execute.blas import one_blas_thread
from dimred_dask.engine.execute.budget import budget, made_ready
from dimred_dask.engine.execute.tasks import Region, Task, Work, active_client
from dimred_dask.engine.passes.holding import USUALLY_KEPT, room
from dimred_dask.engine.runtime import current
from dimred_dask.errors import InputError
from dimred_dask.numerics.blocks.arrays import Array, dtype_with_nan, is_sparse, masked_as_nan
from dimred_dask.numerics.blocks.tiles import joined

_MOST_TASKS_IN_A_GRAPH = 2048
_FEW_CHUNKS = 4  # too few to keep the cores busy
_datasets: weakref.WeakValueDictionary[str, Dataset] = weakref.WeakValueDictionary()


class DaskMatrix(Matrix):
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
        return dask.compute(self._region(self.array.to_delayed(), (rows, columns)))[0]

    def transposed(self) -> Matrix:
        return DaskMatrix(self.array.T, self.density)

    def __getstate__(self) -> dict[str, Any]:
        """Tasks get their chunks from the graph, so the array never travels with them."""
        return {**vars(self), "array": None}

    def results(
        self, work: Work, tasks: Sequence[Task], at_once: int, client: Any
    ) -> Iterator[Any]:
        """Run the tasks as part of the array's graph.

        Whatever chunks share, such as a mean, is computed once for each graph, so a graph takes
        as many tasks as there is room for results.
        """
        chunks = self.array.to_delayed()
        step = dask.delayed(partial(_step, work), name=f"step-{uuid.uuid4().hex}", traverse=False)
        size = budget() // 8 // max(1, current().footprint.summary)
        size = min(max(size, at_once), _MOST_TASKS_IN_A_GRAPH)
        where = {"scheduler": client or "threads", "num_workers": at_once}
        for start in range(0, len(tasks), size):
            ends = []
            for task in tasks[start : start + size]:
                result = None
                for region in task:
                    result = dask.delayed(_call)(step, result, region, self._region(chunks, region))
                ends.append(result)
            with one_blas_thread():
                finished = list(dask.compute(*ends, optimize_graph=False, **where))
            while finished:
                yield finished.pop(0)

    def _region(self, chunks: np.ndarray, region: Region) -> Any:
        rows, columns, grid = _grid(chunks, (self.chunk_edges, self.column_edges), region)
        return dask.delayed(partial(_join, self.dtype, rows, columns))(grid)


class _Computed(Matrix):
    """A Dask array's chunks, in memory."""

    in_memory = True

    def __init__(self, source: DaskMatrix) -> None:
        self.shape, self.dtype, self.density = source.shape, source.dtype, source.density
        self.row_edges, self.column_edges = source.row_edges, source.column_edges
        self.edges = source.chunk_edges, source.column_edges
        array = source.array.persist(scheduler="threads", num_workers=current().workers)
        self.chunks = {key[1:]: chunk for key, chunk in array.dask.items()}

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        return _join(self.dtype, *_grid(self.chunks, self.edges, (rows, columns)))


def persist_if_small(data: Dataset) -> Dataset:
    """`data`, computed once if it is a small Dask array: a graph for each pass would cost more."""
    matrix = data.matrix
    if not isinstance(matrix, DaskMatrix) or active_client() or matrix.density is not None:
        return data
    return replace(data, matrix=_Computed(matrix)) if matrix.array.nbytes <= room() else data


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


def _grid(
    chunks: Any, edges: tuple[np.ndarray, np.ndarray], region: Region
) -> tuple[list[slice], list[slice], list[list[Any]]]:
    """The part of each row and each column of chunks that `region` takes, and those chunks."""
    down, across = map(list, map(overlaps, edges, region))
    grid = [[chunks[row, column] for column, _, _ in across] for row, _, _ in down]
    return [part for _, part, _ in down], [part for _, part, _ in across], grid


def _join(
    dtype: np.dtype, down: list[slice], across: list[slice], grid: list[list[Array]]
) -> Array:
    return joined(
        [
            [
                _cut(_plain(chunk, dtype), rows, part)
                for chunk, part in zip(line, across, strict=True)
            ]
            for line, rows in zip(grid, down, strict=True)
        ]
    )


def _cut(chunk: Array, rows: slice, columns: slice) -> Array:
    whole = chunk.shape == (rows.stop - rows.start, columns.stop - columns.start)
    return chunk if whole else chunk[rows, columns]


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


def _step(work: Work, so_far: Any, region: Region, values: Array) -> Any:
    with one_blas_thread():
        return work.step(so_far, region, values)


def _call(step: Any, *arguments: Any) -> Any:
    return step(*arguments)
