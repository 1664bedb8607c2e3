"""A fit of several passes is stopped in each of them, and then goes on to the same bytes."""

import itertools
import os
import uuid

import numpy as np
import pytest
import zarr
from obstore.store import MemoryStore

from dimred_dask import RunError, run
from dimred_dask.engine.data import blocks
from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.runtime import using
from dimred_dask.methods.solvers import thin
from dimred_dask.store import locks, remote, rows
from dimred_dask.store.locations import locate
from dimred_dask.store.result import find_result
from tests import jobs

KRYLOV = [{"method": "pca", "n_components": 4, "solver": "krylov"}]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def contents(output):
    return {path: one[:].tobytes() for path, one in find_result(locate(output)).arrays.items()}


def is_stopped(config, at):
    """Run a job, and stop it at the last block of its pass number `at`."""
    numbers, block = itertools.count(), Dataset.block

    def failing(self, span, stored):
        if span.stop == self.shape[0] and next(numbers) == at:
            raise RunError("stopped")
        return block(self, span, stored)

    with pytest.MonkeyPatch.context() as patch, using(checkpoint_seconds=0):
        patch.setattr(Dataset, "block", failing)
        try:
            run(config | {"compute": {"workers": 1}})
        except RunError as error:
            assert "stopped" in str(error)
            return True
    return False


def test_scores_that_fail_their_check_never_touch_the_result_that_they_replace(monkeypatch):
    buckets, output = {}, f"s3://{uuid.uuid4().hex}/out"
    monkeypatch.setattr(remote, "_connect", lambda url, *_: buckets.setdefault(url, MemoryStore()))
    monkeypatch.setattr(locks, "_is_known_dead", lambda content: True)
    monkeypatch.setattr(rows, "SMALLEST_CHUNK", 1000)
    monkeypatch.setattr(thin, "_WORTH_A_CHECK", np.inf)
    values = np.random.default_rng(0).normal(size=(6000, 200)) / np.arange(1, 201) ** 0.6
    jobs.shard("x.npy", values.astype(np.float32))
    passes = run(jobs.job("x.npy", "undisturbed", steps=KRYLOV)).record["passes"]
    assert [one["title"] for one in passes].count("project and write") == 2
    run(jobs.job("x.npy", output, 2))
    before, config = contents(output), jobs.job("x.npy", output, steps=KRYLOV, if_exists="replace")
    for at in range(2 * len(passes)):  # finished passes are not made again, so it ends sooner
        if not is_stopped(config, 1 + at // 2):
            break
        assert contents(output) == before
    assert at > 2
    assert contents(output) == contents("undisturbed")


def test_a_copy_to_scratch_does_not_mix_up_the_checkpoints_of_later_passes(monkeypatch):
    monkeypatch.setattr(blocks, "LARGEST_BLOCK_BYTES", 1000)
    zarr.create_array("x.zarr", data=jobs.rows(5000), chunks=(5000, 3))
    run(jobs.job("x.zarr", "undisturbed", limits=0.5))
    assert is_stopped(config := jobs.job("x.zarr", "out", limits=0.5), 4)
    assert run(config).record["limits"] == find_result(locate("undisturbed")).record["limits"]
