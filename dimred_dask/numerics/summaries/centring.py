"""Centre, then multiply: rows less a mean, without cancellation and without losing sparsity."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from dimred_dask.numerics.blocks.arrays import (
    Array,
    beside,
    converted,
    dense,
    is_sparse,
    namespace,
    on_gpu,
)
from dimred_dask.numerics.blocks.tiles import by_tiles, spans, sparse_tile_rows, tile_rows

_LONG_RUN = 4096
_IN_CACHE = 1 << 17


def shifted(values: Array, shift: Array, dtype: DTypeLike, overwrite: bool = False) -> Array:
    """Dense `values - shift` as `dtype`. A wider type is narrowed only after the subtraction."""
    if not np.can_cast(values.dtype, dtype):
        return (values - shift).astype(dtype, copy=False)
    shift = shift.astype(dtype, copy=False)
    if values.dtype != dtype:
        values, overwrite = converted(values, dtype), True  # twice as quick as a mixed subtraction
    out = values if overwrite else namespace(values).empty_like(values)
    rows, width = values.shape
    # NumPy starts a loop for each row, so short rows are joined into long runs.
    joined = _LONG_RUN // max(1, width)
    if width > 64 or rows < 2 * joined or on_gpu(values) or not values.flags.c_contiguous:
        return np.subtract(values, shift, out=out)
    head, runs = rows - rows % joined, (-1, joined * width)
    np.subtract(values[:head].reshape(runs), np.tile(shift, joined), out=out[:head].reshape(runs))
    np.subtract(values[head:], shift, out=out[head:])
    return out


def projected(
    values: Array,
    mean: np.ndarray,
    matrix: np.ndarray,
    dtype: DTypeLike = np.float64,
    mean_is_small: bool = False,
    factors: np.ndarray | None = None,
) -> Array:
    """`((values - mean) * factors) @ matrix`, in tiles. Sparse rows take float64."""
    if is_sparse(values):
        centred = partial(Centred.of, mean=mean, factors=factors, dtype=np.float64)
        return by_tiles(lambda tile: centred(tile).times(matrix), values, sparse_tile_rows(values))
    xp, (rows, width), count = namespace(values), values.shape, matrix.shape[1]
    matrix = xp.asarray(matrix, dtype, order="C" if rows > 16 * count else "K")
    scores, residual = xp.empty((rows, count), dtype), xp.zeros(width, dtype)
    for span in spans(rows, projection_rows(values, count)):
        tile = Centred.of(values[span], mean, factors, dtype, mean_is_small)
        xp.matmul(tile.values, matrix, out=scores[span])
        residual = tile.residual  # the same for every tile
    return shifted(scores, residual @ matrix, dtype, overwrite=True)


def projection_rows(values: Array, count: int) -> int:
    """Rows in a tile to project: 2¹⁷ cells to stay in cache, or more for many axes."""
    width = values.shape[1]
    if is_sparse(values):
        return sparse_tile_rows(values)
    if on_gpu(values):
        return tile_rows(width, like=values)
    return max(min(4 * count, tile_rows(width)), _IN_CACHE // width, 1)


def rebuilt(scores: Array, patterns: np.ndarray, mean: np.ndarray, dtype: DTypeLike) -> Array:
    """`scores @ patterns + mean`, with the mean to more digits than `dtype` has."""
    rough = mean.astype(dtype)
    count, xp = len(patterns), namespace(scores)
    if 4 * count > min(len(scores), max(len(mean), 64)):
        rows = converted(scores, dtype) @ beside(scores, patterns, dtype)
        if (rough != mean).any():
            shifted(rows, beside(rows, rough - mean), dtype, overwrite=True)
        return shifted(rows, beside(rows, -rough), dtype, overwrite=True)
    # Two more terms in the product cost less than going over its result again.
    terms = xp.ones((len(scores), count + 2), dtype)
    terms[:, :count] = scores
    return terms @ beside(scores, np.vstack([patterns, mean - rough, rough], dtype=dtype))


def shifted_sparse(values: Array, near: np.ndarray | None = None) -> tuple[Array, np.ndarray]:
    """CSR `values` in float64 less a shift, and that shift.

    Only columns more than half full are shifted, to `near` or else to their own middle. Any other
    column's mean is within its deviation, so centring it implicitly loses nothing.
    """
    from scipy.sparse import csr_array

    rows, width = values.shape
    values = csr_array((values.data.astype(float), values.indices, values.indptr), values.shape)
    full = np.flatnonzero(2 * np.bincount(values.indices, minlength=width) > rows)
    shift = np.zeros(width)
    if len(full):
        few = values[:: max(1, rows // 64)]
        shift[full] = np.median(few[:, full].toarray(), axis=0) if near is None else near[full]
        each_row = np.tile(shift[full], rows), np.tile(full, rows), np.arange(rows + 1) * len(full)
        values = values - csr_array(each_row, shape=values.shape)
    return values, shift


@dataclass(frozen=True)
class Centred:
    """The matrix `values - residual`, of which the small or sparse part is left implicit."""

    values: Array
    residual: Array

    @classmethod
    def of(
        cls,
        values: Array,
        mean: np.ndarray,
        factors: np.ndarray | None,
        dtype: DTypeLike,
        mean_is_small: bool = False,
    ) -> Self:
        """`(values - mean) * factors`; sparse rows are always worked on in float64.

        With `mean_is_small`, no digits can cancel, so dense rows are not copied to shift them.
        """
        if mean_is_small and factors is None and not is_sparse(values):
            return cls(converted(values, dtype), beside(values, mean, dtype))
        if is_sparse(values):
            values, shift = shifted_sparse(values, mean)
            if factors is not None:
                values.data *= factors[values.indices]
        else:
            shift = mean.astype(dtype) if np.can_cast(values.dtype, dtype) else mean
            values = shifted(values, beside(values, shift), dtype)
            if factors is not None:
                values *= beside(values, factors, dtype)
        residual = (mean - shift) * (1.0 if factors is None else factors)
        return cls(values, beside(values, residual, values.dtype))

    def times(self, right: Array) -> Array:
        right = beside(self.values, right, self.values.dtype)
        product = self.values @ right
        product -= self.residual @ right
        return product

    def transposed_times(self, right: Array) -> Array:
        right = beside(self.values, right, self.values.dtype)
        product = right.T @ self.values  # long rows suit both BLAS and the subtraction
        product -= right.sum(axis=0)[:, None] * self.residual
        return product.T

    def explicit(self) -> Array:
        return dense(self.values) - self.residual

    def squared_norms(self) -> Array:
        values, residual = self.values, self.residual
        if is_sparse(values):
            squares = values.power(2).sum(axis=1)
        else:
            squares = namespace(values).einsum("ij,ij->i", values, values)
        return squares - 2 * (values @ residual) + residual @ residual
