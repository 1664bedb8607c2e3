"""Wide data: the n × n Gram matrix, summed over blocks of columns."""

from dataclasses import replace

import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.runtime import Footprint
from dimred_dask.methods.solvers.covariance import few_are_wanted, scatter_footprint
from dimred_dask.methods.solvers.operators.gram import GramOperator
from dimred_dask.methods.solvers.problem import Axes, Problem
from dimred_dask.numerics.linalg.eigen import top_eigenpairs
from dimred_dask.numerics.summaries.precision import precision_needed, residual_for, suffices
from dimred_dask.numerics.summaries.products import FLOAT32, FLOAT64, QR


def footprint(data: Dataset, problem: Problem) -> Footprint:
    rows, width = data.shape
    return replace(
        scatter_footprint(rows, width, problem.most), held=axes_bytes(data, problem.most)
    )


def axes_bytes(data: Dataset, count: int) -> int:
    """The axes, twice while their parts are joined, and some vectors for the columns' scaling.

    Any input may turn out to need float64.
    """
    return data.shape[1] * (2 * count * 8 + 96)


def solve(data: Dataset, problem: Problem) -> Axes:
    operator = GramOperator(data, problem)
    precision = operator.precision if few_are_wanted(problem) else FLOAT64
    while True:
        gram = operator.gram(precision)
        if precision == QR:
            _, singular, rows = np.linalg.svd(gram, full_matrices=False)
            values, vectors = singular**2, rows.T
        else:
            values, vectors = top_eigenpairs(gram, problem.most, residual_for(precision))
        count = min(problem.count(values, operator.columns), len(values))
        values, vectors = values[:count], vectors[:, :count]
        if precision == QR or suffices(
            precision, precision_needed(values, vectors, gram.diagonal(), data.dtype)
        ):
            return operator.answer(values, vectors, precision)
        precision = FLOAT64 if precision == FLOAT32 else QR
