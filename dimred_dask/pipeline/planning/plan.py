"""`dimred plan`: what a job would do. It writes nothing, and starts no cluster."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.execute.budget import BudgetError, budget, reserve
from dimred_dask.engine.runtime import quietly, using
from dimred_dask.errors import InputError
from dimred_dask.models import read_model
from dimred_dask.numerics.blocks.arrays import score_dtype
from dimred_dask.pipeline.config.sections import load_config
from dimred_dask.pipeline.planning.fit_rows import fits_a_sample
from dimred_dask.pipeline.planning.identity import Job
from dimred_dask.pipeline.planning.schedule import Schedule, schedule
from dimred_dask.pipeline.steps.limits import limit_folds
from dimred_dask.store.result import Result
from dimred_dask.store.workspace import occupant

_ACTIONS = {
    "write": "write a new result",
    "replace": "replace the result that is there",
    "append": "append the new rows (the figures above are for all rows)",
    "nothing": "nothing: the result is up to date",
}


def plan_job(
    config: str | os.PathLike[str] | Mapping[str, Any], overrides: Iterable[str] = ()
) -> dict[str, Any]:
    """The plan as JSON. Each `estimated` lists the keys beside it that depend on the values."""
    job = Job.of(load_config(config, overrides))
    compute, wanted, fitted = job.config.sections.compute, job.wanted, job.model_id is not None
    with using(memory=compute.memory, workers=compute.workers, client=None):
        data, planned, peaks = _planned(job)
        memory = {
            "tasks": planned.tasks,
            "peak_memory_bytes": max(planned.peak, *peaks, 0),
        }
        memory["memory_budget_bytes"] = budget()
    steps: list[dict[str, Any]] = [
        {
            "method": step.name,
            "solver": plan and plan.solver,
            "passes": plan.passes if plan else 0,
            "n_components": width,
            "estimated": sorted(plan.estimated) if plan else [],
        }
        for step, plan, width in zip(job.steps, planned.plans, planned.widths, strict=True)
    ]
    rows, features = map(int, data.shape)
    sample = job.config.sections.fit_rows if fits_a_sample(job, data) else None
    between = (len(steps) - 1) * (not fitted)
    writes = wanted.scores or bool(wanted.include) or wanted.limits is not None
    means = not fitted and job.inputs.options.missing == "mean"
    cells = planned.widths[-1] * wanted.scores
    cells += sum(features if name == "reconstruction" else 1 for name in wanted.include)
    carried = 8 * bool(cells) * sum(column is not None for column in (data.ids, data.labels))
    model = sum(plan.footprint.summary for plan in planned.plans if plan)
    estimated = {"output_bytes", *(key for step in steps for key in step["estimated"])}
    folds = planned.choice.passes if planned.choice else 0
    if wanted.limits and not fitted:
        folds += limit_folds(sample or rows, wanted.limits)[0] * (
            1 + sum(step["passes"] for step in steps)
        )
    if planned.choice:
        steps[-1]["estimated"] = sorted({"n_components", *steps[-1]["estimated"]})
        estimated |= {"n_components", *planned.choice.estimated}
    fitting = sum(step["passes"] for step in steps) + between + folds
    return {
        "shape": [rows, features],
        "dtype": data.dtype.name,
        "files": len(job.inputs.files),
        "blocks": len(data.spans),
        "input_bytes": sum(file.size for file in job.inputs.files) or rows * int(data.row_bytes),
        "steps": steps,
        "solver": steps[0]["solver"],
        "n_components": planned.widths[-1],
        "passes": (0 if sample else fitting) + writes + means,
        **({"fit_rows": sample} if sample else {}),
        "output": str(job.output),
        "output_bytes": rows * (cells * score_dtype(data.dtype).itemsize + carried) + model,
        **memory,
        "action": _action(job),
        "estimated": sorted(estimated | ({"shape"} if data.provenance.estimated else set())),
    }


@contextmanager
def naming_enough_memory(job: Job, appended_to: Result | None) -> Iterator[None]:
    """If one part of a job is refused, name the memory that will also do for the later parts."""
    try:
        yield
    except BudgetError as refusal:
        if appended_to:
            job = replace(job, model=read_model(appended_to))
        try:
            with quietly(), using(client=None, checkpoints=None):
                _planned(job, refusal.args[1])
        except InputError as whole:  # any other fault may lie in files that an append does not read
            if isinstance(whole, BudgetError):
                raise whole from None
        raise


def _planned(job: Job, needed: int = 0) -> tuple[Dataset, Schedule, list[int]]:
    """The input from its metadata, its schedule, and the peaks of copying it to scratch."""
    needs, model = [needed], job.steps[0] if job.model_id is not None else None
    with using(notices=[], staging_peaks=[], needs=needs) as runtime:
        data = job.inputs.open(model, metadata_only=True)
        planned = schedule(job, data)
    reserve(max(needs))
    return data, planned, runtime.staging_peaks


def _action(job: Job) -> str:
    try:
        return _ACTIONS[job.action(occupant(job.output))]
    except InputError as refusal:
        return f"refuse: {refusal}"
