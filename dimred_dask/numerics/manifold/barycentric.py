"""LLE's two steps: each row's weights on its neighbours, and the embedding that keeps them."""

from collections.abc import Callable
from itertools import combinations_with_replacement, islice

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array, tril

from dimred_dask.numerics.blocks.arrays import Array, is_sparse
from dimred_dask.numerics.blocks.tiles import spans, stack
from dimred_dask.numerics.linalg.eigen import ritz_pairs
from dimred_dask.numerics.manifold.neighbours import NeighbourIndex

_REGULARIZATION = 1e-3  # scikit-learn's `reg`
_SHIFT = 1e-13
_MOST_STEPS = 300


def barycentric_weights(index: NeighbourIndex, values: Array, positions: np.ndarray) -> np.ndarray:
    """For each row, the weights with sum 1 that best rebuild it from the points at `positions`."""
    count = positions.shape[1]
    tiles = spans(len(positions), index.tile_rows(count))
    return stack([_weights(index.offsets(values[span], positions[span]), count) for span in tiles])


def _weights(offsets: Array, count: int) -> np.ndarray:
    grams = _local_grams(offsets, count)
    diagonals = grams.reshape(len(grams), -1)[:, :: count + 1]
    traces = diagonals.sum(axis=1, keepdims=True)
    diagonals += _REGULARIZATION * np.where(traces > 0, traces, 1)
    weights = np.linalg.solve(grams, np.ones((count, 1)))[..., 0]
    return weights / weights.sum(axis=1, keepdims=True)


def _local_grams(offsets: Array, count: int) -> np.ndarray:
    if not is_sparse(offsets):
        offsets = offsets.reshape(-1, count, offsets.shape[1])
        return offsets @ np.ascontiguousarray(offsets.transpose(0, 2, 1))
    grams = np.empty((offsets.shape[0] // count, count, count))
    by_rank = [offsets[rank::count] for rank in range(count)]
    for i, j in combinations_with_replacement(range(count), 2):
        grams[:, i, j] = grams[:, j, i] = (by_rank[i] * by_rank[j]).sum(axis=1)
    return grams


def best_kept(
    weights: csr_array, repeats: np.ndarray, count: int, reserve: Callable[[int], None]
) -> tuple[np.ndarray, np.ndarray]:
    """The `count` columns that `weights` rebuild best, and the squared error of each.

    Over the rows, each counted `repeats` times, the columns are orthonormal and have mean 0.
    `reserve` is told the bytes that the factorisation takes, before it takes them.
    """
    size, roots = len(repeats), np.sqrt(repeats)
    misfit = diags_array(roots) @ (eye_array(size) - weights) @ diags_array(1 / roots)
    solve = _inverse_of(csr_array(misfit.T @ misfit), reserve)
    constant = roots[:, None] / np.linalg.norm(roots)

    def centred(block: np.ndarray) -> np.ndarray:
        return block - constant * (constant.T @ block)

    start = centred(np.random.default_rng(0).standard_normal((size, min(count + 2, size - 1))))
    steps = ritz_pairs(lambda block: centred(solve(centred(block))), start)
    for values, vectors, left in islice(steps, _MOST_STEPS):
        found, residuals = vectors[:, :count], np.linalg.norm(left, axis=0)
        if (residuals <= np.maximum(1e-9 * values, 1e-13 * values[0]))[:count].all():
            break
    found = np.linalg.qr(centred(found))[0]
    return found / roots[:, None], ((misfit @ found) ** 2).sum(axis=0)


def _inverse_of(
    matrix: csr_array, reserve: Callable[[int], None]
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a solver for a semidefinite matrix, by a banded Cholesky factor.

    A general sparse factor is smaller for a surface. But its size is not known beforehand, and on
    rows that fill five dimensions or more it is slower many times over.
    """
    from scipy.linalg import cho_solve_banded, cholesky_banded
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    order = reverse_cuthill_mckee(matrix, symmetric_mode=True)
    lower, back = tril(matrix[order][:, order], format="coo"), np.argsort(order)
    shape = int((lower.row - lower.col).max()) + 1, len(order)
    reserve(8 * shape[0] * shape[1])
    band = np.zeros(shape, order="F")
    band[lower.row - lower.col, lower.col] = lower.data
    band[0] += _SHIFT * band[0].max()
    factor = cholesky_banded(band, overwrite_ab=True, lower=True, check_finite=False), True
    return lambda block: cho_solve_banded(factor, block[order], check_finite=False)[back]
