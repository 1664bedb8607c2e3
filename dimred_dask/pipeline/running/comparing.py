"""Whether input rows are what a result holds for them. Values are compared by their scores."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset
from dimred_dask.engine.data.matrix import ALL, Matrix
from dimred_dask.pipeline.steps.projection import Projection
from dimred_dask.store.arrays import StoredArray, storable

SCORES, IDS, LABELS, SLIGHTLY = 1, 2, 4, 8
"""How a row differs. `SLIGHTLY`: by more than arithmetic explains, though perhaps not `SCORES`."""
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

    def slack(self, old: np.ndarray, share: float = _SAME) -> np.ndarray:
        sizes = np.fmax(np.abs(old), self.sizes[: old.shape[-1]])
        return np.asarray(share * sizes + self.rounding * sizes.max(axis=-1, keepdims=True))

    def alike(self, new: np.ndarray, old: np.ndarray, share: float = _SAME) -> np.ndarray:
        is_near = np.abs(new - old) <= self.slack(old, share)
        return np.asarray((is_near | (np.isnan(new) & np.isnan(old))).all(axis=-1))


@dataclass(frozen=True)
class Comparison:
    """Gives the flags of each row of a block, against the stored rows `there`."""

    projection: Projection
    arrays: dict[str, StoredArray]
    tolerance: Tolerance
    there: np.ndarray

    def __call__(self, block: Block) -> np.ndarray:
        rows = self.there[block.span]
        flags = np.zeros(len(rows), np.uint8)
        for name, array in self.arrays.items():
            old = array.take(rows)
            if name == "scores":
                new = self.projection(block, slice(0, len(rows)))[0][name]
                flags[~self.tolerance.alike(new, old)] |= SCORES
                flags[~self.tolerance.alike(new, old, 0)] |= SLIGHTLY
            else:
                new = storable(np.asarray(getattr(block.data, name)[block.span]), array.dtype)
                flags[(new != old) & ((new == new) | (old == old))] |= FLAGS[name]
        return flags


class _NoValues(Matrix):
    def __init__(self, data: Dataset) -> None:
        self.shape, self.dtype, self.row_edges = (data.shape[0], 0), data.dtype, data.edges
        self.remote, self.read_buffers = data.matrix.remote, data.matrix.read_buffers

    def read(self, rows: slice, columns: slice = ALL) -> np.ndarray:
        return np.empty((len(range(self.shape[0])[rows]), 0), self.dtype)


def without_values(data: Dataset) -> Dataset:
    """The same blocks, for a pass that reads only ids or labels."""
    bare = replace(data, matrix=_NoValues(data), stages=(), provenance=None)
    vars(bare)["edges"] = data.edges
    return bare
