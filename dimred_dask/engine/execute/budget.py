"""The memory budget: it sets how many tasks run at once, and never what they compute."""

import math
from dataclasses import dataclass, replace

from dimred_dask.engine.data.blocks import block_bytes, needs_rechunk, panel_bytes
from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.execute.device import gpu_tasks, uses_gpu
from dimred_dask.engine.execute.graph import waiting_summaries
from dimred_dask.engine.resources import (
    ulimit_memory,
    unused_address_space,
    usable_cores,
    usable_memory,
)
from dimred_dask.engine.runtime import Footprint, current
from dimred_dask.errors import InputError

BASELINE = 300_000_000
"""Python and the libraries, with headroom for the allocator."""
_TASKS_PER_CORE = {False: 1.5, True: 3}
"""By whether the data is remote. Those beyond one a core run only while reads wait for storage."""


class BudgetError(InputError):
    """A part of a job needs too much memory. The arguments are the message and the bytes."""

    def __str__(self) -> str:
        return str(self.args[0])


@dataclass(frozen=True)
class Allowance:
    """How many of a pass's tasks may run at once: in this process, and in a cluster's worker."""

    threads: int
    cores: int
    task_bytes: int = 0
    other_bytes: int = 0
    memory: int | None = None
    most: float = math.inf

    def tasks_within(self, limit: float) -> int:
        room = min(self.memory or usable_memory(), ulimit_memory() or limit, limit)
        room -= self.other_bytes
        return int(max(1, min(self.most, room // max(1, self.task_bytes))))


def cores() -> int:
    return current().workers or usable_cores()


def budget() -> int:
    wanted = current().memory or usable_memory()
    return min(wanted, ulimit_memory() or wanted)


def task_bytes(data: Dataset, footprint: Footprint) -> int:
    """One running task, with the summary that it adds to and the one that it adds."""
    matrix, changed = data.matrix, any(not stage.column_wise for stage in data.stages)
    working = block_bytes(data) * changed + footprint.task + 2 * footprint.summary

    def reading(size: int) -> int:
        return int(size * (1 + matrix.read_overhead)) + matrix.read_buffers

    if needs_rechunk(data):  # it is copied first, and the pass then joins the copy's tiles
        return max(reading(panel_bytes(data)), 2 * block_bytes(data) + working)
    return reading(block_bytes(data)) + working


def peak_bytes(data: Dataset, footprint: Footprint, tasks: int) -> int:
    running = tasks * task_bytes(data, footprint) + _waiting_bytes(data, footprint)
    return BASELINE + footprint.held + max(running, footprint.summary + footprint.solve)


def allowance(data: Dataset, footprint: Footprint) -> Allowance:
    """As many tasks as the cores and the budget allow; a budget too small for one is refused."""
    reserve(peak_bytes(data, footprint, 1))
    wanted, most = cores(), math.inf
    if data.matrix.may_wait and not data.matrix.in_memory:
        wanted = math.ceil(wanted * _TASKS_PER_CORE[data.matrix.remote])
    if uses_gpu():
        most = gpu_tasks(block_bytes(data), footprint)
    others = BASELINE + footprint.held + _waiting_bytes(data, footprint)
    found = Allowance(wanted, cores(), task_bytes(data, footprint), others, current().memory, most)
    return replace(found, threads=min(wanted, found.tasks_within(math.inf)))


def _waiting_bytes(data: Dataset, footprint: Footprint) -> int:
    blocks = math.ceil(data.shape[0] * data.row_bytes / max(1, block_bytes(data)))
    return footprint.summary * waiting_summaries(blocks)


def reserve(needed: int) -> None:
    if (needs := current().needs) is not None:
        needs.append(needed)
        return
    if needed > (ulimit_memory() or needed):
        mapped = needed + unused_address_space()  # ulimit counts KiB, which leaves 2% to spare
        raise BudgetError(
            f"This job needs {in_units(needed)} of memory, and so {in_units(mapped)} of address "
            f"space. Raise ulimit -v and -d to {math.ceil(mapped / 1e6) * 1000} or more, "
            "or ask for less (fewer workers, components, landmarks or features).",
            needed,
        )
    if needed > budget():
        raise BudgetError(
            f"This job needs {in_units(needed)} of memory, and the budget is {in_units(budget())}. "
            f"Raise compute.memory to {-(-needed // 1_000_000)}MB or more, or ask for less "
            "(fewer components, landmarks or features).",
            needed,
        )


def in_units(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"
