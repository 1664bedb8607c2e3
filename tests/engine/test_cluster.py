"""Naming, starting, joining and stopping clusters."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import distributed
import psutil
import pytest
from pydantic import ValidationError

from dimred_dask.engine.cluster.connecting import ClusterSpec, close_all, connect
from dimred_dask.engine.execute.reduce import map_each
from dimred_dask.engine.runtime import using
from dimred_dask.errors import InputError, RunError
from tests.engine.probes import listeners, open_to_all, their_cluster
from tests.services import eventually, free_ports


@pytest.mark.parametrize(
    ("written", "kind"),
    [
        ("threads", "threads"),
        ("Local", "local"),
        ("tcp://node-1:8786", "address"),
        ({"address": "tls://[::1]:8786", "wait": 5}, "address"),
        ({"scheduler_file": "scheduler.json"}, "scheduler_file"),
        ({"slurm": {}}, "slurm"),
        ({"slurm": None}, "slurm"),
        ({"lsf": {"cores": 4, "walltime": 90}}, "lsf"),
    ],
)
def test_each_form_of_cluster(written, kind):
    assert ClusterSpec.model_validate(written).kind == kind


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("processes", "write threads, local"),
        ("node-1:8786", "tcp://host:8786"),
        ("http://node-1:8787", "tcp://host:8786"),
        ({"slurm": {}, "pbs": {}}, "choose one of slurm and pbs"),
        ({"wait": 5}, "no cluster is named"),
        ({"slurm": {"core": 2}}, "slurm.core"),
    ],
)
def test_a_faulty_cluster_is_refused(written, message):
    with pytest.raises(ValidationError, match=message):
        ClusterSpec.model_validate(written)


def test_paths_are_taken_from_the_configs_folder(tmp_path):
    spec = ClusterSpec.model_validate({"scheduler_file": "s.json"}).relative_to(tmp_path)
    assert spec.scheduler_file == tmp_path / "s.json"
    queue = ClusterSpec.model_validate({"sge": {"log_directory": "logs"}}).relative_to(tmp_path).sge
    assert queue.log_directory == str(tmp_path / "logs")
    assert queue.shared_temp_directory == str(Path.home())


def test_threads_import_no_dask():
    script = """if True:
        import sys
        from dimred_dask.engine.cluster.connecting import connect
        with connect("threads") as client:
            print(client, {"dask", "distributed"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "None set()\n"


def test_a_local_cluster_is_private_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    environment, before = dict(os.environ), listeners()
    with pytest.raises(KeyboardInterrupt), connect("local", 1, 700_000_000) as client:
        pid, limit, trim, theirs = client.submit(describe_worker).result()
        assert {host for host, _ in theirs | listeners() - before} == {"127.0.0.1"}
        assert not open_to_all(theirs | listeners() - before)
        worker, line_of_key = psutil.Process(pid), client.security.tls_worker_key.splitlines()[3]
        logs = client.get_scheduler_logs(), client.get_worker_logs()
        assert line_of_key not in str([worker.cmdline(), worker.environ(), logs])
        for number in signal.SIGINT, signal.SIGHUP, signal.SIGUSR1:  # as to the process group
            os.kill(pid, number)
        assert client.submit(os.getpid).result() == pid
        assert limit == 700_000_000
        assert int(trim) >= 1 << 28
        with pytest.raises(ValueError):
            distributed.default_client()
        raise KeyboardInterrupt
    assert not psutil.pid_exists(pid)
    assert listeners() == before
    assert dict(os.environ) == environment
    assert not list(tmp_path.glob("dimred-*"))


def test_a_busy_process_can_stop_its_cluster_from_another_thread():
    with connect("local", 1, 700_000_000) as client, ThreadPoolExecutor(1) as pool:
        pid = client.submit(os.getpid).result()
        pool.submit(close_all).result()
        assert not psutil.pid_exists(pid)


def describe_worker():
    limit = distributed.get_worker().memory_manager.memory_limit
    return os.getpid(), limit, os.environ["MALLOC_TRIM_THRESHOLD_"], listeners()


def test_a_scheduler_file_is_joined_and_its_cluster_is_left_running(client, tmp_path):
    file = tmp_path / "scheduler.json"
    file.write_text(json.dumps({"address": client.scheduler.address}))
    with connect({"scheduler_file": file}) as joined:
        assert joined.nthreads() == client.nthreads()
    assert joined.status == "closed"
    assert client.submit(abs, -1).result() == 1


def test_a_scheduler_file_that_never_appears(tmp_path):
    spec = {"scheduler_file": tmp_path / "absent.json", "wait": 0.2}
    with pytest.raises(RunError, match=r"absent\.json within 0\.2 s"), connect(spec):
        pass


def test_a_scheduler_that_does_not_answer():
    address = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    with (
        pytest.raises(RunError, match=address) as failure,
        connect({"address": address, "wait": 0.3}),
    ):
        pass
    assert failure.traceback[-1].locals["client"].status == "closed"


def test_tls_without_certificates_names_the_setting():
    spec = {"address": f"tls://127.0.0.1:{free_ports(1)[0]}", "wait": 0.3}
    with pytest.raises(InputError, match=r"distributed\.comm\.tls"), connect(spec):
        pass


def test_a_scheduler_without_workers():
    with their_cluster(n_workers=0) as cluster:
        spec = {"address": cluster.scheduler_address, "wait": 0.3}
        expected = pytest.raises(RunError, match=r"no worker for 0\.3 s")
        with connect(spec) as client, using(client=client), expected:
            map_each(abs, [1, 2], title="nothing")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("sys.modules['dimred_dask'] = None", "halted|not a package"),
        ("import dimred_dask; dimred_dask.__version__ = '0.0.1'", r"it has 0\.0\.1"),
    ],
)
def test_a_worker_without_our_version_is_named(change, message):
    with their_cluster(n_workers=0) as cluster:
        script = f"import sys; {change}; from distributed.cli.dask_worker import main; main()"
        loopback = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"
        command = [sys.executable, "-c", script, cluster.scheduler_address, "--no-nanny", *loopback]
        with subprocess.Popen(command) as worker:
            try:
                eventually(lambda: cluster.scheduler.running, "the worker")
                expected = rf"worker at tcp://127\.0\.0\.1:\d+ cannot import.*({message}).*Install"
                with pytest.raises(InputError, match=expected), connect(cluster.scheduler_address):
                    pass
            finally:
                worker.kill()
