"""LDA's solvers: from a pooled scatter, from a scatter for each class, and for wide data."""

from dataclasses import dataclass, replace
from functools import partial
from functools import reduce as fold
from operator import add

import numpy as np
from numpy.typing import DTypeLike

from dimred_dask.engine.data.dataset import Block, Dataset
from dimred_dask.engine.execute.reduce import reduce
from dimred_dask.errors import InputError
from dimred_dask.methods.solvers.problem import scale_columns
from dimred_dask.methods.solvers.spectrum import spectrum_of
from dimred_dask.numerics.linalg.discriminants import (
    Discriminants,
    against_own_scatter,
    fisher,
    freedom,
    oracle_amount,
    shrunk,
    within_squares,
)
from dimred_dask.numerics.summaries.centring import projected
from dimred_dask.numerics.summaries.classes import ClassMoments, Grouped, class_moments_of
from dimred_dask.numerics.summaries.moments import DIAGONAL, FeatureMap, Moments

Shrinkage = float | str | None


@dataclass(frozen=True)
class Solved:
    """Directions in the input's units."""

    means: ClassMoments
    variance: np.ndarray
    """Of each feature."""
    pooled: Discriminants
    """Against the pooled scatter. Predictions use these."""
    scored: Discriminants
    """Those from which the scores are taken: the same, or one for each class."""
    within: np.ndarray
    """The scatter within classes along each of `scored`, without any shrinkage."""


def check_classes(count: int) -> None:
    if count < 2:
        raise InputError(
            f"The rows that have a label and a weight above zero are of {count} "
            f"class{'es' * (count != 1)}, and at least 2 are needed. Check the labels, and which "
            "one is `unlabelled`."
        )


def summed_by_class(data: Dataset) -> ClassMoments:
    """One pass over rows that all have labels, with products in float64."""
    summary = reduce(data, summarise_classes, title="class scatter")
    check_classes(len(summary.classes) if summary else 0)
    return summary


def summarise_classes(block: Block, features: FeatureMap | None = None) -> ClassMoments | None:
    assert block.labels is not None
    return class_moments_of(block.values, block.labels, block.weights, features=features)


def directions_of(
    summary: ClassMoments | Grouped,
    shrinkage: Shrinkage,
    feature_weights: np.ndarray | None,
    dtype: DTypeLike,
) -> Solved:
    """From one pooled summary, or from one for each class."""
    own = (
        [part for _, part in sorted(summary.parts.items())] if isinstance(summary, Grouped) else []
    )
    check_classes(len(own if isinstance(summary, Grouped) else summary.classes))
    pooled = fold(add, own) if isinstance(summary, Grouped) else summary
    columns = Moments(pooled.weight, pooled.origin, pooled.offset, pooled.squares, DIAGONAL)
    factors = scale_columns(columns, False, feature_weights, np.dtype(dtype)).factors
    scaled = _prepared(pooled, factors, shrinkage)
    if not scaled.squares.any():
        raise InputError("Every feature is constant, so no direction separates the classes.")
    found = scored = _rescaled(fisher(scaled, dtype), factors)
    if own:
        scatters = (_prepared(part, factors, shrinkage).within for part in own)
        scored = _rescaled(against_own_scatter(scaled, scatters, dtype), factors)
    within = within_squares(pooled, scored.directions)
    return Solved(pooled, columns.variance, found, scored, within)


def wide_directions(data: Dataset, shrinkage: Shrinkage) -> Solved:
    """For fewer rows than features. The directions lie in the span of the rows, so work there."""
    spectrum = spectrum_of(data)
    to_span = partial(projected, mean=spectrum.mean, matrix=(spectrum.axes * spectrum.factors).T)
    inner = summed_by_class(data.map(to_span, len(spectrum.axes), np.float64))
    squares = spectrum.variance * spectrum.factors**2 * (spectrum.weight - 1)
    scale, live = np.ones_like(squares), int((squares > 0).sum())
    if not shrinkage or isinstance(shrinkage, str):  # these do not depend on the features' units
        own = ((inner.within @ spectrum.axes) * spectrum.axes).sum(axis=0)
        own = np.where(own > 1e-9 * squares, own, squares)
        scale = np.where(squares > 0, own, np.inf) ** -0.5
    basis, turn = np.linalg.qr((spectrum.axes * scale).T)
    reduced = inner.through(turn.T)
    if isinstance(shrinkage, str):
        shrinkage = oracle_amount(float((reduced.within**2).sum()), live, freedom(reduced))
    else:
        live = len(squares)
    within = (1 - (shrinkage or 0)) * reduced.within
    within += np.eye(len(within)) * (shrinkage or 0) * np.trace(reduced.within) / live
    found = fisher(replace(reduced, within=within), evened=not shrinkage)
    along = within_squares(reduced, found.directions)
    found = _rescaled(replace(found, directions=basis @ found.directions), scale * spectrum.factors)
    offsets = inner.deviations @ spectrum.axes / np.where(squares > 0, spectrum.factors, np.inf)
    means = replace(inner, origin=spectrum.mean, offsets=offsets)
    return Solved(means, spectrum.variance, found, found, along)


def _rescaled(found: Discriminants, factors: np.ndarray) -> Discriminants:
    return replace(found, directions=found.directions * factors[:, None])


def _prepared(summary: ClassMoments, factors: np.ndarray, shrinkage: Shrinkage) -> ClassMoments:
    within = summary.within if (factors == 1).all() else summary.within * factors * factors[:, None]
    within = shrunk(within, shrinkage, freedom(summary))
    return replace(
        summary, origin=summary.origin * factors, offsets=summary.offsets * factors, within=within
    )
