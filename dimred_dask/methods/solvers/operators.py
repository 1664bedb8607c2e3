"""The centred, scaled and weighted matrix Z as an operator, read by rows or by columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset, non_finite_error
from dimred_dask.engine.execute.device import on_device
from dimred_dask.engine.execute.reduce import add_pairs, reduce
from dimred_dask.engine.passes.columns import by_columns
from dimred_dask.methods.solvers.problem import Axes, Columns, Problem, needed_factors
from dimred_dask.numerics.blocks.arrays import Array, beside, is_sparse, to_host
from dimred_dask.numerics.blocks.finite import first_non_finite
from dimred_dask.numerics.blocks.tiles import spans, sparse_tile_rows, tile_rows
from dimred_dask.numerics.linalg.eigen import straightener
from dimred_dask.numerics.summaries.centring import Centred
from dimred_dask.numerics.summaries.moments import DIAGONAL, Moments, moments_of
from dimred_dask.numerics.summaries.precision import EPS, is_double
from dimred_dask.numerics.summaries.products import add_products, sum_products, work_dtype


@dataclass(frozen=True)
class _Scaling:
    """What a task needs to turn stored values into tiles of Z, row weights aside."""

    mean: np.ndarray
    factors: np.ndarray | None
    mean_is_small: bool
    remainder: np.ndarray | None = None
    """The digits of the mean that float64 drops, which could pass for a component."""

    @classmethod
    def of(cls, columns: Columns) -> Self:
        small = bool(columns.mean_squares.sum() <= 4 * columns.squares.sum())
        moments = columns.moments
        remainder = (moments.origin - moments.mean + moments.offset) * columns.factors
        return cls(moments.mean, needed_factors(columns.factors), small, remainder)

    @classmethod
    def rough(cls, moments: Moments, standardize: bool) -> Self:
        """From one block's own moments, which is good enough for a starting point."""
        squares, mean = moments.squares, moments.mean
        factors = np.where(squares > 0, squares, np.inf) ** -0.5 if standardize else None
        return cls(mean, factors, bool(moments.weight * (mean @ mean) <= 4 * squares.sum()))

    def spans(self, values: Array, dtype: np.dtype) -> Iterator[slice]:
        """Tiles of rows, which are deep if they need no copy."""
        rows, width = values.shape
        if is_sparse(values):
            return spans(rows, sparse_tile_rows(values))
        as_stored = self.mean_is_small and self.factors is None and values.dtype == dtype
        return spans(rows, tile_rows(1 if as_stored else width, like=values))

    def tile(self, values: Array, dtype: np.dtype, columns: slice = slice(None)) -> Centred:
        factors = None if self.factors is None else self.factors[columns]
        tile = Centred.of(values, self.mean[columns], factors, dtype, self.mean_is_small)
        if self.remainder is None:
            return tile
        remainder = beside(tile.residual, self.remainder[columns], tile.residual.dtype)
        return Centred(tile.values, tile.residual + remainder)


class CovarianceOperator:
    """ZᵀZ, whose eigenvectors are the axes.

    The pass that finds the means also multiplies `start`, roughly, into `self.start`.
    """

    score_damping = 0.5
    """An error along a lesser eigenvector reaches the scores times the values' ratio to this."""

    def __init__(self, data: Dataset, problem: Problem, start: np.ndarray) -> None:
        self.data, self.size = data.unchecked()[0], data.shape[1]  # this first pass checks it
        each = partial(_first_look_at_rows, problem.standardize, _narrowed(start, data))
        moments, product = reduce(data, each, add_pairs, title="column means") or (None, start)
        self.columns, self.start = problem.columns(moments), product.T

    def multiply(self, vectors: np.ndarray, precision: str) -> np.ndarray:
        each = partial(
            _row_product, _Scaling.of(self.columns), vectors.astype(work_dtype(precision))
        )
        return reduce(self.data, each, title=f"krylov ({precision})").T

    def axes(self, values: np.ndarray, vectors: np.ndarray, precision: str) -> Axes:
        vectors[self.columns.squares == 0] = 0
        return Axes(self.columns, values, vectors)


def _row_product(scaling: _Scaling, vectors: np.ndarray, block: Block) -> np.ndarray:
    """The block's part of ZᵀZ·vectors, transposed."""
    total = np.zeros(vectors.shape[::-1])
    for span in scaling.spans(block.values, vectors.dtype):
        tile = scaling.tile(block.values[span], vectors.dtype)
        scores = tile.times(vectors)
        if block.weights is not None:
            scores *= beside(scores, block.weights[span, None])
        total += to_host(tile.transposed_times(scores)).T
    return total


def _first_look_at_rows(
    standardize: bool, start: np.ndarray, block: Block
) -> tuple[Moments, np.ndarray] | None:
    if (moments := moments_of(block.values, block.weights, DIAGONAL)) is None:
        return None
    moments = moments.on_host()
    with np.errstate(all="ignore"):
        return moments, _row_product(_Scaling.rough(moments, standardize), start, block)


class GramOperator:
    """ZZᵀ, which is the smaller for wide data. One more pass turns its eigenvectors into axes."""

    score_damping = 1.0

    def __init__(self, data: Dataset, problem: Problem, start: np.ndarray | None = None) -> None:
        view, self.in_use, weights = by_columns(data)
        self.view, self.size = on_device(view), data.shape[0]
        self.roots = np.ones((self.size, 1)) if weights is None else np.sqrt(weights)[:, None]
        start = np.empty((self.size, 0)) if start is None else start * self.roots
        each = partial(
            _first_look_at_columns, data, weights, problem.standardize, _narrowed(start, data)
        )
        parts, start = reduce(self.view, each, add_pairs, title="column means") or (None, start)
        self.columns = problem.columns(_side_by_side(parts) if parts else None)
        self.scaling, self.start = _Scaling.of(self.columns), start * self.roots

    def multiply(self, vectors: np.ndarray, precision: str) -> np.ndarray:
        return (
            self._through(vectors, precision, f"krylov ({precision})", keep=False)[1] * self.roots
        )

    def gram(self, precision: str) -> np.ndarray:
        each, merge = (
            partial(_gram, self.scaling, self.roots, precision),
            partial(add_products, precision=precision),
        )
        return to_host(reduce(self.view, each, merge, title=f"gram matrix ({precision})"))

    def axes(self, values: np.ndarray, vectors: np.ndarray, precision: str) -> Axes:
        parts, scores = self._through(vectors, precision, "components", keep=True)
        axes, count = np.concatenate(parts), int(np.sum(values > (8 * EPS) ** 2 * values[0]))
        del parts
        # An eigenvector's rounding grows along the axes that vary more, so those are taken out.
        sizes = np.sqrt(values[:count])
        axes[:, :count] /= sizes.astype(axes.dtype)
        turn = straightener(axes[:, :count])
        narrow = turn.astype(axes.dtype)
        for span in spans(len(axes), tile_rows(count)):
            axes[span, :count] = axes[span, :count] @ narrow
        scores[:, :count] = scores[:, :count] / sizes @ turn
        scores[~self.in_use] = np.nan
        return Axes(self.columns, values, axes, scores)

    def _through(
        self, vectors: np.ndarray, precision: str, title: str, keep: bool
    ) -> tuple[list, np.ndarray]:
        weighted = (vectors * self.roots).astype(work_dtype(precision))
        return reduce(
            self.view,
            partial(_column_product, self.scaling, weighted, keep),
            add_pairs,
            title=title,
        )


def _column_product(
    scaling: _Scaling, vectors: np.ndarray, keep: bool, block: Block, first: int | None = None
) -> tuple[list[np.ndarray], np.ndarray]:
    """Zᵀ·vectors if it is kept, and Z·Zᵀ·vectors. `first` is the block's place in `scaling`."""
    kept, total = [], np.zeros(vectors.shape)
    first = block.span.start if first is None else first
    for tile in _column_tiles(
        scaling, first, block.values, vectors.dtype, scaling.spans(block.values, vectors.dtype)
    ):
        loadings = tile.transposed_times(vectors)
        total += to_host(tile.times(loadings))
        kept += [to_host(loadings)] if keep else []
    return kept, total


def _gram(scaling: _Scaling, roots: np.ndarray, precision: str, block: Block) -> Array:
    values, dtype = block.values, work_dtype(precision)
    parts = spans(values.shape[0], tile_rows(values.shape[1], like=values))
    tiles = _column_tiles(scaling, block.span.start, values, dtype, parts)
    return sum_products(
        ((tile.explicit() * beside(values, roots, dtype)).T for tile in tiles), precision
    )


def _first_look_at_columns(
    data: Dataset, weights: np.ndarray | None, standardize: bool, start: np.ndarray, block: Block
) -> tuple[list[Moments], np.ndarray] | None:
    values = _turned(block.values)
    if (found := first_non_finite(values)) is not None:
        place, column = data.matrix.locate(found[0]), block.span.start + found[1]
        raise non_finite_error(place, column, data.names, float(values[found]))
    if (moments := moments_of(values, weights, DIAGONAL)) is None:
        return None
    moments = moments.on_host()
    if not start.size:
        return [moments], start
    with np.errstate(all="ignore"):
        scaling = _Scaling.rough(moments, standardize)
        return [moments], _column_product(scaling, start, False, block, first=0)[1]


def _column_tiles(
    scaling: _Scaling, first: int, values: Array, dtype: np.dtype, parts: Iterator[slice]
) -> Iterator[Centred]:
    for span in parts:
        yield scaling.tile(
            _turned(values[span]), dtype, slice(first + span.start, first + span.stop)
        )


def _turned(values: Array) -> Array:
    return values.T.tocsr() if is_sparse(values) else values.T


def _narrowed(start: np.ndarray, data: Dataset) -> np.ndarray:
    return start if is_double(data.dtype) else start.astype(np.float32)


def _side_by_side(parts: list[Moments]) -> Moments:
    origin, offset, squares = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("origin", "offset", "products")
    )
    return Moments(parts[0].weight, origin, offset, squares, DIAGONAL)
