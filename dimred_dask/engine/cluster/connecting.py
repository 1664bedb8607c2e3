"""`compute.cluster`: where tasks run, and a connection that lasts as long as the job."""

import json
import logging
import os
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Event
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from dimred_dask.engine import signals
from dimred_dask.engine.cluster import tls
from dimred_dask.engine.cluster.queues import QUEUES, Queue, start_queue
from dimred_dask.engine.cluster.workers import WAIT_SECONDS, workers_of
from dimred_dask.engine.resources import usable_cores, usable_memory
from dimred_dask.errors import InputError, RunError

_QUEUE_WAIT_SECONDS = 1800.0
_CONNECT_SECONDS = 30.0
_LEAST_SHARE = 1_000_000_000
_ADDRESS = r"^(tcp|tls)://\S+:\d{1,5}$"
_FORMS = (
    "threads, local, a scheduler's address such as tcp://host:8786, or a mapping with one of "
    "address, scheduler_file, slurm, pbs, sge and lsf"
)

WORKER_ENVIRONMENT = {
    # Dask's nanny has glibc hand back each freed block, and faulting it in again halves the speed.
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_ARENA_MAX": "1",
}
_WORKER_SETTINGS = {
    # Our budget holds the memory. Dask would pause a worker for good over what the allocator keeps.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.terminate": False,
    "distributed.worker.profile.enabled": False,
    "distributed.worker.http.routes": [],  # HTTP asks for no key
    "distributed.admin.tick.interval": "500ms",
}
_SCHEDULER_SETTINGS = {
    "distributed.scheduler.allowed-failures": 10,  # pre-emption is no fault of the task
    "distributed.scheduler.active-memory-manager.start": False,  # it drops a pass's constants
    "distributed.scheduler.http.routes": ["distributed.http.statics"],  # no logs, and no proxy
    "distributed.admin.low-level-log-length": 100,
}
_connections: list[ExitStack] = []


class ClusterSpec(BaseModel):
    """One place to run. With no field set, it is the threads of this process."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    local: bool = False
    address: str | None = Field(None, pattern=_ADDRESS)
    scheduler_file: Path | None = None
    slurm: Queue | None = None
    pbs: Queue | None = None
    sge: Queue | None = None
    lsf: Queue | None = None
    wait: PositiveFloat | None = None
    """Seconds for which the cluster may have no worker, at the start or later."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if value in [{kind: None} for kind in QUEUES]:  # YAML's `slurm:` with nothing under it
            return {kind: {} for kind in value}
        if not isinstance(value, str):
            return value
        if value.lower() in ("threads", "local"):
            return {"local": value.lower() == "local"}
        if re.match(_ADDRESS, value):
            return {"address": value}
        raise ValueError(f"{value!r} is not a cluster; write {_FORMS}")

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if len(self._places) > 1:
            raise ValueError(f"choose one of {' and '.join(self._places)}")
        if not self._places and self.model_fields_set - {"local"}:
            raise ValueError(f"no cluster is named; write {_FORMS}")
        return self

    @property
    def _places(self) -> list[str]:
        return [name for name, value in self if value and name != "wait"]

    @property
    def kind(self) -> str:
        """`threads`, or the name of the field that is set."""
        return next(iter(self._places), "threads")

    def relative_to(self, folder: Path) -> Self:
        """With its paths taken from `folder`."""
        if self.scheduler_file:
            return self.model_copy(update={self.kind: folder / self.scheduler_file.expanduser()})
        if self.kind in QUEUES:
            return self.model_copy(update={self.kind: getattr(self, self.kind).relative_to(folder)})
        return self


@contextmanager
def connect(spec: Any, workers: int | None = None, memory: int | None = None) -> Iterator[Any]:
    """A `distributed.Client`, or None for threads.

    `memory` is the bytes for each worker. A cluster that is started here is stopped on any exit.
    The client does not become Dask's default.
    """
    spec = ClusterSpec.model_validate(spec)
    if spec.kind == "threads":
        yield None
        return
    wait = spec.wait or (_QUEUE_WAIT_SECONDS if spec.kind in QUEUES else WAIT_SECONDS)
    tls.dask_setup()
    stop = signals.raising_once(lambda number: signals.Exit(128 + number), Event())
    with signals.handling_signals(stop), ExitStack() as stack:
        if spec.address or spec.scheduler_file:
            client = _join(spec, wait)
        else:
            client = _start(spec, workers, memory, stack)
        stack.callback(_close, client)
        _connections.append(stack)
        stack.callback(_connections.remove, stack)
        workers_of(client).wait = wait
        workers_of(client).check()
        yield client


def close_all() -> None:
    """For a process that must end while its main thread is busy, and so cannot unwind."""
    for stack in _connections[::-1]:
        _close(stack)


def _join(spec: ClusterSpec, wait: float) -> Any:
    from distributed import Client

    place = _address_in(spec.scheduler_file, wait) if spec.scheduler_file else spec.address
    timeout = min(wait, _CONNECT_SECONDS)
    client = Client.__new__(Client)
    try:
        with ExitStack() as on_failure:
            # Left to the garbage collector, a client that failed can deadlock the next one's start.
            on_failure.callback(_close, client)
            Client.__init__(client, place, timeout=timeout, set_as_default=False)
            on_failure.pop_all()
        return client
    except (TypeError, ValueError) as error:
        raise InputError(
            f"compute.cluster: cannot use {place}: {error}. For tls://, give the certificates in "
            "Dask's configuration, under distributed.comm.tls."
        ) from error
    except OSError as error:
        raise RunError(
            f"No Dask scheduler answered at {place} within {timeout:g} s. "
            "Check that it is running, and that this machine can reach it."
        ) from error


def _address_in(file: Path, wait: float) -> str:
    """The scheduler is often started by the same script, and may still be writing its file."""
    deadline = time.monotonic() + wait
    while True:
        try:
            return str(json.loads(file.read_bytes())["address"])
        except (OSError, ValueError, LookupError, TypeError) as error:
            if time.monotonic() > deadline:
                raise RunError(
                    f"No scheduler's address appeared in {file} within {wait:g} s ({error}). "
                    "Start one with `dask scheduler --scheduler-file`."
                ) from error
        time.sleep(0.1)


def _start(spec: ClusterSpec, workers: int | None, memory: int | None, stack: ExitStack) -> Any:
    import dask
    from distributed import Client

    stack.enter_context(dask.config.set(_WORKER_SETTINGS | _SCHEDULER_SETTINGS))
    if spec.local:
        cluster = _start_local(workers, memory, stack)
        stack.callback(_close, cluster)
        return Client(cluster, set_as_default=False, direct_to_workers=True)
    environment = WORKER_ENVIRONMENT | {
        "DASK_" + key.upper().replace(".", "__"): str(value)
        for key, value in _WORKER_SETTINGS.items()
    }
    queue = start_queue(spec.kind, getattr(spec, spec.kind), workers, memory, environment)
    cluster, diagnose = stack.enter_context(queue)
    client = Client(cluster, set_as_default=False, direct_to_workers=True)
    workers_of(client).diagnose = diagnose
    return client


def _start_local(workers: int | None, memory: int | None, stack: ExitStack) -> Any:
    import dask
    import scipy.linalg  # noqa: F401  Loaded now, its BLAS escapes the limit meant for workers.
    from distributed import LocalCluster

    workers = workers or max(1, min(usable_cores(), usable_memory() // (memory or _LEAST_SHARE)))
    key = "distributed.nanny.pre-spawn-environ"
    environment = dask.config.get(key) | WORKER_ENVIRONMENT
    stack.enter_context(dask.config.set({key: environment}))
    for name in {*environment, "PYTHONHASHSEED", "__DASK_PARENT_PID"} - set(os.environ):
        stack.callback(os.environ.pop, name, None)  # the nanny sets them in this process
    # Workers import from their folder, and Dask's default is one that all users share.
    folder = tempfile.TemporaryDirectory(prefix="dimred-", ignore_cleanup_errors=True)
    try:
        return LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=min(memory or usable_memory() // workers, usable_memory()),
            host="127.0.0.1",
            security=True,  # a new key, which reaches the workers through a pipe
            local_directory=stack.enter_context(folder),
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
            preload=[tls.__name__, signals.__name__],
        )
    except (RuntimeError, OSError) as error:
        raise RunError(
            f"The local workers did not start: {error} A script that starts them needs the guard "
            '`if __name__ == "__main__":`.'
        ) from error


def _close(connection: Any) -> None:
    """Trouble in closing must not hide the job's own outcome."""
    with suppress(Exception):
        connection.close()
