"""ZᵀZ, read by rows. Its eigenvectors are the axes."""

from dataclasses import replace
from functools import partial
from functools import reduce as fold
from operator import add

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset, Stage
from dimred_dask.engine.execute.device import to_device
from dimred_dask.engine.execute.reduce import add_pairs, reduce
from dimred_dask.methods.checking import Checking
from dimred_dask.methods.solvers.operators.base import start_from
from dimred_dask.methods.solvers.operators.scaling import (
    LinearOperator,
    Scaling,
    first_dtype,
    sample_rows,
    sampled,
)
from dimred_dask.methods.solvers.problem import Axes, Problem
from dimred_dask.numerics.blocks.arrays import Array, beside, score_dtype, to_host
from dimred_dask.numerics.linalg.corrections import Corrected, SampleScatter
from dimred_dask.numerics.linalg.eigen import straightener
from dimred_dask.numerics.summaries.moments import DIAGONAL, Moments, moments_of
from dimred_dask.numerics.summaries.products import work_dtype

_Part = tuple[Moments, Array, np.ndarray | None]


class CovarianceOperator(LinearOperator):
    def __init__(self, data: Dataset, problem: Problem, drawn: np.ndarray) -> None:
        self.data, self.size, dtype = data.unchecked()[0], data.shape[1], first_dtype(data)
        parts = sampled(data, sample_rows(data), problem.seed, _sampled_part)
        with np.errstate(all="ignore"):
            nothing = Scaling(np.zeros(self.size), None, True)
            guess = Scaling.rough(fold(add, (p[0] for p in parts)), problem) if parts else nothing
        products = [partial(row_product, guess, dtype, to_device(p[1]), p[2]) for p in parts]
        weights = np.array([part[0].weight for part in parts])
        sample = SampleScatter(products, weights, weights.sum())
        start = start_from(sample, drawn).astype(dtype)
        each = partial(_first_look, guess, start)
        moments, product = reduce(data, each, add_pairs, title="krylov (means)") or (None, start)
        self.adopt_columns(data, problem, moments)
        self.start, self.corrected = product, None
        if parts and dtype == work_dtype(self.precision):
            sample = replace(sample, whole_weight=self.columns.moments.weight)
            self._correct(sample, guess, start.astype(float), product)

    def _correct(
        self, sample: SampleScatter, guess: Scaling, start: np.ndarray, product: np.ndarray
    ) -> None:
        """The first product had the sample's means and scales. If they were close, mend it."""
        columns, live = self.columns, self.columns.squares > 0
        guessed = 1.0 if guess.factors is None else guess.factors
        ratios = np.divide(guessed, columns.factors, where=live, out=np.ones(self.size))
        apart, weight = (columns.moments.mean - guess.mean) * columns.factors, sample.whole_weight
        is_close = np.abs(ratios - 1).max() < 0.5 and weight * apart @ apart < columns.squares.sum()
        if is_close and np.isfinite(product).all():
            vectors = start * ratios[:, None]
            self.start = product / ratios[:, None] - weight * np.outer(apart, apart @ vectors)
            turn = straightener(vectors)
            self.corrected = Corrected(sample, vectors @ turn, self.start @ turn)

    def multiply(self, vectors: np.ndarray, precision: str) -> np.ndarray:
        each = partial(_block_product, self.scaling, vectors.astype(work_dtype(precision)))
        return reduce(self.data, each, title=f"krylov ({precision})")

    def answer(self, values: np.ndarray, vectors: np.ndarray, precision: str) -> Axes:
        return Axes(self.columns, values, np.where(self.columns.squares[:, None] > 0, vectors, 0))

    def checked(
        self, values: np.ndarray, block: np.ndarray, checking: Checking[Axes]
    ) -> tuple[Axes, np.ndarray]:
        axes, count = self.answer(values, block[:, : len(values)], self.precision), len(values)
        vectors = np.c_[axes.vectors, block[:, count:]].astype(work_dtype(self.precision))
        each = partial(_scored, self.scaling, vectors, count)
        scores = self.data.mapped(Stage(each, count, score_dtype(self.data.dtype)))
        return axes, checking(axes, scores)


def row_product(
    scaling: Scaling,
    dtype: np.dtype,
    values: Array,
    weights: np.ndarray | None,
    vectors: np.ndarray,
    kept: np.ndarray | None = None,
) -> np.ndarray:
    """These rows' part of ZᵀZ·vectors. The first columns of Z·vectors are put in `kept`."""
    total, vectors = np.zeros(vectors.shape[::-1]), vectors.astype(dtype, copy=False)
    for span in scaling.spans(values, dtype):
        tile = scaling.tile(values[span], dtype)
        scores = tile.times(vectors)
        if kept is not None:
            kept[span] = to_host(scores[:, : kept.shape[1]])
        if weights is not None:
            scores *= beside(scores, weights[span, None])
        total += to_host(tile.transposed_times(scores)).T
    return total.T


def _block_product(scaling: Scaling, vectors: np.ndarray, block: Block) -> np.ndarray:
    return row_product(scaling, vectors.dtype, block.values, block.weights, vectors)


def _scored(scaling: Scaling, vectors: np.ndarray, count: int, block: Block) -> Block:
    scores = np.empty((block.values.shape[0], count), score_dtype(block.values.dtype))
    products = row_product(scaling, vectors.dtype, block.values, block.weights, vectors, scores)
    return replace(block, values=scores, products=products)


def _sampled_part(block: Block) -> _Part | None:
    moments = moments_of(block.values, block.weights, DIAGONAL)
    return (moments.on_host(), to_host(block.values), block.weights) if moments else None


def _first_look(
    guess: Scaling, start: np.ndarray, block: Block
) -> tuple[Moments, np.ndarray] | None:
    if (moments := moments_of(block.values, block.weights, DIAGONAL)) is None:
        return None
    with np.errstate(all="ignore"):
        return moments.on_host(), _block_product(guess, start, block)
