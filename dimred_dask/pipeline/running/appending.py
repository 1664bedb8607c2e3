"""Add the rows that a result lacks, and record where each file's rows are."""

from dataclasses import replace
from typing import Any

import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.data.matrix import between
from dimred_dask.engine.passes.text_sizes import with_text_sizes
from dimred_dask.engine.runtime import notice
from dimred_dask.errors import EmptyRangeError, InputError
from dimred_dask.methods.base import Method
from dimred_dask.models import read_model
from dimred_dask.pipeline.planning.identity import Job
from dimred_dask.pipeline.planning.ledger import Ledger
from dimred_dask.pipeline.running import axes
from dimred_dask.pipeline.running.counting import counted, refuse_empty_features, with_added
from dimred_dask.pipeline.running.id_index import IdIndex
from dimred_dask.pipeline.running.placing import Placing
from dimred_dask.pipeline.running.recording import record_files
from dimred_dask.pipeline.running.superseded import Superseded
from dimred_dask.pipeline.running.unwritten import arriving, written_rows
from dimred_dask.pipeline.running.writing import Writer
from dimred_dask.pipeline.steps.fitting import phase
from dimred_dask.pipeline.steps.limits import limits_of
from dimred_dask.pipeline.steps.projection import CARRIED, FILLED, Projection
from dimred_dask.sources.layout import joined_grids
from dimred_dask.sources.stacks import exactly, may_change
from dimred_dask.sources.timelines import refuse_repeats
from dimred_dask.store.arrays import TEXT, DamageError, stored_dtype
from dimred_dask.store.draft import Draft, now
from dimred_dask.store.locations import Entry
from dimred_dask.store.result import ID_INDEX, SUPERSEDED, Result, digest, top_of
from dimred_dask.store.verify import lost_chunks


def append(job: Job, draft: Draft, present: Result) -> dict[str, Any]:
    """Extend the draft's arrays, and return the record of the whole."""
    record, steps, provenance = dict(present.record), read_model(present).steps, present.provenance
    ledger, start = Ledger(job.inputs, present.record), record["rows"]
    writer, index = _writer(job, draft, present, steps, ledger)
    files = ledger.to_read(job.force)
    data = _open(job, draft, present, steps[0], files)
    this: dict[str, Any] = {"created": now(), "files": len(files), "known_rows": 0}
    is_as_if_afresh = False
    if data is None:
        for file in files:
            ledger.enter([job.inputs.record(file, start, start)])
    else:
        _check_columns(data, present)
        data, waiting = written_rows(ledger, data)
        stored = axes.stored_times(present, data, job.inputs.options.ids is not None)
        placing = Placing(ledger, writer, data, data.provenance.files)
        new_times = set() if "ids" in present else axes.with_new_times(placing.files, stored[1])
        placing.run(index, job.force, new_times)
        times = [stored, *((one.name, axes.times_of(one, placing.added)) for one in placing.files)]
        if not job.inputs.options.allows("repeated_samples"):
            refuse_repeats(times)
        record_files(placing, data, waiting)
        if writer.rows > start:
            samples = joined_grids([provenance.samples, axes.samples_of(data, placing.added)])
            provenance = replace(provenance, samples=samples)
        this["known_rows"] = data.shape[0] - (writer.rows - start)
        is_as_if_afresh = axes.are_in_order(times) and not waiting and not writer.corrected
        record |= placing.record
    refuse_empty_features(job, steps, writer.counts, writer.rows - start)
    job.inputs.check_unchanged(files)
    writer.tell_of_losses()
    if FILLED in writer.counts:
        before = 0 if provenance.filled is None else provenance.filled
        provenance = replace(provenance, filled=before + writer.counts[FILLED])
    draft.add_tree("input", "provenance", provenance)
    added = counted(steps, writer.counts, are_new=True)
    added.pop("limits", None)
    this |= {"rows": [start, writer.rows], "updated_rows": writer.updated, **added}
    is_as_if_afresh &= bool(job.model_id) and ledger.is_as_listed(writer.rows)
    return {
        **record,
        **with_added(record, added, writer.recounts, steps, provenance.filled),
        **job.inputs.summary,
        "identity": job.identity if is_as_if_afresh else digest(record["identity"], job.identity),
        "rows": writer.rows,
        "revision": record.get("revision", 0) + bool(writer.corrected or writer.lost),
        "sources": ledger.sources,
        "appends": [*record.get("appends", []), this],
    }


def _writer(
    job: Job, draft: Draft, present: Result, steps: list[Method], ledger: Ledger
) -> tuple[Writer, IdIndex | None]:
    """And the index of the ids, if the result has a sound one."""
    names, lost = tuple(present.record["arrays"]), lost_chunks(present)
    projection = Projection(steps, 0, names, limits_of(steps))
    arrays = {name: present[name] for name in names}
    writer = Writer(draft, projection, arrays, job.may_update, ledger.cut_rows())
    has_index = ID_INDEX in present and not lost.pop(ID_INDEX, None) and not job.force
    if not has_index:
        draft.drop(ID_INDEX)
    if SUPERSEDED in map(top_of, lost):  # no row depends on it
        draft.drop(SUPERSEDED)
        lost = {name: chunks for name, chunks in lost.items() if name in names}
    else:
        writer.superseded = Superseded.of(present)
    if lost and not job.force:
        name, chunks = min(lost.items())
        raise DamageError(
            f"{present.location} is damaged: {name}/{present[name].key(chunks[0])} is missing or "
            f"cut short, as are {sum(map(len, lost.values())) - 1:,} other chunks. Restore it from "
            "a copy. Or run with --force: rows whose files are still there are scored again, and "
            "the other lost rows are left blank."
        )
    writer.blank_out(lost)
    return writer, IdIndex(
        writer, present[ID_INDEX], present.record["largest_id"]
    ) if has_index else None


def _open(
    job: Job, draft: Draft, present: Result, step: Method, files: list[Entry]
) -> Dataset | None:
    """None if the files have no rows. Times may repeat here, since known rows are yet to go."""
    if not files:
        return None
    as_text = tuple(name for name in CARRIED if name in present and present[name].dtype == TEXT)
    options = job.inputs.options
    options = options.model_copy(update={"allow": [*(options.allow or ()), "repeated_samples"]})
    try:
        with phase(draft, "open"), arriving():
            data = replace(job.inputs, options=options).open(step, files, stored_as_text=as_text)
    except EmptyRangeError:
        return None
    return with_text_sizes(data) if data.shape[0] else None


def _check_columns(data: Dataset, present: Result) -> None:
    file = next(file.name for file in data.provenance.files if file.stop > file.start)
    for name in CARRIED:
        if ((column := getattr(data, name)) is not None) != (name in present):
            has, lacks = (present.location, file) if column is None else (file, present.location)
            raise InputError(f"{has} has {name} and {lacks} has none, so they cannot be joined.")
        if column is None:
            continue
        new, old = stored_dtype(column.dtype), present[name].dtype
        is_wider = {new.kind, old.kind} <= {"i", "u"} and not np.can_cast(new, old)
        if (new, old) == (np.dtype("M8[ns]"), np.dtype("M8[us]")):
            notice(f"The {name} of {file} are cut to microseconds, like those already stored.")
        elif is_wider or may_change(new, old):
            for span in between(data.edges):
                exactly(column[span], old, file, str(present.location))
        elif old != TEXT and not np.can_cast(new, old):
            raise InputError(
                f"The {name} of {file} are {'text' if new == TEXT else new}, and those in "
                f"{present.location} are {old}. Write them with that type, or choose another "
                "output.path for the files from now on."
            )
