"""Thin passes: a sample does most of the work, and passes over all of the data only correct it."""

from itertools import islice
from typing import Generic

import numpy as np

from dimred_dask.engine.runtime import log
from dimred_dask.methods.checking import Answer, Checking, check_alone
from dimred_dask.methods.solvers.iteration import RANGE
from dimred_dask.methods.solvers.operators.base import PROBES, Operator
from dimred_dask.numerics.linalg.corrections import Corrected, errors_of
from dimred_dask.numerics.linalg.eigen import new_directions, ritz_pairs

MOST_CORRECTIONS = 4
_SCORE_ERROR, _RESIDUAL = 8e-4, 2e-3
_WORTH_A_CHECK = 0.9
_FARTHEST = 0.6
"""A first correction longer than this shows that the sample says little of the top vectors."""
_LEAST_GAIN = 3.0
"""A pass that cuts the error by less than this is no better than a step of plain iteration."""
_UNKNOWN_SHARE = 0.5
"""Of the gap below the last wanted value: how much variance the probes may find unexplained."""


def is_worth_correcting(size: int, block: int) -> bool:
    """On a smaller matrix, a few steps of iteration fill the whole space."""
    return (MOST_CORRECTIONS + 1) * block <= size


class Corrections(Generic[Answer]):
    """Each round solves the corrected matrix, and then checks its answer or corrects it again."""

    def __init__(self, operator: Operator[Answer], count: int) -> None:
        self.operator, self.count, self.vectors = operator, count, operator.start
        self.active = count + max(count // 4, 4)
        """The vectors that are corrected. The rest of the first block only keeps them apart."""
        self.first_residual = 0.0

    def run(self, checking: Checking[Answer]) -> Answer | None:
        """None if the sample is no help. `vectors` are then the best start for another way."""
        operator, count = self.operator, self.count
        matrix, operator.corrected = operator.corrected, None
        if matrix is None or not is_worth_correcting(*matrix.basis.shape):
            return None
        probes, before, unknown = matrix.basis[:, -PROBES:], np.inf, 0.0
        surprise = matrix(probes) - matrix.sample(probes)
        for _ in range(MOST_CORRECTIONS):
            values, vectors, likely = self._solve(matrix, unknown)
            if not likely * _LEAST_GAIN < before:
                return None
            probes, before = new_directions(surprise, matrix.basis, vectors), likely
            expected, self.vectors = matrix(probes), np.c_[vectors, probes]
            room = _UNKNOWN_SHARE * (values[count - 1] - values[-1])
            if likely <= _WORTH_A_CHECK:
                block = np.c_[vectors[:, :count], probes]
                answer, images = operator.checked(values[:count], block, checking)
                if not (unknown := _longest(images[:, count:] - expected)) <= room:
                    return None
                residuals = images[:, :count] - vectors[:, :count] * values[:count]
                if (before := self._excess(matrix, values, vectors, residuals, unknown)) <= 1:
                    return answer
                checking = check_alone
                del answer
            matrix = matrix.extended(np.c_[vectors[:, : self.active], probes], self._multiply)
            if not (unknown := _longest(surprise := matrix(probes) - expected)) <= room:
                return None
        return None

    def _solve(self, matrix: Corrected, unknown: float) -> tuple[np.ndarray, np.ndarray, float]:
        """The top pairs, and their likely error as a multiple of what is allowed."""
        count, operator, reach = self.count, self.operator, 0.0
        start = matrix.best_in_basis(operator.start.shape[1] - PROBES)
        for values, vectors, left in islice(ritz_pairs(matrix, start, active=self.active), 12):
            least = max(values[0] / RANGE[operator.precision], 1e3 * operator.noise(values[0]))
            if not values[count - 1] > least:
                return values, vectors, np.inf
            worst = _longest(left[:, :count] / values[:count])
            # A correction cuts the error by about the first residual. Solve well beyond that.
            self.first_residual = self.first_residual or worst
            if worst <= (reach := reach or 0.05 * min(self.first_residual, 1) * worst):
                break
        if _longest(matrix.outside(vectors[:, :count])) > _FARTHEST:
            return values, vectors, np.inf
        likely = matrix.likely_error(vectors[:, :count])
        # The vectors were fitted to the sample, so between themselves its halves agree too well.
        residuals = left[:, :count] + likely + 2 * vectors @ (vectors.T @ likely)
        return values, vectors, self._excess(matrix, values, vectors, residuals, unknown)

    def _excess(
        self,
        matrix: Corrected,
        values: np.ndarray,
        vectors: np.ndarray,
        residuals: np.ndarray,
        unknown: float,
    ) -> float:
        """The worst error, as a multiple of what is allowed."""
        operator = self.operator
        found = errors_of(matrix, values, vectors, residuals, operator.score_damping, unknown)
        log.debug("%s", found)
        shares = found.value / (operator.tolerance / 2), found.scores / _SCORE_ERROR
        return float(np.max([*shares, found.residual / _RESIDUAL]))

    def _multiply(self, block: np.ndarray) -> np.ndarray:
        return self.operator.multiply(block, self.operator.precision)


def _longest(columns: np.ndarray) -> float:
    return float(np.linalg.norm(columns, axis=0).max())
