"""What only a real process shows: kills, signals, a terminal, and its peak memory."""

import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import zarr

from dimred_dask import run
from dimred_dask.pipeline.planning.plan import plan_job
from tests import jobs
from tests.services import eventually

STEPS = [{"method": "pca", "n_components": k} for k in (5, 3)]
STALLING = """if True:
    import itertools, pathlib, sys, time
    from dimred_dask.cli import main
    from dimred_dask.engine.data.dataset import Dataset
    from dimred_dask.engine.data.matrix import Matrix
    from dimred_dask.engine.runtime import current, using

    seconds, title, block = float(sys.argv[1]), sys.argv[2], Dataset.block

    def stalling(self, span, stored):
        if f"/{title}" in str(getattr(current().checkpoints, "folder", "")) and span.start > 15000:
            time.sleep(seconds / 30)
            pathlib.Path("stalled").touch()
            time.sleep(60)
        return block(self, span, stored)

    Dataset.block, Matrix.may_wait = stalling, False  # all on the thread that has the runtime
    with using(checkpoint_seconds=seconds):
        sys.exit(main(["run", "job.yaml", "--set", "compute.workers=1"]))
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("number", "phase", "resumed"),
    [
        (signal.SIGKILL, "step-0", [True, False, False, False]),
        (signal.SIGKILL, "write", [True, True, True, True]),
        (signal.SIGTERM, "scores-0", [True, True, False, False]),
    ],
)
def test_a_stopped_replace_keeps_the_old_result_and_resumes_to_the_same_bytes(
    number, phase, resumed
):
    jobs.shard("x.npy", jobs.rows(20_000, dtype=np.float32))
    run(jobs.job("x.npy", "out", 2))
    before, config = (
        jobs.files_in("out"),
        jobs.job("x.npy", "out", steps=STEPS, if_exists="replace"),
    )
    Path("job.yaml").write_text(json.dumps(config))
    # SIGTERM must save by itself, before any checkpoint is due.
    seconds = "3" if number == signal.SIGTERM else "0"
    with subprocess.Popen([sys.executable, "-c", STALLING, seconds, phase]) as process:
        try:
            eventually(Path("stalled").exists, "the job to reach the middle of a pass")
            assert jobs.main(["run", "job.yaml"]) == 1
            process.send_signal(number)
            assert process.wait(20) == (143 if number == signal.SIGTERM else -9)
        finally:
            process.kill()
    assert jobs.files_in("out") == before
    passes = [one["resumed"] for one in run(config).record["passes"]]
    assert passes[1:] == resumed[1:] and (passes[0] or number == signal.SIGTERM)
    run(config, ["output.path=undisturbed"])
    assert jobs.files_in("out") | {"zarr.json": 0} == jobs.files_in("undisturbed") | {
        "zarr.json": 0
    }
    assert sorted(os.listdir()) == ["job.yaml", "out", "stalled", "undisturbed", "x.npy"]


def test_a_terminal_gets_a_bar_and_no_timestamps():
    jobs.shard("x.npy", jobs.rows(5000))
    script = """if True:
        from dimred_dask.cli import main
        from dimred_dask.pipeline import progress
        progress._SECONDS_BEFORE_A_BAR = 0
        main(["reduce", "x.npy", "out"])
    """
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"}
    subprocess.run([sys.executable, "-c", script], stderr=terminal, env=environment, check=True)
    shown = os.read(screen, 1 << 16).decode(errors="replace")
    os.close(screen), os.close(terminal)
    assert shown.startswith("input: 5,000 rows")
    assert "━" in shown


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """600 MB that take next to nothing on the disk."""
    path = tmp_path_factory.mktemp("large") / "x.zarr"
    block = np.tile(jobs.rows(300, 256, dtype=np.float32), (40, 1))
    zarr.create_array(path, shape=(600_000, 256), chunks=block.shape, dtype="f4")[:12_000] = block
    for index in range(1, 50):
        (path / f"c/{index}").symlink_to("0")
    return str(path)


@pytest.mark.parametrize(
    ("step", "include", "memory"),
    [
        ({"method": "pca", "n_components": 8}, ["t2"], "500MB"),
        ({"method": "kernel_pca", "n_components": 4, "n_landmarks": 64}, [], "900MB"),
    ],
)
def test_the_real_peak_memory_is_within_the_plan(large, step, include, memory):
    config = jobs.job(large, "out", steps=[step], include=include, compute={"memory": memory})
    assert peak_of(config) <= plan_job(config)["peak_memory_bytes"] <= int(memory[:-2]) * 10**6


def test_long_ids_on_narrow_rows_stay_within_the_plan():
    ids = pc.utf8_lpad(pa.array(np.arange(500_000)).cast(pa.string()), 800, "x")
    pq.write_table(pa.table({"id": ids, "a": np.arange(500_000) % 7.0}), "x.parquet")
    config = jobs.job({"path": "x.parquet", "ids": "id"}, "out", 1, compute={"memory": "700MB"})
    assert peak_of(config) <= plan_job(config)["peak_memory_bytes"]


def peak_of(config):
    Path("job.yaml").write_text(json.dumps(config))
    # A child's ru_maxrss starts from its parent's, and the kernel's own count does not.
    script = """if True:
        from dimred_dask.cli import main
        assert main(["run", "job.yaml"]) == 0
        print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
    """
    return 1024 * int(subprocess.check_output([sys.executable, "-c", script]).split()[-1])
