"""The two inner loops that have no BLAS form."""

import numpy as np
from numba import njit


@njit(nogil=True, cache=True)
def sparse_gram(
    indptr: np.ndarray, indices: np.ndarray, cells: np.ndarray, weights: np.ndarray, width: int
) -> np.ndarray:
    """The weighted sum of the outer products of CSR rows, whose unsigned indices are sorted."""
    # Cells are visited column by column, so that the one line being added to stays in cache.
    starts = np.zeros(width + 1, np.uint64)
    for column in indices:
        starts[column + 1] += 1
    starts = np.cumsum(starts)
    places, rows = np.empty(len(indices), np.uint32), np.empty(len(indices), np.uint32)
    for row in range(len(weights)):
        for at in range(indptr[row], indptr[row + 1]):
            slot = starts[indices[at]]
            places[slot], rows[slot] = at, row
            starts[indices[at]] += 1
    total = np.zeros((width, width))
    for slot in range(len(indices)):
        at, row = places[slot], rows[slot]
        line, scale = total[indices[at]], cells[at] * weights[row]
        for other in range(np.uint64(at), indptr[row + 1]):
            line[indices[other]] += scale * cells[other]
    for top in range(0, width, 32):
        for left in range(top, width, 32):
            for i in range(top, min(top + 32, width)):
                for j in range(max(left, i + 1), min(left + 32, width)):
                    total[j, i] = total[i, j]
    return total


@njit(nogil=True, cache=True)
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
