"""The route that suits any steps and any learner: fit them afresh to each fold's training rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.execute.reduce import reduce
from dimred_dask.engine.runtime import Footprint, using
from dimred_dask.methods.base import Method, Plan
from dimred_dask.numerics.blocks.arrays import score_dtype
from dimred_dask.pipeline.cross_validation.folds import Folds
from dimred_dask.pipeline.cross_validation.learners import Learner
from dimred_dask.sources import refilled

_NESTED = frozenset({"pca", "kernel_pca", "lda", "kernel_lda", "mds", "isomap", "lle"})
"""A fit of these holds the fits with fewer components as its leading columns."""


def refit_scores(
    steps: Sequence[Method], data: Dataset, candidates: list[int], folds: Folds, learner: Learner
) -> np.ndarray:
    """Candidates by folds; NaN for a fold that has no rows to score."""
    scores = np.full((len(candidates), folds.count), np.nan)
    for fold in range(folds.count):
        keep = partial(folds.training, fold)
        rows = refilled(data, keep)
        training, held_out = rows.where(keep), rows.where(partial(folds.held_out, fold))
        for step in steps[:-1]:
            fitted = afresh(step)
            training, held_out = fitted.learn(training), fitted.scores(held_out)
        for group in _groups(steps[-1], candidates):
            last = afresh(steps[-1], n_components=group[-1])
            learnt = last.learn(training)
            with using(footprint=_learner_footprint(last, training, learner)):
                model = last.snapshot().project, learner.trained(learnt, group)
                found = reduce(held_out, partial(learner.tally, model), title=f"fold {fold + 1}")
            if found is not None:
                scores[np.isin(candidates, group), fold] = found.scores(learner.metric)
    return scores


def refit_plan(steps: Sequence[Method], data: Dataset, candidates: list[int], folds: int) -> Plan:
    plans = []
    for step in [*steps[:-1], afresh(steps[-1], n_components=candidates[-1])]:
        plans.append(step.plan(data))
        data = data.map(step.project, plans[-1].n_components, score_dtype(data.dtype))
    fits = len(_groups(steps[-1], candidates))
    passes = folds * (sum(plan.passes for plan in plans[:-1]) + fits * (plans[-1].passes + 2))
    largest = Footprint(*map(max, *(vars(plan.footprint).values() for plan in [plans[0], *plans])))
    return replace(plans[-1], solver="refit", passes=passes, footprint=largest)


def afresh(step: Method, **changes: int) -> Method:
    return type(step)(**step.parameters | changes)


def _groups(step: Method, candidates: list[int]) -> list[list[int]]:
    """The candidates that one fit serves."""
    return [candidates] if step.name in _NESTED else [[count] for count in candidates]


def _learner_footprint(last: Method, data: Dataset, learner: Learner) -> Footprint:
    count = last.n_components_
    summary = 8 * count * (count + (0 if learner.classes is None else len(learner.classes)))
    projecting = last.projection_footprint(data, count)
    task = projecting.task + 3 * summary + 24 * data.block_rows * count
    return replace(projecting, task=task, summary=summary, solve=8 * summary)
