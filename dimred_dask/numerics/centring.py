"""Centre, then multiply: rows less a mean, without cancellation and without losing sparsity."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from dimred_dask.numerics.arrays import Array, beside, dense, is_sparse, namespace


def shifted(values: Array, shift: Array, dtype: DTypeLike, overwrite: bool = False) -> Array:
    """Dense `values - shift` as `dtype`. A wider type is narrowed only after the subtraction."""
    if not np.can_cast(values.dtype, dtype):
        return (values - shift).astype(dtype, copy=False)
    shift = shift.astype(dtype, copy=False)
    if values.dtype != dtype:
        values, overwrite = values.astype(dtype), True  # twice as quick as a mixed subtraction
    return np.subtract(values, shift, out=values if overwrite else None)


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

        A mean that is small beside the spread cancels nothing, which spares a copy of the rows.
        """
        if mean_is_small and factors is None and not is_sparse(values):
            return cls(values.astype(dtype, copy=False), beside(values, mean, dtype))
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
        product = self.values.T @ right
        product -= self.residual[:, None] * right.sum(axis=0)
        return product

    def explicit(self) -> Array:
        return dense(self.values) - self.residual

    def squared_norms(self) -> Array:
        values, residual = self.values, self.residual
        if is_sparse(values):
            squares = values.power(2).sum(axis=1)
        else:
            squares = namespace(values).einsum("ij,ij->i", values, values)
        return squares - 2 * (values @ residual) + residual @ residual
