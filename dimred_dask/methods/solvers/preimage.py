"""The inverse map from kernel scores to rows: a kernel ridge regression, fitted in one pass."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset
from dimred_dask.engine.execute.reduce import add_pairs, reduce
from dimred_dask.numerics.blocks.arrays import Array, beside, dense, score_dtype, to_host
from dimred_dask.numerics.blocks.tiles import by_tiles, spans, tile_rows
from dimred_dask.numerics.kernel.kernels import Kernel, KernelFeatures
from dimred_dask.numerics.kernel.nystrom import whitener
from dimred_dask.numerics.summaries.centring import Centred
from dimred_dask.numerics.summaries.moments import FLOAT64, Moments, moments_of


@dataclass(frozen=True)
class PreImage:
    """Rows as a linear function of the kernel between their scores and the landmarks' scores."""

    kernel: Kernel
    anchors: np.ndarray
    coefficients: np.ndarray
    intercept: np.ndarray

    def __call__(self, scores: Array) -> Array:
        features = KernelFeatures(self.kernel, self.anchors)
        coefficients, intercept = beside(scores, self.coefficients), beside(scores, self.intercept)

        def tile(part: Array) -> Array:
            return (features(part) @ coefficients + intercept).astype(score_dtype(scores.dtype))

        return by_tiles(tile, scores, tile_rows(max(coefficients.shape), like=scores))


def automatic_alpha(rows: Array, weight: float) -> float:
    """A penalty that smooths as much as the sample `rows` are noisy.

    Noise lifts the low end of a spectrum, so the lower quartile over the mean measures it, given
    enough features. The penalty grows with the data, since more rows do not make each less noisy.
    """
    some = dense(rows[:, :: -(-rows.shape[1] // 256)]).astype(np.float64)
    spectrum = np.linalg.svd(some - some.mean(axis=0), compute_uv=False) ** 2
    noise = min(0.8, np.quantile(spectrum, 0.25) / spectrum.mean()) if spectrum.any() else 0.0
    trust = min(1.0, rows.shape[1] / 32) ** 2
    return float(weight * max(1e-6, trust * noise**3 / (1 - noise) / 80))  # fitted on noisy digits


def fit_preimage(
    data: Dataset,
    project: Callable[[Array], Array],
    features: KernelFeatures,
    mean: np.ndarray,
    alpha: float,
) -> PreImage:
    """Regress the rows, whose mean is `mean`, on the `features` of their scores."""
    each = partial(_summarise, project, features, mean)
    moments, cross = reduce(data, each, add_pairs, title="pre-images")
    moments = moments.on_host()
    basis = whitener(features(features.points))  # here the penalty is a plain squared length
    normal = basis.T @ moments.products @ basis
    normal += (alpha + 1e-12 * np.trace(normal)) * np.eye(len(normal))
    coefficients = basis @ np.linalg.solve(normal, basis.T @ cross)
    intercept = mean - moments.mean @ coefficients
    return PreImage(features.kernel, features.points, coefficients, intercept)


def _summarise(
    project: Callable[[Array], Array], features: KernelFeatures, mean: np.ndarray, block: Block
) -> tuple[Moments, Array] | None:
    total, scores = None, project(block.values)
    for span in spans(
        len(scores), tile_rows(max(len(features.points), len(mean) // 4), like=scores)
    ):
        weights = None if block.weights is None else block.weights[span]
        tile = features(scores[span])
        if (moments := moments_of(tile, weights, FLOAT64)) is None:
            continue
        if weights is not None:
            tile *= beside(tile, weights[:, None])
        rows = Centred.of(block.values[span], mean, None, np.float64)
        part = moments, to_host(rows.transposed_times(tile).T)
        total = part if total is None else add_pairs(total, part)
    return total
