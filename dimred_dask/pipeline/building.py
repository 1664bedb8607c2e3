"""Build a whole result: fit the steps or take the model's, project, and set the limits."""

from dataclasses import replace
from typing import Any

from dimred_dask.engine.dataset import Dataset
from dimred_dask.engine.remembering import remembering
from dimred_dask.engine.runtime import log, notice
from dimred_dask.errors import InputError
from dimred_dask.methods.base import Method
from dimred_dask.models import Model, add_model
from dimred_dask.pipeline.fitting import cross_validate, fit, phase, with_components
from dimred_dask.pipeline.identity import Job
from dimred_dask.pipeline.limits import MONITORED, count_above, quantile
from dimred_dask.pipeline.projection import CARRIED, DROPPED, Projection
from dimred_dask.pipeline.schedule import schedule
from dimred_dask.pipeline.text import count
from dimred_dask.store.draft import Draft


def build(job: Job, draft: Draft) -> dict[str, Any]:
    """Fill the draft, and return the record of what is in it."""
    steps, fitted, wanted = job.steps, job.model_id is not None, job.wanted
    with phase(draft, "open"):
        data = job.inputs.open(steps[0] if fitted else None)
    log.info(
        "input: %s × %s, %s",
        count(data.shape[0], "row"),
        count(data.shape[1], "feature"),
        data.dtype,
    )
    if not data.shape[0]:
        raise InputError(f"The input has no rows: {job.inputs.files[0].name} is empty.")
    data = remembering(data, schedule(job, data).remembered)
    source, done, chosen = data, 0, {}
    if options := job.config.sections.cross_validate:
        chosen["cross_validation"] = cross_validate(draft, steps, data, options)
        steps = with_components(steps, chosen["cross_validation"]["chosen"])
    if not fitted:
        steps, last_input, free = fit(draft, steps, data)
        if free and not wanted.include and not wanted.limits:
            source, done = free, len(steps)
        elif "reconstruction" not in wanted.include:  # which needs what `normalize` took from a row
            source, done = last_input, len(steps) - 1
    names = ["scores"] * wanted.scores + list(dict.fromkeys(wanted.include))
    names += [name for name in CARRIED if names and getattr(data, name) is not None]
    counts = _write(job, draft, Projection(steps, done, tuple(names), limits_of(steps)), source)
    ranges = zip(job.inputs.files, data.provenance.files, strict=True)
    sources = [job.inputs.record(file, rows.start, rows.stop, data) for file, rows in ranges]
    job.inputs.check_unchanged(job.inputs.files)
    draft.add_tree("input", "provenance", replace(data.provenance, files=()))
    model = job.model if fitted else Model(steps, training=[job.inputs.training(data)])
    return {
        "identity": job.identity,
        "recipe": job.recipe,
        **add_model(draft, model),
        "rows": int(data.shape[0]),
        "arrays": names,
        "sources": sources,
        "absent_chunks": data.provenance.absent_chunks,
        **counted(steps, counts),
        **chosen,
    }


def limits_of(steps: list[Method]) -> dict[str, float]:
    limits = steps[-1].state.get("limits_", {})
    return {name: limits[name] for name in MONITORED if name in limits}


def counted(steps: list[Method], counts: dict[str, int]) -> dict[str, Any]:
    """The record's counts of rows, which the log gets too."""
    record: dict[str, Any] = {"dropped_rows": counts.get(DROPPED, 0)}
    if record["dropped_rows"]:
        notice(f"Left out for missing values, with scores of NaN: {count(counts[DROPPED], 'row')}.")
    if limits := limits_of(steps):
        record["limits"] = steps[-1].state["limits_"]
        record["exceeding"] = {name: counts.get(name, 0) for name in limits}
        for name, above in record["exceeding"].items():
            log.info("%s: %s above the limit of %.6g", name, count(above, "row"), limits[name])
    return record


def _write(job: Job, draft: Draft, projection: Projection, data: Dataset) -> dict[str, int]:
    last, share = projection.steps[-1], None if job.model_id else job.wanted.limits
    monitored = [name for name in MONITORED if share and name in last.offers]
    published = projection.names
    projection = replace(projection, names=tuple(dict.fromkeys([*published, *monitored])))
    if not projection.names and not projection.limits:
        return {}
    arrays = projection.layout(data, draft.work / "unpublished", job.wanted.if_exists == "append")
    arrays |= {name: draft.add_rows(name, arrays[name]) for name in published}
    counts = projection.write(draft, "write", data, arrays)
    if share:
        limits = {name: quantile(arrays[name], share, data.weights) for name in monitored}
        if "reconstruction_error" in limits:  # components that span the rows leave only rounding
            noise = last.residual_rounding(data)
            limits["reconstruction_error"] = max(limits["reconstruction_error"], noise)
        vars(last)["limits_"] = {"quantile": share, **limits}
        counts |= {name: count_above(arrays[name], limits[name]) for name in monitored}
    return counts
