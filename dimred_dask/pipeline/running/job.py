"""Run a job: decide what its output needs, take the lock, do the work, and publish."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

from dimred_dask.engine.cluster.connecting import connect
from dimred_dask.engine.cluster.queues import JobsEndedError
from dimred_dask.engine.execute.device import computing_on
from dimred_dask.engine.resources import conserve_address_space
from dimred_dask.engine.runtime import Runtime, log, using
from dimred_dask.pipeline.config.sections import ComputeOptions, load_config
from dimred_dask.pipeline.planning.identity import Action, Job
from dimred_dask.pipeline.planning.plan import naming_enough_memory
from dimred_dask.pipeline.progress import duration
from dimred_dask.pipeline.results.text import count
from dimred_dask.pipeline.running.appending import append
from dimred_dask.pipeline.running.building import build
from dimred_dask.store.draft import drafting
from dimred_dask.store.result import Result
from dimred_dask.store.secrets import hide, hide_variable, redact, redacted
from dimred_dask.store.workspace import Workspace, claim, explained, occupant, work_folder


@dataclass(frozen=True)
class Outcome:
    """What `run` did. It can be given to `load` and `open_result` as a path."""

    path: str
    action: Action
    record: dict[str, Any] = field(repr=False)
    """The result's attribute `dimred`."""

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        rows, last = self.record["rows"], self.record.get("appends", [self.record])[-1]
        if self.action == "nothing":
            return f"{self.path} is already up to date."
        took = f"in {duration(last['seconds'])}"
        if self.action == "append":
            added = count(rows - last["rows"][0], "row")
            text = f"Appended {added} to {self.path} {took}; it now has {rows:,}."
            if known := last["known_rows"]:
                text += f" It had {count(known, 'row')} of the input already"
                text += f", and updated {last['updated_rows']:,}." if last["updated_rows"] else "."
            return text
        components = count(self.record["n_components"], "component")
        holds = f"{count(rows, 'row')} ×" if "scores" in self.record["arrays"] else "a model of"
        return f"Wrote {holds} {components} to {self.path} {took}."


def run(
    config: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Iterable[str] = (),
    *,
    force: bool = False,
) -> Outcome:
    """Run the job in a YAML file or a dict, with `overrides` written as for `--set`.

    With `force`, a result that is up to date is made again, and an append checks every file.
    Raises `InputError` if the config or the data is at fault, and `RunError` if a retry may help.

    Examples
    --------
    >>> run("configs/digits_pca.yaml", ["steps.0.n_components=8"])  # doctest: +SKIP
    """
    conserve_address_space()
    started, loaded = time.monotonic(), load_config(config, overrides)
    output = loaded.location(loaded.sections.output)
    with explained(output):
        job, present = Job.of(loaded, force), occupant(output)
        if present and job.action(present) == "nothing" and not work_folder(output).children():
            return Outcome(str(output), "nothing", present.record)
        with claim(output) as space:
            action = job.action(space.result)  # another writer may have come first
            if space.result and action == "nothing":
                space.tidy(job.identity)
                return Outcome(str(output), action, space.result.record)
            return Outcome(str(output), action, _publish(job, space, action, started).record)


def _publish(job: Job, space: Workspace, action: Action, started: float) -> Result:
    compute, present = job.config.sections.compute, space.result
    rules = job.wanted.if_exists == "append", job.may_update, job.inputs.options.allow, job.force
    with drafting(space, job.identity, action == "append", (compute.device, rules)) as draft:
        if draft.resumed:
            log.info("resuming the unfinished work for %s", job.output)
        appending = present if action == "append" else None
        with _running(compute, space) as runtime, naming_enough_memory(job, appending):
            record = append(job, draft, appending) if appending else build(job, draft)
        timings = {
            "seconds": time.monotonic() - started,
            "passes": [{**asdict(one), "rows": int(one.rows)} for one in runtime.passes],
        }
        if appending:
            record["appends"][-1] |= {**timings, "notices": redacted(runtime.notices)}
        else:
            record |= {"config": job.config.written, **timings}
        notices = [*record.get("notices", []), *redacted(runtime.notices)]
        return draft.commit({**record, "notices": list(dict.fromkeys(notices))})


@contextmanager
def _running(compute: ComputeOptions, space: Workspace) -> Iterator[Runtime]:
    with ExitStack() as stack:
        settings = {"scratch": stack.enter_context(space.scratch(compute.scratch))}
        if "cluster" in compute.model_fields_set:  # else a caller's own Client, if there is one
            cluster = connect(compute.cluster, compute.workers, compute.memory)
            settings["client"] = stack.enter_context(cluster)
        limits = {"memory": compute.memory, "workers": compute.workers, "keeps_copies": True}
        stack.enter_context(computing_on(compute.device))
        try:
            yield stack.enter_context(using(**settings, **limits, notices=[], passes=[]))
        except JobsEndedError as error:
            for name in os.environ:  # jobs inherit these, and their prologue may set more
                hide_variable(name)
            hide(dict(re.findall(r"""(\w+)=["']?([^\s"']+)""", str(error))))
            error.args = (redact(str(error)),)
            raise
