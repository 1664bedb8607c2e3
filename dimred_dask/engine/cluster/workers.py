"""Whether a cluster has workers that can run our tasks."""

import time
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary, proxy

import dimred_dask
from dimred_dask.engine.runtime import log
from dimred_dask.errors import RunError, SetupError

WAIT_SECONDS = 60.0
_FRESH_SECONDS = 0.5


class Workers:
    def __init__(self, client: Any) -> None:
        self.wait = WAIT_SECONDS
        """For how many seconds a pass may have no worker."""
        self.diagnose: Callable[[], None] = lambda: None
        """It is called while there is none, and may raise a `RunError` that says why."""
        self._client, self._fit = proxy(client), set[str]()
        self._threads, self._asked_at, self._waiting_since = 0, -_FRESH_SECONDS, 0.0

    def threads(self) -> int:
        """Those of all running workers. Having none for too long is an error."""
        now = time.monotonic()
        if now - self._asked_at < _FRESH_SECONDS:
            return self._threads
        was_waiting = not self._threads and now - self._asked_at < 10
        self.check()
        if not self._threads:
            if not was_waiting or not self._waiting_since:
                self._waiting_since = now
                log.info("Waiting up to %g s for a worker", self.wait)
            self.diagnose()
            if now - self._waiting_since > self.wait:
                raise self._no_worker()
        return self._threads

    def check(self) -> None:
        """Refuse a worker that lacks this version of the package. Each is asked once."""
        client, version = self._client, dimred_dask.__version__
        try:
            if client.status != "running":
                raise OSError(f"the client is {client.status}")
            running = client.sync(client.scheduler.ncores_running)
            new = list(running.keys() - self._fit)
            answers = client.run(_version, workers=new, on_error="return") if new else {}
        except OSError as error:
            raise lost_scheduler(error) from error
        for address, answer in answers.items():
            if answer == version:
                self._fit.add(address)
            elif not isinstance(answer, OSError):  # else it has left already
                cause = f"it has {answer}" if isinstance(answer, str) else str(answer)
                raise unfit_worker(address, version, cause)
        self._threads, self._asked_at = sum(running.values()), time.monotonic()

    def _no_worker(self) -> RunError:
        if self._client.nthreads():
            return RunError(
                f"Dask has kept every worker paused for {self.wait:g} s, as it does when one is "
                "near its memory limit. Give the workers more memory, or restart them."
            )
        return RunError(
            f"The cluster has had no worker for {self.wait:g} s. Check that workers start and "
            "reach the scheduler, or raise compute.cluster.wait."
        )


_known: WeakKeyDictionary[Any, Workers] = WeakKeyDictionary()


def workers_of(client: Any) -> Workers:
    return _known.setdefault(client, Workers(client))


def lost_scheduler(cause: BaseException) -> RunError:
    return RunError(
        f"The connection to the Dask scheduler was lost ({cause or type(cause).__name__}). "
        "Run the same job again once it is back."
    )


def unfit_worker(address: str, version: str, cause: str) -> SetupError:
    return SetupError(
        f"The worker at {address} cannot import dimred_dask {version} ({cause}). "
        "Install that version in the environment of every worker."
    )


def _version() -> str:
    return dimred_dask.__version__
