"""A pass on a cluster."""

import time
from collections import Counter
from functools import partial

import dask.array
import distributed
import numpy as np
import pytest

from dimred_dask.engine.cluster.connecting import connect
from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.execute.reduce import reduce
from dimred_dask.engine.execute.remote import on_cluster
from dimred_dask.engine.passes.dask_array import DaskMatrix
from dimred_dask.engine.runtime import Footprint, using
from dimred_dask.errors import InputError, RunError
from tests.engine import probes
from tests.engine.probes import their_cluster
from tests.services import eventually


def test_results_come_in_order_and_the_scheduler_forgets_them(client):
    assert list(on_cluster(client, abs, range(0, -60, -1), 1)) == list(range(60))
    eventually(lambda: not client.cluster.scheduler.tasks, "the scheduler to be empty")


def test_every_worker_takes_part_and_gets_the_constants_once(client, tmp_path):
    pids = Counter(on_cluster(client, probes.Constants(tmp_path), range(20), 1))
    assert len(pids) == 2
    assert Counter(int(file.name.split("-")[0]) for file in tmp_path.iterdir()) == Counter(
        set(pids)
    )


def test_a_slow_consumer_holds_the_pass_back(client, tmp_path):
    results = on_cluster(client, partial(probes.mark, tmp_path), range(1000), 1)
    next(results)
    time.sleep(0.3)
    assert len(list(tmp_path.iterdir())) <= 8
    results.close()


def test_nothing_is_written_after_a_failed_pass(client, tmp_path):
    with pytest.raises(InputError, match="row 3 is bad"):
        list(on_cluster(client, partial(probes.fail_or_write_late, tmp_path), range(50), 1))
    files = {file.name for file in tmp_path.iterdir()}
    time.sleep(0.5)
    assert {file.name for file in tmp_path.iterdir()} == files
    assert Counter(name[:5] for name in files)["began"] == len(files) / 2 > 0


def test_workers_killed_in_mid_pass_change_no_byte(tmp_path):
    data = Dataset(probes.Noise(tmp_path, fatal=(0, 9, 23)))
    with using(client=None):
        expected = reduce(data, probes.scatter, title="threads")
    with connect("local", 2) as client, using(client=client):
        found = reduce(data, probes.scatter, title="processes")
    assert len(list(tmp_path.glob("killed-*"))) == 3
    assert found.tobytes() == expected.tobytes()


def test_a_task_that_kills_every_worker_is_a_run_error():
    with connect("local", 1) as client:
        client.cluster.scheduler.allowed_failures = 0
        with pytest.raises(RunError, match=r"died.*compute\.memory"):
            list(on_cluster(client, probes.die, [0], 1))
        fatal = dask.array.ones((9, 2)).map_blocks(probes.die, meta=np.ones((0, 0)))
        with using(client=client), pytest.raises(RunError, match="died"):
            reduce(Dataset(DaskMatrix(fatal)), probes.scatter, title="a Dask array")


def test_the_budget_limits_the_tasks_on_a_worker_that_we_did_not_start(tmp_path):
    with (
        their_cluster(n_workers=1, threads_per_worker=6, memory_limit="2GB") as cluster,
        connect(cluster.scheduler_address) as client,
    ):

        def most_at_once(task_bytes, **settings):
            def summarise(block):
                return probes.company(tmp_path, block.span.start)

            with using(client=client, footprint=Footprint(task=task_bytes), **settings):
                return reduce(Dataset(probes.Noise(tmp_path)), summarise, max, title="count")

        assert most_at_once(1) > 3
        assert most_at_once(300_000_000, memory=1_000_000_000) == 2
        assert most_at_once(400_000_000) == 3  # Dask pauses this worker at 1.6 GB


def worker_name(_):
    time.sleep(0.02)
    return distributed.get_worker().name


def test_a_worker_that_arrives_in_mid_pass_is_given_tasks():
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        their_cluster(n_workers=1, threads_per_worker=1) as cluster,
        connect(cluster.scheduler_address) as client,
    ):
        names = on_cluster(client, worker_name, range(2000), 1)
        first = next(names)
        cluster.scale(2)
        assert any(name != first for name in names)
        names.close()


def test_losing_every_worker_ends_the_pass_after_the_wait():
    with (
        their_cluster(n_workers=1, threads_per_worker=1) as cluster,
        connect({"address": cluster.scheduler_address, "wait": 0.5}) as client,
    ):
        names = on_cluster(client, worker_name, range(2000), 1)
        next(names)
        cluster.sync(cluster.workers[0].close)
        with pytest.raises(RunError, match=r"no worker for 0\.5 s"):
            list(names)


def test_losing_the_scheduler_is_a_run_error():
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
        their_cluster(n_workers=1, threads_per_worker=1) as cluster,
        connect({"address": cluster.scheduler_address, "wait": 2}) as client,
    ):
        names = on_cluster(client, worker_name, range(2000), 1)
        next(names)
        cluster.sync(cluster.scheduler.close)
        with pytest.raises(RunError, match="scheduler was lost"):
            list(names)
