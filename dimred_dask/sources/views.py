"""Some of a matrix's rows, or some of its columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from dimred_dask.engine.data.dataset import BLOCK_BYTES, Column, files_of_column
from dimred_dask.engine.data.matrix import (
    ALL,
    Files,
    Matrix,
    Region,
    between,
    grouped_edges,
    overlaps,
)
from dimred_dask.engine.data.text import TextSize, largest, text_size
from dimred_dask.errors import InputError
from dimred_dask.numerics.blocks.arrays import Array, is_sparse
from dimred_dask.numerics.blocks.tiles import joined
from dimred_dask.sources.layout import Layout

Cover: TypeAlias = tuple[slice, slice | np.ndarray]
"""A range to read, and what to take of it."""


class _View(Matrix):
    """The source is read a tile at a time: a band of its rows by a panel of its columns."""

    def __init__(self, source: Matrix) -> None:
        self.source, self.dtype, self.remote = source, source.dtype, source.remote
        rows, width = source.shape
        down = max(1, int(BLOCK_BYTES / max(1.0, width * source.cell_bytes)))
        self.bands = grouped_edges(source.row_edges, rows, down)
        column_bytes = max(1.0, np.diff(self.bands).max(initial=0) * source.cell_bytes)
        across = max(1, int(2 * BLOCK_BYTES / column_bytes))
        self.panels = grouped_edges(source.column_edges, width, across)
        tile = np.diff(self.panels).max(initial=0) * column_bytes
        self.read_buffers = int(tile * (2 + source.read_overhead)) + source.read_buffers

    def files_of(self, region: Region) -> Files:
        return self.source.files_of((region[0], ALL))

    def locate(self, row: int) -> str:
        return self.source.locate(row)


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

    def span_in_source(self, rows: slice) -> slice:
        start, stop, _ = rows.indices(int(self.edges[-1]))
        ends = [self.in_source(slice(row, row + 1))[0] for row in (start, stop - 1) if start < stop]
        return slice(ends[0], ends[1] + 1) if ends else slice(0, 0)

    def kept_before(self, source_rows: np.ndarray) -> np.ndarray:
        run = np.maximum(self.starts.searchsorted(source_rows, side="right") - 1, 0)
        return self.edges[run] + np.clip(
            source_rows - self.starts[run], 0, np.diff(self.edges)[run]
        )


class RowsView(_View):
    def __init__(self, source: Matrix, runs: Runs) -> None:
        super().__init__(source)
        self.runs, self.shape = runs, (int(runs.edges[-1]), source.shape[1])
        self.density, self.column_edges = source.density, source.column_edges
        if source.row_edges is not None:
            self.row_edges = np.unique(runs.kept_before(source.row_edges))
        self.is_window = len(runs.starts) == 1 and source.density is None
        if self.is_window:
            self.read_overhead, self.read_buffers = source.read_overhead, source.read_buffers

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        covers = list(_covers(self.runs.in_source(rows), self.bands)) or [(slice(0, 0), ALL)]
        panels = [columns] if self.is_window else _cut(self.panels, columns)
        return joined(
            [
                [self.source.read(cover, panel)[within] for panel in panels]
                for cover, within in covers
            ]
        )

    def files_of(self, region: Region) -> Files:
        return super().files_of((self.runs.span_in_source(region[0]), ALL))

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

    def text_size(self, rows: slice) -> TextSize:
        covers = _covers(self.runs.in_source(rows), self.bands)
        return largest(*(text_size(self.source, cover) for cover, _ in covers))

    def files_of(self, rows: slice) -> Files:
        return files_of_column(self.source, self.runs.span_in_source(rows))


class Columns(_View):
    """Some columns, in any order."""

    def __init__(self, source: Matrix, columns: np.ndarray) -> None:
        super().__init__(source)
        self.columns, self.shape = columns, (source.shape[0], len(columns))
        self.density = density_of_some(source.density, source.shape[1], len(columns))
        self.row_edges, self.read_overhead = source.row_edges, float(self.density is not None)
        if source.column_edges is not None:
            chunk = source.column_edges.searchsorted(columns, side="right")
            self.column_edges = np.r_[0, np.flatnonzero(np.diff(chunk)) + 1, len(columns)]

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        wanted = self.columns[columns]
        order = np.argsort(wanted, kind="stable")
        covers = self._covers(wanted[order], columns)
        widest = max(cover.stop - cover.start for cover, _ in covers) * self.source.cell_bytes
        fits = len(range(self.shape[0])[rows]) * widest <= 2 * BLOCK_BYTES
        bands = [rows] if fits else _cut(self.bands, rows)
        in_order = not (np.diff(wanted) < 0).any()
        if self.density is None and len(bands) * len(covers) > 1:
            return self._assembled(bands, covers, None if in_order else order)
        values = joined([[self._tile(band, *cover) for cover in covers] for band in bands])
        return values if in_order else take_columns(values, np.argsort(order))

    def _assembled(
        self, bands: list[slice], covers: list[Cover], order: np.ndarray | None
    ) -> Array:
        """Tile by tile into one array, where stacking them would take its memory twice."""
        heights = [len(range(self.shape[0])[band]) for band in bands]
        widths = [len(np.arange(cover.stop - cover.start)[within]) for cover, within in covers]
        out = np.empty((sum(heights), sum(widths)), self.dtype)
        for band, down in zip(bands, between(np.cumsum([0, *heights])), strict=True):
            for cover, across in zip(covers, between(np.cumsum([0, *widths])), strict=True):
                out[down, across if order is None else order[across]] = self._tile(band, *cover)
        return out

    def _covers(self, ascending: np.ndarray, columns: slice) -> list[Cover]:
        return list(_covers(ascending, self.panels))

    def _tile(self, band: slice, cover: slice, within: slice | np.ndarray) -> Array:
        return take_columns(self.source.read(band, cover), within)


class Masked(Columns):
    """Less the cells that the first row lacks. Reading proves that every row lacks them.

    A cell that only some rows lack is an error anyway, so the mask needs no pass of its own.
    """

    def __init__(
        self, source: Matrix, present: np.ndarray, layout: Layout, used: np.ndarray
    ) -> None:
        super().__init__(source, np.flatnonzero(present))
        self.present, self.layout, self.used = present, layout, used

    def _covers(self, ascending: np.ndarray, columns: slice) -> list[Cover]:
        """Each masked cell is read with the feature before it, so that none goes unchecked."""
        bounds = np.r_[0, self.columns[1:], len(self.present)]
        start, stop, _ = columns.indices(self.shape[1])
        panels = _cut(self.panels, slice(int(bounds[start]), int(bounds[stop])))
        return [(panel, np.flatnonzero(self.present[panel])) for panel in panels]

    def _tile(self, band: slice, cover: slice, within: slice | np.ndarray) -> Array:
        values = self.source.read(band, cover)
        for stray in np.flatnonzero(~(np.isnan(values).all(axis=0) | self.present[cover]))[:1]:
            raise InputError(
                f"{self.locate(0)}, column "
                f"{self.layout.describe(self.used[cover.start + stray])!r}: the value is NaN "
                "(missing), and not in every sample as under a mask. "
                "Set `missing` to `drop` or `mean` (input.missing, or open_dataset)."
            )
        return take_columns(values, within)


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


def _cut(edges: np.ndarray, wanted: slice) -> list[slice]:
    start = wanted.indices(int(edges[-1]))[0]
    parts = [slice(start + at.start, start + at.stop) for *_, at in overlaps(edges, wanted)]
    return parts or [wanted]


def _covers(wanted: np.ndarray, edges: np.ndarray) -> Iterator[Cover]:
    """The ranges to read for ascending `wanted`, and what to take of each."""
    if not len(wanted):
        return
    if wanted[-1] - wanted[0] + 1 == len(wanted):
        yield slice(int(wanted[0]), int(wanted[-1]) + 1), ALL
        return
    for group in np.split(wanted, np.flatnonzero(np.diff(edges.searchsorted(wanted, "right"))) + 1):
        yield slice(int(group[0]), int(group[-1]) + 1), group - group[0]
