"""How close landmarks come to exact kernel PCA, judged on a uniform sample of rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dimred_dask.numerics.blocks.arrays import Array, beside, to_host
from dimred_dask.numerics.blocks.tiles import spans
from dimred_dask.numerics.kernel.kernels import Kernel, KernelFeatures
from dimred_dask.numerics.kernel.nystrom import CUTOFF, exact_axes

_JUDGED = 1e-8
"""Eigenvalues below this share of the largest are too near rounding to compare."""
_STANDARD_ERROR = 0.01
_BATCH = 512


@dataclass(frozen=True)
class HeldOut:
    """Rows on which exact kernel PCA is cheap."""

    kernel: Kernel
    rows: Array
    weights: np.ndarray | None
    whole_weight: float
    """Of the rows that they were drawn from."""
    count: int

    def eigenvalue_error(self, features: KernelFeatures, whitener: Array) -> float:
        """The largest share of one of the first `count` exact eigenvalues that landmarks miss."""
        if not (axes := self._exact_axes).size:
            return 0.0
        parts = list(_batches(features, whitener, self.rows))
        along = sum(to_host(held.T @ beside(held, axes[span])) for span, held, _ in parts)
        lost = 1 - np.square(along).sum(axis=0)
        # Each row's kernel with itself weighs more in a sample than it does among all rows.
        sampled = self.rows.shape[0] if self.weights is None else self.weights.sum()
        missed = np.concatenate([part[2] for part in parts])
        lost -= (1 - sampled / self.whole_weight) * (missed @ axes**2)
        return float(np.clip(lost.max(), 0, 1))

    @cached_property
    def _exact_axes(self) -> np.ndarray:
        """As sums of the rows in feature space, of length 1."""
        matrix = KernelFeatures(self.kernel, self.rows)(self.rows)
        axes = exact_axes(matrix, self.weights, self.count, residual=1e-3)
        least = max(_JUDGED * axes.values[0], CUTOFF * float(np.trace(matrix)))
        return axes.coefficients[:, axes.values > least]


def mean_missed(
    features: KernelFeatures, whitener: Array, rows: Array, weights: np.ndarray
) -> float:
    """What the landmarks miss of k(x, x), on average.

    It takes rows until its standard error is 1% of the variance that the landmarks capture.
    """
    missed, spread = np.empty(0), []
    for span, held, more in _batches(features, whitener, rows):
        missed = np.r_[missed, more]
        spread.append(float(held.var(axis=0).sum()))
        error = missed.std() / span.stop**0.5
        if span.start and error <= _STANDARD_ERROR * np.mean(spread):
            break
    return float(np.average(missed, weights=weights[: len(missed)]))


def _batches(
    features: KernelFeatures, whitener: Array, rows: Array
) -> Iterator[tuple[slice, Array, np.ndarray]]:
    """Some of the rows, their Nyström features, and what those miss of each k(x, x)."""
    for span in spans(rows.shape[0], _BATCH):
        kernel = features(rows[span])
        held = kernel @ beside(kernel, whitener)
        diagonal = to_host(features.kernel.diagonal(rows[span]))
        yield span, held, diagonal - to_host(np.einsum("ij,ij->i", held, held))
