"""PCA's three routes to the same answer, and the choice among them by cost."""

from types import ModuleType

from dimred_dask.engine.dataset import Dataset
from dimred_dask.engine.runtime import current
from dimred_dask.methods.solvers import covariance, gram, krylov
from dimred_dask.methods.solvers.problem import Problem

SOLVERS: dict[str, ModuleType] = {"covariance": covariance, "gram": gram, "krylov": krylov}

_SQUARE_IS_CHEAP = {"cpu": 2560, "cuda": 16384}
_LIKELY_FOR_A_SHARE = 256


def cheapest(data: Dataset, problem: Problem) -> str:
    """The choice rests on the shape alone, so that the budget never changes a result.

    A square matrix on the smaller side costs that side's length for each cell of the data. Krylov
    costs about a dozen times its block, with its extra reads, and never holds the square.
    """
    rows, width = data.shape
    likely = _LIKELY_FOR_A_SHARE if isinstance(problem.n_components, float) else problem.most
    break_even = 12 * krylov.block_size(data, likely)
    if width <= max(rows, 256):
        return (
            "covariance"
            if width <= max(break_even, _SQUARE_IS_CHEAP[current().device])
            else "krylov"
        )
    if data.density is not None:  # the Gram route gains nothing from zeros
        return "gram" if rows <= break_even * max(0.2, min(1.0, 15 * data.density)) else "krylov"
    return "gram" if rows <= max(break_even, _SQUARE_IS_CHEAP[current().device]) else "krylov"
