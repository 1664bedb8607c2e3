"""Block Krylov iteration: slower than thin passes, but sure on any spectrum."""

from collections.abc import Callable, Iterator
from itertools import count as counting

import numpy as np

from dimred_dask.errors import InputError
from dimred_dask.methods.solvers.operators.base import Operator
from dimred_dask.numerics.linalg.eigen import basis_capacity, deflated, ritz_pairs
from dimred_dask.numerics.summaries.products import FLOAT32, FLOAT64

MOST_PASSES = 200
RANGE = {FLOAT32: 2e3, FLOAT64: 1e5}
"""How far below the largest eigenvalue that is still in the search products resolve another."""
_SCORE_ERROR = 1e-4  # a tenth of the promise
_SETTLED = 2  # steps before Ritz values say anything
_RANDOM_SHARE = 0.1


class Iteration:
    """Finds eigenpairs from the top down, as far at a time as its arithmetic resolves them."""

    def __init__(
        self,
        operator: Operator,
        start: np.ndarray,
        random: "np.random.Generator",
        widen: Callable[[int], int],
    ) -> None:
        """`widen` makes room for a block that can hold so many pairs, and returns its size."""
        self.operator, self.random, self.widen = operator, random, widen
        # Some of a random start is added, since a sample may lack directions, or overflow.
        start = np.nan_to_num(start, posinf=0, neginf=0)
        start /= np.maximum(np.abs(start).max(axis=0), 1e-300)
        lengths = np.maximum(np.linalg.norm(start, axis=0), 1) / operator.size**0.5
        self.start = start + _RANDOM_SHARE * lengths * self._random(start.shape[1])
        self.values, self.vectors = np.empty(0), np.empty((operator.size, 0))
        self.precision = operator.precision
        self.passes: Iterator[int] = counting(1)

    def run(self) -> bool:
        """Iterate until done (True), or until the block, precision or pairs found change."""
        size, worst = self.operator.size - len(self.values), np.inf
        steps = ritz_pairs(self._multiply, self.start, self.vectors)
        for step, (values, vectors, left) in enumerate(steps):
            block, self.start, residuals = len(values), vectors, np.linalg.norm(left, axis=0)
            settled = step >= _SETTLED or (step + 1) * block >= size
            known = np.concatenate([self.values, values])
            wanted = self.operator.wanted(known) - len(self.values)
            if wanted > block - 8 and block < size:
                if settled:
                    self._widen(2 * block)
                    return False
                continue
            noise = self.operator.noise(known[0])
            if len(self.values) and (wanted <= 0 or (settled and values[0] <= noise)):
                return True
            resolved = max(1, int((values[:wanted] * RANGE[self.precision] >= values[0]).sum()))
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
        for_values = np.sqrt(self.operator.tolerance / 10 * gap)
        allowed = own * np.minimum(1e-3, np.minimum(for_scores, for_values))
        return float(np.max(left / allowed, where=own + left > noise, initial=0))

    def _multiply(self, block: np.ndarray) -> np.ndarray:
        if next(self.passes) > MOST_PASSES:
            raise InputError(
                f"The krylov solver did not converge in {MOST_PASSES} passes: the eigenvalues near "
                "the last one kept are too close. Change n_components, or for pca set solver to "
                "covariance or gram."
            )
        return self.operator.multiply(block, self.precision)

    def _lock(self, values: np.ndarray, vectors: np.ndarray) -> None:
        """Keep these pairs, and take them out of the search."""
        self.values = np.concatenate([self.values, values])
        self.vectors = np.concatenate([self.vectors, deflated(vectors, self.vectors)], axis=1)

    def _widen(self, count: int) -> None:
        more = max(8, self.widen(count) - self.start.shape[1])
        self.start = np.c_[self.start, self._random(more)][:, : self.operator.size]

    def _random(self, columns: int) -> np.ndarray:
        return self.random.standard_normal((self.operator.size, columns))
