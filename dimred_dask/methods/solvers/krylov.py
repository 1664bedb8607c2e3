"""Data that is large on both sides: block Krylov on the smaller side, one pass for each step."""

from collections.abc import Iterator
from itertools import count as counting

import numpy as np

from dimred_dask.engine.budget import peak_bytes, reserve
from dimred_dask.engine.dataset import Dataset
from dimred_dask.engine.device import may_use_float32
from dimred_dask.engine.holding import USUALLY_KEPT
from dimred_dask.engine.runtime import Footprint, using
from dimred_dask.errors import InputError
from dimred_dask.methods.solvers.gram import axes_bytes, fits_float32
from dimred_dask.methods.solvers.problem import Axes, Problem
from dimred_dask.methods.solvers.sides import Features, Rows
from dimred_dask.numerics.eigen import basis_capacity, ritz_pairs
from dimred_dask.numerics.precision import float64_range, tolerance
from dimred_dask.numerics.products import FLOAT32, FLOAT64

MOST_PASSES = 200
FIRST_GUESS_FOR_A_SHARE = 48
_FLOAT32_RANGE = 2e3
_SETTLED = 2  # steps from a random start before Ritz values say anything


def block_size(data: Dataset, count: int) -> int:
    """Spare vectors save passes, and are nearly free while reading is most of a pass's cost."""
    spare = 24 if data.density is not None else 16 if is_cheap_to_read(data) else 64
    return min(min(data.shape), count + max(count // 4, spare))


def is_cheap_to_read(data: Dataset) -> bool:
    """It is in memory, or so small that it is usually kept there after its first reading."""
    return data.matrix.in_memory or data.shape[0] * data.row_bytes <= USUALLY_KEPT


def first_count(problem: Problem) -> int:
    is_share = isinstance(problem.n_components, float)
    return min(problem.most, FIRST_GUESS_FOR_A_SHARE) if is_share else problem.most


def footprint(data: Dataset, problem: Problem, count: int | None = None) -> Footprint:
    count = count or first_count(problem)
    block = block_size(data, count)
    one = 8 * min(data.shape) * block
    held = 2 * one * basis_capacity(block) // block + 4 * one + axes_bytes(data, count)
    return Footprint(task=2 * one + (40 << 20), summary=one, held=held, solve=6 * one)


def solve(data: Dataset, problem: Problem) -> Axes:
    search = _Search(data, problem)
    while not search.run():
        pass
    with using(footprint=search.footprint):
        return search.side.axes(search.values, search.vectors, search.rung)


class _Search:
    """Finds eigenpairs from the top down, as far at a time as its arithmetic resolves them."""

    def __init__(self, data: Dataset, problem: Problem) -> None:
        self.data, self.problem, self.footprint = data, problem, footprint(data, problem)
        self.random = np.random.default_rng(problem.seed)
        drawn = self._random(block_size(data, first_count(problem)))
        side: Rows | Features = (Rows if data.shape[0] >= data.shape[1] else Features)(
            data, problem, drawn
        )
        self.side = side
        # A little of the random start stays, since a rough product may miss directions or overflow.
        rough = np.nan_to_num(side.start, posinf=0, neginf=0)
        self.start = rough / (np.abs(rough).max() or 1) + 1e-9 * drawn
        self.values, self.vectors = np.empty(0), np.empty((side.size, 0))
        narrow = may_use_float32(data) and data.density is None
        self.rung = FLOAT32 if narrow and fits_float32(side.columns.squares) else FLOAT64
        self.passes: Iterator[int] = counting(1)

    def run(self) -> bool:
        """Iterate until done (True), or until the block, the rung or the pairs found change."""
        block, size = self.start.shape[1], self.side.size
        for step, (values, vectors, residuals) in enumerate(ritz_pairs(self._multiply, self.start)):
            settled = step >= _SETTLED or (step + 1) * block >= size
            known = np.concatenate([self.values, values])
            wanted = self.problem.count(known, self.side.columns) - len(self.values)
            self.start = vectors
            if wanted > block - 8 and block < size:
                if settled:
                    self._widen(min(2 * block, self.problem.most))
                    return False
                continue
            noise = self.problem.noise_floor(self.side.columns.rounding.mean(), known[0])
            if len(self.values) and settled and values[0] <= noise:
                return True
            reach = _FLOAT32_RANGE if self.rung == FLOAT32 else float64_range(self.data.dtype)
            resolved = int((values[:wanted] * reach >= values[0]).sum())
            if resolved == wanted:
                if _converged(values, residuals, wanted, noise, tolerance(self.data.dtype)):
                    self._keep(values[:wanted], vectors)
                    return True
            elif self.rung == FLOAT32:
                if settled:
                    self.rung = FLOAT64
                    return False
            elif (residuals[:resolved] <= 1e-13 * values[0]).all():
                self._keep(values[:resolved], vectors)  # exact enough to be projected out
                self.start = self._random(block)
                return False
        return False

    def _multiply(self, block: np.ndarray) -> np.ndarray:
        if next(self.passes) > MOST_PASSES:
            raise InputError(
                f"The krylov solver did not converge in {MOST_PASSES} passes: the eigenvalues near "
                "the last one kept are too close. Change n_components, or set solver to "
                "covariance or gram."
            )
        with using(footprint=self.footprint):
            return self._deflated(self.side.multiply(self._deflated(block), self.rung))

    def _deflated(self, block: np.ndarray) -> np.ndarray:
        for _ in range(2 if len(self.values) else 0):
            block = block - self.vectors @ (self.vectors.T @ block)
        return block

    def _keep(self, values: np.ndarray, vectors: np.ndarray) -> None:
        self.values = np.concatenate([self.values, values])
        self.vectors = np.concatenate([self.vectors, vectors[:, : len(values)]], axis=1)

    def _widen(self, count: int) -> None:
        self.footprint = footprint(self.data, self.problem, count)
        reserve(peak_bytes(self.data, self.footprint, 1))
        more = max(8, block_size(self.data, count) - self.start.shape[1])
        self.start = np.concatenate([self.start, self._random(more)], axis=1)[:, : self.side.size]

    def _random(self, columns: int) -> np.ndarray:
        return self.random.standard_normal((min(self.data.shape), columns))


def _converged(
    values: np.ndarray, residuals: np.ndarray, wanted: int, noise: float, tolerance: float
) -> bool:
    """A Ritz value is off by about its residual squared over its gap to the other values."""
    kept, left = values[:wanted], residuals[:wanted]
    gap = np.maximum(kept - values[-1] - residuals[-1], left)
    close = (left <= 1e-3 * kept) & (left**2 <= tolerance / 10 * kept * gap)
    return bool((close | (kept + left <= noise)).all())
