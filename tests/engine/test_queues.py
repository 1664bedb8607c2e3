"""Workers from a batch queue: job scripts for all four systems, and a real Slurm."""

import os
import signal
import ssl
import subprocess
import sys

import dask
import dask_jobqueue
import pytest
from pydantic import ValidationError

from dimred_dask.engine.cluster.connecting import connect
from dimred_dask.engine.cluster.queues import QUEUES, Queue, cluster_options
from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.execute.reduce import reduce
from dimred_dask.engine.resources import usable_cores, usable_memory
from dimred_dask.engine.runtime import using
from dimred_dask.errors import InputError, RunError
from tests.engine import probes
from tests.services import eventually


def job_script(kind, memory=None, **written):
    options = cluster_options(kind, Queue(**written), memory, {})
    del options["scheduler_options"], options["silence_logs"]
    of_site = {"use_stdin": False, "lsf_units": "mb"} if kind == "lsf" else {}
    job_class = getattr(dask_jobqueue, f"{kind.upper()}Cluster").job_cls
    return job_class("tls://127.0.0.1:1", "0", **options, **of_site).job_script()


@pytest.mark.parametrize("kind", QUEUES)
def test_text_in_the_workers_command_stays_text(kind):
    odd = "/a b/$(touch x); `y` 'z'"
    script = job_script(kind, python=odd, local_directory=odd, worker_extra_args=["--name", odd])
    command = script.splitlines()[-1]
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {command}"], text=True)
    assert words.splitlines().count(odd) == 3


@pytest.mark.parametrize(
    "written",
    [
        {"queue": "short\ntouch x"},
        {"account": "a --exclusive"},
        {"job_name": "$(id)"},
        {"log_directory": "my logs"},
        {"job_extra_directives": ["--qos=low\ntouch x"]},
        {"worker_extra_args": ["a\nb"]},
    ],
)
def test_text_that_would_leave_its_directive_is_refused(written):
    with pytest.raises(ValidationError, match=next(iter(written))):
        Queue(**written)


@pytest.mark.parametrize(
    ("kind", "request_"),
    [("slurm", "--mem=8G"), ("pbs", "ncpus=8:mem=7630MB"), ("lsf", "-M 8000")],
)
def test_a_job_asks_for_the_budget_of_all_its_workers(kind, request_):
    script = job_script(kind, 4_000_000_000, cores=8, processes=2)
    assert request_ in script
    assert "--nthreads 4" in script and "--nworkers 2" in script


def test_the_sites_dask_configuration_fills_gaps():
    site = {"cores": 6, "queue": "long", "job-script-prologue": ["module load python"]}
    with dask.config.set({f"jobqueue.slurm.{name}": value for name, value in site.items()}):
        script = job_script("slurm")
    assert {"#SBATCH --cpus-per-task=6", "#SBATCH -p long", "module load python"} <= set(
        script.splitlines()
    )


def test_a_missing_submit_command_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="no `qsub` command"), connect({"pbs": {}}):
        pass


@pytest.mark.parametrize(
    ("written", "error", "message"),
    [
        ({"queue": "absent"}, RunError, "(?s)`sbatch` refused.*partition"),
        ({"memory": "500MB"}, InputError, "less than compute.memory"),
        ({"cores": 1, "processes": 2}, InputError, "as many cores"),
        ({"resource_spec": "x"}, InputError, "resource_spec"),
    ],
)
def test_slurm_jobs_that_cannot_be_submitted(slurm, written, error, message):
    with pytest.raises(error, match=message), connect({"slurm": slurm.options | written}, 1, 10**9):
        pass


def allocation():
    return usable_cores(), usable_memory(), os.environ["MALLOC_TRIM_THRESHOLD_"], probes.listeners()


def socket_module():
    return ssl.SSLContext.sslsocket_class.__module__


def test_slurm_workers_use_tls_are_replaced_and_give_the_same_bytes(slurm, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    monkeypatch.chdir(tmp_path)
    data, before = Dataset(probes.Noise(tmp_path)), probes.listeners()
    with using(client=None):
        expected = reduce(data, probes.scatter, title="threads")
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "0.1s"}),
        connect({"slurm": slurm.options, "wait": 60}, 1, 1 << 30) as client,
        using(client=client),
    ):
        assert all(at.startswith("tls://") for at in (client.scheduler.address, *client.nthreads()))
        cores, memory, trim, theirs = client.submit(allocation).result()
        assert (cores, memory) == (1, 1 << 30) and int(trim) >= 1 << 28
        assert {host for host, _ in theirs | probes.listeners() - before} == {"127.0.0.1"}
        assert client.submit(socket_module).result() == "dimred_tls"
        (keys,) = slurm.folder.glob(".dimred-*")
        assert keys.stat().st_mode & 0o077 == 0

        subprocess.run(["scancel", "--name=dimred"], check=True)
        eventually(lambda: not client.nthreads(), "the worker to leave")
        assert reduce(data, probes.scatter, title="slurm").tobytes() == expected.tobytes()
    assert not keys.exists() and not any(tmp_path.iterdir())
    eventually(lambda: not slurm.jobs(), "the jobs to end", seconds=20)


def held(slurm):
    return {"slurm": slurm.options | {"job_extra_directives": ["--hold"]}}


def test_slurm_jobs_that_never_start_are_cancelled(slurm):
    with (
        pytest.raises(RunError, match=r"no worker for 0\.3 s"),
        connect(held(slurm) | {"wait": 0.3}),
    ):
        pass
    assert "PENDING" not in slurm.jobs()


def test_sigterm_cancels_slurm_jobs(slurm):
    script = f"from {connect.__module__} import connect\nwith connect({held(slurm)}, 2): pass"
    with subprocess.Popen([sys.executable, "-c", script]) as driver:
        try:
            eventually(lambda: slurm.jobs().count("PENDING") == 2, "two jobs")
        finally:
            driver.terminate()
    assert driver.returncode == 128 + signal.SIGTERM
    assert "PENDING" not in slurm.jobs()
