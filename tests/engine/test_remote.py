"""A pass on a cluster."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import patch

import dask.array
import distributed
import numpy as np
import pandas as pd
import pytest

from dimred_dask import open_dataset
from dimred_dask.engine.cluster.connecting import connect
from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.execute.reduce import map_each, reduce
from dimred_dask.engine.passes.dask_array import DaskMatrix
from dimred_dask.engine.runtime import Footprint, using
from dimred_dask.errors import InputError, RunError
from tests.engine import probes
from tests.engine.probes import their_cluster
from tests.services import eventually


def on_cluster(client, function, items):
    with using(client=client):
        return map_each(function, items, title="tasks", at_once=1)


def test_results_come_in_order_and_the_scheduler_forgets_them(client):
    assert on_cluster(client, abs, range(0, -60, -1)) == list(range(60))
    eventually(lambda: not client.cluster.scheduler.tasks, "the scheduler to be empty")


def test_every_worker_takes_part_and_gets_the_constants_once(client, tmp_path):
    pids = set(on_cluster(client, probes.Constants(tmp_path), range(20)))
    assert len(pids) == 2
    assert Counter(int(file.name.split("-")[0]) for file in tmp_path.iterdir()) == Counter(pids)


def test_nothing_is_written_after_a_failed_pass(client, tmp_path):
    with pytest.raises(InputError, match="row 3 is bad"):
        on_cluster(client, partial(probes.fail_or_write_late, tmp_path), range(50))
    files = {file.name for file in tmp_path.iterdir()}
    time.sleep(0.5)
    assert {file.name for file in tmp_path.iterdir()} == files
    assert Counter(name[:5] for name in files)["began"] == len(files) / 2 > 0


def test_a_task_carries_only_its_own_files(client, tmp_path):
    def sent(files):
        """The bytes of the largest task."""
        (folder := tmp_path / f"{files:03}").mkdir()
        rows = np.random.default_rng(0).normal(size=(files * 600, 3))
        for number, part in enumerate(np.split(np.arange(len(rows)), files)):
            table = pd.DataFrame(rows[part], columns=list("abc")).assign(id=part, day=part % 7)
            table.to_parquet(folder / f"{number:03}.parquet")
        data = open_dataset(folder, ids="id", columns=["c", "a"], range={"day": [1, 5]})
        vars(data)["edges"] = np.append(np.arange(0, data.shape[0], 500), data.shape[0])
        with using(client=client), patch.object(client, "get", wraps=client.get) as get:
            found = reduce(data, probes.ids_and_values, title="read")
        ids, values = map(np.concatenate, zip(*found, strict=True))
        np.testing.assert_array_equal(ids, [n for n in range(len(rows)) if 1 <= n % 7 <= 5])
        np.testing.assert_array_equal(values, rows[ids][:, [2, 0]])
        tasks = [task for call in get.call_args_list for task in call.args[0].values()]
        return max(len(part) for task in tasks for part in task.args if isinstance(part, bytes))

    assert sent(80) < 1.2 * sent(20)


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
            on_cluster(client, probes.die, [0])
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


def meanwhile(cluster, client, event, tasks=2000):
    """The workers' names in a pass, during which `event` happens."""
    with ThreadPoolExecutor(1) as pool:
        names = pool.submit(on_cluster, client, worker_name, range(tasks))
        eventually(lambda: len(cluster.scheduler.tasks) > 1, "the pass to begin")
        event()
        return set(names.result())


def test_a_worker_that_arrives_in_mid_pass_is_given_tasks():
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        their_cluster(n_workers=1, threads_per_worker=1) as cluster,
        connect(cluster.scheduler_address) as client,
    ):
        assert len(meanwhile(cluster, client, lambda: cluster.scale(2), tasks=100)) == 2


def test_an_adaptive_cluster_without_workers_starts_some():
    with their_cluster(n_workers=0, threads_per_worker=1) as cluster:
        cluster.adapt(minimum=0, maximum=2, interval="50ms")
        with connect({"address": cluster.scheduler_address, "wait": 20}) as client:
            assert on_cluster(client, abs, range(0, -20, -1)) == list(range(20))


async def pause(worker):
    worker.memory_manager.memory_pause_fraction = 1e-9


@pytest.mark.parametrize(
    ("event", "message"),
    [
        (lambda cluster: cluster.workers[0].close(), r"no worker for 0\.5 s"),
        (lambda cluster: pause(cluster.workers[0]), r"paused for 0\.5 s"),
        (lambda cluster: cluster.scheduler.close(), "scheduler was lost"),
    ],
)
def test_a_pass_that_nobody_can_finish_ends_with_a_run_error(event, message):
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
        their_cluster(n_workers=1, threads_per_worker=1, memory_limit="20GB") as cluster,
        connect({"address": cluster.scheduler_address, "wait": 0.5}) as client,
        pytest.raises(RunError, match=message),
    ):
        meanwhile(cluster, client, lambda: cluster.sync(event, cluster))
