import os
import shutil

import numpy as np
import pytest
import xarray
import zarr

from dimred_dask import InputError, RunError, load, open_result, run
from tests import jobs
from tests.jobs import files_in, job, shard, stored, svd_scores

NIGHTLY = job("in", "out", if_exists="append")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def first():
    values = shard("in/m.npy", jobs.rows(100))
    run(NIGHTLY)
    return values


def holds(training, *more):
    expected = svd_scores(training, 3, np.vstack([training, *more]))
    np.testing.assert_allclose(stored("out"), expected, atol=1e-9)
    return True


def test_new_files_are_added_at_the_end_however_they_sort(first):
    early, late = shard("in/a.npy", jobs.rows(30, seed=1)), shard("in/z.npy", jobs.rows(7, seed=2))
    shard("in/empty.npy", first[:0])
    record = run(NIGHTLY).record
    assert holds(first, early, late)
    assert [source["rows"] for source in record["sources"]] == [
        [0, 100],
        [100, 130],
        [130, 130],
        [130, 137],
    ]
    assert {one["rows"] for one in record["appends"][0]["passes"]} == {37}
    assert run(NIGHTLY).action == "nothing"


def test_vanished_files_keep_their_rows(first):
    os.remove("in/m.npy")
    assert run(NIGHTLY).action == "nothing"
    more = shard("in/day2/m.npy", jobs.rows(100, seed=1))  # the same name and size, but other rows
    run(NIGHTLY, ["input.path=[in/m.npy, in/day2]"])
    assert holds(first, more)
    with pytest.raises(InputError, match="does not exist"):
        run(NIGHTLY, ["input.path=mistyped"])


def test_moved_files_are_not_scored_twice(first):
    os.rename("in/m.npy", "in/renamed.npy")
    run(NIGHTLY)
    shutil.copytree("in", "elsewhere", copy_function=shutil.copyfile)
    more = shard("elsewhere/new.npy", jobs.rows(5, seed=1))
    run(NIGHTLY, ["input.path=elsewhere"])
    assert holds(first, more)
    assert run(NIGHTLY, ["input.path=elsewhere"]).action == "nothing"


@pytest.mark.parametrize("change", ["a value", "a value, and more rows", "a value, and fewer rows"])
def test_a_changed_file_is_refused(first, change):
    first[50, 0] += 1
    grown = np.vstack([first, first[:3]])
    shard("in/m.npy", grown[: {"a value": 100, "a value, and fewer rows": 99}.get(change)])
    shard("in/new.npy", jobs.rows(5, seed=1))
    before = files_in(".")
    with pytest.raises(InputError, match=r"m\.npy(, row 50)? has changed"):
        run(NIGHTLY)
    assert files_in(".") == before


def test_a_file_may_grow_twice_with_another_between(first):
    second, third, fourth = (jobs.rows(10, seed=seed) for seed in (1, 2, 3))
    shard("in/m.npy", np.vstack([first, second]))
    shard("in/n.npy", third)
    run(NIGHTLY)
    shard("in/m.npy", np.vstack([first, second, fourth]))
    sources = run(NIGHTLY).record["sources"]
    assert holds(first, second, third, fourth)
    assert [source["rows"] for source in sources] == [[0, 110], [110, 120], [120, 130]]


def test_a_growing_zarr_costs_only_its_new_rows():
    first, more = jobs.rows(9050), jobs.rows(300, seed=1)
    array = zarr.create_array("in", data=first, chunks=(1000, 6))
    run(NIGHTLY)
    array.append(more)
    record = run(NIGHTLY).record
    assert holds(first, more)
    check, *others = (one["rows"] for one in record["appends"][0]["passes"])
    assert 0 < check < 1500
    assert set(others) == {300}
    for row in (9349, 5):
        array[row], was = 0, array[row]
        array.append(more)
        with pytest.raises(InputError, match="has changed"):
            run(NIGHTLY)
        array[row] = was
    run(NIGHTLY)  # the chunks were rewritten, but the values are as they were
    assert holds(first, more, more, more)


def test_two_models_are_never_mixed():
    refit, nightly = (
        job("in", "model", if_exists="replace"),
        {**NIGHTLY, "steps": None, "model": "model"},
    )
    first = shard("in/a.npy", jobs.rows(100))
    run(refit)
    run(nightly)
    second = shard("in/b.npy", jobs.rows(100, seed=1))
    run(nightly)
    assert holds(first, second)
    assert run(nightly, ["output.if_exists=error"]).action == "nothing"
    run(refit)
    for config in (nightly, NIGHTLY):
        with pytest.raises(InputError, match="another model"):
            run(config)
    assert holds(first, second)


def test_replace_refits_what_was_appended(first):
    more = shard("in/n.npy", jobs.rows(100, seed=1))
    run(NIGHTLY)
    for other, message in [
        ("steps.0.whiten=true", "another model"),
        ("output.include=t2", "arrays"),
    ]:
        with pytest.raises(InputError, match=message):
            run(NIGHTLY, [other])
    assert run(NIGHTLY, ["output.if_exists=replace"]).action == "replace"
    assert holds(np.vstack([first, more]))


def test_ids_in_files_of_their_own_and_limits_are_carried_on():
    config = job({"path": "in", "ids": {"path": "ids"}}, "out", if_exists="append", limits=0.9)
    for name, offset in [("b", 0), ("c", 1000), ("a", 0)]:
        shard(f"in/{name}.npy", jobs.rows(100) + offset)
        shard(f"ids/{name}.npy", np.array([f"{name}{row}" for row in range(100)]))
        if name != "a":
            record = run(config).record
    os.remove("in/b.npy"), os.remove("ids/b.npy")
    run(config)
    assert stored("out", "ids").tolist() == [f"{name}{row}" for name in "bca" for row in range(100)]
    shard("ids/c.npy", np.array([f"c{row}" for row in range(99)] + ["corrected"]))
    with pytest.raises(InputError, match=r"'c99'.*another id"):
        run(config)
    first = (stored("out")[:100] ** 2 / load("out").explained_variance_).sum(axis=1)
    assert record["appends"][0]["exceeding"]["t2"] == 100
    assert record["exceeding"]["t2"] == 100 + (first > record["limits"]["t2"]).sum()


def test_ids_that_do_not_fit_the_stored_ones_are_refused():
    config = job({"path": "in", "ids": "id"}, "out", if_exists="append")
    for name, ids in [("a", np.arange(9)), ("b", np.arange(9) + 0.5)]:
        group = zarr.create_group(f"in/{name}.zarr")
        group["X"], group["id"] = jobs.rows(9), ids
        if name == "a":
            run(config, ["input.variable=X"])
    with pytest.raises(InputError, match=r"ids of .*b\.zarr are float64"):
        run(config, ["input.variable=X"])


@pytest.mark.parametrize("layout", [{"shards": (8000, 6)}, {"shards": None}])
def test_a_change_in_the_last_shard_of_a_growing_zarr_is_seen(layout):
    array = zarr.create_array("in", data=jobs.rows(15_000), chunks=(1000, 6), **layout)
    run(NIGHTLY)
    array[8000] = 0
    array.append(jobs.rows(5))
    with pytest.raises(InputError, match="has changed"):
        run(NIGHTLY)


def test_a_shard_that_is_still_arriving_is_left_for_the_retry(first):
    shard("in/empty.npy", first[:0])
    assert run(NIGHTLY).record["rows"] == 100
    shard("in/n.npy", first)
    os.truncate("in/n.npy", 1000)
    with pytest.raises(RunError, match=r"n\.npy"):
        run(NIGHTLY)
    more = shard("in/n.npy", jobs.rows(100, seed=1))
    run(NIGHTLY)
    assert holds(first, more)


def test_the_axes_of_the_samples_grow_with_the_rows():
    days = np.arange("2020-01-01", "2020-01-10", dtype="M8[D]").astype("M8[ns]")
    values = jobs.rows(36)
    cube = xarray.Dataset(
        {"X": (("time", "site", "band"), values.reshape(9, 4, 6))}, {"time": days}
    )
    config = job({"path": "in", "sample_dims": ["time", "site"]}, "out", if_exists="append")
    cube.isel(time=slice(5)).to_zarr("in", consolidated=False)
    run(config)
    for times in (slice(5, 7), slice(7, 9)):
        cube.isel(time=times).to_zarr("in", append_dim="time", consolidated=False)
        run(config)
    scores = open_result("out").scores
    np.testing.assert_array_equal(scores.time, days)
    np.testing.assert_allclose(scores.values.reshape(36, 3), svd_scores(values[:20], 3, values))
    assert jobs.main(["verify", "out"]) == 0
