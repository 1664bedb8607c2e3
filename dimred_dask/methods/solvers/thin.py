"""Thin passes: a sample does most of the work, and passes over all of the data only correct it."""

from typing import Generic

import numpy as np

from dimred_dask.engine.runtime import log
from dimred_dask.methods.checking import Answer, Checking, check_alone
from dimred_dask.methods.solvers.iteration import RANGE
from dimred_dask.methods.solvers.operators.base import PROBES, Operator
from dimred_dask.numerics.linalg.corrections import Corrected, errors_of, leading_pairs
from dimred_dask.numerics.linalg.eigen import new_directions

MOST_CORRECTIONS = 5
_SCORE_ERROR, _RESIDUAL = 8e-4, 2e-3
_LEAST_GAIN = 3.0
"""A pass that cuts the error by less than this is no better than a step of plain iteration."""
_UNKNOWN_SHARE = 0.5
"""Of the gap below the last wanted value: how much variance the probes may find unexplained."""


class Corrections(Generic[Answer]):
    """Each round solves the corrected matrix, and then checks its answer or corrects it again."""

    def __init__(self, operator: Operator[Answer], count: int) -> None:
        self.operator, self.count, self.vectors = operator, count, operator.start

    def run(self, checking: Checking[Answer]) -> Answer | None:
        """None if the sample is no help. `vectors` are then the best start for another way."""
        operator, count = self.operator, self.count
        matrix, operator.corrected = operator.corrected, None
        if matrix is None or (MOST_CORRECTIONS + 1) * matrix.basis.shape[1] > operator.size:
            return None
        vectors, probes = matrix.basis[:, :-PROBES], matrix.basis[:, -PROBES:]
        surprise, before, unknown = matrix(probes) - matrix.sample(probes), np.inf, 0.0
        for _ in range(MOST_CORRECTIONS):
            values, vectors, likely = self._solve(matrix, vectors, unknown, before)
            log.debug("krylov expects %.2g of the error allowed", likely)
            if not likely * _LEAST_GAIN < before:
                return None
            probes, before = new_directions(surprise, matrix.basis, vectors), likely
            expected, self.vectors = matrix(probes), np.c_[vectors, probes]
            room = _UNKNOWN_SHARE * (values[count - 1] - values[-1])
            if likely <= 1:
                block = np.c_[vectors[:, :count], probes]
                answer, images = operator.checked(values[:count], block, checking)
                unknown = _longest(images[:, count:] - expected)
                residuals = images[:, :count] - vectors[:, :count] * values[:count]
                found = self._excess(matrix, values, vectors, residuals, unknown)
                log.debug("krylov found %.2g of the error allowed", found)
                if not unknown <= room:
                    return None
                if found <= 1:
                    return answer
                before, checking = found, check_alone
                del answer
            matrix = matrix.extended(self.vectors, self._multiply)
            if not (unknown := _longest(surprise := matrix(probes) - expected)) <= room:
                return None
        return None

    def _solve(
        self, matrix: Corrected, start: np.ndarray, unknown: float, before: float
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """The top pairs, and their likely error as a multiple of what is allowed."""
        count, operator = self.count, self.operator
        reach = min(1e-4, operator.tolerance**0.5 / 10)
        values, vectors, left = leading_pairs(matrix, start, count, reach)
        least = max(values[0] / RANGE[operator.precision], 1e3 * operator.noise(values[0]))
        if not values[count - 1] > least or _longest(matrix.outside(vectors[:, :count])) > 0.6:
            return values, vectors, np.inf
        # In the basis, the residual is the product of two errors: the matrix's and the vector's.
        residuals = matrix.likely_error(vectors[:, :count])
        likely = self._excess(matrix, values, vectors, residuals, unknown)
        return values, vectors, max(likely, (left / values)[:count].max() / (10 * reach))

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
