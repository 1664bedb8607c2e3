"""A pass on a cluster: constants travel once, workers are kept busy, results come back in order."""

import asyncio
import operator
import pickle
import uuid
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice, takewhile
from queue import Empty, SimpleQueue
from threading import Condition
from typing import Any

import cloudpickle
from distributed import KilledWorker
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

from dimred_dask.engine.cluster.workers import Worker, lost_scheduler, roster_of
from dimred_dask.errors import RunError

_QUEUED_PER_SLOT = 3
"""Tasks handed to a worker for each that it runs, so that it never waits for the driver."""
_WINDOW_PER_SLOT = 4
"""How far the pass may run ahead of its oldest task. Those results wait on the workers."""
_FETCHED_AHEAD = 2
_SETTLE_SECONDS = 60.0


def on_cluster(
    client: Any, work: Callable[[Any], Any], tasks: Sequence[Any], at_once: int
) -> Iterator[Any]:
    """`work(task)` for each task, in order, with at most `at_once` running on any worker."""
    with run_errors():
        run = _Pass(client, work, tasks, at_once)
        try:
            for _ in tasks:
                yield run.next_result()
        finally:
            run.end()


@contextmanager
def run_errors() -> Iterator[None]:
    """Dask's own failures, told as errors that a retry may cure."""
    try:
        yield
    except KilledWorker as error:
        raise RunError(
            f"Each of {error.allowed_failures + 1} workers died while it ran the same task, most "
            "likely for lack of memory. Give the workers more, or lower compute.memory."
        ) from error
    except (CancelledError, CommClosedError, ClosedClientError) as error:
        raise lost_scheduler(error) from error


class _Pass:
    """The driver's side.

    It places tasks itself: left alone, Dask sends them all to the worker that holds the constants.
    The scheduler sees only bytes and standard functions, so it needs no copy of this package.
    """

    def __init__(
        self, client: Any, work: Callable[[Any], Any], tasks: Sequence[Any], at_once: int
    ) -> None:
        self.client, self.roster, self.at_once = client, roster_of(client), at_once
        self.name = uuid.uuid4().hex
        self.upcoming = deque(enumerate(tasks))
        self.submitted: deque[Any] = deque()
        self.fetching: deque[Future[Any]] = deque()
        self.workers: dict[str, Worker] = {}
        self.free: deque[str] = deque()  # a worker's address, once for each task that it can take
        self.news: SimpleQueue[str | None] = SimpleQueue()
        self.window = 0
        self._take_on(self.roster.workers())
        # A task and not scattered data, so that it outlives the workers that hold it.
        constants = cloudpickle.dumps(_Gated(self.name, at_once, work))
        with warnings.catch_warnings(action="ignore"):  # "Sending large graph"
            self.constants = client.submit(pickle.loads, constants, key=f"constants-{self.name}")

    def next_result(self) -> Any:
        while True:
            if (workers := self.roster.workers()) is not self.workers:
                self._take_on(workers)
            self._submit()
            next_up = islice(self.submitted, len(self.fetching), _FETCHED_AHEAD)
            self.fetching.extend(map(self._fetch, takewhile(lambda each: each.done(), next_up)))
            if self.fetching and self.fetching[0].done() and self.news.empty():
                result = self.fetching.popleft().result()
                self.submitted.popleft().release()
                return result
            with suppress(Empty):
                if address := self.news.get(timeout=0.5):
                    self.free.append(address)

    def end(self) -> None:
        """Drop what is pending and wait for what runs, so that nothing is written afterwards."""
        self._stop_fetching()
        for future in (*self.submitted, self.constants):
            future.release()
        if self.submitted and self.client.status == "running":
            with suppress(OSError):
                self.client.run(
                    _settle, self.name, on_error="ignore", callback_timeout=_SETTLE_SECONDS
                )

    def _take_on(self, workers: dict[str, Worker]) -> None:
        if self.workers.keys() - workers.keys():
            self._stop_fetching()  # Dask would go on dialling a dead worker for half a minute
        slots = {address: min(each.threads, self.at_once) for address, each in workers.items()}
        new = [address for address in slots if address not in self.workers]
        for turn in range(_QUEUED_PER_SLOT * max(slots.values())):
            self.free.extend(address for address in new if turn < _QUEUED_PER_SLOT * slots[address])
        self.workers, self.window = workers, _WINDOW_PER_SLOT * sum(slots.values())

    def _submit(self) -> None:
        while self.upcoming and self.free and len(self.submitted) < self.window:
            if (address := self.free.popleft()) not in self.workers:
                continue
            index, task = self.upcoming.popleft()
            future = self.client.submit(
                operator.call,
                self.constants,
                pickle.dumps(task),
                key=(f"dimred-{self.name}", index),
                priority=-index,
                workers=[address],
                allow_other_workers=True,
            )
            future.add_done_callback(partial(self._tell, address))
            self.submitted.append(future)

    def _fetch(self, future: Any) -> Future[Any]:
        """In the background: a result that dies with the last worker would block for ever."""

        async def result() -> Any:
            return await self.client.gather(future, asynchronous=True)

        fetch = asyncio.run_coroutine_threadsafe(result(), self.client.loop.asyncio_loop)
        fetch.add_done_callback(partial(self._tell, None))
        return fetch

    def _stop_fetching(self) -> None:
        while self.fetching:
            self.fetching.pop().cancel()

    def _tell(self, freed: str | None, _: object) -> None:
        self.news.put(freed)


# The worker's side: the tasks of each pass that run in this process, and the passes that failed.
_change = Condition()
_running: Counter[str] = Counter()
_ended: set[str] = set()


@dataclass(frozen=True)
class _Gated:
    """Holds a pass to its share of the worker's memory, however many threads the worker has."""

    name: str
    at_once: int
    work: Callable[[Any], Any]

    def __call__(self, task: bytes) -> Any:
        with _change:
            _change.wait_for(lambda: _running[self.name] < self.at_once)
            if self.name in _ended:
                return None
            _running[self.name] += 1
        try:
            return self.work(pickle.loads(task))
        finally:
            with _change:
                _running[self.name] -= 1
                if not _running[self.name]:
                    del _running[self.name]
                _change.notify_all()


async def _settle(name: str) -> None:
    with _change:
        _ended.add(name)
    while _running[name]:
        await asyncio.sleep(0.01)
