"""Which of the axes that a solver found are more than rounding."""

import numpy as np

from dimred_dask.engine.runtime import notice
from dimred_dask.errors import InputError
from dimred_dask.methods.solvers.covariance import rung_for
from dimred_dask.methods.solvers.problem import Axes, Problem
from dimred_dask.numerics.precision import amplification, suffices
from dimred_dask.numerics.products import DIAGONAL, FLOAT32


def above_rounding(axes: Axes, problem: Problem) -> tuple[np.ndarray, bool]:
    """The positions of the axes to keep, and whether they are fewer than were asked for."""
    kept = np.flatnonzero(axes.values > problem.noise(axes) + _unresolved(axes, problem))
    if not len(kept):
        raise InputError(f"The data varies by no more than the rounding of {problem.dtype}.")
    if isinstance(problem.n_components, str):
        return kept, len(kept) < min(problem.shape)
    is_share = isinstance(problem.n_components, float)
    return kept, len(kept) < (len(axes.values) if is_share else problem.n_components)


def _unresolved(axes: Axes, problem: Problem) -> np.ndarray | float:
    """The noise in a summary that is on too low a rung for these axes, and cannot be redone."""
    rung, squares = axes.columns.moments.rung, axes.columns.squares
    if rung == DIAGONAL or suffices(rung, rung_for(axes, problem)):
        return 0.0
    noise = 1e-6 * (squares @ axes.vectors**2) if rung == FLOAT32 else 1e-15 * axes.values[0]
    clear = axes.values > noise
    worst = amplification(axes.values[clear], axes.vectors[:, clear], squares)
    error = 3e-6 * worst if rung == FLOAT32 else 1e-15 * axes.values[0] / axes.values[clear][-1]
    notice(
        f"A {rung} summary limits the accuracy: the smallest eigenvalues kept may be off by up to "
        f"{error:.0e} of their size. Fit all of the data at once to do better."
    )
    return noise
