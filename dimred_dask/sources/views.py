"""Matrices made of others: files end to end, some of the rows, some of the columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from dimred_dask.engine.dataset import BLOCK_BYTES, Column, Dataset
from dimred_dask.engine.matrix import ALL, Matrix, grouped_edges, overlaps, regular_edges
from dimred_dask.engine.scratch import block_bytes
from dimred_dask.errors import InputError
from dimred_dask.numerics.arrays import Array, is_sparse, stack
from dimred_dask.sources.layout import Layout


class Stacked(Matrix):
    """Matrices of one width, none of them empty, end to end."""

    def __init__(self, parts: Sequence[Matrix]) -> None:
        self.parts = parts
        self.starts = np.cumsum([0, *(part.shape[0] for part in parts)])
        self.shape = int(self.starts[-1]), parts[0].shape[1]
        self.dtype = np.result_type(*{part.dtype for part in parts})
        self.remote = any(part.remote for part in parts)
        if densities := [part.density for part in parts if part.density is not None]:
            self.density = max(densities) if len(densities) == len(parts) else 1.0
        if any(part.row_edges is not None for part in parts):
            edges = [_bands(part, 8) + at for part, at in zip(parts, self.starts, strict=False)]
            self.row_edges = np.unique(np.concatenate(edges))
        if cuts := [part.column_edges for part in parts if part.column_edges is not None]:
            self.column_edges = reduce(np.intersect1d, cuts)
        spans_files = any(part.shape[0] < Dataset(self).block_rows for part in parts)
        copies = spans_files or self.row_edges is None or len({part.dtype for part in parts}) > 1
        self.read_overhead = max(copies, *(part.read_overhead for part in parts))

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        pieces = [self.parts[at].read(part, columns) for at, part, _ in overlaps(self.starts, rows)]
        values = stack(pieces or [self.parts[0].read(slice(0, 0), columns)])
        if self.density is not None and not is_sparse(values):
            from scipy.sparse import csr_array

            values = csr_array(values)
        return values.astype(self.dtype, copy=False)

    def locate(self, row: int) -> str:
        at = min(int(self.starts.searchsorted(row, side="right")), len(self.parts)) - 1
        return self.parts[at].locate(row - int(self.starts[at]))


class StackedColumn:
    def __init__(self, parts: Sequence[Column], lengths: Sequence[int]) -> None:
        self.parts, self.starts = parts, np.cumsum([0, *lengths])
        dtypes = {part.dtype for part in parts}
        alike = len({"f" if dtype.kind in "biu" else dtype.kind for dtype in dtypes}) == 1
        self.dtype = np.result_type(*dtypes) if alike else np.dtype(object)

    def __getitem__(self, rows: slice) -> np.ndarray:
        pieces = [self.parts[at][part] for at, part, _ in overlaps(self.starts, rows)]
        if self.dtype.kind == "O":
            pieces = [piece if piece.dtype.kind == "O" else piece.astype(str) for piece in pieces]
        return np.concatenate([np.empty(0, self.dtype), *pieces], dtype=self.dtype)


@dataclass(frozen=True)
class Runs:
    """Some rows of a source, as runs: where each starts there, and where all start and end here."""

    starts: np.ndarray
    edges: np.ndarray

    @classmethod
    def where(cls, keep: np.ndarray) -> "Runs":
        starts, stops = np.flatnonzero(np.diff(keep, prepend=False, append=False)).reshape(-1, 2).T
        return cls(starts, np.append(0, np.cumsum(stops - starts)))

    def in_source(self, rows: slice) -> np.ndarray:
        here = np.arange(*rows.indices(int(self.edges[-1])))
        run = self.edges.searchsorted(here, side="right") - 1
        return self.starts[run] + here - self.edges[run]

    def kept_before(self, source_rows: np.ndarray) -> np.ndarray:
        run = np.maximum(self.starts.searchsorted(source_rows, side="right") - 1, 0)
        return self.edges[run] + np.clip(
            source_rows - self.starts[run], 0, np.diff(self.edges)[run]
        )


class Rows(Matrix):
    def __init__(self, source: Matrix, runs: Runs) -> None:
        self.source, self.runs, self.bands = source, runs, _bands(source)
        self.shape, self.dtype = (int(runs.edges[-1]), source.shape[1]), source.dtype
        self.density, self.remote = source.density, source.remote
        self.column_edges = source.column_edges
        if source.row_edges is not None:
            self.row_edges = np.unique(runs.kept_before(source.row_edges))
        self.read_overhead = source.read_overhead
        if len(runs.starts) > 1:
            self.read_overhead = 1 + share_of_block(self, reading_bytes(source))

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        pieces = [
            self.source.read(cover, columns)[within]
            for cover, within in _covers(self.runs.in_source(rows), self.bands)
        ]
        return stack(pieces or [self.source.read(slice(0, 0), columns)])

    def locate(self, row: int) -> str:
        return self.source.locate(int(self.runs.in_source(slice(row, row + 1))[0]))


@dataclass(frozen=True)
class RowsOfColumn:
    source: Column
    runs: Runs
    bands: np.ndarray

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        covers = _covers(self.runs.in_source(rows), self.bands)
        pieces = [self.source[cover][within] for cover, within in covers]
        return np.concatenate([np.empty(0, self.dtype), *pieces])


class Columns(Matrix):
    """Some columns, in any order. The source is read a band and a panel at a time."""

    def __init__(self, source: Matrix, columns: np.ndarray) -> None:
        self.source, self.columns, self.bands = source, columns, _bands(source)
        self.shape, self.dtype = (source.shape[0], len(columns)), source.dtype
        self.density = density_of_some(source.density, source.shape[1], len(columns))
        self.row_edges, self.remote = source.row_edges, source.remote
        if source.column_edges is not None:
            chunk = source.column_edges.searchsorted(columns, side="right")
            self.column_edges = np.r_[0, np.flatnonzero(np.diff(chunk)) + 1, len(columns)]
        column_bytes = max(1.0, np.diff(self.bands).max(initial=0) * source.cell_bytes)
        across = max(1, int(2 * BLOCK_BYTES / column_bytes))
        self.panels = grouped_edges(source.column_edges, source.shape[1], across)
        piece = np.diff(self.panels).max(initial=0) * column_bytes
        self.read_overhead = 1 + share_of_block(self, piece * (1 + source.read_overhead))

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        wanted = self.columns[columns]
        order = np.argsort(wanted, kind="stable")
        covers = list(_covers(wanted[order], self.panels))
        start, stop, _ = rows.indices(self.shape[0])
        bands = [slice(start + at.start, start + at.stop) for *_, at in overlaps(self.bands, rows)]
        if self.row_edges is None and (stop - start) * self._span(covers) <= BLOCK_BYTES:
            bands = [rows]
        values = stack(
            [
                stack([take_columns(self.source.read(band, c), at) for c, at in covers], axis=1)
                for band in bands or [slice(0, 0)]
            ]
        )
        return take_columns(values, np.argsort(order)) if (np.diff(wanted) < 0).any() else values

    def locate(self, row: int) -> str:
        return self.source.locate(row)

    def _span(self, covers: list[tuple[slice, slice | np.ndarray]]) -> float:
        return max(cover.stop - cover.start for cover, _ in covers) * self.source.cell_bytes


class Masked(Matrix):
    """Less the cells that the first row lacks. Reading proves that every row lacks them.

    A cell that only some rows lack is an error anyway, so the mask needs no pass of its own.
    """

    def __init__(
        self, source: Matrix, present: np.ndarray, layout: Layout, used: np.ndarray
    ) -> None:
        self.source, self.present, self.layout, self.used = source, present, layout, used
        columns = np.flatnonzero(present)
        self.bounds = np.r_[0, columns[1:], len(present)]
        self.shape, self.dtype = (source.shape[0], len(columns)), source.dtype
        self.row_edges, self.remote, self.bands = source.row_edges, source.remote, _bands(source)
        if source.column_edges is not None:
            self.column_edges = np.unique(columns.searchsorted(source.column_edges))
        self.read_overhead = 1 + share_of_block(self, 1.25 * reading_bytes(source))

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        start, stop, _ = columns.indices(self.shape[1])
        cover = slice(int(self.bounds[start]), int(self.bounds[stop]))
        first, last, _ = rows.indices(self.shape[0])
        present, kept = self.present[cover], np.flatnonzero(self.present[cover])
        out = np.empty((last - first, stop - start), self.dtype)
        small = len(out) * len(present) * self.dtype.itemsize <= BLOCK_BYTES
        for at in [slice(0, len(out))] if small else [at for *_, at in overlaps(self.bands, rows)]:
            values = self.source.read(slice(first + at.start, first + at.stop), cover)
            gaps = np.isnan(values)
            for stray in np.flatnonzero(~(gaps.all(axis=0) | present))[:1]:
                raise InputError(
                    f"{self.locate(0)}, column "
                    f"{self.layout.describe(self.used[cover.start + stray])!r}: the value is NaN "
                    "(missing), and not in every sample as under a mask. "
                    "Set `missing` to `drop` or `mean` (input.missing, or open_dataset)."
                )
            np.take(values, kept, axis=1, out=out[at], mode="clip")
        return out

    def locate(self, row: int) -> str:
        return self.source.locate(row)


def with_columns(matrix: Matrix, columns: np.ndarray | None) -> Matrix:
    whole = columns is None or is_identity(columns, matrix.shape[1])
    return matrix if columns is None or whole else Columns(matrix, columns)


def is_identity(columns: np.ndarray, width: int) -> bool:
    return len(columns) == width and bool((columns == np.arange(width)).all())


def take_columns(values: Array, columns: np.ndarray | slice) -> Array:
    if isinstance(columns, slice):
        return values if columns == ALL else values[:, columns]
    if not is_sparse(values):
        return values.take(columns, axis=1) if values.flags.c_contiguous else values[:, columns]
    taken = values[:, columns]
    taken.sort_indices()
    return taken


def density_of_some(density: float | None, width: int, taken: int) -> float | None:
    """At worst, the columns taken hold all that is stored."""
    return None if density is None else min(1.0, density * width / max(taken, 1))


def share_of_block(matrix: Matrix, size: float) -> float:
    """`size` bytes in the unit of `read_overhead`."""
    return size / max(1, block_bytes(Dataset(matrix)))


def reading_bytes(matrix: Matrix) -> float:
    return block_bytes(Dataset(matrix)) * (1 + matrix.read_overhead)


def _bands(matrix: Matrix, per_block: int = 1) -> np.ndarray:
    """Row edges that cut no chunk, about a block's bytes apart."""
    step = max(1, int(BLOCK_BYTES / per_block / max(1.0, matrix.shape[1] * matrix.cell_bytes)))
    if matrix.row_edges is None:
        return regular_edges(matrix.shape[0], step)
    return (
        matrix.row_edges
        if per_block > 1
        else grouped_edges(matrix.row_edges, matrix.shape[0], step)
    )


def _covers(wanted: np.ndarray, edges: np.ndarray) -> Iterator[tuple[slice, slice | np.ndarray]]:
    """The ranges to read for ascending `wanted`, and what to take of each."""
    if not len(wanted):
        return
    if wanted[-1] - wanted[0] + 1 == len(wanted):
        yield slice(int(wanted[0]), int(wanted[-1]) + 1), ALL
        return
    for group in np.split(wanted, np.flatnonzero(np.diff(edges.searchsorted(wanted, "right"))) + 1):
        yield slice(int(group[0]), int(group[-1]) + 1), group - group[0]
