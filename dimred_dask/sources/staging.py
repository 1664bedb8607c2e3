"""Jobs that copy what cannot be sliced to scratch, run on the same workers as any pass."""

import operator
from collections.abc import Callable, Sequence
from typing import TypeVar

from dimred_dask.engine.execute.budget import BASELINE, budget, cores, reserve
from dimred_dask.engine.execute.reduce import map_each
from dimred_dask.engine.execute.scratch import TITLE
from dimred_dask.engine.runtime import current

Result = TypeVar("Result")


def room_for(jobs: int, bytes_each: int) -> int:
    """How many of these jobs run at once."""
    reserve(BASELINE + bytes_each)
    at_once = max(1, min(jobs, cores(), (budget() - BASELINE) // max(1, bytes_each)))
    current().staging_peaks.append(BASELINE + at_once * bytes_each)
    return at_once


def run_all(jobs: Sequence[Callable[[], Result]], bytes_each: int) -> list[Result]:
    return map_each(operator.call, jobs, title=TITLE, at_once=room_for(len(jobs), bytes_each))
