"""The two inner loops that have no BLAS form."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit


def _compiled(function: Callable[..., Any]) -> Any:
    try:
        return njit(nogil=True, cache=True)(function)
    except RuntimeError:  # neither the package's folder nor the home folder can be written
        return njit(nogil=True)(function)


@_compiled
def sparse_gram(
    indptr: np.ndarray, indices: np.ndarray, cells: np.ndarray, weights: np.ndarray, width: int
) -> np.ndarray:
    """The weighted sum of the outer products of CSR rows, whose unsigned indices are sorted."""
    total = np.zeros((width, width))
    band = max(1, 65536 // width)  # rows of the sum that fit in cache
    cursor = indptr[:-1].copy()
    for low in range(0, width, band):
        for row in range(len(weights)):
            at, end = np.uint64(cursor[row]), np.uint64(indptr[row + 1])
            while at < end and indices[at] < low + band:
                line, scale = total[indices[at]], cells[at] * weights[row]
                for other in range(at, end):
                    line[indices[other]] += scale * cells[other]
                at += np.uint64(1)
            cursor[row] = at
    for top in range(0, width, 32):
        for left in range(top, width, 32):
            for i in range(top, min(top + 32, width)):
                for j in range(max(left, i + 1), min(left + 32, width)):
                    total[j, i] = total[i, j]
    return total


@_compiled
def cityblock(rows: np.ndarray, points_by_feature: np.ndarray) -> np.ndarray:
    """The L1 distance from each row to each point."""
    width, count = points_by_feature.shape
    distances = np.zeros((len(rows), count), rows.dtype)
    for first in range(0, width, 64):
        for row in range(len(rows)):
            line = distances[row]
            for feature in range(first, min(first + 64, width)):
                value, others = rows[row, feature], points_by_feature[feature]
                for point in range(count):
                    line[point] += abs(value - others[point])
    return distances
