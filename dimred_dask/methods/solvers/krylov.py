"""Data that is large on both sides: block Krylov on the smaller side, one pass for each step."""

from collections.abc import Iterator
from itertools import count as counting

import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.execute.budget import peak_bytes, reserve
from dimred_dask.engine.execute.device import may_use_float32
from dimred_dask.engine.passes.block_cache import USUALLY_KEPT
from dimred_dask.engine.runtime import Footprint, using
from dimred_dask.errors import InputError
from dimred_dask.methods.solvers.gram import axes_bytes, fits_float32
from dimred_dask.methods.solvers.operators import CovarianceOperator, GramOperator
from dimred_dask.methods.solvers.problem import Axes, Problem
from dimred_dask.numerics.linalg.eigen import basis_capacity, deflated, ritz_pairs
from dimred_dask.numerics.summaries.precision import tolerance
from dimred_dask.numerics.summaries.products import FLOAT32, FLOAT64

MOST_PASSES = 200
FIRST_GUESS_FOR_A_SHARE = 48
_RANGE = {FLOAT32: 2e3, FLOAT64: 1e5}
"""How far below the largest eigenvalue that is still in the search products resolve another."""
_SCORE_ERROR = 1e-4  # a tenth of the promise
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
        return search.operator.axes(search.values, search.vectors, search.precision)


class _Search:
    """Finds eigenpairs from the top down, as far at a time as its arithmetic resolves them."""

    def __init__(self, data: Dataset, problem: Problem) -> None:
        self.data, self.problem, self.footprint = data, problem, footprint(data, problem)
        self.random = np.random.default_rng(problem.seed)
        drawn = self._random(block_size(data, first_count(problem)))
        operator: CovarianceOperator | GramOperator = (
            CovarianceOperator if data.shape[0] >= data.shape[1] else GramOperator
        )(data, problem, drawn)
        self.operator = operator
        # A little of the random start stays, since a rough product may miss directions or overflow.
        rough = np.nan_to_num(operator.start, posinf=0, neginf=0)
        self.start = rough / (np.abs(rough).max() or 1) + 1e-9 * drawn
        self.values, self.vectors = np.empty(0), np.empty((operator.size, 0))
        narrow = may_use_float32(data) and data.density is None
        self.precision = FLOAT32 if narrow and fits_float32(operator.columns.squares) else FLOAT64
        self.passes: Iterator[int] = counting(1)

    def run(self) -> bool:
        """Iterate until done (True), or until the block, precision or pairs found change."""
        size, worst = self.operator.size - len(self.values), np.inf
        steps = ritz_pairs(self._multiply, self.start, self.vectors)
        for step, (values, vectors, residuals) in enumerate(steps):
            block, self.start = len(values), vectors
            settled = step >= _SETTLED or (step + 1) * block >= size
            known = np.concatenate([self.values, values])
            wanted = self.problem.count(known, self.operator.columns) - len(self.values)
            if wanted > block - 8 and block < size:
                if settled:
                    self._widen(min(2 * block, self.problem.most))
                    return False
                continue
            noise = self.problem.least_noise(self.operator.columns, known[0])
            if len(self.values) and (wanted <= 0 or (settled and values[0] <= noise)):
                return True
            resolved = max(1, int((values[:wanted] * _RANGE[self.precision] >= values[0]).sum()))
            before, worst = worst, self._worst_residual(values, residuals, resolved, noise)
            is_last = worst <= 1 or size <= min((step + 1) * block, basis_capacity(block))
            if self.precision == FLOAT32:
                at_rounding = residuals[:resolved].max() <= 1e-5 * values[0]
                stalled = worst > 1 and (is_last or (at_rounding and worst > 0.8 * before))
                if stalled or (settled and resolved < wanted):
                    self.precision = FLOAT64
                    return False
            if is_last and resolved == wanted:
                self._lock(values[:wanted], vectors[:, :wanted])
                return True
            if is_last and self.precision == FLOAT64:
                # One more product clears them of the far smaller directions that are yet to find.
                cleared = deflated(self._multiply(vectors[:, :resolved]), self.vectors)
                self._lock(values[:resolved], np.linalg.qr(cleared)[0])
                self.start = self._random(block)
                return False
        return False

    def _worst_residual(
        self, values: np.ndarray, residuals: np.ndarray, count: int, noise: float
    ) -> float:
        """Among the first `count` pairs, as a multiple of what each one's own eigenvalue allows.

        A vector is off by about its residual over its gap to the values beyond the block, and its
        value by the square of that. Those directions vary less, so they move the scores less.
        """
        own, left = np.maximum(values[:count], 1e-300), residuals[:count]
        beyond = np.clip((values[-1] + residuals[-1]) / own, 1e-6, 1)
        gap = np.maximum(1 - beyond, 0.01)
        for_scores = _SCORE_ERROR * gap / beyond**self.operator.score_damping
        for_values = np.sqrt(tolerance(self.data.dtype) / 10 * gap)
        allowed = own * np.minimum(1e-3, np.minimum(for_scores, for_values))
        return float(np.max(left / allowed, where=own + left > noise, initial=0))

    def _multiply(self, block: np.ndarray) -> np.ndarray:
        if next(self.passes) > MOST_PASSES:
            raise InputError(
                f"The krylov solver did not converge in {MOST_PASSES} passes: the eigenvalues near "
                "the last one kept are too close. Change n_components, or set solver to "
                "covariance or gram."
            )
        with using(footprint=self.footprint):
            return self.operator.multiply(block, self.precision)

    def _lock(self, values: np.ndarray, vectors: np.ndarray) -> None:
        """Keep these pairs, and take them out of the search."""
        self.values = np.concatenate([self.values, values])
        self.vectors = np.concatenate([self.vectors, deflated(vectors, self.vectors)], axis=1)

    def _widen(self, count: int) -> None:
        self.footprint = footprint(self.data, self.problem, count)
        reserve(peak_bytes(self.data, self.footprint, 1))
        more = max(8, block_size(self.data, count) - self.start.shape[1])
        self.start = np.concatenate([self.start, self._random(more)], axis=1)[
            :, : self.operator.size
        ]

    def _random(self, columns: int) -> np.ndarray:
        return self.random.standard_normal((min(self.data.shape), columns))
