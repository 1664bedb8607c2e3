"""Jobs that copy what cannot be sliced to scratch, run on the same workers as any pass."""

import operator
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

from dimred_dask.engine.execute.budget import BASELINE, budget, cores, reserve
from dimred_dask.engine.execute.reduce import map_each
from dimred_dask.engine.execute.scratch import TITLE, Folder, check_visible
from dimred_dask.engine.runtime import current

CopyJob: TypeAlias = Callable[[Path], Any]
"""It writes files into a folder, and returns JSON."""


def room_for(jobs: int, bytes_each: int) -> int:
    """How many of these jobs run at once."""
    reserve(BASELINE + bytes_each)
    at_once = max(1, min(jobs, cores(), (budget() - BASELINE) // max(1, bytes_each)))
    current().staging_peaks.append(BASELINE + at_once * bytes_each)
    return at_once


def copied(copies: Sequence[tuple[Any, Sequence[CopyJob]]], bytes_each: int) -> list[Folder]:
    """A folder for each name and its jobs, whose `outcome` lists what the jobs returned."""
    folders, started = [Folder(name) for name, _ in copies], time.monotonic()
    lacking = [
        (folder, jobs)
        for folder, (_, jobs) in zip(folders, copies, strict=True)
        if folder.outcome is None
    ]
    tasks = [partial(_write, job, folder.path) for folder, jobs in lacking for job in jobs]
    done = iter(_run(tasks, bytes_each) if tasks else ())
    seconds = time.monotonic() - started
    for folder, jobs in lacking:
        folder.finish(list(islice(done, len(jobs))), seconds)
    return folders


def _run(tasks: Sequence[Callable[[], Any]], bytes_each: int) -> list[Any]:
    return map_each(operator.call, tasks, title=TITLE, at_once=room_for(len(tasks), bytes_each))


def _write(job: CopyJob, folder: Path) -> Any:
    check_visible(folder)
    return job(folder)
