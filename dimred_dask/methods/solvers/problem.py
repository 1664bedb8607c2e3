"""What PCA asks of a solver, and what it gets back."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from dimred_dask.errors import InputError
from dimred_dask.numerics.linalg.eigen import count_for_share
from dimred_dask.numerics.summaries.moments import Moments
from dimred_dask.numerics.summaries.precision import EPS, half_step, rounding_squares

_ARITHMETIC = (30 * EPS) ** 2
"""The share of the largest eigenvalue that float64 cannot tell from 0."""


@dataclass(frozen=True)
class Columns:
    """How each column is centred and scaled, and what it then holds."""

    moments: Moments
    scale: np.ndarray
    factors: np.ndarray
    """The feature's weight over its scale; 0 for a column that adds nothing."""
    squares: np.ndarray
    """The sum of squares after scaling."""
    rounding: np.ndarray
    """How much of `squares` may be the input's own rounding."""

    @property
    def mean_squares(self) -> np.ndarray:
        """What centring took from `squares`."""
        return self.moments.weight * (self.moments.mean * self.factors) ** 2


@dataclass(frozen=True)
class Axes:
    """Principal axes, with eigenvalues of the scatter, before any is cut for rank."""

    columns: Columns
    values: np.ndarray
    vectors: np.ndarray
    """Features by axes."""
    scores: np.ndarray | None = None


@dataclass(frozen=True)
class Problem:
    n_components: int | float | str
    standardize: bool
    feature_weights: np.ndarray | None
    dtype: np.dtype
    shape: tuple[int, int]
    seed: int = 0

    @property
    def most(self) -> int:
        """An upper bound on the axes wanted. Centring takes one from the rows' rank."""
        rank = max(1, min(self.shape[0] - 1, self.shape[1]))
        return min(self.n_components, rank) if isinstance(self.n_components, int) else rank

    def count(self, values: np.ndarray, columns: Columns) -> int:
        """How many axes are wanted, given the largest eigenvalues; maybe more than those."""
        if not isinstance(self.n_components, float):
            return self.most
        return min(self.most, count_for_share(values, columns.squares.sum(), self.n_components))

    def columns(self, moments: Moments | None) -> Columns:
        columns = scale_columns(moments, self.standardize, self.feature_weights, self.dtype)
        if not columns.squares.any():
            raise InputError("Every feature is constant, so there is no variance to explain.")
        return columns

    def noise(self, axes: Axes) -> np.ndarray:
        """For each axis, the eigenvalue that the rounding of its own columns could give it."""
        # An entry that is only the eigensolver's error says nothing of which columns an axis uses.
        unsure = EPS * np.sqrt(
            axes.values[0] / np.maximum(axes.values, _ARITHMETIC * axes.values[0])
        )
        rounding = [
            self._rounding_along(axes.columns, np.where(np.abs(vector) > least, vector, 0))
            for vector, least in zip(axes.vectors.T, unsure, strict=True)
        ]
        return np.array(rounding) + _ARITHMETIC * axes.values[0]

    def least_noise(self, columns: Columns, largest: float) -> float:
        """No axis has less `noise`."""
        return columns.rounding[columns.squares > 0].min() + _ARITHMETIC * largest

    def _rounding_along(self, columns: Columns, vector: np.ndarray) -> float:
        parts = columns.rounding * vector**2
        if not (total := parts.sum()):
            return 0.0
        sources = 3 / ((parts / total) ** 2).sum()  # how many columns a random axis mixes
        return total * max(1.0, sources / self.shape[0])  # their noise piles up in few rows


def scale_columns(
    moments: Moments | None, standardize: bool, feature_weights: np.ndarray | None, dtype: np.dtype
) -> Columns:
    if moments is None or moments.weight <= 1 + 1e-6:  # shares sum to 1 but for rounding
        raise InputError(
            f"The rows in use count as {moments.weight if moments else 0:g} in all, and a variance "
            "needs more than 1 sample. Weights are frequencies: a row of weight zero, like a "
            "dropped one, does not count."
        )
    moments = moments.on_host()
    squares = moments.squares
    if not np.isfinite(squares).all():
        raise InputError(
            f"Column {np.isfinite(squares).argmin()} is too large to square in float64. Rescale it."
        )
    rounding = rounding_squares(squares, moments.mean, moments.weight, dtype)
    varies = squares > rounding
    scale = np.where(varies & standardize, np.sqrt(moments.variance), 1.0)
    factors = np.where(varies, 1 / scale, 0.0) if standardize else np.ones_like(scale)
    if feature_weights is not None:
        factors = factors * feature_weights
    rounding = np.minimum(rounding, 4 * squares)  # a constant column adds none, however large
    return Columns(moments, scale, factors, squares * factors**2, rounding * factors**2)


def factors_of_constants(
    mean: np.ndarray, factors: np.ndarray, feature_weights: np.ndarray | None, dtype: DTypeLike
) -> np.ndarray:
    """What a change in a new row is multiplied by, in each column that `standardize` left out.

    Such a column has no deviation, so it keeps its own unit, unless that is lost in its rounding.
    """
    unit = np.maximum(1, 16 * half_step(dtype) * np.abs(mean))
    return np.where(factors == 0, (1 if feature_weights is None else feature_weights) / unit, 0)


def needed_factors(factors: np.ndarray) -> np.ndarray | None:
    """None where multiplying would change nothing."""
    return None if (factors == 1).all() else factors
