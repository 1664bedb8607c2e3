"""The values that `on_change: update` has replaced, so that an old file cannot bring them back."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from dimred_dask.pipeline.running.ties import expanded
from dimred_dask.store.draft import Draft
from dimred_dask.store.result import SUPERSEDED, Result

_MOST = 1 << 20


@dataclass(frozen=True)
class Superseded:
    rows: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    marks: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    """For each of `rows`, a number for the label that it had, and its first scores."""

    @classmethod
    def of(cls, result: Result) -> Self:
        if SUPERSEDED not in result:
            return cls()
        return cls(*(result[f"{SUPERSEDED}/{name}"].read_all() for name in ("rows", "marks")))

    def store(self, draft: Draft) -> None:
        draft.space.take(SUPERSEDED)
        draft.add_group(SUPERSEDED, {}, {"rows": self.rows, "marks": self.marks})

    def with_more(self, rows: np.ndarray, marks: np.ndarray) -> Self:
        marks = np.concatenate([self.marks.reshape(-1, marks.shape[1]), marks])
        return type(self)(np.r_[self.rows, rows][-_MOST:], marks[-_MOST:])

    def versions(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each earlier version of one of `rows`: which row it is of, and its marks."""
        low, high = (self.rows.searchsorted(rows, side, self._order) for side in ("left", "right"))
        which, places = expanded(low, high)
        return which, self.marks[self._order[places]]

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(self.rows)
