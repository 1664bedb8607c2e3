"""Build a whole result: fit the steps and set the limits, or take the model's, and project."""

from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.execute.scratch import made_ready
from dimred_dask.engine.passes.block_cache import cached
from dimred_dask.engine.passes.text_sizes import with_text_sizes
from dimred_dask.engine.runtime import current, log, notice
from dimred_dask.errors import InputError
from dimred_dask.methods.base import Method
from dimred_dask.methods.checking import EarlyWrite
from dimred_dask.models import Model, add_model
from dimred_dask.numerics.summaries.classes import add_by_key
from dimred_dask.pipeline.planning.fit_rows import (
    compared,
    fits_a_sample,
    refuse_lost_classes,
    training_rows,
)
from dimred_dask.pipeline.planning.identity import Job
from dimred_dask.pipeline.planning.ledger import Ledger
from dimred_dask.pipeline.planning.schedule import schedule
from dimred_dask.pipeline.results.text import count
from dimred_dask.pipeline.running import axes, ties
from dimred_dask.pipeline.running.counting import counted, refuse_empty_features
from dimred_dask.pipeline.running.placing import Placing
from dimred_dask.pipeline.running.recording import record_files
from dimred_dask.pipeline.running.unwritten import arriving, written_rows
from dimred_dask.pipeline.running.writing import Writer
from dimred_dask.pipeline.steps.fitting import (
    Fitted,
    cross_validate,
    fit,
    once,
    phase,
    score_error,
    with_components,
)
from dimred_dask.pipeline.steps.limits import control_limits, limits_of
from dimred_dask.pipeline.steps.projection import (
    CARRIED,
    FILLED,
    PRODUCTS,
    SCATTER,
    Counts,
    Projection,
)
from dimred_dask.sources.parts import FileRows
from dimred_dask.store.arrays import StoredArray
from dimred_dask.store.draft import Draft
from dimred_dask.store.result import digest


class _RepeatsError(Exception):
    """The fit has counted some rows twice. The argument ties the rows that come first."""


def build(job: Job, draft: Draft) -> dict[str, Any]:
    """Fill the draft, and return the record of what is in it.

    Rows that come twice are found by their scores, so the steps are then fitted again.
    """
    ledger = Ledger(job.inputs, {"sources": [], **job.inputs.summary})
    data, waiting = _open(job, draft, ledger)
    checkpoints, told = draft.checkpoints("repeats"), len(current().notices)
    if not (saved := checkpoints.load("distinct")):
        try:
            return _build(job, draft, ledger, data, waiting, data)
        except _RepeatsError as repeats:
            checkpoints.save("distinct", *(saved := (1, repeats.args[0])))
    del current().notices[told:]  # they were of the first fit
    draft.work /= "distinct"  # and so are the checkpoints
    distinct = ties.rows_of(data, saved[1])
    repeated = count(data.shape[0] - distinct.shape[0], "row")
    notice(f"The input repeats {repeated}. Each is fitted and stored once.")
    return _build(job, draft, ledger, data, waiting, distinct)


def _build(
    job: Job, draft: Draft, ledger: Ledger, data: Dataset, waiting: set[str], distinct: Dataset
) -> dict[str, Any]:
    """`distinct` is `data`, less any rows that are known to repeat others."""
    fitted, wanted = job.model_id is not None, job.wanted
    will_grow, has_repeats = wanted.if_exists == "append", distinct is not data
    room, is_sampled = schedule(job, distinct).cached_bytes, fits_a_sample(job, distinct)
    training = training_rows(job, made_ready(distinct)[0]) if is_sampled else distinct
    if is_sampled:
        refuse_lost_classes(job, training, distinct)
    training, fits_all = cached(training, room), not (is_sampled or has_repeats)
    data = training if fits_all else data
    names = ["scores"] * wanted.scores + list(dict.fromkeys(wanted.include))
    names += [name for name in CARRIED if names and getattr(data, name) is not None]
    writer = _Writer(job, draft, tuple(names))
    only_scores = wanted.scores and not wanted.include and not wanted.limits
    early = EarlyWrite(writer.early) if only_scores and not (will_grow or is_sampled) else None
    found, measured = (Fitted(data, job.steps), {}) if fitted else _fit(job, draft, training, early)
    steps, source, done = found.steps, data, 0
    if not fitted and fits_all:
        if found.free and only_scores:
            source, done = found.free, len(steps)
        elif "reconstruction" not in wanted.include:  # which needs what `normalize` took from a row
            source, done = found.data, len(steps) - 1
    expected = None if fitted or is_sampled else steps[-1].score_check()
    projection = Projection(
        steps, done, writer.names, limits_of(steps), expected=expected, measures=is_sampled
    )
    rows, provenance = int(data.shape[0]), data.provenance
    if will_grow:
        placing = writer.place(projection, source, ledger, provenance.files)
        if placing.writer.rows < rows and not (fitted or has_repeats):
            writer.discard()
            raise _RepeatsError(placing.added)
        record_files(placing, data, waiting)
        sources = ledger.sources
        rows, samples = placing.writer.rows, axes.samples_of(data, placing.added)
        provenance, measured = replace(provenance, samples=samples), measured | placing.record
    else:
        if not (early and early.stands):
            writer.write("write", projection, source)
        files = {file.name: file for file in job.inputs.files}
        sources = [
            job.inputs.record(files[f.name], f.start, f.stop, data) for f in provenance.files
        ]
    counts = writer.counts
    if rows != distinct.shape[0]:
        counts.pop(SCATTER, None)  # the check needs the scores of every row that was fitted
    if is_sampled:
        with phase(draft, "sample"):
            measured["fit_rows"], counts[SCATTER] = compared(steps[-1], found.data, counts)
    if done:
        counts = add_by_key(counts, found.counts)
    if fitted:
        refuse_empty_features(job, steps, counts, data.shape[0])
    else:
        counts[FILLED] = data.preparation.training_gaps
        measured["score_errors"] = [
            *found.score_errors,
            score_error(steps[-1], counts.get(SCATTER)),
        ]
    job.inputs.check_unchanged(job.inputs.files)
    provenance = replace(provenance, files=(), filled=counts.get(FILLED))
    draft.add_tree("input", "provenance", provenance)
    model = job.model if fitted else Model(steps, training=[job.inputs.training(data)])
    return {
        "identity": digest(job.identity, "waiting") if waiting else job.identity,
        **job.inputs.summary,
        "recipe": job.recipe,
        **add_model(draft, model),
        "rows": rows,
        "arrays": names,
        "sources": sources,
        "absent_chunks": data.provenance.absent_chunks,
        **counted(steps, counts, are_new=fitted),
        **measured,
    }


def _open(job: Job, draft: Draft, ledger: Ledger) -> tuple[Dataset, set[str]]:
    """The input, and the files whose last rows are yet to be written."""
    will_grow, waiting = job.wanted.if_exists == "append", set[str]()
    with phase(draft, "open"), arriving() if will_grow else nullcontext():
        data = job.inputs.open(None if job.model_id is None else job.steps[0])
    if will_grow:
        data, waiting = written_rows(ledger, data)
    rows, features = count(data.shape[0], "row"), count(data.shape[1], "feature")
    log.info("input: %s × %s, %s", rows, features, data.dtype)
    if not data.shape[0]:
        raise InputError(f"The input has no rows: {job.inputs.files[0].name} is empty.")
    return with_text_sizes(data) if job.wanted.scores or job.wanted.include else data, waiting


def _fit(
    job: Job, draft: Draft, data: Dataset, early: EarlyWrite | None
) -> tuple[Fitted, dict[str, Any]]:
    """The steps with their limits, and the record of any cross-validation."""
    steps, measured = job.steps, {}
    if options := job.config.sections.cross_validate:
        measured["cross_validation"] = cross_validate(draft, steps, data, options)
        steps = with_components(steps, measured["cross_validation"]["chosen"])
    found = fit(draft, steps, data, early, will_grow=job.wanted.if_exists == "append")
    if share := job.wanted.limits:
        limits = once(draft, "limits", partial(control_limits, found.steps, data, share))
        vars(found.steps[-1])["limits_"] = limits
    return found, measured


@dataclass
class _Writer:
    """Writes the arrays that have an entry for each row."""

    job: Job
    draft: Draft
    names: tuple[str, ...]
    arrays: dict[str, StoredArray] = field(default_factory=dict)
    counts: Counts = field(default_factory=dict)

    def early(self, step: Method, scores: Dataset) -> np.ndarray:
        self.write("early", Projection([step], 1, self.names, expected=step.score_check()), scores)
        return self.counts.pop(PRODUCTS)

    def place(
        self, projection: Projection, data: Dataset, ledger: Ledger, files: tuple[FileRows, ...]
    ) -> Placing:
        """The first run of a job that appends takes each row once, as the later ones will."""
        layout = projection.layout(data, self.draft.location, will_grow=True)
        arrays = {name: self.draft.add_rows(name, a.with_length(0)) for name, a in layout.items()}
        writer = Writer(self.draft, projection, arrays, self.job.may_update)
        placing = Placing(ledger, writer, data, files)
        placing.run(None, False, {file.name for file in files if file.timeline})
        self.arrays, self.counts = writer.arrays, add_by_key(writer.counts, writer.recounts)
        return placing

    def write(self, phase: str, projection: Projection, data: Dataset) -> None:
        if not projection.names and not projection.limits:
            return
        self.discard()  # an early write that failed its check
        arrays = projection.layout(data, self.draft.location, will_grow=False)
        self.arrays = {name: self.draft.add_rows(name, array) for name, array in arrays.items()}
        self.counts = projection.write(self.draft, phase, data, self.arrays)

    def discard(self) -> None:
        """The draft forgets the arrays too, so that it places the next ones afresh."""
        for name, array in self.arrays.items():
            array.location.delete_files([array.key(index) for index in array.chunks])
            self.draft.drop(name)
