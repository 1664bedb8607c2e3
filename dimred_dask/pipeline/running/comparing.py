"""Whether input rows are what a result holds for them. Values are compared by their scores."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dimred_dask.engine.data.dataset import Block
from dimred_dask.pipeline.running.superseded import Superseded
from dimred_dask.pipeline.steps.projection import Projection
from dimred_dask.store.arrays import StoredArray, storable
from dimred_dask.store.id_keys import id_keys

SCORES, IDS, LABELS, SLIGHTLY, OUTDATED = 1, 2, 4, 8, 16
"""How a row differs. `SLIGHTLY`: by more than arithmetic explains, though perhaps not `SCORES`.
`OUTDATED`: it is as the stored row was before an update."""
CHANGED = SCORES | IDS | LABELS
MARKED_SCORES = 4
FLAGS = {"scores": SCORES, "ids": IDS, "labels": LABELS}
_SAME = 1e-4
"""How far a score may move, as a share of its size, when a row is stored or cut otherwise."""
_ROUNDINGS = 32


@dataclass(frozen=True)
class Tolerance:
    sizes: np.ndarray
    """Of a large score in each column. No outlier raises them, or it would hide changes."""
    rounding: float

    @classmethod
    def of(cls, scores: np.ndarray, dtype: np.dtype) -> Self:
        ordered = np.sort(np.abs(scores[~np.isnan(scores[:, 0])]), axis=0)
        sizes = ordered[(len(ordered) - 1) * 9 // 10] if len(ordered) else np.zeros(scores.shape[1])
        return cls(sizes, _ROUNDINGS * float(np.finfo(dtype).eps))

    def slack(self, old: np.ndarray, share: Any = _SAME) -> np.ndarray:
        sizes = np.fmax(np.abs(old), self.sizes[: old.shape[-1]])
        return np.asarray(share * sizes + self.rounding * sizes.max(axis=-1, keepdims=True))

    def alike(self, new: np.ndarray, old: np.ndarray, share: Any = _SAME) -> np.ndarray:
        is_near = np.abs(new - old) <= self.slack(old, share)
        return np.asarray((is_near | (np.isnan(new) & np.isnan(old))).all(axis=-1))

    def marks_alike(self, new: np.ndarray, old: np.ndarray, share: Any = _SAME) -> np.ndarray:
        is_named_so = new[..., 0] == old[..., 0]
        return np.asarray(is_named_so & self.alike(new[..., 1:], old[..., 1:], share))


@dataclass(frozen=True)
class Comparison:
    """Gives the flags of each row of a block, against the stored rows `there`."""

    projection: Projection
    arrays: dict[str, StoredArray]
    tolerance: Tolerance
    there: np.ndarray
    superseded: Superseded
    is_lost: np.ndarray
    """For each of `there`. Blank scores then stand for no value, and not for a row left out."""

    def __call__(self, block: Block) -> np.ndarray:
        rows = self.there[block.span]
        flags, new = np.zeros(len(rows), np.uint8), {}
        for name, array in self.arrays.items():
            old = array.take(rows)
            if name == "scores":
                new[name] = self.projection(block, slice(0, len(rows)))[0][name]
                flags[~self.tolerance.alike(new[name], old)] |= SCORES
                flags[self.is_lost[block.span] & np.isnan(old[:, 0])] |= SCORES
                flags[~self.tolerance.alike(new[name], old, 0)] |= SLIGHTLY
            else:
                new[name] = own = column_of(block, name, array.dtype)
                flags[(own != old) & ((own == own) | (old == old))] |= FLAGS[name]
        if "scores" in new and len(self.superseded.rows):
            places = np.flatnonzero((flags > 0) & (flags & IDS == 0))
            which, before = self.superseded.versions(rows[places])
            places = places[which]
            now = marks_of(new["scores"], new.get("labels"))[places]
            # A slight change is within the tolerance of the value that it replaces.
            share = np.where(flags[places] & SCORES, _SAME, 0)[:, None]
            flags[places[self.tolerance.marks_alike(now, before, share)]] |= OUTDATED
        return flags


def column_of(block: Block, name: str, dtype: np.dtype) -> np.ndarray:
    """The ids or labels of all the block's rows, as they would be stored."""
    return storable(np.asarray(getattr(block.data, name)[block.span]), dtype)


def marks_of(scores: np.ndarray, names: np.ndarray | None) -> np.ndarray:
    """Enough to know a row again: a number for its id or label, and its first scores."""
    numbers = np.zeros(len(scores)) if names is None else id_keys(names) >> np.uint64(11)
    return np.column_stack([numbers.astype(np.float64), scores[:, :MARKED_SCORES]])
