"""Which of the axes that a solver found are more than rounding."""

import numpy as np

from dimred_dask.errors import InputError
from dimred_dask.methods.solvers.problem import Axes, Problem
from dimred_dask.numerics.summaries.precision import svd_error, tolerance


def above_rounding(axes: Axes, problem: Problem) -> tuple[int, bool]:
    """How many of the axes to keep, and whether they are fewer than were asked for.

    Only the end of the spectrum is cut, so that the nth component is always the SVD's nth.
    """
    inherited, floor = _inherited_error(axes)
    clear = np.flatnonzero(axes.values > problem.noise(axes) + floor)
    if not len(clear):
        raise InputError(f"The data varies by no more than the rounding of {problem.dtype}.")
    kept = int(clear[-1]) + 1
    _check_parts(axes.values[:kept], inherited[:kept], problem)
    if isinstance(problem.n_components, str):
        return kept, kept < min(problem.shape)
    is_share = isinstance(problem.n_components, float)
    return kept, kept < (len(axes.values) if is_share else problem.n_components)


def _inherited_error(axes: Axes) -> tuple[np.ndarray, np.ndarray]:
    """What the parts' arithmetic may add to each eigenvalue, and the float64 share of that."""
    columns = axes.columns
    if (error := columns.moments.inherited_error) is None:
        return np.zeros((2, len(axes.values)))  # type: ignore[return-value]
    error, shares = error * columns.factors**2, axes.vectors**2
    return error @ shares, np.minimum(error, 1e-15 * columns.squares) @ shares


def _check_parts(values: np.ndarray, errors: np.ndarray, problem: Problem) -> None:
    allowed = np.maximum(tolerance(problem.dtype), svd_error(values))
    for first in np.flatnonzero(errors > allowed * values)[:1]:
        raise InputError(
            f"The parts were summed too coarsely for component {first + 1} of their union: its "
            f"variance could be off by {errors[first] / values[first]:.0e} of its size. "
            "Fit all of the rows in one job."
        )
