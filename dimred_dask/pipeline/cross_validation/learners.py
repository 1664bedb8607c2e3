"""The built-in learners. Each needs only a summary of its training rows, which merges."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from functools import reduce as fold
from operator import add
from typing import Any

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset
from dimred_dask.engine.execute.reduce import reduce
from dimred_dask.errors import InputError
from dimred_dask.methods.families.supervised import classes_of, is_labelled
from dimred_dask.numerics.blocks.arrays import Array, to_host
from dimred_dask.numerics.blocks.labels import places
from dimred_dask.numerics.blocks.tiles import spans, stack, tile_rows
from dimred_dask.numerics.linalg.discriminants import fisher, freedom, nearest
from dimred_dask.numerics.summaries.classes import ClassMoments, class_moments_of
from dimred_dask.numerics.summaries.moments import (
    DIAGONAL,
    FLOAT64,
    FeatureMap,
    Moments,
    moments_of,
)
from dimred_dask.numerics.summaries.products import work_dtype
from dimred_dask.pipeline.cross_validation.folds import FoldModel, Predictor, Tally


@dataclass(frozen=True)
class Learner(ABC):
    name: str
    classes: np.ndarray | None
    """None if the labels are quantities."""

    @property
    def metric(self) -> str:
        return "r2" if self.classes is None else "accuracy"

    @abstractmethod
    def trained(self, scores: Dataset, candidates: Sequence[int]) -> list[Predictor]:
        """For each candidate, a predictor from that many leading columns of `scores`."""

    def targets(self, block: Block) -> np.ndarray:
        """The labels of a block whose rows all have one: as class numbers, or as floats."""
        assert block.labels is not None
        if self.classes is not None:
            return places(block.labels, self.classes)
        try:
            values = block.labels.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The learner {self.name} needs labels that are numbers ({error}). "
                "For classes, use lda."
            ) from None
        for bad in np.flatnonzero(~np.isfinite(values))[:1]:
            place = block.data.matrix.locate(int(block.rows[bad]))
            raise InputError(f"{place}: the label is {values[bad]}. Correct or remove it.")
        return values

    def tally(self, model: FoldModel, block: Block) -> Tally | None:
        """How a fold's candidates fare on a block of its held-out rows."""
        (project, predictors), targets = model, self.targets(block)
        moments = moments_of(targets[:, None], block.weights, DIAGONAL)
        if moments is None:
            return None
        scores = to_host(project(block.values))
        errors = (predict(scores) - targets for predict in predictors)
        losses = (error**2 if self.classes is None else error != 0 for error in errors)
        weights = np.ones(len(targets)) if block.weights is None else block.weights
        return Tally(np.array([weights @ loss for loss in losses]), moments)


class SummingLearner(Learner):
    """A summary of features also gives the summary of any linear map of them, such as PCA."""

    @abstractmethod
    def summarise(
        self, block: Block, precision: str = FLOAT64, features: FeatureMap | None = None
    ) -> Any:
        """The summary of a block whose rows all have labels; None if it has no weight."""

    @abstractmethod
    def moments(self, summary: Any) -> Moments:
        """The moments of the features alone."""

    @abstractmethod
    def predictor(self, summary: Any, count: int) -> Predictor:
        """From the first `count` of the summary's features."""

    @abstractmethod
    def of_scores(self, summary: Any, mean: np.ndarray, matrix: np.ndarray) -> Any:
        """The summary of `(features - mean) @ matrix`."""

    def trained(self, scores: Dataset, candidates: Sequence[int]) -> list[Predictor]:
        summary = reduce(scores.where(is_labelled), self.summarise, title=f"learner ({self.name})")
        if summary is None:
            raise too_few_labels()
        return [self.predictor(summary, min(count, scores.shape[1])) for count in candidates]


class Fisher(SummingLearner):
    """The linear discriminant classifier, with maximum-likelihood priors and covariance."""

    def summarise(
        self, block: Block, precision: str = FLOAT64, features: FeatureMap | None = None
    ) -> Any:
        return class_moments_of(
            block.values, self.targets(block), block.weights, precision, features
        )

    def moments(self, summary: ClassMoments) -> Moments:
        return summary.total()

    def of_scores(self, summary: ClassMoments, mean: np.ndarray, matrix: np.ndarray) -> Any:
        return replace(summary, origin=summary.origin - mean).through(matrix)

    def predictor(self, summary: ClassMoments, count: int) -> Predictor:
        summary = summary.through(np.eye(len(summary.origin), count))
        directions = fisher(summary).directions * (summary.weight / freedom(summary)) ** 0.5
        centres = summary.deviations @ directions
        rule = summary.mean, directions, centres, np.log(summary.weights), summary.classes
        return partial(_likeliest, *rule)


class Ridge(SummingLearner):
    """Ridge regression on standardised scores, with a penalty of 1. The target is a last column."""

    def summarise(
        self, block: Block, precision: str = FLOAT64, features: FeatureMap | None = None
    ) -> Any:
        values, targets, weights = block.values, self.targets(block)[:, None], block.weights
        if features is None:
            return moments_of(stack([to_host(values), targets], axis=1), weights, precision)
        parts = (
            moments_of(
                np.c_[to_host(features(values[span], work_dtype(precision))), targets[span]],
                None if weights is None else weights[span],
                precision,
            )
            for span in spans(len(targets), tile_rows(values.shape[1]) // 2 + 1)
        )
        present = filter(None, parts)
        return fold(add, present, next(present, None))

    def moments(self, summary: Moments) -> Moments:
        features = summary.origin[:-1], summary.offset[:-1], summary.products[:-1, :-1]
        return Moments(summary.weight, *features, summary.precision)

    def of_scores(self, summary: Moments, mean: np.ndarray, matrix: np.ndarray) -> Any:
        both = np.pad(matrix, (0, 1))
        both[-1, -1] = 1
        origin, scatter = summary.origin - np.append(mean, 0), both.T @ summary.products @ both
        return Moments(summary.weight, origin @ both, summary.offset @ both, scatter, FLOAT64)

    def predictor(self, summary: Moments, count: int) -> Predictor:
        squares, scatter = summary.squares[:count], summary.products
        scale = np.where(squares > 0, squares / summary.weight, np.inf) ** -0.5
        normal = scatter[:count, :count] * scale * scale[:, None] + np.eye(count)
        slopes = scale * np.linalg.solve(normal, scale * scatter[:count, -1])
        return partial(_linear, summary.mean[:count], slopes, summary.mean[-1])


def built_in(name: str, data: Dataset) -> SummingLearner:
    return Fisher(name, classes_of(data)) if name == "lda" else Ridge(name, None)


def too_few_labels() -> InputError:
    return InputError("Too few rows have labels: a fold has none to train on, or none to score.")


def _likeliest(
    mean: np.ndarray,
    directions: np.ndarray,
    centres: np.ndarray,
    log_priors: np.ndarray,
    classes: np.ndarray,
    scores: Array,
) -> np.ndarray:
    return classes[nearest((scores[:, : len(mean)] - mean) @ directions, centres, log_priors)]


def _linear(mean: np.ndarray, slopes: np.ndarray, level: float, scores: Array) -> np.ndarray:
    return (scores[:, : len(mean)] - mean) @ slopes + level
