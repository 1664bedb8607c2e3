"""A sample in which copies of a row do not crowd out the other rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset
from dimred_dask.engine.execute.reduce import reduce
from dimred_dask.engine.passes.sampling import sample_of_two_or_more
from dimred_dask.numerics.blocks.arrays import Array, to_host
from dimred_dask.numerics.blocks.keys import row_hashes, row_keys
from dimred_dask.numerics.blocks.tiles import stack

_ENOUGH_DISTINCT = 0.9
_ALWAYS_KEPT = -1.0


@dataclass(frozen=True)
class WeightedRows:
    """Rows that stand for a dataset, the first drawn first."""

    rows: np.ndarray
    values: Array
    weights: np.ndarray
    """How many rows of the dataset each stands for."""
    population: int
    is_whole: bool
    """Every row of the dataset is one of these, or equal to one."""

    def at(self, positions: np.ndarray) -> Self:
        return replace(
            self,
            rows=self.rows[positions],
            values=self.values[positions],
            weights=self.weights[positions],
        )

    def as_block(self, data: Dataset) -> Block:
        return Block(data, slice(0, data.shape[0]), self.values, self.rows)

    def in_input_order(self) -> Self:
        return self.at(np.argsort(self.rows))

    def without_copies(self) -> Self:
        """Equal rows as one, at the place of the first, with the sum of their weights."""
        _, first, which = np.unique(row_hashes(self.values), return_index=True, return_inverse=True)
        return replace(self, weights=np.bincount(which, self.weights)[which]).at(np.sort(first))

    def making_room_for(self, group: Self, among: np.ndarray, size: int) -> Self:
        """With the rows of `group` first, in the places of the rows that were drawn last.

        The rows numbered `among` belong to that group, and so no longer stand for its other rows.
        """
        kept = self.at(np.arange(min(len(self.rows), size - len(group.rows))))
        weights, uncounted = kept.weights.copy(), kept.weights == kept.weights[-1]
        own = uncounted & np.isin(kept.rows, among)
        weights[own], uncounted[own] = 1, False
        weights, uncounted = np.r_[group.weights, weights], np.pad(uncounted, (len(group.rows), 0))
        rows, values = np.r_[group.rows, kept.rows], stack([group.values, kept.values])
        weights = _filled(weights, uncounted, self.population)
        return replace(self, rows=rows, values=values, weights=weights)


@dataclass(frozen=True)
class DistinctRows:
    """The summary of a pass: up to `size` different rows, those with the lowest random keys.

    Equal rows have the lowest of their keys. A row that ends among the lowest is among them in
    every part that holds that key, so the rows kept do not depend on how parts are cut or merged.
    """

    size: int
    seen: int
    keys: np.ndarray
    hashes: np.ndarray
    counts: np.ndarray
    """Copies of each row. Exact for a row that is always kept, or if fewer than `size` are held."""
    rows: np.ndarray
    values: Array

    def __add__(self, other: Self) -> "DistinctRows":
        joined = (
            stack([getattr(self, name), getattr(other, name)])
            for name in ("keys", "hashes", "counts", "rows", "values")
        )
        return DistinctRows(self.size, self.seen + other.seen, *joined).lowest()

    def lowest(self) -> "DistinctRows":
        order = np.lexsort((self.rows, self.keys))
        _, first, which = np.unique(self.hashes[order], return_index=True, return_inverse=True)
        groups = np.argsort(first)[: self.size]
        kept, counts = order[first[groups]], np.bincount(which, self.counts[order])[groups]
        members = self.keys[kept], self.hashes[kept], counts, self.rows[kept], self.values[kept]
        return DistinctRows(self.size, self.seen, *members)

    def weighted(self) -> WeightedRows:
        is_whole, weights = len(self.rows) < self.size, self.counts
        if not is_whole:
            weights = _filled(weights, self.keys != _ALWAYS_KEPT, self.seen)
        return WeightedRows(self.rows, self.values, weights, self.seen, is_whole)


def _filled(weights: np.ndarray, uncounted: np.ndarray, total: int) -> np.ndarray:
    """Rows whose copies were not counted share the rest of the `total` weight evenly."""
    share = (total - weights[~uncounted].sum()) / max(1, uncounted.sum())
    return np.where(uncounted, max(1, share), weights)


def distinct_of(
    size: int, seed: int, block: Block, common: np.ndarray | None = None
) -> DistinctRows | None:
    """The summary of a block. Rows whose hashes are in `common` are always kept."""
    values, rows = to_host(block.values), block.rows
    if not len(rows):
        return None
    hashes, keys = row_hashes(values), row_keys(rows, seed)
    if common is not None:
        keys[np.isin(hashes, common)] = _ALWAYS_KEPT
    return DistinctRows(size, len(rows), keys, hashes, np.ones(len(rows)), rows, values).lowest()


def is_crowded(hashes: np.ndarray) -> bool:
    """Whether a uniform sample with these row hashes holds so many copies that it is redrawn."""
    return len(np.unique(hashes)) < _ENOUGH_DISTINCT * len(hashes)


def distinct_bytes(data: Dataset, size: int) -> int:
    """Of a summary of so many rows."""
    return int(size * (data.row_bytes + 32))


def varied_sample(data: Dataset, size: int, seed: int) -> WeightedRows:
    """All rows as they are if they fit in `size`, and else up to `size` different rows."""
    drawn = sample_of_two_or_more(data, size, seed)
    count, population = len(drawn.rows), drawn.population
    weights = np.full(count, population / count)
    uniform = WeightedRows(drawn.rows, drawn.values, weights, population, count == population)
    if uniform.is_whole:
        return uniform
    if not is_crowded(hashes := row_hashes(drawn.values)):
        return uniform.without_copies()
    hashes, repeats = np.unique(hashes, return_counts=True)
    del drawn, uniform  # the second draw needs their memory
    each = partial(distinct_of, size, seed, common=hashes[repeats > 1])
    return reduce(data, each, title="distinct rows").weighted()
