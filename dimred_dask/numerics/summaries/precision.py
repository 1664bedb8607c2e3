"""When each precision meets the error bound. docs/accuracy.md has the reasons."""

import numpy as np
from numpy.typing import DTypeLike

from dimred_dask.numerics.blocks.arrays import score_dtype
from dimred_dask.numerics.summaries.products import FLOAT32, FLOAT64, QR

PRECISIONS = (FLOAT32, FLOAT64, QR)
FLOAT32_AMPLIFICATION = 12.0  # the error was at most 3e-6 times this, on data made to round one way
EPS = float(np.finfo(np.float64).eps)


def is_double(dtype: DTypeLike) -> bool:
    return score_dtype(dtype) == np.float64


def tolerance(dtype: DTypeLike) -> float:
    """The bound on an eigenvalue's relative error, for input of this type."""
    return 1e-9 if is_double(dtype) else 1e-4


def residual_for(precision: str) -> float:
    """The relative residual at which an eigenpair is as exact as a scatter of this precision."""
    return 1e-6 if precision == FLOAT32 else 1e-9


def float64_range(dtype: DTypeLike) -> float:
    """The largest ratio of eigenvalues for which float64 products meet the error bound."""
    return 1e6 if is_double(dtype) else 1e10


def fits_float32(squares: np.ndarray) -> bool:
    """Whether products of data with these sums of squares neither overflow nor vanish."""
    return bool(squares.max() > 1e-16 and squares.sum() < 1e30)


def amplification(values: np.ndarray, vectors: np.ndarray, squares: np.ndarray) -> float:
    """How much relative errors in a scatter with diagonal `squares` grow in these eigenvalues."""
    if not len(values) or values[-1] <= 0:
        return np.inf
    return float((np.einsum("i,ij,ij->j", squares, vectors, vectors) / values).max())


def precision_needed(
    values: np.ndarray, vectors: np.ndarray, squares: np.ndarray, dtype: DTypeLike
) -> str:
    """The lowest precision that gets these eigenpairs of a scatter right."""
    if values[-1] * float64_range(dtype) < values[0]:  # past what an eigensolver resolves
        return QR
    if not is_double(dtype) and amplification(values, vectors, squares) <= FLOAT32_AMPLIFICATION:
        return FLOAT32
    return FLOAT64


def suffices(precision: str, needed: str) -> bool:
    return PRECISIONS.index(precision) >= PRECISIONS.index(needed)


def rounding_residual(
    variance: np.ndarray, mean: np.ndarray, held: np.ndarray, dtype: DTypeLike
) -> float:
    """A bound on the squared residual that rounding alone gives a row of these columns.

    `held` is the share of each column that the axes take in. A constant column adds nothing.
    """
    cells = (2 * half_step(dtype)) ** 2 * (1024 * variance + mean**2 * (variance > 0))
    return float(cells @ np.abs(1 - held) + 1024 * EPS**2 * variance.sum())


def rounding_squares(
    squares: np.ndarray, mean: np.ndarray, weight: float, dtype: DTypeLike
) -> np.ndarray:
    """For each column, a bound on the part of `squares` that is only its values' rounding."""
    return half_step(dtype) ** 2 * squares + weight * (half_step(dtype) * mean) ** 2


def half_step(dtype: DTypeLike) -> float:
    """The most that a value of this type was moved by rounding, as a share of its size."""
    kind = np.dtype(dtype)
    return max(EPS, float(np.finfo(kind.name).eps) if kind.kind == "f" else 0.0) / 2


def may_project_in_float32(values: np.ndarray, vectors: np.ndarray, squares: np.ndarray) -> bool:
    """Whether these axes cancel so little that a score is off by about 1e-5 of its deviation."""
    return amplification(values, vectors, squares) <= 1e4


def svd_error(values: np.ndarray) -> np.ndarray:
    """The relative error that even a float64 SVD may have in axes with these eigenvalues."""
    return 100 * EPS * np.sqrt(values[0] / values)
