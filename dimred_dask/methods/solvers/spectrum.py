"""The whole scatter as its axes and eigenvalues, which take no more room than the smaller side."""

from dataclasses import dataclass, replace

import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.methods.base import Plan
from dimred_dask.methods.solvers import PASSES, SOLVERS, covariance, gram, is_wide
from dimred_dask.methods.solvers.problem import Problem
from dimred_dask.numerics.summaries.moments import FLOAT64, QR
from dimred_dask.numerics.summaries.precision import float64_range

_RESOLVED = 1e-14  # of the largest eigenvalue


@dataclass(frozen=True)
class Eigenbasis:
    """Of the rows `(x - mean) * factors`."""

    mean: np.ndarray
    scale: np.ndarray
    factors: np.ndarray
    variance: np.ndarray
    """Of each feature, in the input's units."""
    weight: float
    values: np.ndarray
    axes: np.ndarray
    """Orthonormal rows."""


def spectrum_plan(data: Dataset, copies: int) -> Plan:
    """For `spectrum_of`, and then a solve that holds so many `copies` of the axes."""
    solver = "gram" if is_wide(data) else "covariance"
    problem = _all_axes(data)
    footprint = SOLVERS[solver].footprint(data, problem)
    solve = max(footprint.solve, copies * 8 * min(data.shape) * data.shape[1])
    footprint = replace(footprint, solve=solve)
    return Plan(solver, PASSES[solver], problem.most, footprint, frozenset({"n_components"}))


def _all_axes(data: Dataset, standardize: bool = False) -> Problem:
    return Problem("all", standardize, data.feature_weights, data.dtype, data.shape)


def spectrum_of(data: Dataset, standardize: bool = False, exact: int = 1) -> Eigenbasis:
    """The first `exact` axes meet PCA's error bound. For tall data, the rest may not."""
    problem = _all_axes(data, standardize)
    resolved = 0.0
    if is_wide(data):
        found = gram.solve(data, problem)
    else:
        found = covariance.axes_of(covariance.summed(data, FLOAT64), problem)
        if found.values[:exact][-1] * float64_range(np.float32) < found.values[0]:
            found = covariance.escalate(data, problem, QR)
        else:
            resolved = _RESOLVED * found.values[0]
    columns, moments = found.columns, found.columns.moments
    scaling = moments.mean, columns.scale, columns.factors, moments.variance
    clear = np.flatnonzero(found.values > np.maximum(problem.noise(found), resolved))
    kept = slice(clear.max(initial=0) + 1)
    axes = found.vectors.T[kept].astype(np.float64, copy=False)
    return Eigenbasis(*scaling, moments.weight, found.values[kept], axes)
