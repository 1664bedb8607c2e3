"""A sample's scatter, corrected by exact products. docs/accuracy.md explains the method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dimred_dask.numerics.linalg.eigen import new_directions

Product = Callable[[np.ndarray], np.ndarray]
_CLUSTER = 0.009
"""Eigenvalues closer than this share are a cluster, within which the scores may mix."""


@dataclass(frozen=True)
class SampleScatter:
    """The scatter of a few rows, in parts, as an estimate of the scatter of all rows."""

    parts: Sequence[Product]
    """Each multiplies the scatter of some of the rows by a block of vectors."""
    weights: np.ndarray
    """Of each part's rows."""
    whole_weight: float
    basis: np.ndarray | None = None
    """The parts' vectors are this matrix times ours."""

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return self._sum(vectors, np.ones(len(self.parts)))

    def likely_error(self, vectors: np.ndarray) -> np.ndarray:
        """As large as the product's error is likely to be: the difference of two halves."""
        signs = (-1.0) ** np.arange(len(self.parts))
        unsampled = max(0.0, 1 - self.weights.sum() / self.whole_weight)
        return self._sum(vectors, signs - np.average(signs, 0, self.weights)) * unsampled**0.5

    def _sum(self, vectors: np.ndarray, factors: np.ndarray) -> np.ndarray:
        inner = vectors if self.basis is None else self.basis @ vectors
        total = np.zeros(inner.shape)
        for part, factor in zip(self.parts, factors, strict=True):
            total += factor * part(inner)
        total *= self.whole_weight / self.weights.sum()
        return total if self.basis is None else (total.T @ self.basis).T


@dataclass(frozen=True)
class Corrected:
    """The symmetric matrix that is exact on the span of `basis`, and the sample's elsewhere."""

    sample: SampleScatter
    basis: np.ndarray
    """Orthonormal columns."""
    images: np.ndarray
    """The exact matrix times `basis`."""

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        inside = self.basis.T @ vectors
        outside = vectors - self.basis @ inside
        product = self.images @ inside + self.basis @ (self.images.T @ outside)
        if np.abs(outside).max() > 1e-10:
            product += self.outside(self.sample(outside))
        return product

    def best_in_basis(self, count: int) -> np.ndarray:
        """The top Ritz vectors."""
        return self.basis @ np.linalg.eigh(self.basis.T @ self.images)[1][:, : -count - 1 : -1]

    def outside(self, vectors: np.ndarray) -> np.ndarray:
        """The part of `vectors` that is orthogonal to the basis."""
        return vectors - self.basis @ (self.basis.T @ vectors)

    def likely_error(self, vectors: np.ndarray) -> np.ndarray:
        return self.outside(self.sample.likely_error(self.outside(vectors)))

    def extended(self, vectors: np.ndarray, multiply: Product) -> "Corrected":
        """Exact on `vectors` too, for one exact product."""
        fresh = new_directions(vectors, self.basis)
        images = multiply(fresh)
        return Corrected(self.sample, np.c_[self.basis, fresh], np.c_[self.images, images])


@dataclass(frozen=True)
class Errors:
    """The worst among some eigenpairs, each as a share of its own size."""

    value: float
    scores: float
    residual: float


def errors_of(
    matrix: Product,
    values: np.ndarray,
    vectors: np.ndarray,
    residuals: np.ndarray,
    damping: float,
    unknown: float,
) -> Errors:
    """Of the first of these pairs of `matrix`, given their `residuals` in the exact matrix.

    To first order, a vector is off along another by its residual there, over their values' gap.
    That moves the scores by the ratio of the values to the power `damping`. Beyond the last
    pair, `matrix` says how much the residual's own direction varies, give or take `unknown`.
    """
    values = np.maximum(values, 0)
    own, along = values[: residuals.shape[1]], vectors.T @ residuals
    beyond = residuals - vectors @ along
    lengths = np.linalg.norm(beyond, axis=0)
    beyond /= np.maximum(lengths, 1e-300)
    mapped = matrix(beyond)
    varies = abs((beyond * mapped).sum(0)) if damping < 1 else np.linalg.norm(mapped, axis=0)
    ratios = np.r_[values[:, None] / own, [(varies + unknown) / own]]
    gaps = np.abs(np.r_[values[:, None], values[-1:, None]] / own - 1)
    is_near = gaps < _CLUSTER
    is_near[-1] = False
    sizes = np.abs(np.r_[along, [lengths]]) / own
    turns = np.where(is_near, 0, sizes / np.maximum(gaps, _CLUSTER))
    value = (sizes * np.where(is_near, 1, turns)).sum(axis=0)
    scores = np.linalg.norm(turns * ratios**damping, axis=0)
    return Errors(value.max(), scores.max(), sizes[-1].max())
