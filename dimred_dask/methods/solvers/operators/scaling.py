"""Tiles of Z, the centred and scaled matrix, and the sample that both of its operators draw."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset
from dimred_dask.engine.execute.device import may_use_float32
from dimred_dask.engine.passes.sampling import from_some_blocks
from dimred_dask.methods.solvers.operators.base import SAMPLE_BYTES, SAMPLE_PARTS, Operator
from dimred_dask.methods.solvers.problem import Axes, Columns, Problem, needed_factors
from dimred_dask.numerics.blocks.arrays import Array, beside, is_sparse
from dimred_dask.numerics.blocks.tiles import spans, sparse_tile_rows, tile_rows
from dimred_dask.numerics.summaries.centring import Centred
from dimred_dask.numerics.summaries.moments import Moments
from dimred_dask.numerics.summaries.precision import fits_float32, tolerance
from dimred_dask.numerics.summaries.products import FLOAT32, FLOAT64

_SAMPLE_ROWS, _ROWS_FOR_ONE_SAMPLED = 1 << 14, 12


@dataclass(frozen=True)
class Scaling:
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
    def rough(cls, moments: Moments, problem: Problem, columns: Any = slice(None)) -> Self:
        """From the moments of some rows or `columns`, with no thought for rounding."""
        squares, mean, factors = moments.squares, moments.mean, np.ones(len(moments.mean))
        if problem.standardize:
            factors = (
                max(moments.weight - 1, 1e-6) / np.where(squares > 0, squares, np.inf)
            ) ** 0.5
        if problem.feature_weights is not None:
            factors = factors * problem.feature_weights[columns]
        small = bool(moments.weight * (mean @ mean) <= 4 * squares.sum())
        return cls(mean, needed_factors(factors), small)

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


class LinearOperator(Operator[Axes]):
    """ZᵀZ or ZZᵀ."""

    columns: Columns

    def adopt_columns(self, data: Dataset, problem: Problem, moments: Moments | None) -> None:
        self.problem, self.columns = problem, problem.columns(moments)
        self.scaling, self.tolerance = Scaling.of(self.columns), tolerance(data.dtype)
        narrow = may_use_float32(data) and data.density is None
        self.precision = FLOAT32 if narrow and fits_float32(self.columns.squares) else FLOAT64

    def wanted(self, values: np.ndarray) -> int:
        return self.problem.count(values, self.columns)

    def noise(self, largest: float) -> float:
        return self.problem.least_noise(self.columns, largest)


def first_dtype(data: Dataset) -> np.dtype:
    """Of the first pass's products, which are made before the columns' sizes are known."""
    narrow = may_use_float32(data) and data.density is None
    return np.dtype(np.float32 if narrow else np.float64)


def sample_rows(data: Dataset) -> int:
    """Along the longer side. Its dozen products then cost about as much as one pass."""
    wanted = min(_SAMPLE_ROWS, max(data.shape) // _ROWS_FOR_ONE_SAMPLED)
    return int(max(1, min(wanted, SAMPLE_BYTES // _bytes_of_a_line(data))))


def sample_bytes(data: Dataset) -> int:
    return int(sample_rows(data) * _bytes_of_a_line(data))


def sampled(data: Dataset, rows: int, seed: int, each: Callable[[Block], Any]) -> list[Any]:
    """`each` of a few blocks' share of `rows`, in at least `SAMPLE_PARTS` parts."""
    parts = from_some_blocks(data, rows, seed, partial(_in_parts, each, rows))
    return [part for some in parts for part in some if part is not None]


def _in_parts(each: Callable[[Block], Any], rows: int, block: Block) -> list[Any]:
    count = block.values.shape[0]
    parts = np.arange(count) % max(1, round(SAMPLE_PARTS * count / rows))
    return [each(block.where(parts == part)) for part in np.unique(parts)]


def _bytes_of_a_line(data: Dataset) -> float:
    cell = data.dtype.itemsize if data.density is None else 12 * data.density
    return max(1.0, min(data.shape) * cell)
