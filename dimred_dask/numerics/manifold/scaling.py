"""Classical scaling, which is kernel PCA with the kernel −d²/2.

On landmarks, a row is placed by its distances to them (de Silva and Tenenbaum's landmark MDS), in
every direction that they resolve. The axes are then those of the placed rows, not the landmarks'.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from dimred_dask.errors import RowError
from dimred_dask.numerics.blocks.arrays import Array
from dimred_dask.numerics.blocks.tiles import spans, tile_rows
from dimred_dask.numerics.kernel.nystrom import CUTOFF, KernelAxes, axes_of, exact_axes, whitener
from dimred_dask.numerics.linalg.eigen import signs
from dimred_dask.numerics.summaries.moments import Moments


@dataclass(frozen=True)
class Triangulation:
    """Coordinates from the distances to landmarks: `distances² @ coefficients - offsets`."""

    coefficients: np.ndarray
    offsets: np.ndarray

    @classmethod
    def among(cls, landmarks: np.ndarray, count: int) -> Self:
        """From the distances among the landmarks, into the part of them that is Euclidean.

        It has more directions than `count`, since all rows may rank them differently.
        """
        directions = whitener(_kernel(landmarks), indefinite=True, at_least=2 * count + 8)
        return cls(-0.5 * directions, np.zeros(directions.shape[1]))

    def __call__(self, distances: np.ndarray) -> np.ndarray:
        return np.square(distances, dtype=np.float64) @ self.coefficients - self.offsets

    def of_rows(self, distances_of: Callable[[Array], np.ndarray], values: Array) -> np.ndarray:
        """The coordinates of rows whose distances are found a tile at a time."""
        found = np.empty((values.shape[0], len(self.offsets)))
        for span in spans(len(found), tile_rows(len(self.coefficients), 1 << 19)):
            try:
                found[span] = self(distances_of(values[span]))
            except RowError as error:
                raise RowError(span.start + error.position, error.problem) from None
        return found

    def signed(self, scores: np.ndarray) -> "Triangulation":
        """With the largest of these scores made positive in each column, as scikit-learn does."""
        flips = signs(scores.T)
        return Triangulation(self.coefficients * flips, self.offsets * flips)


Scaling = tuple[np.ndarray, Triangulation]
"""The eigenvalues that are clearly positive, and the scores that go with them."""


def exact_scaling(
    distances: np.ndarray, weights: np.ndarray | None, count: int, stored_as: DTypeLike = float
) -> Scaling:
    """From the whole table of distances. Directions within the rounding of `stored_as` are cut."""
    return _clear_of_noise(exact_axes(_kernel(distances), weights, count), stored_as)


def landmark_scaling(
    start: Triangulation, placed: Moments, count: int, stored_as: DTypeLike = float
) -> Scaling:
    """From the moments of the rows as `start` has placed them."""
    axes = axes_of(placed, -2 * start.coefficients, count, whitened=True)
    return _clear_of_noise(axes, stored_as)


def residual_variance(distances: np.ndarray, scores: np.ndarray) -> float:
    """1 − r² between the distances among points and those among their scores."""
    from scipy.spatial.distance import pdist

    given, found = distances[np.triu_indices(len(scores), 1)].astype(float), pdist(scores)
    given, found = given / (given.max() or 1), found / (found.max() or 1)
    if min(given.std(), found.std()) < 1e-9:  # a correlation needs some spread
        return float(not np.allclose(given, found))
    return float(max(0, 1 - np.corrcoef(given, found)[0, 1] ** 2))


def _kernel(distances: np.ndarray) -> np.ndarray:
    squares = np.square(distances, dtype=np.float64)
    squares += squares.T.copy()
    squares *= -0.25
    return squares


def _clear_of_noise(axes: KernelAxes, stored_as: DTypeLike) -> Scaling:
    rounding = float(np.finfo(stored_as).eps) if np.dtype(stored_as) == np.float32 else 0.0
    kept = axes.values > max(CUTOFF, rounding) * max(axes.values[0], 0)
    return axes.values[kept], Triangulation(-0.5 * axes.coefficients[:, kept], axes.offsets[kept])
