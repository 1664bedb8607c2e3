"""The centred, scaled and weighted matrix Z as an operator, read by rows or by columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from dimred_dask.engine.columns import by_columns
from dimred_dask.engine.dataset import Block, Dataset, first_non_finite, non_finite_error
from dimred_dask.engine.device import on_device
from dimred_dask.engine.verbs import add_pairs, reduce
from dimred_dask.methods.solvers.covariance import summed
from dimred_dask.methods.solvers.problem import Axes, Columns, Problem, needed_factors
from dimred_dask.numerics.arrays import Array, beside, is_sparse, spans, tile_rows, to_host
from dimred_dask.numerics.centring import Centred
from dimred_dask.numerics.moments import DIAGONAL, Moments, moments_of
from dimred_dask.numerics.products import add_products, sum_products, work_dtype


class Rows:
    """ZᵀZ, whose eigenvectors are the axes."""

    def __init__(self, data: Dataset, problem: Problem) -> None:
        self.data, self.size = data, data.shape[1]
        self.columns = problem.columns(summed(data, DIAGONAL))

    def multiply(self, vectors: np.ndarray, rung: str) -> np.ndarray:
        dtype = work_dtype(rung)
        scaling = self.columns.moments.mean, needed_factors(self.columns.factors), dtype
        each = partial(_row_product, *scaling, vectors.astype(dtype))
        return reduce(self.data, each, title=f"krylov ({rung})")

    def axes(self, values: np.ndarray, vectors: np.ndarray, rung: str) -> Axes:
        return Axes(self.columns, values, vectors)


def _row_product(
    mean: np.ndarray, factors: np.ndarray | None, dtype: np.dtype, vectors: np.ndarray, block: Block
) -> Array:
    rows, width = block.values.shape
    total = beside(block.values, np.zeros(vectors.shape))
    step = max(1, rows) if is_sparse(block.values) else tile_rows(width, like=block.values)
    for span in spans(rows, step):
        tile = Centred.of(block.values[span], mean, factors, dtype)
        scores = tile.times(vectors)
        if block.weights is not None:
            scores *= beside(scores, block.weights[span, None])
        total += tile.transposed_times(scores)
    return to_host(total)


class Features:
    """ZZᵀ, which is the smaller for wide data. One more pass turns its eigenvectors into axes."""

    def __init__(self, data: Dataset, problem: Problem) -> None:
        view, self.in_use, weights = by_columns(data)
        self.view = on_device(view)
        self.size = data.shape[0]
        self.roots = np.ones(self.size) if weights is None else np.sqrt(weights)
        parts = reduce(self.view, partial(_column_moments, data, weights), title="column means")
        self.columns: Columns = problem.columns(_side_by_side(parts) if parts else None)
        self.tiles = _ColumnTiles(self.columns.moments.mean, needed_factors(self.columns.factors))

    def multiply(self, vectors: np.ndarray, rung: str) -> np.ndarray:
        each = partial(self.tiles.through, vectors * self.roots[:, None], rung, False)
        _, product = reduce(self.view, each, add_pairs, title=f"krylov ({rung})")
        return product * self.roots[:, None]

    def gram(self, rung: str) -> np.ndarray:
        each, merge = partial(self.tiles.gram, self.roots, rung), partial(add_products, rung=rung)
        return to_host(reduce(self.view, each, merge, title=f"gram matrix ({rung})"))

    def axes(self, values: np.ndarray, vectors: np.ndarray, rung: str) -> Axes:
        each = partial(self.tiles.through, vectors * self.roots[:, None], rung, True)
        parts, scores = reduce(self.view, each, add_pairs, title="components")
        axes = np.concatenate(parts)
        lengths = np.sqrt(np.einsum("ij,ij->j", axes, axes, dtype=np.float64))
        lengths[lengths == 0] = 1
        axes /= lengths.astype(axes.dtype)
        scores[~self.in_use] = np.nan
        return Axes(self.columns, values, axes, scores / lengths)


@dataclass(frozen=True)
class _ColumnTiles:
    """What a task does with a block of the transposed view."""

    mean: np.ndarray
    factors: np.ndarray | None

    def through(
        self, vectors: np.ndarray, rung: str, keep: bool, block: Block
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Zᵀ·vectors if it is to be kept, and Z·Zᵀ·vectors."""
        kept, total = [], np.zeros(vectors.shape)
        vectors = vectors.astype(work_dtype(rung))
        for tile in self._tiles(block, rung, whole=is_sparse(block.values)):
            loadings = tile.transposed_times(vectors)
            total += to_host(tile.times(loadings))
            kept += [to_host(loadings)] * keep
        return kept, total

    def gram(self, roots: np.ndarray, rung: str, block: Block) -> Array:
        roots = beside(block.values, roots[:, None], work_dtype(rung))
        tiles = ((tile.explicit() * roots).T for tile in self._tiles(block, rung, whole=False))
        return sum_products(tiles, rung)

    def _tiles(self, block: Block, rung: str, whole: bool) -> Iterator[Centred]:
        features, rows = block.values.shape
        for span in spans(features, features if whole else tile_rows(rows, like=block.values)):
            numbers = block.rows[span]
            factors = None if self.factors is None else self.factors[numbers]
            yield Centred.of(
                _turned(block.values[span]), self.mean[numbers], factors, work_dtype(rung)
            )


def _turned(values: Array) -> Array:
    return values.T.tocsr() if is_sparse(values) else values.T


def _column_moments(
    data: Dataset, weights: np.ndarray | None, block: Block
) -> list[Moments] | None:
    values = _turned(block.values)
    if (found := first_non_finite(values)) is not None:
        place, column = data.matrix.locate(found[0]), block.span.start + found[1]
        raise non_finite_error(place, column, data.names, float(values[found]))
    moments = moments_of(values, weights, DIAGONAL)
    return moments and [moments.on_host()]


def _side_by_side(parts: list[Moments]) -> Moments:
    origin, offset, squares = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("origin", "offset", "products")
    )
    return Moments(parts[0].weight, origin, offset, squares, DIAGONAL)
