"""PCA's three solvers, which give the same answer, and the choice among them by cost."""

from types import ModuleType

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.passes.block_cache import is_cheap_to_read
from dimred_dask.engine.runtime import current
from dimred_dask.methods.solvers import covariance, gram, krylov
from dimred_dask.methods.solvers.problem import Problem

SOLVERS: dict[str, ModuleType] = {"covariance": covariance, "gram": gram, "krylov": krylov}
PASSES = {"covariance": 1, "gram": 3, "krylov": 3}

SQUARE_IS_CHEAP = {"cpu": 2560, "cuda": 16384}
"""The side of a square matrix that costs less than a few more readings of stored data."""
_LIKELY_FOR_A_SHARE = 256


def cheapest(data: Dataset, problem: Problem) -> str:
    """The choice rests on the input alone, so that the budget never changes a result.

    A square matrix on the smaller side costs that side's length for each cell of the data. Krylov
    costs a multiple of its block, with its extra reads, and never holds the square.
    """
    (rows, width), device = data.shape, current().device
    likely = _LIKELY_FOR_A_SHARE if isinstance(problem.n_components, float) else problem.most
    block = krylov.block_size(data, likely)
    longest = max(12 * block, SQUARE_IS_CHEAP[device])
    if not is_wide(data):  # only a covariance can be merged, which is worth some time
        return "covariance" if width <= longest else "krylov"
    if data.density is not None:  # the Gram route gains nothing from zeros
        longest = int(12 * block * max(0.2, min(1.0, 15 * data.density)))
    elif device == "cpu" and is_cheap_to_read(data):
        longest = min(longest, 40 * block)
    return "gram" if rows <= longest else "krylov"


def is_wide(data: Dataset) -> bool:
    return data.shape[1] > max(data.shape[0], 256)
