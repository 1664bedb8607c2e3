"""Sums of outer products of rows, in each precision."""

from collections.abc import Iterable

import numpy as np

from dimred_dask.numerics.blocks.arrays import Array, beside, namespace, on_gpu
from dimred_dask.numerics.blocks.tiles import TILE_ROWS, spans, tile_rows

FLOAT32 = "float32"
"""Tiles are multiplied in float32, at twice the speed, and added in float64."""
FLOAT64 = "float64"
QR = "qr"
"""The sum S is held as a factor R with S = RᵀR, which does not square the condition number."""
DIAGONAL = "diagonal"
"""Only the sums of squares, in float64."""
_NARROW = 64


def work_dtype(precision: str) -> np.dtype:
    return np.dtype(np.float32 if precision == FLOAT32 else np.float64)


def gram(tile: Array) -> Array:
    """`tile.T @ tile` with half the arithmetic."""
    if not on_gpu(tile):
        # NumPy sees the symmetry itself. It mirrors the triangle a column at a time, which is ten
        # times as slow if rows lie a power of two apart.
        width = tile.shape[1]
        if width <= _NARROW:
            return _in_runs(tile, tile, TILE_ROWS)
        padded = np.empty((width, width + 16 * (width % 128 == 0)), tile.dtype)
        return np.matmul(tile.T, tile, out=padded[:, :width])
    from cupy import cublas

    lower = cublas.syrk("T", tile, lower=True)
    return lower + namespace(tile).tril(lower, -1).T


def weighted_sums(weights: Array, tile: Array) -> Array:
    """`weights @ tile`. BLAS may add these terms one by one, so its runs are shorter."""
    return _in_runs(weights[:, None], tile, TILE_ROWS // 8)[0]


def _in_runs(left: Array, right: Array, run: int) -> Array:
    """`left.T @ right` for a small result. No float32 sum takes more than `run` terms."""
    if len(left) <= run or left.dtype != np.float32 or on_gpu(left):
        return np.dot(left.T, right)  # unlike `@`, it frees the GIL however small its result
    whole = len(left) - len(left) % run
    runs = [part[:whole].reshape(-1, run, part.shape[1]) for part in (left, right)]
    return (runs[0].mT @ runs[1]).sum(axis=0, dtype=np.float64) + left[whole:].T @ right[whole:]


def product_rows(width: int, dtype: np.dtype, like: Array = None) -> int:
    """Rows in a tile: few enough for the cache, but enough to amortise each call and sum."""
    if width <= _NARROW and not on_gpu(like):
        return (1 << 20) // (dtype.itemsize * max(width, 4))
    deep = min(max((2 << 20) // dtype.itemsize, 8 * width**2), max(1 << 22, 1024 * width))
    return tile_rows(width, deep, like)


def sum_products(tiles: Iterable[Array], precision: str) -> Array:
    total = None
    for tile in tiles:
        if precision == QR:
            total = factor([tile] if total is None else [total, tile])
            continue
        part = np.einsum("ij,ij->j", tile, tile) if precision == DIAGONAL else gram(tile)
        del tile
        if total is None:
            total = part.astype(np.float64, order="C", copy=False)
        else:
            total += part
    return total


def add_products(left: Array, right: Array, precision: str, row: Array | None = None) -> Array:
    """The sum of two sums and, if given, of one more row's outer product."""
    left = beside(right, left)  # a sum from a checkpoint is on the host
    if precision == QR:
        return factor([left, right] if row is None else [left, right, row[None]])
    total = left + right
    if row is not None:
        add_outer(total, row, row)
    return total


def add_outer(total: Array, left: Array, right: Array) -> None:
    """`total += left rightᵀ` in bands, so that no second matrix is made."""
    if total.ndim == 1:
        total += left * right
        return
    for band in spans(len(left), len(left) if on_gpu(total) else max(1, 65536 // len(right))):
        total[band] += left[band, None] * right


def factor(parts: list[Array]) -> Array:
    return np.linalg.qr(np.concatenate(parts), mode="r")


def factor_of(scatter: Array) -> Array:
    """R with RᵀR = `scatter`. Columns are evened out first, so small ones keep their digits."""
    norms = np.sqrt(scatter.diagonal())
    safe = np.where(norms > 0, norms, 1.0)
    values, vectors = np.linalg.eigh(scatter / safe / safe[:, None])
    return np.sqrt(np.maximum(values, 0))[:, None] * vectors.T * norms
