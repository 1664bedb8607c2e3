"""Tall data: one pass sums the scatter, in the cheapest precision that meets the error bound."""

from dataclasses import replace
from functools import partial

import numpy as np

from dimred_dask.engine.data.dataset import Block, Check, Dataset, no_check
from dimred_dask.engine.execute.device import may_use_float32, to_device
from dimred_dask.engine.execute.reduce import first_block, reduce
from dimred_dask.engine.runtime import Footprint
from dimred_dask.methods.solvers.problem import Axes, Problem
from dimred_dask.numerics.blocks.arrays import to_host
from dimred_dask.numerics.blocks.tiles import tile_rows
from dimred_dask.numerics.linalg.eigen import top_eigenpairs
from dimred_dask.numerics.summaries.moments import (
    DENSE_IS_FASTER,
    FLOAT32,
    FLOAT64,
    QR,
    Moments,
    combined,
    moments_of,
)
from dimred_dask.numerics.summaries.precision import precision_needed, residual_for, suffices

_PILOT_ROWS = 2048
_ROUGH_RESIDUAL = 0.05
_WORTH_A_PILOT = 1e9  # multiply-adds; below this, float64 is done before a pilot would be
_CELL_COST = 100  # of converting and centring one, in the same unit


def footprint(data: Dataset, problem: Problem) -> Footprint:
    return scatter_footprint(data.shape[1], data.block_rows, problem.most)


def scatter_footprint(width: int, block_rows: int, count: int) -> Footprint:
    """For a pass that sums a scatter of `width` columns, and then finds `count` of its axes."""
    square = 8 * width**2
    tile = 8 * width * min(block_rows, tile_rows(width, max(1 << 22, 1024 * width)))
    return Footprint(
        task=square + 2 * tile, summary=square, solve=square * (2 if 4 * count < width else 5)
    )


def solve(data: Dataset, problem: Problem) -> Axes:
    return escalate(data, problem, _first_precision(data, problem))


def escalate(
    data: Dataset, problem: Problem, precision: str, earlier: Moments | None = None
) -> Axes:
    """Sum the scatter in `precision`, and again in a higher one if the answer needs that."""
    while True:
        moments = summed(data, precision)
        if earlier is not None:
            moments = combined([earlier, moments] if moments else [earlier], precision)
        axes = axes_of(moments, problem)
        needed = precision_for(axes, problem)
        if suffices(precision, needed) or suffices(axes.columns.moments.precision, needed):
            return axes
        precision = FLOAT64 if precision == FLOAT32 else QR


def axes_of_parts(parts: list[Moments], problem: Problem) -> Axes:
    """Parts that lie far apart are joined as factors, so that the distance costs no digits."""
    axes = axes_of(combined(parts, QR if QR in {p.precision for p in parts} else FLOAT64), problem)
    if suffices(axes.columns.moments.precision, precision_for(axes, problem)):
        return axes
    return axes_of(combined(parts, QR), problem)


def summed(data: Dataset, precision: str) -> Moments | None:
    # NaN shows in the sums, unless its row has no weight.
    data, check = data.unchecked() if data.weights is None else (data, no_check)
    each = partial(_summarise, precision, check)
    moments = reduce(data.for_light_work(), each, title=f"covariance ({precision})")
    return moments and moments.on_host()


def axes_of(moments: Moments | None, problem: Problem, roughly: bool = False) -> Axes:
    columns = problem.columns(moments)
    moments, live = columns.moments, np.flatnonzero(columns.squares)
    factors = columns.factors[live]
    if moments.precision == QR:
        _, singular, rows = np.linalg.svd(moments.products[:, live] * factors, full_matrices=False)
        values, found = singular**2, rows.T
    else:
        scatter = moments.products
        if len(live) < len(scatter) or (factors != 1).any():
            scatter = scatter[np.ix_(live, live)]
            scatter *= factors
            scatter *= factors[:, None]
        residual = _ROUGH_RESIDUAL if roughly else residual_for(moments.precision)
        values, found = top_eigenpairs(to_device(scatter), problem.most, residual)
    count = min(problem.count(values, columns), len(values))
    vectors = np.zeros((len(columns.squares), count))
    vectors[live] = to_host(found[:, :count])
    return Axes(columns, values[:count], vectors)


def precision_for(axes: Axes, problem: Problem) -> str:
    return precision_needed(axes.values, axes.vectors, axes.columns.squares, problem.dtype)


def few_are_wanted(problem: Problem) -> bool:
    """Only the top few of a spectrum are likely to be safe in float32."""
    return 8 * problem.most < min(problem.shape)


def _first_precision(data: Dataset, problem: Problem) -> str:
    rows, width = data.shape
    small = rows * width * (width + _CELL_COST) < _WORTH_A_PILOT
    if small or not may_use_float32(data) or (data.density or 1) < DENSE_IS_FASTER:
        return FLOAT64
    if rows < 4 * _PILOT_ROWS:  # a pilot would be much of the pass
        return FLOAT32 if few_are_wanted(problem) else FLOAT64
    return first_block(data, partial(_suggested_precision, problem))


def _suggested_precision(problem: Problem, block: Block) -> str:
    rows = block.values[:: max(1, block.values.shape[0] // _PILOT_ROWS)][:_PILOT_ROWS]
    pilot = moments_of(rows, precision=FLOAT32)
    if pilot is None or not pilot.squares.any() or not np.isfinite(pilot.squares).all():
        return FLOAT64
    plain = replace(problem, feature_weights=None, dtype=np.dtype(np.float64))
    return (
        FLOAT32
        if precision_for(axes_of(pilot, plain, roughly=True), problem) == FLOAT32
        else FLOAT64
    )


def _summarise(precision: str, check: Check, block: Block) -> Moments | None:
    with np.errstate(invalid="ignore"):
        moments = moments_of(block.values, block.weights, precision)
    if moments and not np.isfinite(moments.offset).all():
        check(block)
    return moments
