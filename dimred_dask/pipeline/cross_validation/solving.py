"""The route for one step of PCA or kernel PCA: each fold's model is solved from summaries."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.passes.sampling import sample
from dimred_dask.engine.runtime import Footprint, using
from dimred_dask.methods.base import Method, Plan
from dimred_dask.methods.families.kernel import PILOT_ROWS, USUAL_LANDMARKS, KernelMethod
from dimred_dask.methods.solvers import covariance
from dimred_dask.methods.solvers.kernel import WHITENED, KernelProblem
from dimred_dask.methods.solvers.problem import Problem
from dimred_dask.numerics.blocks.arrays import Array, to_host
from dimred_dask.numerics.blocks.keys import row_keys
from dimred_dask.numerics.kernel import nystrom
from dimred_dask.numerics.summaries.centring import projected
from dimred_dask.numerics.summaries.moments import DIAGONAL, FLOAT32, FLOAT64, moments_of
from dimred_dask.pipeline.cross_validation.folds import FoldModel
from dimred_dask.pipeline.cross_validation.summing import Summing

_LARGEST_SUMMARY = 96_000_000
_ROWS_FOR_ONE_RESERVED = 4
_RESOLVED = 1e-11  # of the largest eigenvalue, by float64 products

Models = dict[int, FoldModel]


def solving_plan(steps: Sequence[Method], data: Dataset, folds: int, classes: int) -> Plan | None:
    """None if this route does not suit the job."""
    step, (rows, width) = steps[0], data.shape
    fills = data.preparation is not None and data.preparation.missing == "mean"
    if len(steps) > 1 or step.name not in ("pca", "kernel_pca") or fills:
        return None
    plan = (step := _summable(step)).plan(data)
    one, passes = covariance.scatter_footprint(width, data.block_rows, plan.n_components), 2
    if isinstance(step, KernelMethod):
        one, passes, width = plan.footprint, 3, step.landmark_count(data)
        rows //= _ROWS_FOR_ONE_RESERVED
    if width > rows or 8 * folds * width**2 > _LARGEST_SUMMARY:
        return None
    summary = 8 * folds * width * (width + classes)
    task = one.task + one.summary + int(data.block_rows * data.row_bytes)
    footprint = Footprint(task, summary, one.held, one.solve + 4 * summary // folds)
    return replace(plan, solver="summed", passes=passes, footprint=footprint)


def solved_scores(step: Method, summing: Summing, footprint: Footprint) -> np.ndarray | None:
    """Candidates by folds; None if the values turn out to need the general route."""
    data, most = summing.data, summing.candidates[-1]
    with using(footprint=footprint):
        if isinstance(step, KernelMethod):
            models = _kernel_models(_summable(step), summing)
        else:
            models = _pca_models(step, summing)
    projecting = step.projection_footprint(data, most)
    task = projecting.task + data.block_rows * int(data.row_bytes + 24 * most)
    with using(footprint=replace(projecting, task=task)):
        return summing.scores(models) if models else None


def _summable(step: Any) -> Any:
    """The folds of kernel PCA share their landmarks, so none are added for any one of them."""
    if step.name != "kernel_pca":
        return step
    count = USUAL_LANDMARKS if step.n_landmarks == "auto" else step.n_landmarks
    return replace(step, n_landmarks=count, solver="covariance")


def _pca_models(step: Method, summing: Summing) -> Models | None:
    data, most, models = summing.data, summing.candidates[-1], Models()
    standardize = step.parameters["standardize"]
    problem = Problem(most, standardize, data.feature_weights, data.dtype, data.shape)
    for number, summary, moments in summing.training_summaries(FLOAT64):
        axes = covariance.axes_of(moments, problem)
        if axes.values[-1] < _RESOLVED * axes.values[0]:
            return None
        matrix = axes.vectors[:, axes.values > problem.noise(axes)] * axes.columns.factors[:, None]
        project = partial(projected, mean=moments.mean, matrix=matrix)
        models[number] = project, summing.predictors(summary, moments.mean, matrix)
    return models


def _kernel_models(step: KernelMethod, summing: Summing) -> Models | None:
    if (pilot := _choose_kernel(step, summing)) is None:
        return None
    most, indefinite = summing.candidates[-1], step.kernel_.is_indefinite
    whitening = to_host(nystrom.whitener(step.among_landmarks(), indefinite, most))
    if not whitening.shape[1]:
        raise step.flat_kernel()
    problem = KernelProblem(step.kernel_features(), whitening, most)
    found: Models | str = problem.first_precision(summing.data, pilot)
    while isinstance(found, str):
        found = _in_precision(step, problem, summing, found)
    return found


def _choose_kernel(step: KernelMethod, summing: Summing) -> Array | None:
    """All folds share one kernel. It is made from a sample alone, which is never held out."""
    data = summing.data
    drawn = sample(data, step.sample_size(data), step.random_state)
    size = min(len(drawn.rows), drawn.population // _ROWS_FOR_ONE_RESERVED) if drawn else 0
    if drawn is None or size < max(2, step.landmark_count(data)):
        return None
    rows, values = drawn.rows[:size], drawn.values[:size]
    weights = None if drawn.weights is None else drawn.weights[:size]
    columns = moments_of(values, weights, DIAGONAL)
    assert columns is not None
    drawn = replace(drawn, rows=rows, values=values, weights=weights, columns=columns)
    step.pick_landmarks(data, step.adopt_sample(data, drawn), step.landmark_count(data))
    last_key = float(row_keys(rows, step.random_state).max())
    summing.folds = replace(summing.folds, reserve=(step.random_state, last_key))
    return values[:PILOT_ROWS].copy()


def _in_precision(
    step: KernelMethod, problem: KernelProblem, summing: Summing, precision: str
) -> Models | str:
    """Each fold's model, or the higher precision that one of them needs."""
    whitened, whitening, models = precision == WHITENED, problem.whitener, Models()
    features = nystrom.Whitened(problem.features, whitening) if whitened else problem.features
    metric = np.eye(whitening.shape[1]) if whitened else whitening
    products = FLOAT32 if precision == FLOAT32 else FLOAT64
    for number, summary, moments in summing.training_summaries(products, features):
        axes = nystrom.axes_of(moments, metric, summing.candidates[-1], whitened)
        if (
            needed := problem.precision_needed(axes, moments, precision, summing.data.dtype)
        ) != precision:
            return needed
        matrix = axes.coefficients[:, axes.values > nystrom.CUTOFF * axes.values[0]]
        model, coefficients = copy(step), whitening @ matrix if whitened else matrix
        model.adopt_scores(coefficients, moments.mean @ matrix, precision == FLOAT32)
        models[number] = model.project, summing.predictors(summary, moments.mean, matrix)
    return models
