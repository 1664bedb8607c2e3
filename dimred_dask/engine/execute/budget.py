"""The memory budget: it sets how many tasks run at once, and never what they compute."""

import math

from dimred_dask.engine.cluster.workers import roster_of
from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.execute.device import gpu_tasks, uses_gpu
from dimred_dask.engine.execute.scratch import (
    block_bytes,
    in_row_blocks,
    needs_rechunk,
    panel_bytes,
)
from dimred_dask.engine.execute.tasks import active_client
from dimred_dask.engine.resources import usable_cores, usable_memory
from dimred_dask.engine.runtime import Footprint, current
from dimred_dask.errors import InputError

BASELINE = 300_000_000
"""Python and the libraries, with headroom for the allocator."""
_TASKS_PER_CORE = {False: 1.5, True: 3}
"""By whether the data is remote. Those beyond one a core run only while reads wait for storage."""
_LIVE_SUMMARIES = 3  # the total, the next to join it, and their merge


def budget() -> int:
    return current().memory or usable_memory()


def task_bytes(data: Dataset, footprint: Footprint) -> int:
    """One running task, and one finished summary that waits its turn."""
    matrix, changed = data.matrix, any(not stage.column_wise for stage in data.stages)
    working = block_bytes(data) * changed + footprint.task + 2 * footprint.summary

    def reading(size: int) -> int:
        return int(size * (1 + matrix.read_overhead)) + matrix.read_buffers

    if needs_rechunk(data):  # it is copied first, and the pass then joins the copy's tiles
        return max(reading(panel_bytes(data)), 2 * block_bytes(data) + working)
    return reading(block_bytes(data)) + working


def peak_bytes(data: Dataset, footprint: Footprint, tasks: int) -> int:
    running = tasks * task_bytes(data, footprint) + _LIVE_SUMMARIES * footprint.summary
    return BASELINE + footprint.held + max(running, footprint.summary + footprint.solve)


def tasks_at_once(data: Dataset, footprint: Footprint) -> int:
    """As many as the cores and the budget allow; a budget too small for one is refused."""
    reserve(peak_bytes(data, footprint, 1))
    wanted, room = current().workers or usable_cores(), budget()
    if data.matrix.may_wait and not data.matrix.in_memory:
        wanted = math.ceil(wanted * _TASKS_PER_CORE[data.matrix.remote])
    if not data.matrix.in_memory and (client := active_client()) is not None:
        wanted, limit = roster_of(client).room()  # on a cluster, the answer is for each worker
        room = min(room, limit or room)
    spare = room - BASELINE - footprint.held - _LIVE_SUMMARIES * footprint.summary
    if uses_gpu():
        wanted = gpu_tasks(block_bytes(data), footprint, wanted)
    return max(1, min(wanted, spare // max(1, task_bytes(data, footprint))))


def made_ready(data: Dataset) -> tuple[Dataset, int]:
    """`data` in blocks of rows that a pass can read, and how many of its tasks run at once."""
    footprint = current().footprint
    at_once = tasks_at_once(data, footprint)
    data.matrix.keep_at_most(budget() - peak_bytes(data, footprint, at_once))
    return in_row_blocks(data, at_once), at_once


def reserve(needed: int) -> None:
    if needed > budget():
        raise InputError(
            f"This job needs {in_units(needed)} of memory, and the budget is {in_units(budget())}. "
            f"Raise compute.memory to {-(-needed // 1_000_000)}MB or more, or ask for less "
            "(fewer components, landmarks or features)."
        )


def in_units(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"
