"""Every row of a result, counted on small grids in two passes: one for the ranges, one to count."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from dimred_dask.engine.data.dataset import Block
from dimred_dask.engine.execute.reduce import reduce
from dimred_dask.engine.runtime import Footprint, using
from dimred_dask.report.quantities import ROW, Extent, Quantity, Scale, ScoredRows

FEW_ROWS = 8000
"""So few rows are drawn as dots, which need a finer grid than a picture of density does."""
FINE, COARSE = 512, 256
MOST_LABELS = 20_000
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_POSITION = np.uint64(0xFFFFFFFF)


@dataclass(frozen=True)
class View:
    x: Quantity
    y: Quantity
    labelled: bool = False
    close_up: bool = False
    """Whether the axes leave out far outliers."""


@dataclass(frozen=True)
class Cloud:
    """The row count of each cell of a grid (y, x). A random row in a cell sets its colour.

    That looks like a shuffled scatter plot, however the rows were sorted, and its size does not
    depend on the number of labels.
    """

    x: Scale
    y: Scale
    counts: np.ndarray
    lots: np.ndarray | None = None
    labels: np.ndarray | None = None

    def __add__(self, other: Self) -> Self:
        both = replace(self, counts=self.counts + other.counts)
        if self.lots is None or other.lots is None or self.labels is None or other.labels is None:
            return both
        labels = np.where(other.lots > self.lots, other.labels, self.labels)
        return replace(both, lots=np.maximum(self.lots, other.lots), labels=labels)


@dataclass(frozen=True)
class Survey:
    clouds: dict[View, Cloud]
    tally: Counter | None
    """The rows with each label; None if there are no labels, or more than `MOST_LABELS`."""

    def __add__(self, other: Self) -> "Survey":
        clouds = {view: cloud + other.clouds[view] for view, cloud in self.clouds.items()}
        if self.tally is None or other.tally is None:
            return Survey(clouds, None)
        tally = self.tally.copy()
        tally.update(other.tally)
        return Survey(clouds, tally if len(tally) <= MOST_LABELS else None)


def survey(rows: ScoredRows, extents: dict[Quantity, Extent], views: Sequence[View]) -> Survey:
    """Count the rows on each view's grid, in the second pass."""
    cells = FINE if rows.count <= FEW_ROWS else COARSE

    def scale(quantity: Quantity, close_up: bool) -> Scale:
        if quantity == ROW:
            return Scale.around(0, rows.count - 1, cells)
        return extents[quantity].scale(cells, close_up)

    scales = {view: (scale(view.x, view.close_up), scale(view.y, view.close_up)) for view in views}
    footprint = Footprint(task=48 << 20, summary=24 * cells**2 * len(views))
    with using(footprint=footprint):
        return reduce(rows.data, partial(_count, rows, scales), title="count the rows to draw")


def _count(
    rows: ScoredRows, scales: dict[View, tuple[Scale, Scale]], block: Block
) -> Survey | None:
    if not len(block.values):
        return None
    axes = {axis for view, (x, y) in scales.items() for axis in ((view.x, x), (view.y, y))}
    values = {quantity: rows.read(block, quantity) for quantity in {name for name, _ in axes}}
    cells = {(quantity, scale): scale.locate(values[quantity]) for quantity, scale in axes}
    labels = block.labels if any(view.labelled for view in scales) else None
    lots = None if labels is None else _lots(block)
    clouds = {}
    for view, (x, y) in scales.items():
        side = x.cells + 2  # with a ring of cells for the rows that lie outside
        places = (cells[view.y, y] * side + cells[view.x, x]).astype(np.intp)
        counts = np.bincount(places, minlength=side**2).reshape(side, side)
        clouds[view] = Cloud(x, y, counts[1:-1, 1:-1])
        if view.labelled and labels is not None and lots is not None:
            best = np.zeros(side**2, np.uint64)
            np.maximum.at(best, places, lots)
            best = best.reshape(side, side)[1:-1, 1:-1]
            drawn = labels[(best & _POSITION).view(np.int64)]
            clouds[view] = replace(clouds[view], lots=best, labels=drawn)
    return Survey(clouds, None if labels is None else _tally(labels))


def _lots(block: Block) -> np.ndarray:
    """A random key for each row, with its position in the low bits. 0 marks an empty cell."""
    lots = (block.rows.astype(np.uint64) * _GOLDEN | np.uint64(1 << 32)) & ~_POSITION
    return lots | np.arange(len(lots), dtype=np.uint64)


def _tally(labels: np.ndarray) -> Counter | None:
    if labels.dtype == object:
        tally = Counter(labels.tolist())
        return tally if len(tally) <= MOST_LABELS else None
    if labels.dtype.kind in "mM":
        return None
    found, counts = np.unique(labels, return_counts=True)
    if len(found) > MOST_LABELS:
        return None
    names = ["" if label != label else label for label in found.tolist()]
    return Counter(dict(zip(names, counts.tolist(), strict=True)))
