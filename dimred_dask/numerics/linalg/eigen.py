"""The top of a symmetric spectrum, from a matrix or from its products with blocks of vectors."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from dimred_dask.numerics.blocks.arrays import Array, beside, namespace, on_gpu, to_host
from dimred_dask.numerics.blocks.tiles import spans, tile_rows
from dimred_dask.numerics.summaries.products import FLOAT64, QR, sum_products

_ALL_AT_ONCE = 640
_ITERATE_FROM = 256


def top_eigenpairs(
    matrix: Array, count: int | None = None, residual: float = 1e-9
) -> tuple[np.ndarray, Array]:
    """The `count` largest eigenvalues, descending, and their vectors as columns.

    An iteration stops once each pair's residual is this share of its value.
    """
    size = len(matrix)
    count = size if count is None else min(count, size)
    if size >= _ITERATE_FROM and (20 if residual <= 1e-9 else 12) * (count + 16) <= size:
        start = np.random.default_rng(0).standard_normal((size, count + 4))
        steps = ritz_pairs(lambda block: to_host(matrix @ beside(matrix, block)), start)
        for values, vectors, residuals in islice(steps, size // (2 * start.shape[1])):
            wanted = values[:count]
            reachable = np.minimum(1e-14 * values[0], 1e-6 * wanted)
            left = np.linalg.norm(residuals[:, :count], axis=0)
            if (left <= np.maximum(residual * wanted, reachable)).all():
                return wanted, beside(matrix, vectors[:, :count])
    if size <= _ALL_AT_ONCE or 4 * count > size or on_gpu(matrix):
        values, vectors = namespace(matrix).linalg.eigh(matrix)
    else:
        from scipy.linalg import eigh

        values, vectors = eigh(matrix, subset_by_index=(size - count, size - 1))
        if len(values) < count:  # LAPACK's bisection can miss members of a tight cluster
            values, vectors = np.linalg.eigh(matrix)
    return to_host(values)[::-1][:count], vectors[:, ::-1][:, :count].copy()


def basis_capacity(block: int) -> int:
    return max(3 * block, min(8 * block, 576))


def ritz_pairs(
    multiply: Callable[[np.ndarray], np.ndarray],
    start: np.ndarray,
    locked: np.ndarray | None = None,
    active: int | None = None,
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Block Krylov iteration with thick restarts, which the caller stops.

    After each product it yields as many Ritz values, vectors and residuals as `start` has
    columns. It searches only what is orthogonal to the `locked` columns, and ends only when its
    basis fills that space, where the pairs are exact. With `active`, the steps after the first
    improve only so many pairs.
    """
    locked = start[:, :0] if locked is None else locked
    length, size = len(start), len(start) - locked.shape[1]
    block = min(start.shape[1], size)
    capacity = min(size, basis_capacity(block))
    basis, images = (np.empty((length, capacity), order="F") for _ in range(2))
    used, fresh, rng = 0, new_directions(start[:, :block], locked), np.random.default_rng(0)
    projected = np.zeros((capacity, capacity))  # its lower triangle
    while True:
        new = slice(used, used + fresh.shape[1])
        basis[:, new], images[:, new], used = fresh, deflated(multiply(fresh), locked), new.stop
        known, mapped = basis[:, :used], images[:, :used]
        projected[new, :used] = fresh.T @ mapped
        values, rotation = np.linalg.eigh(projected[:used, :used])
        values, rotation = values[::-1], rotation[:, ::-1].copy()
        vectors = known @ rotation[:, :block]
        some = slice(min(block, active or block))
        residuals = mapped @ rotation[:, some] - vectors[:, some] * values[some]
        yield values[:block], vectors, residuals
        if used == size:
            return
        # A trace of noise gives new directions where the products have run out of them.
        fresh = (residuals if active else images[:, new])[:, : size - used] / (values[0] or 1.0)
        fresh = new_directions(fresh + 1e-18 * rng.standard_normal(fresh.shape), locked, known)
        if used + fresh.shape[1] > capacity:
            used = max(block, capacity - 2 * block)
            basis[:, :used], images[:, :used] = (
                known @ rotation[:, :used],
                mapped @ rotation[:, :used],
            )
            projected[:used, :used] = basis[:, :used].T @ images[:, :used]


def deflated(block: np.ndarray, locked: np.ndarray) -> np.ndarray:
    """`block` less its part along the orthonormal `locked`. One subtraction leaves rounding."""
    for _ in range(2 if locked.size else 0):
        block = block - locked @ (locked.T @ block)
    return block


def new_directions(block: np.ndarray, *bases: np.ndarray) -> np.ndarray:
    """Orthonormal columns for what `block` adds to the `bases`."""
    for attempt in range(5):
        overlap = 0.0
        for basis in bases:
            if basis.size:
                along = basis.T @ block
                block, overlap = block - basis @ along, max(overlap, np.abs(along).max())
        block = _orthonormal(block)
        if attempt and overlap < 1e-3:
            break
    return block


def straightener(columns: np.ndarray) -> np.ndarray:
    """The triangular T that makes `columns @ T` orthonormal: from the first to the last."""
    tiles = [columns[span] for span in spans(len(columns), tile_rows(columns.shape[1]))]
    products = sum_products((tile.astype(np.float64) for tile in tiles), FLOAT64)
    lengths = np.sqrt(products.diagonal())
    if np.linalg.norm(products / lengths / lengths[:, None] - np.eye(len(lengths))) < 0.5:
        return np.linalg.inv(np.linalg.cholesky(products).T)
    return np.linalg.inv(sum_products((tile.astype(np.float64) for tile in tiles), QR))


def _orthonormal(block: np.ndarray) -> np.ndarray:
    """A basis of the columns, to 1e-6 or better; done twice, to rounding. QR is the slow way."""
    with np.errstate(all="ignore"):
        products = block.T @ block
        lengths = np.sqrt(products.diagonal())
        products = products / lengths / lengths[:, None]
    if np.isfinite(products).all() and lengths.min() > 1e-100:
        values, vectors = np.linalg.eigh(products)
        if values[0] > 1e-9 * values[-1]:
            return block @ (vectors / np.sqrt(values) / lengths[:, None])
    return np.linalg.qr(block)[0]


def signs(vectors: np.ndarray) -> np.ndarray:
    """For each row, the sign that makes positive its first entry within 1e-4 of the largest."""
    found = np.ones(len(vectors), vectors.dtype)
    for index, vector in enumerate(vectors):
        sizes = np.abs(vector)
        if vector[(sizes >= (1 - 1e-4) * sizes.max()).argmax()] < 0:
            found[index] = -1
    return found


def count_for_share(values: np.ndarray, total: float, share: float) -> int:
    """How many of the descending `values` reach `share` of `total`; else one more than all."""
    return int(np.cumsum(np.maximum(values, 0)).searchsorted(share * total * (1 - 1e-12))) + 1
