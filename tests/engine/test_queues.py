"""Workers from a batch queue: job scripts for all four systems, and a real Slurm."""

import json
import os
import signal
import ssl
import subprocess
import sys
import time
from pathlib import Path

import dask
import dask_jobqueue
import pytest
from pydantic import ValidationError

from dimred_dask import run
from dimred_dask.engine.cluster.connecting import connect
from dimred_dask.engine.cluster.queues import QUEUES, Queue, cluster_options
from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.execute.reduce import reduce
from dimred_dask.engine.resources import usable_cores, usable_memory
from dimred_dask.engine.runtime import using
from dimred_dask.errors import InputError, RunError
from tests import jobs
from tests.engine import probes
from tests.services import eventually


def job_script(kind, memory=None, private=Path("/tmp"), **written):
    options = cluster_options(kind, Queue(**written), memory, {}, private)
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


def test_a_pbs_job_writes_its_log_while_the_runs_folder_exists(tmp_path):
    script = job_script("pbs", private=tmp_path, python="/absent/python")
    subprocess.run(["bash", "-c", script], env={"PBS_JOBID": "7.server"})
    assert "/absent/python" in (tmp_path / "7.server").read_text()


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
    breakable = {"job_script_prologue": ["if rm broken; then echo no module; exit; fi 2>&-"]}
    with using(client=None):
        expected = reduce(data, probes.scatter, title="threads")
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1s"}),
        connect({"slurm": slurm.options | breakable, "wait": 60}, 1, 1 << 30) as client,
        using(client=client),
    ):
        client.wait_for_workers(1, 60)
        assert all(at.startswith("tls://") for at in (client.scheduler.address, *client.nthreads()))
        cores, memory, trim, theirs = client.submit(allocation).result()
        assert (cores, memory) == (1, 1 << 30) and int(trim) >= 1 << 28
        assert {host for host, _ in theirs | probes.listeners() - before} == {"127.0.0.1"}
        assert not probes.open_to_all(theirs | probes.listeners() - before)
        assert client.submit(socket_module).result() == "dimred_tls"
        (keys,) = slurm.folder.glob(".dimred-*")
        assert keys.stat().st_mode & 0o077 == 0

        subprocess.run(["scancel", "--name=dimred"], check=True)
        eventually(lambda: not client.nthreads(), "the worker to leave")
        assert reduce(data, probes.scatter, title="slurm").tobytes() == expected.tobytes()

        Path("broken").touch()
        subprocess.run(["scancel", "--name=dimred"], check=True)
        eventually(lambda: not client.nthreads(), "the worker to leave")
        with pytest.raises(RunError, match=r"ends:\nno module") as failure:
            reduce(data, probes.scatter, title="with a replacement that dies")
    assert failure.traceback and client.cluster.status.name == "closed"  # though it holds the job
    assert not keys.exists() and not any(tmp_path.iterdir())
    eventually(lambda: not slurm.jobs(), "the jobs to end", seconds=20)


@pytest.fixture
def queued(slurm, tmp_path, monkeypatch):
    """Makes the config of a job with two Slurm workers, to be run in an empty folder."""
    monkeypatch.chdir(tmp_path)
    jobs.shard("x.npy", jobs.rows(20_000))

    def config(wait=60, **options):
        cluster = {"slurm": slurm.options | options, "wait": wait}
        return jobs.job("x.npy", "out", compute={"cluster": cluster, "workers": 2})

    yield config
    assert "PENDING" not in slurm.jobs()
    assert not list(slurm.folder.glob(".dimred-*"))


@pytest.mark.parametrize("logs", [{}, {"log_directory": "logs"}])
def test_jobs_that_die_as_they_start_are_reported_with_their_log(queued, monkeypatch, logs):
    monkeypatch.setenv("SITE_TOKEN", "swordfish-1")
    prologue = [
        "seq -f 'line %g' 100",
        'echo "signing in with $SITE_TOKEN at https://me:swordfish-2@localhost/"',
        "set -x; export DB_PASSWORD=swordfish-3",
    ]
    with pytest.raises(RunError, match="Every slurm job has ended") as failure:
        run(queued(python="/absent/python", job_script_prologue=prologue, **logs))
    message = str(failure.value)
    assert message.endswith("/absent/python: No such file or directory")
    assert "signing in with ***" in message and "DB_PASSWORD=***" in message
    assert "swordfish" not in message
    assert "line 100" in message and "line 50" not in message
    left = [path.parent.name for path in Path().rglob("*") if path.suffix in (".out", ".err")]
    assert left == ["logs"] * 4 * len(logs)


def test_the_command_prints_the_log_and_no_traceback(queued):
    Path("job.yaml").write_text(json.dumps(queued(python="/absent/python")))
    script = "from dimred_dask.cli import main; exit(main(['run', 'job.yaml']))"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert done.stderr.endswith("/absent/python: No such file or directory\n")


def test_jobs_that_cannot_open_their_log_are_reported(queued):
    with pytest.raises(RunError, match="They wrote no log"):
        run(queued(job_extra_directives=["--output=/absent/log", "--error=/absent/log"]))


def test_jobs_that_wait_are_not_taken_for_dead_and_are_cancelled(queued, monkeypatch):
    monkeypatch.setenv("SQUEUE_STATES", "RUNNING")
    with pytest.raises(RunError, match=r"no worker for 0\.3 s"):
        run(queued(wait=0.3, job_extra_directives=["--hold"]))
    monkeypatch.delenv("SQUEUE_STATES")


@pytest.mark.parametrize(
    ("call", "number"),
    [
        ("from dimred_dask import run; run('job.yaml')", signal.SIGHUP),
        ("from dimred_dask.cli import main; exit(main(['run', 'job.yaml']))", signal.SIGUSR1),
    ],
    ids=["python", "command"],
)
def test_a_signal_cancels_the_jobs_and_deletes_the_key(queued, slurm, call, number):
    Path("job.yaml").write_text(json.dumps(queued(job_extra_directives=["--hold"])))
    script = f"import signal; signal.signal({number}, signal.SIG_DFL); {call}"
    with subprocess.Popen([sys.executable, "-c", script]) as driver:
        try:
            eventually(lambda: slurm.jobs().count("PENDING") == 2, "two jobs")
            assert list(slurm.folder.glob(".dimred-*/key"))
            driver.send_signal(number)
            time.sleep(0.01)
            driver.send_signal(number)  # as from a shell, and then from its terminal
            assert driver.wait(20) == 128 + number
        finally:
            driver.kill()
