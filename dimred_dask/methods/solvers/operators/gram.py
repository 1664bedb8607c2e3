"""ZZᵀ, read by columns. It is the smaller for wide data; one more pass gives the axes."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset, non_finite_error
from dimred_dask.engine.execute.device import on_device, to_device
from dimred_dask.engine.execute.reduce import add_pairs, reduce
from dimred_dask.engine.passes.columns import by_columns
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
from dimred_dask.numerics.blocks.arrays import Array, beside, is_sparse, to_host
from dimred_dask.numerics.blocks.finite import first_non_finite
from dimred_dask.numerics.blocks.tiles import spans, tile_rows
from dimred_dask.numerics.linalg.corrections import Corrected, SampleScatter
from dimred_dask.numerics.linalg.eigen import straightener
from dimred_dask.numerics.summaries.centring import Centred
from dimred_dask.numerics.summaries.moments import DIAGONAL, Moments, moments_of
from dimred_dask.numerics.summaries.precision import EPS
from dimred_dask.numerics.summaries.products import add_products, sum_products, work_dtype


class GramOperator(LinearOperator):
    score_damping = 1.0

    def __init__(self, data: Dataset, problem: Problem, drawn: np.ndarray | None = None) -> None:
        """Without vectors `drawn`, it takes no sample and the first pass only finds the means."""
        view, self.in_use, weights = by_columns(data)
        self.view, self.size, dtype = on_device(view), data.shape[0], first_dtype(data)
        self.roots = np.ones((self.size, 1)) if weights is None else np.sqrt(weights)[:, None]
        look, start, self.corrected = (
            partial(_look, data, weights, problem),
            self.roots[:, :0],
            None,
        )
        if drawn is not None:
            parts = sampled(
                self.view, sample_rows(data), problem.seed, partial(_sampled_part, look)
            )
            products = [
                partial(_sample_product, scaling, self.roots, dtype, to_device(values))
                for scaling, values in parts
            ]
            widths = np.array([values.shape[0] for _, values in parts])
            sample = SampleScatter(products, widths, data.shape[1])
            start = start_from(sample, drawn)
        each = partial(_first_look, look, (start * self.roots).astype(dtype))
        title = "column means" if drawn is None else "krylov (means)"
        found, product = reduce(self.view, each, add_pairs, title=title) or (None, start)
        self.adopt_columns(data, problem, _side_by_side(found) if found else None)
        self.start = product * self.roots
        if start.size and dtype == work_dtype(self.precision) and np.isfinite(product).all():
            self.corrected = Corrected(sample, start, self.start)

    def multiply(self, vectors: np.ndarray, precision: str) -> np.ndarray:
        return self._through(vectors, precision, f"krylov ({precision})", keep=0)[1] * self.roots

    def gram(self, precision: str) -> np.ndarray:
        each = partial(_gram, self.scaling, self.roots, precision)
        merge = partial(add_products, precision=precision)
        return to_host(reduce(self.view, each, merge, title=f"gram matrix ({precision})"))

    def answer(self, values: np.ndarray, vectors: np.ndarray, precision: str) -> Axes:
        return self._axes(values, *self._through(vectors, precision, "components", len(values)))

    def checked(
        self, values: np.ndarray, block: np.ndarray, checking: Checking[Axes]
    ) -> tuple[Axes, np.ndarray]:
        """The scores are the product itself, so no pass is left for `checking`."""
        parts, product = self._through(block, self.precision, "components", len(values))
        return self._axes(values, parts, product[:, : len(values)].copy()), product * self.roots

    def _axes(self, values: np.ndarray, parts: list[np.ndarray], scores: np.ndarray) -> Axes:
        axes, count = np.concatenate(parts), int(np.sum(values > (8 * EPS) ** 2 * values[0]))
        parts.clear()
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
        self, vectors: np.ndarray, precision: str, title: str, keep: int
    ) -> tuple[list, np.ndarray]:
        weighted = (vectors * self.roots).astype(work_dtype(precision))
        each = partial(_block_product, self.scaling, weighted, keep)
        return reduce(self.view, each, add_pairs, title=title)


def _column_product(
    scaling: Scaling, vectors: np.ndarray, values: Array, first: int = 0, keep: int = 0
) -> tuple[list[np.ndarray], np.ndarray]:
    """`keep` columns of Zᵀ·vectors, and Z·Zᵀ·vectors. `first` is the values' place in `scaling`."""
    kept, total = [], np.zeros(vectors.shape)
    parts = scaling.spans(values, vectors.dtype)
    for tile in _column_tiles(scaling, first, values, vectors.dtype, parts):
        loadings = tile.transposed_times(vectors)
        total += to_host(tile.times(loadings))
        kept += [to_host(loadings[:, :keep])] if keep else []
    return kept, total


def _block_product(
    scaling: Scaling, vectors: np.ndarray, keep: int, block: Block
) -> tuple[list[np.ndarray], np.ndarray]:
    return _column_product(scaling, vectors, block.values, block.span.start, keep)


def _sample_product(
    scaling: Scaling, roots: np.ndarray, dtype: np.dtype, values: Array, vectors: np.ndarray
) -> np.ndarray:
    return _column_product(scaling, (vectors * roots).astype(dtype), values)[1] * roots


def _gram(scaling: Scaling, roots: np.ndarray, precision: str, block: Block) -> Array:
    values, dtype = block.values, work_dtype(precision)
    parts = spans(values.shape[0], tile_rows(values.shape[1], like=values))
    tiles = _column_tiles(scaling, block.span.start, values, dtype, parts)
    return sum_products(
        ((tile.explicit() * beside(values, roots, dtype)).T for tile in tiles), precision
    )


def _look(
    data: Dataset, weights: np.ndarray | None, problem: Problem, block: Block
) -> tuple[Moments, Scaling] | None:
    """Check a block of columns, and find their moments and scaling."""
    values = _turned(block.values)
    if (found := first_non_finite(values)) is not None:
        place, column = data.matrix.locate(found[0]), int(block.rows[found[1]])
        raise non_finite_error(place, column, data.names, float(values[found]))
    if (moments := moments_of(values, weights, DIAGONAL)) is None:
        return None
    moments = moments.on_host()
    with np.errstate(all="ignore"):
        return moments, Scaling.rough(moments, problem, block.rows)


def _sampled_part(look: partial, block: Block) -> tuple[Scaling, Array] | None:
    found = look(block)
    return found and (found[1], to_host(block.values))


def _first_look(
    look: partial, start: np.ndarray, block: Block
) -> tuple[list[Moments], np.ndarray] | None:
    if (found := look(block)) is None:
        return None
    with np.errstate(all="ignore"):
        product = _column_product(found[1], start, block.values)[1] if start.size else start
    return [found[0]], product


def _column_tiles(
    scaling: Scaling, first: int, values: Array, dtype: np.dtype, parts: Iterator[slice]
) -> Iterator[Centred]:
    for span in parts:
        yield scaling.tile(
            _turned(values[span]), dtype, slice(first + span.start, first + span.stop)
        )


def _turned(values: Array) -> Array:
    return values.T.tocsr() if is_sparse(values) else values.T


def _side_by_side(parts: list[Moments]) -> Moments:
    origin, offset, squares = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("origin", "offset", "products")
    )
    return Moments(parts[0].weight, origin, offset, squares, DIAGONAL)
