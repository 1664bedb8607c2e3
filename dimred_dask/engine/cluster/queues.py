"""Workers as batch jobs of Slurm, PBS, SGE or LSF, through dask-jobqueue."""

import asyncio
import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveInt

from dimred_dask.engine.cluster import tls
from dimred_dask.engine.runtime import log
from dimred_dask.errors import InputError, RunError, require

QUEUES = {
    "slurm": "squeue --me --all --noheader --format=%i",
    "pbs": "qstat",
    "sge": "qstat",
    "lsf": "bjobs",
}
"""Each system, and its command that prints a line for each unfinished job, with the id first."""
_BYTES_PER_CORE = 2_000_000_000
_REPLACE_SECONDS = 2.0
_LOOPBACK = "127.0.0.1:0"
_LOG_LINES = 20
_NO_LOG = "They wrote no log. Check that the nodes can write to {}."


class JobsEndedError(RunError):
    """Its message quotes a job's log, which may hold credentials."""


def _word(text: str) -> str:
    """Directives have no quoting that the four systems share, so what needs it is refused."""
    if found := re.search(r"[^\w@%+=:,./~-]", text):
        raise ValueError(f"{text!r} cannot stand in a job script, because it holds {found[0]!r}")
    return text


def _line(text: str) -> str:
    if not text.isprintable():
        raise ValueError(f"{text!r} must be one line of text")
    return text


Word = Annotated[str, AfterValidator(_word)]
Line = Annotated[str, AfterValidator(_line)]


class Queue(BaseModel):
    """The jobs to submit. Options have dask-jobqueue's names, and its configuration fills gaps."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True
    )

    jobs: PositiveInt | None = None
    cores: PositiveInt | None = None
    processes: PositiveInt = 1
    memory: Line | None = None

    queue: Word | None = None
    account: Word | None = None
    project: Word | None = None
    walltime: Word | None = None
    job_name: Word = "dimred"
    resource_spec: Word | None = None
    job_cpu: PositiveInt | None = None
    job_mem: Word | None = None
    log_directory: Word | None = None
    job_extra_directives: list[Line] | None = None
    job_directives_skip: list[Line] | None = None

    job_script_prologue: list[str] | None = None
    """Shell commands: the only text here that is run."""
    python: Line = Field(default_factory=lambda: sys.executable)
    interface: Word | None = None
    local_directory: Line | None = None
    death_timeout: PositiveInt | None = None
    worker_extra_args: list[Line] | None = None
    scheduler_options: dict[str, Any] = {}
    shared_temp_directory: Word = "~"
    """Where the workers' TLS key lies for the length of the job."""

    def relative_to(self, folder: Path) -> Self:
        paths = self.model_dump(include={"log_directory", "shared_temp_directory"})
        update = {key: str(folder / Path(path).expanduser()) for key, path in paths.items() if path}
        return self.model_copy(update=update)


@contextmanager
def start_queue(
    kind: str, queue: Queue, workers: int | None, memory: int | None, environment: dict[str, str]
) -> Iterator[tuple[Any, Callable[[], None]]]:
    """A scheduler in this process, and a check that its jobs live. They are cancelled on exit."""
    jobqueue = require("dask_jobqueue", "cluster", f"A {kind} cluster")
    cluster_class = getattr(jobqueue, f"{kind.upper()}Cluster")
    submit = cluster_class.job_cls.submit_command
    if not shutil.which(submit):
        raise InputError(
            f"compute.cluster.{kind}: there is no `{submit}` command here. "
            "Run the job on a machine that can submit to the queue."
        )
    jobs = queue.jobs or -(-(workers or 1) // queue.processes)
    with ExitStack() as stack:
        try:
            home = Path(queue.shared_temp_directory).expanduser().absolute()
            folder = tempfile.TemporaryDirectory(None, ".dimred-", home, ignore_cleanup_errors=True)
            keys = Path(_word(stack.enter_context(folder)))
            options = cluster_options(kind, queue, memory, environment, keys)
            preload = shutil.copy(tls.__file__, keys / "dimred_tls.py")
            options["worker_extra_args"] += ["--preload", preload, "--preload-nanny", preload]
            cluster = cluster_class(**options, security=_security(keys))
        except (ValueError, OSError, RuntimeError) as error:
            cause = str(error).split(" Very likely")[0]  # what follows lists every option
            raise InputError(f"compute.cluster.{kind}: {cause}") from error
        stack.callback(_cancel, cluster)
        joined = _joined_workers(cluster)
        try:
            cluster.sync(_submit, cluster, jobs)
        except RuntimeError as error:
            said = str(error).rpartition("stderr:")[2].strip()
            raise RunError(f"`{submit}` refused the workers' job: {said}") from error
        keeper = _replace_lost(cluster, joined)
        stack.callback(asyncio.run_coroutine_threadsafe(keeper, cluster.loop.asyncio_loop).cancel)
        log.info("Submitted %d %s job(s)", jobs, kind)
        logs = Path(options.get("log_directory", keys))
        yield cluster, _diagnosis(kind, queue, cluster, joined, logs)


def cluster_options(
    kind: str, queue: Queue, memory: int | None, environment: dict[str, str], private: Path
) -> dict[str, Any]:
    """Arguments for dask-jobqueue, which pastes them into a shell script as they are."""
    import dask

    options = queue.model_dump(exclude_none=True, exclude={"jobs", "shared_temp_directory"})

    def given(name: str) -> Any:
        return options.get(name) or dask.config.get(f"jobqueue.{kind}.{name}", None)

    cores = given("cores") or queue.processes
    if cores < queue.processes:
        raise ValueError(f"{queue.processes} processes need as many cores, and cores is {cores}")
    if memory and not queue.memory:
        options["memory"] = f"{memory * queue.processes}B"
    options["memory"] = given("memory") or f"{cores * _BYTES_PER_CORE}B"
    if memory and dask.utils.parse_bytes(options["memory"]) < memory * queue.processes:
        raise ValueError(
            f"a job's memory, {options['memory']}, is less than compute.memory for each of its "
            f"{queue.processes} worker(s); raise it, or leave it out"
        )
    for name in {"python", "local_directory"} & set(options):
        options[name] = shlex.quote(options[name])
    prologue = [f"export {name}={shlex.quote(value)}" for name, value in environment.items()]
    logs = Path(given("log_directory") or private).expanduser().absolute()
    options["log_directory"] = _word(str(logs))
    if (
        logs == private and kind == "pbs"
    ):  # PBS delivers a log after the job, when `private` is gone
        prologue.insert(0, f'exec >{options.pop("log_directory")}/"$PBS_JOBID" 2>&1')
    arguments = [shlex.quote(word) for word in queue.worker_extra_args or []]
    scheduler = {"dashboard": False, "dashboard_address": _LOOPBACK}
    return options | {
        "cores": cores,
        "silence_logs": logging.CRITICAL,
        "scheduler_options": scheduler | (given("scheduler_options") or {}),
        "job_script_prologue": prologue + (given("job_script_prologue") or []),
        "worker_extra_args": [
            *("--no-dashboard", "--dashboard-address", _LOOPBACK),
            *(arguments or given("worker_extra_args") or []),
        ],
    }


def _joined_workers(cluster: Any) -> set[str]:
    """A set that gains each worker's name as it joins. A job of one worker has the same name."""
    from distributed import SchedulerPlugin

    class Joining(SchedulerPlugin):
        def add_worker(self, scheduler: Any, worker: str) -> None:
            names.add(scheduler.workers[worker].name)

    names: set[str] = set()
    cluster.scheduler.add_plugin(Joining())
    return names


def _diagnosis(
    kind: str, queue: Queue, cluster: Any, joined: set[str], logs: Path
) -> Callable[[], None]:
    """A function that raises if every job has left the queue, and none will be replaced."""
    started, due, command = time.monotonic(), 0.0, QUEUES[kind].split()
    for line in queue.job_extra_directives or []:
        if kind == "slurm" and line.startswith(("-M", "--cluster")):  # jobs for another cluster
            command += line.split()

    def diagnose() -> None:
        nonlocal due
        now, jobs = time.monotonic(), dict(cluster.workers)
        ids = [job.job_id for job in jobs.values()]
        if now < due or not ids or None in ids or joined & set(jobs):
            return
        due = now + min(30, (now - started) / 5)  # sites ask that their controller be spared
        if (unfinished := _unfinished(command)) is None or unfinished & set(ids):
            return
        # Outside Slurm, a job that is not listed may have been routed to another server.
        if (tail := _log_tail(logs, ids[0])) or kind == "slurm":
            said = f"The log of job {ids[0]} ends:\n{tail}" if tail else _NO_LOG.format(logs)
            raise JobsEndedError(f"Every {kind} job has ended, so there is no worker. {said}")

    return diagnose


def _unfinished(command: list[str]) -> set[str] | None:
    """The ids of the jobs that wait or run; None if the queue does not answer."""
    unfiltered = {name: text for name, text in os.environ.items() if not name.startswith("SQUEUE_")}
    try:
        listed = subprocess.check_output(
            command, env=unfiltered, stderr=subprocess.PIPE, timeout=10
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return set(re.findall(r"(?m)^ *(\d+)", listed.decode(errors="replace")))


def _log_tail(folder: Path, job: str) -> str:
    """Errors come last. Only whole lines are kept, since half a secret would not be recognised."""
    lines: list[str] = []
    for file in sorted(folder.glob(f"*{job}*"), reverse=True):
        if re.search(rf"(?<!\d){job}(?!\d)", file.name):
            with suppress(OSError):
                lines += file.read_text(errors="replace").splitlines()[-_LOG_LINES:]
    return "\n".join(lines).strip()


def _security(folder: Path) -> Any:
    """A new key and its certificate, in a folder that only this user can read."""
    from distributed import Security

    made, key, certificate = Security.temporary(), folder / "key", folder / "certificate"
    key.touch(0o600)
    key.write_text(made.tls_worker_key)
    certificate.write_text(made.tls_worker_cert)
    files = {"tls_ca_file": str(certificate)}
    for role in ("client", "scheduler", "worker"):
        files |= {f"tls_{role}_key": str(key), f"tls_{role}_cert": str(certificate)}
    return Security(require_encryption=True, **files)


async def _submit(cluster: Any, jobs: int) -> None:
    """`scale` alone would leave a refusal in a log."""
    cluster.scale(jobs=jobs)
    await cluster


async def _replace_lost(cluster: Any, joined: set[str]) -> None:
    """Dask drops a job whose worker has gone, and submits another only when it is awaited."""
    while True:
        await asyncio.sleep(_REPLACE_SECONDS)
        joined.intersection_update(cluster.workers)  # the next job takes a dropped one's name
        with suppress(RuntimeError):
            await cluster


def _cancel(cluster: Any) -> None:
    # Dask asserts that jobs still in memory are marked closed, which dask-jobqueue never does.
    # The cluster would stay half closed, and Python would wait 10 s for it at exit.
    getattr(cluster, "_created", set()).clear()
    with suppress(Exception):
        cluster.close()
