"""One step of parallel FastICA (Hyvärinen, 1999): sums over the rows, and the update from them."""

import numpy as np

from dimred_dask.numerics.blocks.arrays import Array, beside, namespace, to_host
from dimred_dask.numerics.blocks.tiles import spans, tile_rows


def contrast_sums(values: Array, weights: np.ndarray | None, matrix: np.ndarray, fun: str) -> Array:
    """With y = `matrix` x for each row x: the sum of g(y) xᵀ, and as a last column that of g'."""
    xp, count = namespace(values), len(matrix)
    sums, matrix = xp.zeros((count, count + 1)), beside(values, matrix, values.dtype)
    for span in spans(len(values), max(256, tile_rows(count, 1 << 16, like=values))):
        tile = values[span]
        shares = beside(tile, np.ones(len(tile)) if weights is None else weights[span], tile.dtype)
        slopes, curvatures = _derivatives(matrix @ tile.T, fun)
        if weights is not None:
            slopes *= shares
        sums[:, :-1] += np.dot(slopes, tile)  # `@` keeps the GIL for so small a result
        sums[:, -1] += np.dot(curvatures, shares)
    return to_host(sums)


def _derivatives(sources: Array, fun: str) -> tuple[Array, Array]:
    if fun == "logcosh":
        slopes = np.tanh(sources, out=sources)
        squares = slopes * slopes
        return slopes, np.subtract(1, squares, out=squares)
    squares = sources * sources
    if fun == "cube":
        return sources * squares, 3 * squares
    bell = np.exp(-0.5 * squares)
    return sources * bell, (1 - squares) * bell


def nearest_rotation(matrix: np.ndarray) -> np.ndarray:
    """(M Mᵀ)^(-1/2) M, by an SVD, so that it exists for any M."""
    left, _, right = np.linalg.svd(matrix)
    return left @ right
