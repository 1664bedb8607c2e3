"""Run a pass's tasks on threads or on a cluster, and hand back their results in order."""

import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import islice
from threading import Event, Semaphore
from typing import Any

from dimred_dask.engine.data.matrix import Matrix
from dimred_dask.engine.execute.blas import one_blas_thread
from dimred_dask.engine.resources import usable_cores
from dimred_dask.engine.runtime import current
from dimred_dask.numerics.blocks.arrays import Array

Region = tuple[slice, slice]
Task = Sequence[Region]

_MOMENT, _WAITING_SHARE = 0.05, 0.1
"""Storage is slow once reads have waited this many seconds, and this share of a pass so far."""


@dataclass(frozen=True)
class Work:
    """What each task does: `step(result so far, region, its values)` for each of its regions."""

    matrix: Matrix
    step: Callable[[Any, Region, Array], Any]

    def __call__(self, task: Task, cores: "_Cores | None" = None) -> Any:
        result = None
        for region in task:
            with cores.reading() if cores else nullcontext():
                values = self.matrix.read(*region)
            with cores.turn if cores else nullcontext(), one_blas_thread():
                result = self.step(result, region, values)
            del values
        return result


class _Cores:
    """A thread for each core. Further ones join only to read while others wait for storage."""

    def __init__(self, count: int) -> None:
        self.turn, self.unclaimed = Semaphore(count), Semaphore(count)
        self.storage_is_slow = Event()
        self.count, self.started, self.waited = count, time.monotonic(), 0.0

    def join(self) -> None:
        if not self.unclaimed.acquire(blocking=False):
            self.storage_is_slow.wait()

    @contextmanager
    def reading(self) -> Iterator[None]:
        idle = time.monotonic() - time.thread_time()
        yield
        now = time.monotonic()
        self.waited += now - time.thread_time() - idle
        if self.waited > _MOMENT + _WAITING_SHARE * self.count * (now - self.started):
            self.storage_is_slow.set()


def results(work: Work, tasks: Sequence[Task], at_once: int) -> Generator[Any, None, None]:
    """Each task's result, in order, with a bounded number running or waiting."""
    client = None if work.matrix.in_memory else active_client()
    if hasattr(work.matrix, "results"):  # a Dask array: its own graph makes the blocks
        with _told_as_ours(client):
            yield from work.matrix.results(work, tasks, at_once, client)
    elif client is not None:
        from dimred_dask.engine.execute.remote import on_cluster

        yield from on_cluster(client, work, tasks, at_once)
    elif at_once == 1 or len(tasks) == 1:
        yield from map(work, tasks)
    else:
        yield from _on_threads(work, tasks, at_once)


def active_client() -> Any:
    if current().client != "active":
        return current().client
    distributed = sys.modules.get("distributed")
    try:
        return distributed.default_client() if distributed else None
    except ValueError:
        return None


def _told_as_ours(client: Any) -> AbstractContextManager[None]:
    if client is None:
        return nullcontext()
    from dimred_dask.engine.execute.remote import run_errors

    return run_errors()


def _on_threads(work: Work, tasks: Sequence[Task], at_once: int) -> Iterator[Any]:
    cores = _Cores(current().workers or usable_cores())
    if work.matrix.remote:
        cores.storage_is_slow.set()
    pool = ThreadPoolExecutor(at_once, "dimred", initializer=cores.join)
    try:
        with one_blas_thread():
            yield from _in_order((pool.submit(work, task, cores) for task in tasks), 2 * at_once)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        cores.storage_is_slow.set()
        pool.shutdown()  # no task may write after its pass has ended


def _in_order(futures: Iterable[Any], window: int) -> Iterator[Any]:
    futures = iter(futures)
    waiting = deque(islice(futures, window))
    while waiting:
        yield waiting.popleft().result()
        waiting.extend(islice(futures, 1))
