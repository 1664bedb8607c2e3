"""A fit checks its own answer: the scores of its training rows must vary as the model states."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset
from dimred_dask.engine.execute.reduce import reduce
from dimred_dask.errors import InputError
from dimred_dask.numerics.blocks.labels import has_label
from dimred_dask.numerics.summaries.moments import FLOAT32, FLOAT64, Moments, moments_of

TOLERANCE = 1e-3
_MOST_COLUMNS = 32

Answer = TypeVar("Answer")
Checking = Callable[[Answer, Dataset], np.ndarray]
"""Makes the pass over an answer's lazy scores, and returns the sum of their blocks' `products`."""


def check_alone(answer: object, scores: Dataset) -> np.ndarray:
    """The `Checking` of a fit whose scores nobody keeps."""
    return reduce(scores, _products, title="krylov (check)")


def _products(block: Block) -> np.ndarray | None:
    return block.products


@dataclass
class EarlyWrite:
    """A job's offer to store the scores in the pass that checks a fit, which saves a pass."""

    write: Callable[[Any, Dataset], np.ndarray]
    """Stores a fitted method's lazy scores, and returns the sum of their blocks' `products`."""
    answer: Any = None
    """The solver's answer whose scores were written."""
    stands: bool = False
    """That answer passed its check."""


@dataclass(frozen=True, eq=False)
class ScoreCheck:
    variance: np.ndarray
    uncorrelated: bool = True
    slack: np.ndarray | float = 0.0
    """For each score, the relative error that float64 arithmetic itself may leave in it."""
    labelled_only: bool = False

    @cached_property
    def columns(self) -> np.ndarray:
        """All that vary, or of many an even spread from the first to the last."""
        varying = np.flatnonzero(self.variance > 0)
        count = min(len(varying), _MOST_COLUMNS)
        return varying[np.linspace(0, len(varying) - 1, count).round().astype(np.intp)]

    def summarise(self, scores: Block) -> Moments | None:
        if self.labelled_only and scores.labels is not None:
            scores = scores.where(has_label(scores.labels, scores.data.unlabelled))
        values = scores.values
        if not len(self.columns):
            return None
        if len(self.columns) < values.shape[1]:
            values = values.take(self.columns, axis=1)
        return moments_of(values, scores.weights, FLOAT32 if values.itemsize == 4 else FLOAT64)

    def summary_of(self, scores: Dataset) -> Moments | None:
        return reduce(scores.for_light_work(), self.summarise, title="check scores")

    def verify(self, method: str, found: Moments | None) -> float:
        """The largest error in a variance, as a share of it, or in a correlation."""
        if found is None:
            return 0.0
        deviations = np.sqrt(self.variance[self.columns])
        covariance = found.scatter / (found.weight - 1) / deviations / deviations[:, None]
        errors = np.abs(covariance - np.eye(len(covariance)))
        errors = errors if self.uncorrelated else np.diag(errors.diagonal())
        slack = np.broadcast_to(self.slack, self.variance.shape)[self.columns]
        for one, other in np.argwhere(~(errors <= TOLERANCE + slack + slack[:, None]))[:1]:
            first, second = self.columns[one] + 1, self.columns[other] + 1
            size = covariance[one, other]
            fault = f"components {first} and {second} have a correlation of {size:.3g}, and not 0"
            if one == other:
                fault = f"component {first} has {size:.5g} times its stated variance"
            raise InputError(
                f"The {method} fit failed its own check, so there is no result: {fault}. If "
                "columns or rows differ hugely in size, set standardize, make placeholders such "
                "as -999999 missing values, or ask for fewer components."
            )
        return float(errors.max())
