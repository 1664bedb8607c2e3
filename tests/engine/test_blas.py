"""BLAS's threads are the whole process's setting: tasks have one, and the caller keeps its own."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import pytest
from threadpoolctl import threadpool_limits

from dimred_dask import PCA
from dimred_dask.engine.cluster.connecting import connect
from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.execute.blas import blas_for_solves, one_blas_thread
from dimred_dask.engine.execute.reduce import reduce
from dimred_dask.engine.runtime import using
from tests import jobs
from tests.engine import probes
from tests.engine.probes import blas_threads


@pytest.fixture(autouse=True)
def three_threads():
    """As a caller sets them. From then on threadpoolctl ignores other threads' settings."""
    with threadpool_limits(3, "blas"):
        yield


def test_the_task_that_ends_last_restores_what_the_first_one_changed():
    first, last = one_blas_thread(), one_blas_thread()
    with ThreadPoolExecutor(1) as here, ThreadPoolExecutor(1) as there:
        here.submit(first.__enter__).result()
        there.submit(last.__enter__).result()
        here.submit(first.__exit__, None, None, None).result()
        during = there.submit(blas_threads).result()
        there.submit(last.__exit__, None, None, None).result()
        assert (during, blas_threads()) == ({1}, {3})


def test_a_lazy_transform_has_one_thread_and_leaves_the_callers(never_held, monkeypatch):
    values, seen, block = jobs.rows(40_000), set(), Dataset.block
    scores = PCA(2).fit(values).transform(da.from_array(values, chunks=(5000, -1)))
    monkeypatch.setattr(
        Dataset, "block", lambda *given: seen.update(blas_threads()) or block(*given)
    )
    scores.compute(scheduler="threads", num_workers=4)
    assert (seen, blas_threads()) == ({1}, {3})


@pytest.mark.parametrize("on_workers", [False, True])
def test_the_tasks_of_a_pass_have_one_thread(on_workers, tmp_path):
    with (
        probes.their_cluster(n_workers=1, threads_per_worker=3) as cluster,
        connect(cluster.scheduler_address if on_workers else "threads") as client,
        using(client=client, workers=3),
    ):
        seen = reduce(Dataset(probes.Noise(tmp_path)), blas_threads, set.union, title="threads")
    assert (seen, blas_threads()) == ({1}, {3})


@pytest.mark.parametrize(
    ("slots", "runtime", "threads"),
    [
        ("8", {}, 3),
        ("2", {}, 2),
        ("8", {"workers": 1}, 3),  # or the number of workers would change its rounding
    ],
)
def test_a_large_solve_keeps_to_the_jobs_cores(monkeypatch, slots, runtime, threads):
    monkeypatch.setattr("dimred_dask.engine.resources.cgroup_cores", lambda _: 0)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setenv("NSLOTS", slots)
    with using(**runtime), blas_for_solves(1 << 30):
        with one_blas_thread():
            assert blas_threads() == {1}
        assert blas_threads() == {threads}
    assert blas_threads() == {3}


def test_a_blas_that_the_solve_loads_keeps_to_them_too():
    script = f"""if True:
        from threadpoolctl import threadpool_info
        from {blas_for_solves.__module__} import blas_for_solves
        with blas_for_solves(1 << 30):
            import scipy.linalg
            print({{library["num_threads"] for library in threadpool_info()}})"""
    environment = os.environ | {"NSLOTS": "1", "OPENBLAS_NUM_THREADS": "2"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"{1}\n"
