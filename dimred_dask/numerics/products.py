"""Sums of outer products of rows, at each rung of the precision ladder."""

from collections.abc import Iterable

import numpy as np

from dimred_dask.numerics.arrays import Array, beside, namespace, on_gpu, spans

FLOAT32 = "float32"
"""Tiles are multiplied in float32, at twice the speed, and added in float64."""
FLOAT64 = "float64"
QR = "qr"
"""The sum S is held as a factor R with S = RᵀR, which does not square the condition number."""
DIAGONAL = "diagonal"
"""Only the sums of squares, in float64."""


def work_dtype(rung: str) -> np.dtype:
    return np.dtype(np.float32 if rung == FLOAT32 else np.float64)


def gram(tile: Array) -> Array:
    """`tile.T @ tile` with half the arithmetic."""
    if not on_gpu(tile):
        # NumPy sees the symmetry itself, and releases the GIL. It mirrors the triangle a column
        # at a time, which is ten times as slow if rows lie a power of two apart.
        width = tile.shape[1]
        padded = np.empty((width, width + 16 * (width % 128 == 0)), tile.dtype)
        return np.matmul(tile.T, tile, out=padded[:, :width])
    from cupy import cublas

    lower = cublas.syrk("T", tile, lower=True)
    return lower + namespace(tile).tril(lower, -1).T


def sum_products(tiles: Iterable[Array], rung: str) -> Array:
    total = None
    for tile in tiles:
        if rung == QR:
            total = factor([tile] if total is None else [total, tile])
            continue
        part = np.einsum("ij,ij->j", tile, tile) if rung == DIAGONAL else gram(tile)
        if total is None:
            total = part.astype(np.float64, order="C", copy=False)
        else:
            total += part
    return total


def add_products(left: Array, right: Array, rung: str, row: Array | None = None) -> Array:
    """The sum of two sums and, if given, of one more row's outer product."""
    left = beside(right, left)  # a sum from a checkpoint is on the host
    if rung == QR:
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
