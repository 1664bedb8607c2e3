"""Kernel PCA as PCA of the Nyström features K_nm K_mm^(-1/2) (Hallgren, arXiv:2109.05578)."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from dimred_dask.numerics.blocks.arrays import Array, beside, to_host
from dimred_dask.numerics.kernel.kernels import KernelFeatures
from dimred_dask.numerics.linalg.eigen import top_eigenpairs
from dimred_dask.numerics.summaries.moments import Moments
from dimred_dask.numerics.summaries.precision import EPS, residual_for

CUTOFF = 1e-12
"""Eigenvalues of K_mm below this share of the largest are left out."""


@dataclass(frozen=True)
class KernelAxes:
    """Scores are `k(x) @ coefficients - offsets`, k(x) being x's kernel with the landmarks."""

    values: np.ndarray
    coefficients: np.ndarray
    offsets: np.ndarray
    mean_coefficients: np.ndarray
    """The mean in feature space, as a combination of landmarks."""
    mean_square: float
    """That mean's squared length."""
    captured: float
    """The sum of all eigenvalues, kept or not."""


@dataclass(frozen=True)
class Whitened:
    """The Nyström features themselves, as a row map."""

    features: KernelFeatures
    whitener: Array

    def __call__(self, values: Array, dtype: DTypeLike = np.float64) -> Array:
        tile = self.features(values, dtype)
        return tile @ beside(tile, self.whitener, dtype)


def noise_floor(largest: float, trace: float) -> float:
    """Eigenvalues below this are only rounding, given the largest and the sum of k(x, x)."""
    return max(CUTOFF * largest, 16 * EPS * abs(trace))


def whitener(among_landmarks: Array, indefinite: bool = False, at_least: int = 0) -> Array:
    """W with Wᵀ K_mm W = I, on the part of K_mm's spectrum that can be trusted.

    An indefinite kernel is centred first. Eigenvalues no larger than the most negative one's size
    are then left out too, but for the top `at_least`.
    """
    if not indefinite and (quick := _inverse_factor(among_landmarks)) is not None:
        return quick
    matrix = _centred(among_landmarks) if indefinite else among_landmarks
    values, vectors = top_eigenpairs(matrix)
    kept = values > CUTOFF * max(values[0], float(np.abs(among_landmarks).max()))
    if indefinite:
        kept &= (values > -values[-1]) | (np.arange(len(values)) < at_least)
    count = int(kept.sum())
    found = vectors[:, :count] / beside(vectors, np.sqrt(values[:count]))
    return found - found.mean(axis=0) if indefinite else found


def axes_of(moments: Moments, whitener: Array, count: int | None, whitened: bool) -> KernelAxes:
    """The axes, from the moments of the kernel with the landmarks, or of the `whitened` kernel."""
    scatter, mean = beside(whitener, moments.products), beside(whitener, moments.mean)
    if not whitened:
        scatter, mean = whitener.T @ (scatter @ whitener), mean @ whitener
    values, vectors = top_eigenpairs(scatter, count, residual_for(moments.precision))
    return KernelAxes(
        values,
        coefficients=to_host(whitener @ vectors),
        offsets=to_host(mean @ vectors),
        mean_coefficients=to_host(whitener @ mean),
        mean_square=float(mean @ mean),
        captured=float(np.trace(scatter)),
    )


def about_the_origin(axes: KernelAxes, among_landmarks: Array, whitener: Array) -> KernelAxes:
    """Add back the landmarks' mean, which the features of an indefinite kernel leave out."""
    among, whitener = to_host(among_landmarks), to_host(whitener)
    mean = axes.mean_coefficients + 1 / len(among) - whitener @ (among.mean(axis=0) @ whitener)
    return replace(axes, mean_coefficients=mean, mean_square=float(mean @ among @ mean))


def exact_axes(
    kernel_matrix: Array, weights: np.ndarray | None, count: int | None, residual: float = 1e-9
) -> KernelAxes:
    """Textbook kernel PCA, when every row is a landmark."""
    weights = np.ones(len(kernel_matrix)) if weights is None else weights
    shares, roots = weights / weights.sum(), np.sqrt(weights)[:, None]
    centred = _centred(kernel_matrix, beside(kernel_matrix, shares))
    centred *= beside(centred, roots)
    centred *= beside(centred, roots.T)
    values, vectors = top_eigenpairs(centred, count, residual)
    coefficients = roots * to_host(vectors) / np.sqrt(np.where(values > 0, values, np.inf))
    coefficients -= shares[:, None] * coefficients.sum(axis=0)
    mean = to_host(kernel_matrix @ beside(kernel_matrix, shares))
    captured = max(float(np.trace(centred)), values[values > 0].sum())
    return KernelAxes(values, coefficients, mean @ coefficients, shares, mean @ shares, captured)


def share_left_out(kernel_matrix: np.ndarray, features: np.ndarray | None) -> float:
    """What the rows' `features` miss of their centred kernel, by the sum of absolute eigenvalues.

    For a definite kernel that is a share of the trace. None stands for the whole positive part.
    """
    centred = _centred(kernel_matrix)
    values = np.linalg.eigvalsh(centred)
    if features is None:
        left = values[values < 0]
    else:
        features = features - features.mean(axis=0)
        left = np.linalg.eigvalsh(centred - features @ features.T)
    return min(1.0, float(np.abs(left).sum() / np.abs(values).sum())) if values.any() else 0.0


def _centred(matrix: Array, shares: Array = None) -> Array:
    means = matrix.mean(axis=0) if shares is None else matrix @ shares
    centred = matrix - means
    centred -= (means - (means.mean() if shares is None else means @ shares))[:, None]
    return centred


def _inverse_factor(matrix: Array) -> Array | None:
    """The inverse of a Cholesky factor, at a fifth of the cost, if nothing is near the cut-off."""
    try:
        inverse = inverse_cholesky(matrix).T
    except np.linalg.LinAlgError:
        return None
    # The traces of K and of its inverse bound the two ends of the spectrum.
    condition = float(np.trace(matrix)) * float(np.linalg.norm(inverse)) ** 2
    return inverse if condition * CUTOFF < 1 else None


def inverse_cholesky(matrix: Array) -> Array:
    """L⁻¹, where LLᵀ = `matrix`. By halves, in matrix products, which NumPy and CuPy both have."""
    half = len(matrix) // 2
    if half < 48:
        return np.tril(np.linalg.inv(np.linalg.cholesky(matrix)))
    inverse = np.zeros_like(matrix)
    top = inverse[:half, :half] = inverse_cholesky(matrix[:half, :half])
    below = matrix[half:, :half] @ top.T
    bottom = inverse[half:, half:] = inverse_cholesky(matrix[half:, half:] - below @ below.T)
    inverse[half:, :half] = -bottom @ (below @ top)
    return inverse
