"""A whole job gives the same bytes wherever it runs."""

import numpy as np
import pytest
import zarr
from distributed import WorkerPlugin

import dimred_dask
from dimred_dask import run
from dimred_dask.engine.cluster.connecting import connect
from dimred_dask.engine.runtime import using
from dimred_dask.errors import InputError
from tests.engine import probes

STEPS = [
    {"method": "pca", "n_components": 6, "standardize": True},
    {"method": "kernel_pca", "n_components": 3, "n_landmarks": 32},
]
VALUES = np.random.default_rng(0).standard_normal((24_000, 10), "float32") * np.arange(
    1, 11, 1, "f4"
)


def write_input(store):
    zarr.create_array(store, data=VALUES, chunks=(2000, 10))


def arrays(store):
    members = zarr.open_group(store, mode="r").members(max_depth=None)
    return {name: each[...].tobytes() for name, each in members if isinstance(each, zarr.Array)}


def job(source, output, **compute):
    return {
        "input": {"path": str(source)},
        "steps": STEPS,
        "output": {"path": str(output), "include": ["t2"]},
        "compute": compute,
    }


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    write_input(path := tmp_path_factory.mktemp("input") / "x.zarr")
    return path


@pytest.fixture(scope="module")
def on_threads(source, tmp_path_factory):
    run(job(source, output := tmp_path_factory.mktemp("threads") / "out.zarr", cluster="threads"))
    found = arrays(output)
    assert {"scores", "t2", "model/1/landmarks"} <= set(found)
    return found


class Mortal(WorkerPlugin):
    """Kills the worker that has just summarised block 5, once in each pass."""

    def __init__(self, folder):
        self.folder = folder

    def transition(self, key, start, finish, **_):
        fatal = key[0].startswith("summarise") and key[1] == 5 and start == "executing"
        if fatal and not (self.folder / key[0]).exists():
            probes.mark(self.folder, key[0])
            probes.die(None)


def test_a_worker_is_killed_in_every_pass(source, on_threads, tmp_path):
    (deaths := tmp_path / "deaths").mkdir()
    with connect("local", 2) as client, using(client=client):
        client.register_plugin(Mortal(deaths))
        run(job(source, tmp_path / "out.zarr"))
    passes = zarr.open_group(tmp_path / "out.zarr", mode="r").attrs["dimred"]["passes"]
    assert len(list(deaths.iterdir())) == len(passes) >= 3
    assert arrays(tmp_path / "out.zarr") == on_threads


def test_slurm_workers_read_and_write_s3(slurm, s3_server, on_threads):
    source, output = s3_server.fresh(), s3_server.fresh()
    write_input(zarr.storage.ObjectStore(source.store))
    config = job(source.url, output.url, workers=2, cluster={"slurm": slurm.options, "wait": 60})
    run(config | {"storage_options": source.storage_options})
    assert arrays(zarr.storage.ObjectStore(output.store, read_only=True)) == on_threads


class Outdated(WorkerPlugin):
    """Makes the workers those of another version, once the first pass is over."""

    def __init__(self):
        self.first = None

    def transition(self, key, *_, **__):
        if key[0].startswith("summarise"):
            self.first = self.first or key[0]
            if key[0] != self.first:
                dimred_dask.__version__ = "0.0.1"


def test_a_worker_of_another_version_in_mid_job_costs_no_work(source, on_threads, tmp_path):
    with connect("local", 1) as client, using(client=client, checkpoint_seconds=0):
        client.register_plugin(Outdated())
        with pytest.raises(InputError, match=r"worker at .*it has 0\.0\.1"):
            run(job(source, tmp_path / "out.zarr"))
    result = run(job(source, tmp_path / "out.zarr", cluster="threads"))
    assert result.record["passes"][0]["resumed"]
    assert arrays(tmp_path / "out.zarr") == on_threads
