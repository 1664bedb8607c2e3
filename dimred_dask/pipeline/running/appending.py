"""Add the rows that a result lacks: those of new files, and those that an array has gained."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.data.matrix import between
from dimred_dask.engine.runtime import notice
from dimred_dask.errors import InputError
from dimred_dask.models import read_model
from dimred_dask.numerics.summaries.classes import add_by_key
from dimred_dask.pipeline.planning.identity import Job
from dimred_dask.pipeline.running.counting import counted, refuse_empty_features, with_added
from dimred_dask.pipeline.running.ledger import Ledger
from dimred_dask.pipeline.steps.fitting import phase
from dimred_dask.pipeline.steps.limits import limits_of
from dimred_dask.pipeline.steps.projection import CARRIED, FILLED, Counts, Projection
from dimred_dask.sources.layout import Grid, joined_grids
from dimred_dask.sources.stacks import exactly, may_change
from dimred_dask.sources.timelines import Named, Timeline, refuse_repeats
from dimred_dask.store.arrays import TEXT, StoredArray, stored_dtype
from dimred_dask.store.draft import Draft, now
from dimred_dask.store.result import Result


def append(job: Job, draft: Draft, present: Result) -> dict[str, Any]:
    """Extend the draft's arrays, and return the record of the whole."""
    record, steps = present.record, read_model(present).steps
    ledger = Ledger(job, present, steps, [dict(source) for source in record["sources"]])
    with phase(draft, "open"):
        additions = ledger.additions()
    timelines = _timelines(job, present, additions)
    if not job.inputs.options.allows("repeated_samples"):
        refuse_repeats(timelines)
    projection = Projection(steps, 0, tuple(record["arrays"]), limits_of(steps))
    provenance = present.provenance
    rows, counts, used = record["rows"], Counts(), []
    for number, data in enumerate(additions):
        if data.shape[0]:
            _check_columns(data, present)
            arrays = {
                name: _longer(draft, present[name], rows + data.shape[0])
                for name in record["arrays"]
            }
            written = projection.write(draft, f"write-{number}", data, arrays, rows)
            counts = add_by_key(counts, written)
            provenance = replace(provenance, samples=_extended(provenance.samples, data))
        for file in data.provenance.files:
            used.append(ledger.add(file.name, rows + file.start, rows + file.stop, data))
        rows += data.shape[0]
    refuse_empty_features(job, steps, counts, rows - record["rows"])
    job.inputs.check_unchanged(used)
    if FILLED in counts:
        before = 0 if provenance.filled is None else provenance.filled
        provenance = replace(provenance, filled=before + counts[FILLED])
    draft.add_tree("input", "provenance", provenance)
    added = counted(steps, counts, are_new=True)
    added.pop("limits", None)
    this = {"created": now(), "rows": [record["rows"], rows], "files": len(used), **added}
    return {
        **record,
        **with_added(record, added, steps, provenance.filled),
        "identity": ledger.identity(_are_in_order(timelines)),
        "rows": rows,
        "sources": ledger.sources,
        "appends": [*record.get("appends", []), this],
    }


def _timelines(job: Job, present: Result, additions: list[Dataset]) -> list[Named]:
    """The times that the result holds, if it has kept them, and then those of each new file."""
    new: list[Named] = [
        (file.name, file.timeline) for data in additions for file in data.provenance.files
    ]
    dim, samples = next((line.dim for _, line in new if line), None), present.provenance.samples
    if dim is None or samples is None:
        return new
    if len(samples.dims) == 1 and job.inputs.options.ids is None and "ids" in present:
        samples = Grid((dim,), samples.shape, {dim: present["ids"][:]})
    stored = Timeline.of(samples, dim) if dim in samples.coordinates else None
    return [(str(present.location), stored), *new]


def _are_in_order(timelines: list[Named]) -> bool:
    """Whether each starts after the one before it has ended, so that no order by time differs."""
    lines = [line for _, line in timelines if line and len(line.times)]
    return all(
        one.clock == other.clock and np.sort(one.times)[-1] < np.sort(other.times)[0]
        for one, other in pairwise(lines)
    )


def _longer(draft: Draft, array: StoredArray, rows: int) -> StoredArray:
    return draft.add_rows(array.location.name, replace(array, shape=(rows, *array.shape[1:])))


def _check_columns(data: Dataset, present: Result) -> None:
    for name in CARRIED:
        column, file = getattr(data, name), data.provenance.files[0].name
        if (column is not None) != (name in present):
            has, lacks = (present.location, file) if column is None else (file, present.location)
            raise InputError(f"{has} has {name} and {lacks} has none, so they cannot be joined.")
        if column is not None:
            new, old = stored_dtype(column.dtype), present[name].dtype
            if (new, old) == (np.dtype("M8[ns]"), np.dtype("M8[us]")):
                notice(f"The {name} of {file} are cut to microseconds, like those already stored.")
            elif may_change(new, old):
                for span in between(data.edges):
                    exactly(column[span], old, file, str(present.location))
            elif old != TEXT and not np.can_cast(new, old):
                raise InputError(
                    f"The {name} of {file} are {'text' if new == TEXT else new}, and those in "
                    f"{present.location} are {old}. Set output.if_exists to replace."
                )


def _extended(old: Grid | None, data: Dataset) -> Grid | None:
    """The axes of the samples, with those of `data` added along the first."""
    new = data.provenance.samples
    if old is None or new is None:
        return None
    lead, steps = new.dims[0], data.shape[0] // int(np.prod(new.shape[1:]))
    coordinates = {
        k: along[-steps:] if k == lead else along for k, along in new.coordinates.items()
    }
    return joined_grids([old, Grid(new.dims, (steps, *new.shape[1:]), coordinates)])
