"""The iterative solver of PCA and kernel PCA: thin passes, or else block Krylov iteration."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.execute.budget import peak_bytes, reserve
from dimred_dask.engine.passes.block_cache import is_cheap_to_read
from dimred_dask.engine.runtime import Footprint, using
from dimred_dask.methods.checking import Answer, Checking, check_alone
from dimred_dask.methods.solvers.gram import axes_bytes
from dimred_dask.methods.solvers.iteration import Iteration
from dimred_dask.methods.solvers.operators.base import Operator
from dimred_dask.methods.solvers.operators.covariance import CovarianceOperator
from dimred_dask.methods.solvers.operators.gram import GramOperator
from dimred_dask.methods.solvers.operators.scaling import sample_bytes
from dimred_dask.methods.solvers.problem import Axes, Problem
from dimred_dask.methods.solvers.thin import MOST_CORRECTIONS, Corrections, is_worth_correcting
from dimred_dask.numerics.linalg.eigen import basis_capacity

FIRST_GUESS_FOR_A_SHARE = 48


def block_size(data: Dataset, count: int) -> int:
    """Spare vectors save passes, and are nearly free while reading is most of a pass's cost."""
    spare = 24 if data.density is not None else 16 if is_cheap_to_read(data) else 64
    return min(min(data.shape), count + max(count // 4, spare))


def first_count(problem: Problem) -> int:
    is_share = isinstance(problem.n_components, float)
    return min(problem.most, FIRST_GUESS_FOR_A_SHARE) if is_share else problem.most


def footprint(data: Dataset, problem: Problem, count: int | None = None) -> Footprint:
    count = count or first_count(problem)
    found = search_footprint(min(data.shape), block_size(data, count), sample_bytes(data))
    return replace(found, held=found.held + axes_bytes(data, count))


def search_footprint(size: int, block: int, sample: int) -> Footprint:
    """Thin passes hold the sample's bytes and a growing basis. Iteration frees both."""
    one = 8 * size * block
    iterating = (2 * basis_capacity(block) // block + 4) * one
    correcting = sample + 2 * MOST_CORRECTIONS * one * is_worth_correcting(size, block)
    return Footprint(2 * one + (40 << 20), one, max(iterating, correcting), iterating)


def solve(data: Dataset, problem: Problem, checking: Checking[Axes] = check_alone) -> Axes:
    random, (rows, width) = np.random.default_rng(problem.seed), data.shape
    drawn = random.standard_normal((min(rows, width), block_size(data, first_count(problem))))
    operator = (CovarianceOperator if rows >= width else GramOperator)(data, problem, drawn)
    with ExitStack() as footprints:

        def widen(count: int) -> int:
            wider = footprint(data, problem, min(count, problem.most))
            reserve(peak_bytes(data, wider, 1))
            footprints.enter_context(using(footprint=wider))
            return block_size(data, min(count, problem.most))

        count = None if isinstance(problem.n_components, float) else problem.most
        return search(operator, count, random, checking, widen)


def search(
    operator: Operator[Answer],
    count: int | None,
    random: "np.random.Generator",
    checking: Checking[Answer],
    widen: Callable[[int], int] = lambda count: count,
) -> Answer:
    """The top `count` pairs. If only the values can tell how many, `count` is None."""
    start = operator.start
    if count is not None:
        corrections = Corrections(operator, count)
        if (answer := corrections.run(checking)) is not None:
            return answer
        start = corrections.vectors
    operator.corrected = None  # frees the sample
    iteration = Iteration(operator, start, random, widen)
    while not iteration.run():
        pass
    return operator.answer(iteration.values, iteration.vectors, iteration.precision)
