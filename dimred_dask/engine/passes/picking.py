"""A seeded sample of a dataset's rows, as a dataset that reads only the chunks that hold them."""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from dimred_dask.engine.data.blocks import copy_edges, needs_rechunk
from dimred_dask.engine.data.dataset import Column, Dataset, files_of_column
from dimred_dask.engine.data.matrix import ALL, Files, Matrix, Region, grouped_edges, overlaps
from dimred_dask.numerics.blocks.arrays import Array
from dimred_dask.numerics.blocks.tiles import stack

_FEWEST_WINDOWS, _MOST_WINDOWS, _WINDOWS_FOR_ONE_READ = 32, 1024, 8


@dataclass(frozen=True)
class Picks:
    """Windows of consecutive rows, from each of which some are drawn."""

    starts: np.ndarray
    lengths: np.ndarray
    edges: np.ndarray
    """Where each window's drawn rows begin and end in the sample."""
    seed: int

    def within(self, rows: slice) -> list[tuple[slice, np.ndarray]]:
        """The windows that hold these rows of the sample, and their places in each."""
        found = []
        for at, part, _ in overlaps(self.edges, rows):
            start, length, count = int(self.starts[at]), int(self.lengths[at]), self._count(at)
            drawn = np.random.default_rng([self.seed, at]).choice(length, count, replace=False)
            found.append((slice(start, start + length), np.sort(drawn)[part]))
        return found

    def _count(self, window: int) -> int:
        return int(self.edges[window + 1] - self.edges[window])


class Picked(Matrix):
    def __init__(self, source: Matrix, picks: Picks) -> None:
        vars(self).update({name: getattr(source, name) for name in Matrix.__annotations__})
        self.source, self.picks, self.shape = source, picks, (int(picks.edges[-1]), source.shape[1])
        self.row_edges, self.column_edges = picks.edges, np.array([0, source.shape[1]])
        window = picks.lengths.max() * source.shape[1] * source.cell_bytes
        self.read_buffers += int(window * (1 + source.read_overhead))
        self.read_overhead, self.decodes, self.row_copy = 1.0, True, None

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        return stack([self.source.read(span, columns)[at] for span, at in self.picks.within(rows)])

    def files_of(self, region: Region) -> Files:
        windows = self.picks.within(region[0])
        return chain.from_iterable(self.source.files_of((span, region[1])) for span, _ in windows)

    def locate(self, row: int) -> str:
        [(span, [at])] = self.picks.within(slice(row, row + 1))
        return self.source.locate(span.start + int(at))


@dataclass(frozen=True)
class _PickedColumn:
    source: Column
    picks: Picks

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype

    def __getitem__(self, rows: slice, /) -> np.ndarray:
        parts = [np.asarray(self.source[span])[at] for span, at in self.picks.within(rows)]
        return np.concatenate(parts) if parts else np.asarray(self.source[0:0])

    def files_of(self, rows: slice) -> Files:
        windows = self.picks.within(rows)
        return chain.from_iterable(files_of_column(self.source, span) for span, _ in windows)


def picked(data: Dataset, size: int, seed: int) -> Dataset:
    """`size` rows, in their order, from about an eighth of the chunks, spread over the input."""
    picks = _picks(data, size, seed)
    columns = {
        name: _PickedColumn(column, picks)
        for name in ("ids", "labels", "weights")
        if (column := getattr(data, name)) is not None
    }
    return replace(data, matrix=Picked(data.matrix, picks), **columns)  # type: ignore[arg-type]


def _picks(data: Dataset, size: int, seed: int) -> Picks:
    rows, random = data.shape[0], np.random.default_rng(seed)
    step = min(data.ideal_rows, -(-rows // (_MOST_WINDOWS * _WINDOWS_FOR_ONE_READ)))
    # A plan sees the data before it is copied, and a run draws from the copy.
    chunks = copy_edges(data) if needs_rechunk(data) else data.matrix.row_edges
    edges = grouped_edges(chunks, rows, step)
    windows, lengths = len(edges) - 1, np.diff(edges)
    count = np.clip(windows // _WINDOWS_FOR_ONE_READ, _FEWEST_WINDOWS, _MOST_WINDOWS)
    count = max(count, -(-size * windows // rows))
    while True:
        # One from each of as many equal stretches: evenly spaced ones could follow a period.
        stretches = np.linspace(0, windows, min(count, windows) + 1).round().astype(np.intp)
        chosen = random.integers(stretches[:-1], stretches[1:])
        # A window stands for its whole stretch, so each row has the same chance.
        shares = np.cumsum(lengths[chosen] * np.diff(stretches))
        ends = np.rint(shares / shares[-1] * size).astype(np.intp)
        if (np.diff(ends, prepend=0) <= lengths[chosen]).all():
            used = np.diff(ends, prepend=0) > 0
            return Picks(edges[chosen[used]], lengths[chosen[used]], np.r_[0, ends[used]], seed)
        count += -(-count // 4)
