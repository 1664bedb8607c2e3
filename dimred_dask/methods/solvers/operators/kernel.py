"""The scatter of the Nyström features. The kernel is evaluated again in each pass."""

from dataclasses import replace
from functools import partial

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset, Stage
from dimred_dask.engine.execute.device import may_use_float32, to_device, turn_at
from dimred_dask.engine.execute.reduce import add_pairs, reduce
from dimred_dask.engine.passes.sampling import Sample
from dimred_dask.methods.checking import Checking
from dimred_dask.methods.solvers.operators.base import (
    SAMPLE_BYTES,
    SAMPLE_PARTS,
    Operator,
    start_from,
)
from dimred_dask.methods.solvers.operators.covariance import row_product
from dimred_dask.methods.solvers.operators.scaling import Scaling
from dimred_dask.numerics.blocks.arrays import Array, beside, score_dtype, to_host
from dimred_dask.numerics.blocks.tiles import spans, tile_rows
from dimred_dask.numerics.kernel.kernels import KernelFeatures
from dimred_dask.numerics.kernel.nystrom import KernelAxes, noise_floor
from dimred_dask.numerics.linalg.corrections import Corrected, SampleScatter
from dimred_dask.numerics.summaries.precision import is_double
from dimred_dask.numerics.summaries.products import FLOAT32, FLOAT64, work_dtype

_PILOT_ROWS = 512
_AGREEMENT = 1e-4


class KernelOperator(Operator[KernelAxes]):
    def __init__(
        self,
        data: Dataset,
        features: KernelFeatures,
        whitener: Array,
        drawn: Sample,
        random: np.ndarray,
        count: int,
        missed: float,
    ) -> None:
        """`missed` is what the landmarks miss of the sum of k(x, x)."""
        self.data, self.features, self.whitener = data, features, to_host(whitener)
        self.size, self.count, self.weight = whitener.shape[1], count, drawn.columns.weight
        self.tolerance = 1e-6 if is_double(data.dtype) else 1e-4
        self.precision = FLOAT32 if may_use_float32(data) else FLOAT64
        sample = self._sample(drawn)
        start = start_from(sample, random)
        if self.precision == FLOAT32 and not self._float32_agrees(drawn, start[:, :count]):
            del sample
            self.precision = FLOAT64
            start = start_from(sample := self._sample(drawn), random)
        each = partial(_first_look, features, *self._columns(start, self.precision))
        sums, self.trace = reduce(data, each, add_pairs, title=f"krylov ({self.precision})")
        self.mean, self.start = self._finished(sums)
        self.corrected, self.covered = Corrected(sample, start, self.start), self.trace - missed

    def wanted(self, values: np.ndarray) -> int:
        return self.count

    def noise(self, largest: float) -> float:
        return noise_floor(largest, self.trace)

    def multiply(self, vectors: np.ndarray, precision: str) -> np.ndarray:
        each = partial(_block_sums, self.features, *self._columns(vectors, precision))
        self.mean, product = self._finished(reduce(self.data, each, title=f"krylov ({precision})"))
        return product

    def answer(self, values: np.ndarray, vectors: np.ndarray, precision: str) -> KernelAxes:
        mean = self.mean @ self.whitener
        captured = max(self.covered - self.weight * (mean @ mean), values.sum())
        coefficients, of_mean = self.whitener @ vectors, self.whitener @ mean
        return KernelAxes(values, coefficients, mean @ vectors, of_mean, mean @ mean, captured)

    def checked(
        self, values: np.ndarray, block: np.ndarray, checking: Checking[KernelAxes]
    ) -> tuple[KernelAxes, np.ndarray]:
        axes, count = self.answer(values, block[:, : len(values)], self.precision), len(values)
        each = partial(_scored, self.features, *self._columns(block, self.precision), count)
        scores = self.data.mapped(Stage(each, count, score_dtype(self.data.dtype)))
        return axes, self._finished(checking(axes, scores))[1]

    def _sample(self, drawn: Sample) -> SampleScatter:
        """Also sets `mean` to the sample's."""
        dtype, landmarks = work_dtype(self.precision), len(self.whitener)
        room = sample_bytes(self.data, len(drawn.rows), landmarks)
        rows = min(len(drawn.rows), room // (dtype.itemsize * landmarks))
        weights = np.ones(rows) if drawn.weights is None else drawn.weights[:rows]
        parts = list(spans(rows, min(-(-rows // SAMPLE_PARTS), tile_rows(1))))
        tiles = [self.features(to_device(drawn.values[part]), dtype) for part in parts]
        sums = (beside(t, weights[part], dtype) @ t for t, part in zip(tiles, parts, strict=True))
        self.mean = sum(to_host(one).astype(float) for one in sums) / weights.sum()
        scaling = Scaling(self.mean, None, mean_is_small=True)
        products = [
            partial(row_product, scaling, dtype, tile, weights[part])
            for tile, part in zip(tiles, parts, strict=True)
        ]
        totals = np.array([weights[part].sum() for part in parts])
        return SampleScatter(products, totals, self.weight, self.whitener)

    def _float32_agrees(self, drawn: Sample, vectors: np.ndarray) -> bool:
        """Try both precisions on a few rows. The conditioning of K_mm does not predict this."""
        rows, found = drawn.values[-_PILOT_ROWS:], []
        for precision in (FLOAT32, FLOAT64):
            scores = np.empty((rows.shape[0], self.count))
            with np.errstate(all="ignore"):
                sums = _sums(self.features, *self._columns(vectors, precision), rows, None, scores)
                mean, product = self._finished(sums)
            found.append((scores, product, mean @ self.whitener))
        scores, product, mean = (narrow - wide for narrow, wide in zip(*found, strict=True))
        deviations = found[1][0].std(axis=0)
        errors = np.r_[
            np.abs(scores).max(axis=0) / np.maximum(deviations, 1e-300),
            np.linalg.norm(product, axis=0) / np.maximum(len(scores) * deviations**2, 1e-300),
            np.linalg.norm(mean) / max(deviations[0], 1e-300),
        ]
        return bool((errors <= _AGREEMENT).all())

    def _columns(self, vectors: np.ndarray, precision: str) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients and offsets of these scores, and of a last one that is always 1."""
        coefficients = np.pad(self.whitener @ vectors, ((0, 0), (0, 1)))
        coefficients = coefficients.astype(work_dtype(precision))
        return coefficients, np.append(self.mean @ coefficients[:, :-1], -1)

    def _finished(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The kernel's mean, and the product."""
        mean = sums[-1, :-1] / sums[-1, -1]
        return mean, self.whitener.T @ (sums[:-1, :-1] - np.outer(sums[:-1, -1], mean)).T


def block_size(count: int, landmarks: int) -> int:
    """Spare vectors make up for the smaller sample that many landmarks leave room for."""
    wanted = max(2 * count + 8, 32) + 16 * (landmarks > 2048)
    return -(-wanted // 16) * 16 - 1  # with the score that is always 1, it suits BLAS


def sample_rows(data: Dataset, landmarks: int) -> int:
    """Enough, as a rule, for one pass to correct."""
    return min(max(1 << 14, min(data.shape[0] // 32, 1 << 16)), SAMPLE_BYTES // (4 * landmarks))


def sample_bytes(data: Dataset, rows: int, landmarks: int) -> int:
    """For the kernel of the sampled rows. If float32 turns out not to do, half of them fit."""
    return min(SAMPLE_BYTES, rows * landmarks * (4 if may_use_float32(data) else 8))


def _sums(
    features: KernelFeatures,
    coefficients: np.ndarray,
    offsets: np.ndarray,
    values: Array,
    weights: np.ndarray | None,
    kept: np.ndarray | None = None,
) -> np.ndarray:
    """The weighted sums of each score times each kernel value, and last of the score alone."""
    dtype, total = coefficients.dtype, np.zeros((len(offsets), len(coefficients) + 1))
    by_score, offsets = (
        beside(values, coefficients.T.copy()),
        beside(values, offsets[:, None], dtype),
    )
    for run in spans(values.shape[0], tile_rows(values.shape[1], like=values)):
        own = None if weights is None else beside(values, weights[run], dtype)
        products: Array = 0
        scores = []
        for span, tile in features.tiles(values[run], dtype):
            scores.append(by_score @ tile.T - offsets)
            products += tile.T @ (scores[-1] if own is None else scores[-1] * own[span]).T
        found = to_host(np.concatenate(scores, axis=1)).T
        total[:, :-1] += to_host(products).T
        total[:, -1] += (np.ones(len(found)) if weights is None else weights[run]) @ found
        if kept is not None:
            kept[run] = found[:, : kept.shape[1]]
    return total


def _block_sums(
    features: KernelFeatures, coefficients: np.ndarray, offsets: np.ndarray, block: Block
) -> np.ndarray:
    return _sums(features, coefficients, offsets, block.values, block.weights)


def _first_look(
    features: KernelFeatures, coefficients: np.ndarray, offsets: np.ndarray, block: Block
) -> tuple[np.ndarray, float]:
    sums = _block_sums(features, coefficients, offsets, block)
    return sums, features.kernel.trace(block.values, block.weights)


def _scored(
    features: KernelFeatures,
    coefficients: np.ndarray,
    offsets: np.ndarray,
    count: int,
    block: Block,
) -> Block:
    scores = np.empty((block.values.shape[0], count), score_dtype(block.values.dtype))
    with turn_at(block.values):
        sums = _sums(features, coefficients, offsets, block.values, block.weights, scores)
    return replace(block, values=scores, products=sums)
