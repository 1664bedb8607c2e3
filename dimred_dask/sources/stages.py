"""The row maps of a preparation: normalize, log1p, select, and missing values. CSR stays CSR."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset, Stage, non_finite_error
from dimred_dask.engine.execute.reduce import reduce
from dimred_dask.errors import InputError
from dimred_dask.numerics.blocks.arrays import Array, beside, is_sparse, score_dtype
from dimred_dask.numerics.blocks.finite import first_non_finite
from dimred_dask.sources.preparation import Preparation
from dimred_dask.sources.views import density_of_some, take_columns


@dataclass(frozen=True)
class Normalized(Block):
    factors: np.ndarray | None = None
    """What `normalize` multiplied each row of `span` by."""


@dataclass(frozen=True)
class _Labels:
    """Columns as messages name them, which for a grid is worked out only when asked."""

    preparation: Preparation

    def __getitem__(self, feature: int) -> str:
        return self.preparation.describe_feature(feature)


def prepared(data: Dataset, preparation: Preparation) -> Dataset:
    """The features of `data`, whose columns are the preparation's used ones."""
    data = transformed(data, preparation)
    if data.dtype.kind == "f" and preparation.missing == "drop":
        data = data.where(_is_complete)
    elif data.dtype.kind == "f" and preparation.missing == "mean":
        if preparation.fill is None:
            raise InputError(
                "The model holds no means to fill missing values with. "
                "Set `missing: drop`, or fit it again with `missing: mean`."
            )
        fill = partial(_fill, preparation.fill)
        data = data.then(Stage(fill, data.shape[1], score_dtype(data.dtype), data.density))
    return replace(
        replace(data, names=_labels(preparation)).checked(),
        names=preparation.feature_names,
        feature_weights=preparation.feature_weights,
        preparation=preparation,
    )


def transformed(data: Dataset, preparation: Preparation) -> Dataset:
    if preparation.normalize is None and not preparation.log1p:
        return data
    width = len(preparation.features)
    density = density_of_some(data.density, data.shape[1], width)
    return data.then(
        Stage(partial(_transform, preparation), width, score_dtype(data.dtype), density)
    )


def selecting(data: Dataset, columns: np.ndarray) -> Dataset:
    density = density_of_some(data.density, data.shape[1], len(columns))
    return data.then(Stage(partial(_select, columns), len(columns), data.dtype, density))


def in_input_units(
    values: Array, preparation: Preparation | None, block: Block | None = None
) -> Array:
    """Undo log1p, and normalize too if the `block` that these dense rows stand for is at hand."""
    if preparation is not None:
        values = preparation.restore(values)
    if isinstance(block, Normalized) and block.factors is not None:
        factors = block.factors if block.kept is None else block.factors[block.kept]
        values = values / beside(values, factors[:, None], values.dtype)
    return values


def means(data: Dataset, preparation: Preparation) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's weighted mean over the rows that have it, and its gaps. It takes a pass."""
    summarise = partial(_sums_and_counts, preparation)
    found = reduce(
        transformed(data, preparation), summarise, _joined, title="means for missing values"
    )
    (sums, counts, gaps), (low, high) = found
    for empty in np.flatnonzero(counts <= 0)[:1]:
        raise InputError(
            f"The column {_Labels(preparation)[empty]!r} has no values, so it has no mean. "
            "Leave it out with input.exclude."
        )
    # Rounding must not fill the gaps of a constant column with another value.
    return np.clip(sums / counts, low, high), gaps.astype(np.int64)


def refilled(data: Dataset, keep: Callable[[Block], np.ndarray]) -> Dataset:
    """`data`, with its gaps filled by the means of the rows to `keep`, so no other row leaks in."""
    if data.preparation is None:  # scores: their model has its own means
        return data
    stages = list(data.stages)
    for at in [n for n, stage in enumerate(stages) if getattr(stage.apply, "func", 0) is _fill]:
        unfilled = replace(data, stages=data.stages[:at]).where(keep)
        fill = means(unfilled, replace(data.preparation, normalize=None, log1p=False))[0]
        stages[at] = replace(stages[at], apply=partial(_fill, fill))
    return replace(data, stages=tuple(stages))


def ever_present(block: Block) -> np.ndarray:
    return ~np.isnan(block.values).all(axis=0)


def _labels(preparation: Preparation) -> Any:
    whole = preparation.used is None and preparation.selected is None
    return preparation.names if whole and preparation.grid is None else _Labels(preparation)


def _select(columns: np.ndarray, block: Block) -> Block:
    return replace(block, values=take_columns(block.values, columns))


def _transform(preparation: Preparation, block: Block) -> Block:
    factors = None if preparation.normalize is None else _factors(preparation, block)
    values = block.values
    if preparation.selected is not None:
        values = take_columns(values, preparation.selected)
    dtype = score_dtype(values.dtype)
    cells = _cells(values)
    if factors is not None:
        each = np.repeat(factors, np.diff(values.indptr)) if is_sparse(values) else factors[:, None]
        cells = np.multiply(cells, each.astype(dtype), dtype=dtype)
    if preparation.log1p:
        if np.fmin.reduce(cells, axis=None, initial=0) <= -1:
            raise _below_log(preparation, block, _like(values, cells))
        cells = np.log1p(cells, out=None if factors is None else cells, dtype=dtype)
    if factors is not None and block.kept is not None:
        factors = block.spread(factors)
    return Normalized(block.data, block.span, _like(values, cells), block.kept, factors)


def _factors(preparation: Preparation, block: Block) -> np.ndarray:
    """A row that has a gap gets NaN if it is to be dropped. A row of zeros stays as it is."""
    values, l2 = block.values, preparation.normalize == "l2"
    totals = _row_sums(values, squared=l2)
    if not np.isfinite(totals).all():
        known = values if preparation.missing == "error" else _zero_gaps(values)
        _refuse_non_finite(replace(preparation, selected=None), block, known)
        if preparation.missing == "mean":
            totals = _row_sums(known, squared=l2)
    target, totals = (1.0, np.sqrt(totals)) if l2 else (float(preparation.normalize or 1), totals)
    return target / np.where(totals == 0, target, totals)


def _row_sums(values: Array, squared: bool) -> np.ndarray:
    if is_sparse(values):
        cells = values.data.astype(np.float64)
        return _like(values, cells**2 if squared else cells).sum(axis=1)
    if squared:
        return np.einsum("ij,ij->i", values, values, dtype=np.float64)
    with np.errstate(invalid="ignore"):
        return values.sum(axis=1, dtype=np.float64)


def _below_log(preparation: Preparation, block: Block, values: Array) -> InputError:
    rows, columns = _like(values, _cells(values) <= -1).nonzero()
    return InputError(
        f"{block.data.matrix.locate(int(block.rows[rows[0]]))}, column "
        f"{_Labels(preparation)[columns[0]]!r}: log1p needs values above -1, and this is "
        f"{values[rows[0], columns[0]]:g}. If the data is already logged or scaled, remove log1p."
    )


def _is_complete(block: Block) -> np.ndarray:
    if first_non_finite(block.values) is None:
        return np.ones(block.values.shape[0], dtype=bool)
    return _mapped(block.values, np.isnan).sum(axis=1) == 0


def _fill(fill: np.ndarray, block: Block) -> Block:
    values = block.values.astype(score_dtype(block.values.dtype), copy=False)
    if first_non_finite(values) is None:
        return replace(block, values=values)
    each = fill.astype(values.dtype)[values.indices if is_sparse(values) else slice(None)]
    gaps = _mapped(values, np.isnan)
    values = _like(values, np.where(_cells(gaps), each, _cells(values)))
    return replace(block, values=values, filled=gaps.sum(axis=0))


def _sums_and_counts(preparation: Preparation, block: Block) -> tuple[np.ndarray, np.ndarray]:
    """For each feature its sum, weight and gaps; and its least and greatest value."""
    values, known = block.values, _zero_gaps(block.values)
    _refuse_non_finite(preparation, block, known)
    weights = np.ones(known.shape[0]) if block.weights is None else block.weights
    gaps, ends = _mapped(values, np.isnan), np.full((2, values.shape[1]), np.nan)
    if is_sparse(known):
        sums = [weights @ known, weights.sum() - weights @ gaps]
        ends[:, np.bincount(values.indices, minlength=len(ends.T)) < len(weights)] = 0
        np.fmin.at(ends[0], values.indices, values.data)
        np.fmax.at(ends[1], values.indices, values.data)
    else:
        # einsum converts to float64 in small buffers, where `@` would copy the whole block.
        sums = [np.einsum("i,ij->j", weights, cells) for cells in (known, ~gaps)]
        ends[:] = (np.fmin.reduce(values), np.fmax.reduce(values)) if len(values) else np.nan
    return np.stack([*sums, gaps.sum(axis=0)]), ends


def _joined(left: tuple[Any, Any], right: tuple[Any, Any]) -> tuple[np.ndarray, np.ndarray]:
    lows, highs = zip(left[1], right[1], strict=True)
    return left[0] + right[0], np.stack([np.fmin(*lows), np.fmax(*highs)])


def _refuse_non_finite(preparation: Preparation, block: Block, values: Array) -> None:
    if (found := first_non_finite(values)) is not None:
        place = block.data.matrix.locate(int(block.rows[found[0]]))
        raise non_finite_error(place, found[1], _labels(preparation), float(values[found]))


def _zero_gaps(values: Array) -> Array:
    return _mapped(values, lambda cells: np.where(np.isnan(cells), 0, cells))


def _mapped(values: Array, function: Callable[[np.ndarray], np.ndarray]) -> Array:
    return _like(values, function(_cells(values)))


def _cells(values: Array) -> np.ndarray:
    return values.data if is_sparse(values) else values


def _like(values: Array, cells: np.ndarray) -> Array:
    if not is_sparse(values):
        return cells
    return type(values)((cells, values.indices, values.indptr), shape=values.shape)
