"""Fit the steps one after another, so that a job that was interrupted goes on where it was."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from dimred_dask.engine.dataset import Dataset
from dimred_dask.engine.matrix import InMemory
from dimred_dask.engine.runtime import current, log, notice, using
from dimred_dask.methods.base import Method
from dimred_dask.models import as_stored
from dimred_dask.pipeline.projection import DROPPED, Projection, stored_scores
from dimred_dask.store.checkpoints import Checkpoints
from dimred_dask.store.draft import Draft


@contextmanager
def phase(draft: Draft, name: str) -> Iterator[Checkpoints]:
    """Passes whose checkpoints are numbered apart, so that a rerun may skip all of them."""
    checkpoints = draft.checkpoints(name)
    with using(checkpoints=checkpoints, passes=[]) as inner:
        yield checkpoints
    current().passes.extend(inner.passes)


def fit(
    draft: Draft, steps: list[Method], data: Dataset
) -> tuple[list[Method], Dataset, Dataset | None]:
    """The fitted steps, the input of the last, and its scores if they came for free."""
    fitted: list[Method] = []
    free = None
    for number, step in enumerate(steps):
        if fitted:
            data = free or _keep_scores(draft, fitted[-1], data, f"scores-{number - 1}")
        step, free = _fit_step(draft, f"step-{number}", step, data)
        fitted.append(step)
        shares = step.state.get("explained_variance_ratio_")
        kept = "" if shares is None else f", {shares.sum():.1%} of the variance"
        log.info("%s: %d component(s)%s", step.name, step.n_components_, kept)
    return fitted, data, free


def _fit_step(
    draft: Draft, name: str, step: Method, data: Dataset
) -> tuple[Method, Dataset | None]:
    with phase(draft, name) as checkpoints:
        runtime, started = current(), time.monotonic()
        if saved := checkpoints.load("fitted"):
            parameters, state, free, passes, notices = saved[1]
            step = step.restore(parameters, state)
            runtime.passes.extend(replace(one, resumed=True) for one in passes)
            for text in notices:
                notice(text)
        else:
            scores = step.learn(data).matrix
            free = (
                scores.values
                if isinstance(scores, InMemory) and scores is not data.matrix
                else None
            )
            if time.monotonic() - started >= runtime.checkpoint_seconds / 40:
                done = step.parameters, step.state, free, runtime.passes, runtime.notices
                checkpoints.save("fitted", 1, done)
    # Scores are then the same, to the bit, whether the model is fresh, resumed or loaded.
    return as_stored(step), None if free is None else data.with_values(free)


def _keep_scores(draft: Draft, step: Method, data: Dataset, name: str) -> Dataset:
    """Scores between two steps are written like a result's, so that this pass resumes too."""
    projection = Projection([step], 0, ("scores",))
    arrays = projection.layout(data, draft.work / name, will_grow=False)
    counts = projection.write(draft, name, data, arrays)
    return stored_scores(step.scores(data), arrays["scores"], has_gaps=DROPPED in counts)
