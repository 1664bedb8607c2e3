"""What a user adds to a result stays, and what a result loses is noticed."""

import os

import numpy as np
import pytest
import zarr

from dimred_dask import InputError, open_result, run
from tests import jobs


@pytest.fixture(params=["beside", "in place"])
def config(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    monkeypatch.setattr(os.path, "ismount", lambda path: request.param == "in place")
    jobs.shard("in/a.npy", jobs.rows(50))
    os.mkdir("out")
    run(job := jobs.job("in", "out"))
    return job


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("mode", ["append", "replace"])
def test_the_users_attributes_and_arrays_stay(config, mode):
    group = zarr.open_group("out", mode="r+")
    group.create_array("labels", data=np.arange(50))
    group.attrs["note"] = "mine"
    group["scores"].attrs["units"] = "none"
    zarr.consolidate_metadata("out")
    jobs.shard("in/b.npy", jobs.rows(5, seed=1))
    assert run(config, [f"output.if_exists={mode}"]).record["rows"] == 55
    assert zarr.open_group("out", mode="r").attrs["note"] == "mine"
    assert ("units" in zarr.open_group("out", mode="r")["scores"].attrs) == (mode == "append")
    assert "labels" not in open_result("out")
    np.save("y.npy", np.ones(55))
    with pytest.raises(InputError, match="labels was not written by dimred"):
        run(config, ["output.if_exists=replace", "input.labels={path: y.npy}"])
    assert jobs.stored("out", "labels").tolist() == list(range(50))
    assert jobs.main(["verify", "out"]) == 0


def test_an_array_that_the_new_result_lacks_is_removed(config):
    run(config, ["output.if_exists=replace", "output.include=t2"])
    run(config, ["output.if_exists=replace"])
    assert not os.path.exists("out/t2")


@pytest.mark.parametrize("chunk", ["scores/c/0/0", "model/0/mean/c/0"])
def test_a_result_that_lost_a_chunk_is_made_again(config, chunk):
    before = jobs.stored("out")
    os.truncate(f"out/{chunk}", 8)
    assert [run(config).action for _ in range(2)] == ["replace", "nothing"]
    assert run(config, force=True).action == "replace"
    np.testing.assert_array_equal(jobs.stored("out"), before)
    assert jobs.main(["verify", "out"]) == 0
