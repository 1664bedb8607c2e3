"""The options of `cross_validate`, the choice of a route, and the record of the scores."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.runtime import log, notice, using
from dimred_dask.errors import InputError
from dimred_dask.methods.base import Method, Plan
from dimred_dask.methods.parameters import Count, Seed

_MOST = 100


class CrossValidateOptions(BaseModel):
    """Choose the last step's n_components by a learner's held-out score."""

    model_config = ConfigDict(extra="forbid")

    candidates: Annotated[list[Count], Field(min_length=1, max_length=10 * _MOST)]
    folds: Annotated[Count, Field(ge=2, le=_MOST)] = 5
    learner: Literal["lda", "ridge"] = "lda"
    random_state: Seed = 0

    @field_validator("candidates")
    @classmethod
    def _ascending(cls, candidates: list[int]) -> list[int]:
        return sorted(set(candidates))


def plan_choice(steps: Sequence[Method], data: Dataset, options: CrossValidateOptions) -> Plan:
    """Refuse what cannot work, and say what choosing takes on top of the job. No value is read."""
    # A job that only parses its config does not pay for these.
    from dimred_dask.pipeline.cross_validation.refitting import afresh, refit_plan
    from dimred_dask.pipeline.cross_validation.solving import solving_plan

    if data.labels is None:
        raise InputError("cross_validate needs a label for each row: set input.labels.")
    if any(step.parameters.get("metric") == "precomputed" for step in steps):
        raise InputError("cross_validate cannot hold rows out of a precomputed table of distances.")
    if steps[-1].parameters.get("per_class"):
        raise InputError("per_class fixes n_components, so cross_validate has nothing to choose.")
    largest = [*steps[:-1], afresh(steps[-1], n_components=options.candidates[-1])]
    try:
        general = refit_plan(steps, data, options.candidates, options.folds)
    except InputError as error:
        raise InputError(f"cross_validate, with its largest candidate: {error}") from None
    return solving_plan(largest, data, options.folds, classes=0) or general


def choose_components(
    steps: Sequence[Method], data: Dataset, options: CrossValidateOptions, learner: Any = None
) -> dict[str, Any]:
    """The record of the scores and the choice, as JSON. The `steps` themselves are not fitted.

    A `Learner`, if given, takes the place of the one that the options name.
    """
    from dimred_dask.pipeline.cross_validation.folds import Folds
    from dimred_dask.pipeline.cross_validation.learners import built_in, too_few_labels
    from dimred_dask.pipeline.cross_validation.refitting import afresh, refit_scores
    from dimred_dask.pipeline.cross_validation.solving import solved_scores, solving_plan
    from dimred_dask.pipeline.cross_validation.summing import Summing

    plan_choice(steps, data, options)
    candidates, folds = options.candidates, Folds(options.folds, options.random_state)
    last, scores = afresh(steps[-1], n_components=candidates[-1]), None
    with using(is_quiet=True):  # those of the folds' fits say nothing about the result
        if learner is None:
            learner = built_in(options.learner, data)
            classes = 0 if learner.classes is None else len(learner.classes)
            if plan := solving_plan([*steps[:-1], last], data, folds.count, classes):
                scores = solved_scores(
                    last, Summing(data, candidates, folds, learner), plan.footprint
                )
        if scores is None:
            scores = refit_scores(steps, data, candidates, folds, learner)
    if np.isnan(scores).all():
        raise too_few_labels()
    return _record(candidates, scores, learner.name, learner.metric)


def _record(candidates: list[int], scores: np.ndarray, learner: str, metric: str) -> dict[str, Any]:
    means = np.nanmean(scores, axis=1)
    best = int((means >= means.max() - 1e-9).argmax())  # the fewest components win a tie
    if (empty := int(np.isnan(scores[0]).sum())) > 0:
        notice(f"{empty} of the {scores.shape[1]} folds have too few rows to score. Use fewer.")
    log.info("cross_validate chose %d components: %s %.4g", candidates[best], metric, means[best])
    return {
        "candidates": list(candidates),
        "scores": means.tolist(),
        "fold_scores": np.where(np.isnan(scores), None, scores).tolist(),  # type: ignore[call-overload]
        "learner": learner,
        "metric": metric,
        "chosen": candidates[best],
    }
