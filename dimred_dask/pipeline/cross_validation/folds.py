"""Which rows each fold holds out, and how a learner's predictions for them are tallied."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from dimred_dask.engine.data.dataset import Block
from dimred_dask.methods.families.supervised import is_labelled
from dimred_dask.numerics.blocks.arrays import Array
from dimred_dask.numerics.blocks.keys import row_keys
from dimred_dask.numerics.summaries.moments import Moments

NEVER = -1
"""The fold of rows that are never held out."""
_OWN_STREAM = 1 << 64  # or a method's sample, drawn by the same keys, would lie in one fold

Predictor = Callable[[np.ndarray], np.ndarray]
"""From scores to targets. It takes as many leading columns as its candidate has."""
FoldModel = tuple[Callable[[Array], Array], list[Predictor]]
"""A fold's map from rows to scores, and a predictor for each candidate."""


@dataclass(frozen=True)
class Folds:
    """A row's fold follows from its number and the seed, so sorted files are cut evenly."""

    count: int
    seed: int
    reserve: tuple[int, float] | None = None
    """Rows whose key, for this seed, is at most this are never held out."""

    def of(self, block: Block) -> np.ndarray:
        """The fold of each row. One with no label cannot be scored, so it is never held out."""
        numbers = (row_keys(block.rows, self.seed + _OWN_STREAM) * self.count).astype(np.intp)
        numbers[~is_labelled(block)] = NEVER
        if self.reserve is not None:
            numbers[row_keys(block.rows, self.reserve[0]) <= self.reserve[1]] = NEVER
        return numbers

    def held_out(self, fold: int, block: Block) -> np.ndarray:
        return self.of(block) == fold

    def training(self, fold: int, block: Block) -> np.ndarray:
        return self.of(block) != fold

    def split(self, block: Block) -> Iterator[tuple[int, Block]]:
        """Each fold's part of a block. Labels and weights are read once for them all."""
        numbers = self.of(block)
        for fold in np.unique(numbers).tolist():
            part = block.where(keep := numbers == fold)
            for name in ("labels", "weights"):
                column = getattr(block, name)
                vars(part)[name] = None if column is None else column[keep]
            yield fold, part


@dataclass(frozen=True)
class Tally:
    """Each candidate's loss on some held-out rows, and the moments of their targets."""

    losses: np.ndarray
    targets: Moments

    def __add__(self, other: Self) -> "Tally":
        return Tally(self.losses + other.losses, self.targets + other.targets)

    def scores(self, metric: str) -> np.ndarray:
        """NaN if R² has no meaning, because the targets are all the same."""
        whole = self.targets.weight if metric == "accuracy" else float(self.targets.squares[0])
        return 1 - self.losses / (whole or np.nan)
