"""Fit the steps one after another, so that a job that was interrupted goes on where it was."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.data.matrix import ALL, InMemory
from dimred_dask.engine.runtime import current, log, notice, using
from dimred_dask.errors import InputError
from dimred_dask.methods.base import Method, Plan
from dimred_dask.methods.checking import EarlyWrite
from dimred_dask.models import as_stored
from dimred_dask.numerics.summaries.classes import add_by_key
from dimred_dask.numerics.summaries.moments import Moments
from dimred_dask.pipeline.cross_validation import CrossValidateOptions, choose_components
from dimred_dask.pipeline.results.text import count, share_key, step_text
from dimred_dask.pipeline.steps.projection import (
    DROPPED,
    SCATTER,
    Counts,
    Projection,
    stored_scores,
)
from dimred_dask.store.checkpoints import Checkpoints
from dimred_dask.store.draft import Draft


@contextmanager
def phase(draft: Draft, name: str) -> Iterator[Checkpoints]:
    """Passes whose checkpoints are numbered apart, so that a rerun may skip all of them."""
    checkpoints = draft.checkpoints(name)
    with using(checkpoints=checkpoints, passes=[]) as inner:
        yield checkpoints
    current().passes.extend(inner.passes)


@dataclass
class Fitted:
    """The steps that are fitted so far, and what was learnt of the rows on the way."""

    data: Dataset
    """The input of the last step."""
    steps: list[Method] = field(default_factory=list)
    free: Dataset | None = None
    """The last step's scores, if they came with its fit."""
    counts: Counts = field(default_factory=dict)
    score_errors: list[float | None] = field(default_factory=list)


def fit(
    draft: Draft, steps: list[Method], data: Dataset, early: EarlyWrite | None, will_grow: bool
) -> Fitted:
    """The last step may take up the `early` write.

    A result that `will_grow` knows its rows by their scores. Those that come with a fit are rounded
    otherwise than a later run's, so it takes none.
    """
    fitted = Fitted(data)
    for number, step in enumerate(steps):
        if number:
            _keep_scores(draft, fitted, f"scores-{number - 1}")
            planned(step, fitted.data, number)  # the step before may have kept fewer than it asked
        offer = early if number == len(steps) - 1 else None
        step, free = _fit_step(draft, f"step-{number}", step, fitted.data, offer)
        fitted.free = None if will_grow else free
        fitted.steps.append(step)
        found = {"method": step.name, "n_components": step.n_components_}
        if (shares := step.state.get("explained_variance_ratio_")) is not None:
            found[share_key(step.state)] = shares.sum()
        log.info("%s", step_text(found))
    return fitted


def score_error(step: Method, scatter: Moments | None) -> float | None:
    """How far the training rows' scores are from what the step states. Too far is an error."""
    check = step.score_check()
    return check.verify(step.name, scatter) if check and scatter else None


def planned(step: Method, data: Dataset, number: int) -> Plan:
    """The plan of a job's step. A later step's refusal says that its input is not the job's."""
    try:
        step.check_data(data)
        return step.plan(data)
    except InputError as error:
        if not number:
            raise
        given = count(data.shape[1], "component")
        raise InputError(f"steps.{number} gets {given} from the step before: {error}") from None


def cross_validate(
    draft: Draft, steps: list[Method], data: Dataset, options: CrossValidateOptions
) -> dict[str, Any]:
    return once(draft, "folds", lambda: choose_components(steps, data, options))


def with_components(steps: list[Method], components: int) -> list[Method]:
    return [*steps[:-1], steps[-1].restore(steps[-1].parameters | {"n_components": components}, {})]


def _fit_step(
    draft: Draft, name: str, step: Method, data: Dataset, early: EarlyWrite | None
) -> tuple[Method, Dataset | None]:
    def learn() -> tuple[dict[str, Any], Any]:
        scores = step.learn(data, early).matrix
        came_free = scores is not data.matrix and isinstance(scores, InMemory)
        return step.state, scores.read(ALL) if came_free else None

    # After an early write, a rerun goes through the fit's checkpoints to the write's.
    state, free = once(draft, name, learn, unless=lambda: bool(early and early.answer))
    # Scores are then the same, to the bit, whether the model is fresh, resumed or loaded.
    fitted = as_stored(step.restore(step.parameters, state))
    return fitted, None if free is None else data.with_values(free)


def once(
    draft: Draft, name: str, work: Callable[[], Any], unless: Callable[[], bool] = bool
) -> Any:
    """The outcome of `work`, which a rerun finds saved along with its passes and notices."""
    with phase(draft, name) as checkpoints:
        runtime, started = current(), time.monotonic()
        if saved := checkpoints.load("outcome"):
            outcome, passes, notices = saved[1]
            runtime.passes.extend(replace(one, resumed=True) for one in passes)
            for text in notices:
                notice(text)
            return outcome
        outcome = work()
        if time.monotonic() - started >= runtime.checkpoint_seconds / 40 and not unless():
            checkpoints.save("outcome", 1, (outcome, runtime.passes, runtime.notices))
        return outcome


def _keep_scores(draft: Draft, fitted: Fitted, name: str) -> None:
    """Scores between two steps are written like a result's, so that this pass resumes too."""
    step, data, check = fitted.steps[-1], fitted.data, fitted.steps[-1].score_check()
    if fitted.free:
        fitted.data, scatter = fitted.free, check.summary_of(fitted.free) if check else None
    else:
        projection = Projection([step], 0, ("scores",), expected=check)
        arrays = projection.layout(data, draft.work / name, will_grow=False)
        counts = projection.write(draft, name, data, arrays)
        fitted.data = stored_scores(step.scores(data), arrays["scores"], counts[DROPPED] > 0)
        fitted.counts = add_by_key(fitted.counts, {flag: counts[flag] for flag in step.flags})
        scatter = counts.get(SCATTER)
    fitted.score_errors.append(score_error(step, scatter))
