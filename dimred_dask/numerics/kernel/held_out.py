"""How close landmarks come to exact kernel PCA, judged on a sample of rows."""

from functools import cached_property

import numpy as np

from dimred_dask.numerics.blocks.arrays import Array, beside, to_host
from dimred_dask.numerics.blocks.tiles import spans
from dimred_dask.numerics.kernel.kernels import Kernel, KernelFeatures
from dimred_dask.numerics.kernel.nystrom import exact_axes

_JUDGED = 1e-8
"""Eigenvalues below this share of the largest are too near rounding to compare."""


class HeldOut:
    """A uniform sample of rows with total weight `whole_weight`, which chose no landmark."""

    def __init__(
        self,
        kernel: Kernel,
        rows: Array,
        weights: np.ndarray | None,
        whole_weight: float,
        count: int,
    ) -> None:
        self.kernel, self.rows, self.count = kernel, rows, count
        self.weights = np.ones(rows.shape[0]) if weights is None else weights
        self.sampled_share = self.weights.sum() / whole_weight

    def missed(self, features: KernelFeatures, whitener: Array) -> np.ndarray:
        """For each row, the part of k(x, x) that the landmarks miss."""
        held = []
        for span in spans(self.rows.shape[0], 512):
            kernel = features(self.rows[span])
            whitened = kernel @ beside(kernel, whitener)
            held.append(to_host(np.einsum("ij,ij->i", whitened, whitened)))
        return to_host(self.kernel.diagonal(self.rows)) - np.concatenate(held)

    def eigenvalue_error(
        self, features: KernelFeatures, whitener: Array, missed: np.ndarray
    ) -> float:
        """The largest share of one of the first `count` exact eigenvalues that landmarks miss."""
        values, coefficients = self._exact
        if not len(values):
            return 0.0
        along = sum(
            to_host(tile.T @ beside(tile, coefficients[span]))
            for span, tile in features.tiles(self.rows, np.float64)
        )
        lost = 1 - (to_host(whitener.T @ beside(whitener, along)) ** 2).sum(axis=0)
        # Each row's kernel with itself weighs more in a sample than it does among all rows.
        lost -= (1 - self.sampled_share) * (missed @ coefficients**2)
        return float(np.clip(lost.max(), 0, 1))

    @cached_property
    def _exact(self) -> tuple[np.ndarray, np.ndarray]:
        """Eigenvalues, and their axes as sums of the rows in feature space, of length 1."""
        matrix = KernelFeatures(self.kernel, self.rows)(self.rows)
        noise = _JUDGED * 1e-4 * float(np.trace(matrix))
        axes = exact_axes(matrix, self.weights, self.count, residual=1e-3)
        clear = axes.values > max(_JUDGED * axes.values[0], noise, 0)
        return axes.values[clear], axes.coefficients[:, clear]
