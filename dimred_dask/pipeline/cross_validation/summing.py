"""The two passes that serve all folds at once: one sums each fold, and one scores them all."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from functools import reduce as fold
from operator import add
from typing import Any

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset
from dimred_dask.engine.execute.reduce import reduce
from dimred_dask.numerics.summaries.classes import Grouped
from dimred_dask.numerics.summaries.moments import FeatureMap, Moments, moments_of
from dimred_dask.pipeline.cross_validation.folds import NEVER, FoldModel, Folds, Predictor
from dimred_dask.pipeline.cross_validation.learners import SummingLearner, too_few_labels


@dataclass
class Summing:
    data: Dataset
    candidates: list[int]
    folds: Folds
    learner: SummingLearner

    def training_summaries(
        self, precision: str, features: FeatureMap | None = None
    ) -> Iterator[tuple[int, Any, Moments]]:
        """For each fold: the learner's summary of the other folds, and all other rows' moments."""
        each = partial(_summarise, self.folds, self.learner, precision, features)
        parts = dict(reduce(self.data, each, title=f"fold summaries ({precision})").parts)
        never = parts.pop(NEVER, None)
        if len(parts) < 2:
            raise too_few_labels()
        for number in sorted(parts):
            summary = fold(add, (parts[other] for other in sorted(parts) if other != number))
            moments = self.learner.moments(summary)
            yield number, summary, moments if never is None else moments + never

    def predictors(self, summary: Any, mean: np.ndarray, matrix: np.ndarray) -> list[Predictor]:
        """One for each candidate, from the scores `(features - mean) @ matrix`."""
        of_scores = self.learner.of_scores(summary, mean, matrix)
        return [self.learner.predictor(of_scores, min(k, matrix.shape[1])) for k in self.candidates]

    def scores(self, models: dict[int, FoldModel]) -> np.ndarray:
        """Candidates by folds. Each row goes through its own fold's model alone."""
        each = partial(_tally, self.folds, self.learner, models)
        scores = np.full((len(self.candidates), self.folds.count), np.nan)
        for number, tally in reduce(self.data, each, title="score folds").parts.items():
            scores[:, number] = tally.scores(self.learner.metric)
        return scores


def _summarise(
    folds: Folds, learner: SummingLearner, precision: str, features: FeatureMap | None, block: Block
) -> Grouped:
    parts = {}
    for number, part in folds.split(block):
        if number != NEVER:
            parts[number] = learner.summarise(part, precision, features)
        elif moments := moments_of(part.values, part.weights, precision, features):
            parts[number] = moments.on_host()
    return _present(parts)


def _tally(
    folds: Folds, learner: SummingLearner, models: dict[int, FoldModel], block: Block
) -> Grouped:
    parts = folds.split(block)
    return _present({k: learner.tally(models[k], part) for k, part in parts if k in models})


def _present(parts: dict[int, Any]) -> Grouped:
    return Grouped({number: part for number, part in parts.items() if part is not None})
