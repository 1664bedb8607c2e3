"""The way back from kernel scores to rows: a ridge regression that is fitted in one pass."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from dimred_dask.engine.dataset import Block, Dataset
from dimred_dask.engine.verbs import reduce
from dimred_dask.numerics.arrays import (
    Array,
    beside,
    by_tiles,
    score_dtype,
    spans,
    tile_rows,
    to_host,
)
from dimred_dask.numerics.centring import Centred
from dimred_dask.numerics.kernels import Kernel, KernelFeatures
from dimred_dask.numerics.moments import FLOAT64, Moments, moments_of
from dimred_dask.numerics.nystrom import whitener


@dataclass(frozen=True)
class PreImage:
    """Rows as a linear function of the scores plus RBF bumps at the landmarks' scores."""

    kernel: Kernel
    anchors: np.ndarray
    coefficients: np.ndarray | None = None
    intercept: np.ndarray | None = None

    def __call__(self, scores: Array) -> Array:
        features = self.features()

        def tile(part: Array) -> Array:
            rows = features(part) @ beside(part, self.coefficients) + beside(part, self.intercept)
            return rows.astype(score_dtype(scores.dtype), copy=False)

        return by_tiles(tile, scores, tile_rows(max(len(self.anchors), np.size(self.intercept))))

    def features(self) -> Callable[..., Array]:
        return partial(_features, KernelFeatures(self.kernel, self.anchors))


def fit_preimage(
    data: Dataset,
    project: Callable[[Array], Array],
    anchors: np.ndarray,
    variance: np.ndarray,
    mean: np.ndarray,
    alpha: float,
) -> PreImage:
    """`variance` is the scores' and `mean` the rows'. `alpha` penalises the bumps alone."""
    count = len(variance)
    kernel = Kernel("rbf", float(0.5 / variance.sum()), 1, 0.0, np.zeros(count), np.ones(count))
    blank = PreImage(kernel, anchors.astype(np.float64))
    each = partial(_summarise, project, blank.features(), mean)
    moments, cross = reduce(data, each, _add, title="pre-images")
    moments = moments.on_host()
    # In this basis the bumps' penalty is their squared length, and the scores have unit variance.
    bumps = whitener(KernelFeatures(kernel, blank.anchors)(blank.anchors))
    basis = np.zeros((len(anchors) + count, bumps.shape[1] + count))
    basis[:-count, :-count], basis[-count:, -count:] = bumps, np.diag(variance**-0.5)
    normal = basis.T @ moments.products @ basis
    normal += np.diag(np.repeat([alpha, 0], [bumps.shape[1], count]) + 1e-12 * moments.weight)
    coefficients = basis @ np.linalg.solve(normal, basis.T @ to_host(cross))
    return replace(blank, coefficients=coefficients, intercept=mean - moments.mean @ coefficients)


def _features(bumps: KernelFeatures, scores: Array, dtype: DTypeLike = np.float64) -> Array:
    return np.concatenate([bumps(scores, dtype), scores.astype(dtype)], axis=1)


def _summarise(
    project: Callable[[Array], Array],
    features: Callable[..., Array],
    mean: np.ndarray,
    block: Block,
) -> tuple[Moments, Array] | None:
    total = None
    scores = project(block.values)
    for span in spans(len(scores), tile_rows(max(1024, len(mean) // 4), like=scores)):
        weights = None if block.weights is None else block.weights[span]
        tile = features(scores[span])
        if (moments := moments_of(tile, weights, FLOAT64)) is None:
            continue
        if weights is not None:
            tile *= beside(tile, weights[:, None])
        part = (
            moments,
            Centred.of(block.values[span], mean, None, np.float64).transposed_times(tile).T,
        )
        total = part if total is None else _add(total, part)
    return total


def _add(left: tuple[Moments, Array], right: tuple[Moments, Array]) -> tuple[Moments, Array]:
    return left[0] + right[0], left[1] + right[1]
