"""Jobs that copy what cannot be sliced to scratch, run on the same workers as any pass."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.data.matrix import ALL, Matrix
from dimred_dask.engine.execute.budget import peak_bytes, tasks_at_once
from dimred_dask.engine.execute.scratch import copying
from dimred_dask.engine.execute.tasks import Region, Work
from dimred_dask.engine.runtime import Footprint, current

Result = TypeVar("Result")


class _Jobs(Matrix):
    """A matrix with no values, whose row numbers are the numbers of jobs."""

    shape, dtype, may_wait = (0, 1), np.dtype(np.uint8), False

    def read(self, rows: slice, columns: slice = ALL) -> None:
        return None


def room_for(jobs: int, bytes_each: int) -> int:
    """How many of these jobs run at once."""
    load = Dataset(_Jobs()), Footprint(task=bytes_each)
    at_once = min(jobs, tasks_at_once(*load))
    current().staging_peaks.append(peak_bytes(*load, at_once))
    return max(1, at_once)


def run_all(jobs: Sequence[Callable[[], Result]], bytes_each: int) -> list[Result]:
    def run(_: None, region: Region, __: None) -> Any:
        return jobs[region[0].start]()

    regions = [(slice(at, at + 1), ALL) for at in range(len(jobs))]
    return list(copying(Work(_Jobs(), run), regions, room_for(len(jobs), bytes_each)))
