"""Which workers a cluster has at the moment, and whether they can run our tasks."""

import time
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary, proxy

from dimred_dask import __version__
from dimred_dask.engine.runtime import log
from dimred_dask.errors import InputError, RunError

WAIT_SECONDS = 60.0
_FRESH_SECONDS = 0.5


@dataclass(frozen=True)
class Worker:
    version: str
    threads: int
    memory: int | None
    """Bytes that it can hold before Dask pauses it."""


class Roster:
    """The workers of one client, each checked when it is first seen."""

    def __init__(self, client: Any) -> None:
        self._client = proxy(client)
        self._wait = WAIT_SECONDS
        self._workers: dict[str, Worker] = {}
        self._asked_at = -_FRESH_SECONDS

    def await_workers(self, wait: float) -> None:
        """Wait for the first worker, and from now on allow the cluster to be empty that long."""
        self._wait = wait
        log.info("Connected to %d worker(s)", len(self.workers()))

    def workers(self) -> dict[str, Worker]:
        """The workers by address. If there is none, it waits for one."""
        started = time.monotonic()
        if started - self._asked_at >= _FRESH_SECONDS or not self._workers:
            self._ask()
        if not self._workers:
            log.info("Waiting up to %g s for a worker", self._wait)
        while not self._workers:
            if time.monotonic() - started > self._wait:
                raise RunError(
                    f"The cluster has had no worker for {self._wait:g} s. Check that workers start "
                    "and reach the scheduler (a queue's log_directory shows why not), or raise "
                    "compute.cluster.wait."
                )
            time.sleep(0.1)
            self._ask()
        return self._workers

    def room(self) -> tuple[int, int | None]:
        """The most threads that a worker has, and the least memory if any has a limit."""
        workers = self.workers().values()
        limits = [worker.memory for worker in workers if worker.memory]
        return max(worker.threads for worker in workers), min(limits, default=None)

    def _ask(self) -> None:
        try:
            if self._client.status != "running":
                raise OSError(f"the client is {self._client.status}")
            present = self._client.nthreads()
            new = [address for address in present if address not in self._workers]
            answers = self._client.run(_describe, workers=new, on_error="return") if new else {}
        except OSError as error:
            raise lost_scheduler(error) from error
        known = self._workers | {
            address: _checked(address, answer)
            for address, answer in answers.items()
            if not isinstance(answer, OSError)  # it has left already
        }
        self._workers = {address: known[address] for address in present if address in known}
        self._asked_at = time.monotonic()


_rosters: WeakKeyDictionary[Any, Roster] = WeakKeyDictionary()


def roster_of(client: Any) -> Roster:
    return _rosters.setdefault(client, Roster(client))


def lost_scheduler(cause: BaseException) -> RunError:
    return RunError(
        f"The connection to the Dask scheduler was lost ({cause or type(cause).__name__}). "
        "Run the same job again once it is back."
    )


def _describe(dask_worker: Any) -> tuple[str, int, int | None]:
    """Runs on a worker. Plain values come back, so that any version can answer."""
    manager = dask_worker.memory_manager
    memory = manager.memory_limit and int(
        manager.memory_limit * (manager.memory_pause_fraction or 1)
    )
    return __version__, dask_worker.state.nthreads, memory or None


def _checked(address: str, answer: Any) -> Worker:
    fix = f"Install dimred_dask {__version__} in the environment of every worker."
    if isinstance(answer, BaseException):
        raise InputError(f"The worker at {address} cannot import dimred_dask ({answer}). {fix}")
    worker = Worker(*answer)
    if worker.version != __version__:
        raise InputError(f"The worker at {address} has dimred_dask {worker.version}. {fix}")
    return worker
