"""Buckets as they are: with folder markers, odd keys, other writers and bad minutes."""

import time
from itertools import pairwise

import numpy as np
import pytest
import zarr

from dimred_dask import InputError, RunError, load, open_dataset, open_result, run
from dimred_dask.store import credentials, locks, remote
from dimred_dask.store.locations import locate
from dimred_dask.store.workspace import claim
from tests import jobs
from tests.sites import Bucket
from tests.sources.helpers import list_files, lists, normal, parquet, read, values_of
from tests.store.test_credentials import npy

VALUES = normal(60, 6)


def names(bucket, path):
    return [file.name.removeprefix("s3://lake/") for file in list_files(path, bucket.options)]


@pytest.mark.parametrize("odd", [[], ["in//", "in/day=1//x", "in/../y", "in/Icon\t"]])
def test_markers_and_odd_keys_are_passed_over(tmp_path, strict_bucket, odd, caplog):
    table = parquet(tmp_path / "x", {"v": lists(VALUES)}).read_bytes()
    data = ["in/a.parquet/part-0.parquet", "in/day=1/é +%[1].parquet"]
    markers = ["in/", "in/day=1/", "in/day=1_$folder$", "in/a.parquet/", "in/day=1/_SUCCESS"]
    empty_folders = ["in/day=2/", "in/b.parquet/", "in/c.parquet_$folder$", "in_$folder$"]
    strict_bucket.objects = dict.fromkeys(markers + empty_folders, b"") | dict.fromkeys(data, table)
    strict_bucket.objects |= dict.fromkeys(["in/Thumbs.db", *odd], b"?")
    for path in ("in", "in/", "in/**/*.parquet", "i*"):
        assert names(strict_bucket, f"s3://lake/{path}") == data
    assert ("4 object(s) are passed over" in caplog.text) == bool(odd)
    assert set(locate("s3://lake/in/day=1", strict_bucket.options).children()) == {
        "é +%[1].parquet",
        "_SUCCESS",
    }
    found = read("s3://lake/in/d*", storage_options=strict_bucket.options)
    np.testing.assert_array_equal(found, VALUES)
    strict_bucket.objects["in/day=1/failed.parquet"] = b""
    with pytest.raises(InputError, match=r"failed\.parquet"):
        read("s3://lake/in/d*", storage_options=strict_bucket.options)


def test_an_odd_key_outside_s3_is_named(strict_bucket):
    strict_bucket.objects["in//x"] = b""
    with pytest.raises(InputError, match=r"in//x.*Rename"):
        list_files("gs://lake/in", {"endpoint": strict_bucket.url, "anon": True})


def test_a_folder_that_is_an_empty_blob(azure):
    for name, content in {"in": b"", "in/day=1": b"", "in/day=1/a.npy": npy(VALUES)}.items():
        azure.store.put(name, content)
    for path in ("in", "in/day=*"):
        found = read(f"{azure.url}/{path}", storage_options=azure.storage_options)
        np.testing.assert_array_equal(found, VALUES)


def test_a_glob_lists_only_from_its_literal_start(strict_bucket):
    days = {"day=1": 1500, "day=2": 1200, "day=3": 3000}
    keys = [f"in/{day}/{number}.npy" for day, count in days.items() for number in range(count)]
    strict_bucket.objects = dict.fromkeys(["a/0.npy", *keys, "z/0.npy"], b"x")
    assert names(strict_bucket, "s3://lake/in/day=2*/*.npy") == keys[1500:2700]
    assert strict_bucket.listed[0] == keys[1500] and len(strict_bucket.listed) == 2000
    assert names(strict_bucket, "s3://lake/in/day=1/149.npy*") == ["in/day=1/149.npy"]


def test_a_glob_still_sees_the_log_of_a_table(strict_bucket):
    strict_bucket.objects = {"t/_delta_log/0.json": b"{}", "t/part-0.parquet": b"x"}
    with pytest.raises(InputError, match="Delta Lake"):
        names(strict_bucket, "s3://lake/t/part-*.parquet")


@pytest.mark.parametrize("rows", [60, 2])
def test_an_object_that_is_overwritten_is_not_read(tmp_path, s3, azure, rows):
    def put(place, values):
        place.store.put("x.npy", npy(values))
        place.store.put("x.parquet", parquet(tmp_path / "x", {"v": lists(values)}).read_bytes())
        for name, layout in {"x.zarr": {}, "shards.zarr": {"shards": (60, 6)}}.items():
            zarr.create_array(
                tmp_path / name, data=values, chunks=(30, 6), overwrite=True, **layout
            )
            for key, content in jobs.files_in(tmp_path / name).items():
                place.store.put(f"{name}/{key}", content)

    for place in (s3, azure):
        put(place, VALUES)
        paths = [f"{place.url}/{name}" for name in ("x.npy", "x.parquet", "x.zarr", "shards.zarr")]
        opened = [open_dataset(path, storage_options=place.storage_options) for path in paths]
        for data in opened:
            np.testing.assert_array_equal(data.matrix.read(slice(None)), VALUES)
        put(place, normal(rows, 6, seed=1))
        for data in opened:
            with pytest.raises(RunError, match="changed while it was being read"):
                values_of(data)


def test_reads_are_conditional(strict_bucket):
    strict_bucket.objects["x.npy"] = npy()
    read("s3://lake/x.npy", storage_options=strict_bucket.options)
    assert all(one.headers["If-Match"] for one in strict_bucket.requests if one.method == "GET")


def test_an_open_result_outlasts_an_append_but_no_replace(tmp_path, s3):
    def publish(number, how):
        jobs.shard(tmp_path / f"in/{number * (how == 'append')}.npy", jobs.rows(50, seed=number))
        more = {"model": tmp_path / "model", "storage_options": s3.storage_options}
        assert run(jobs.job(tmp_path / "in", s3.url, if_exists=how, **more)).action != "nothing"

    jobs.shard(tmp_path / "x.npy", jobs.rows(50))
    model = load(run(jobs.job(tmp_path / "x.npy", tmp_path / "model")))
    publish(0, "replace")
    kept = open_result(s3.url, s3.storage_options)
    publish(1, "append")
    np.testing.assert_allclose(kept.scores, model.transform(jobs.rows(50)))
    (tmp_path / "in/1.npy").unlink()
    for number in (2, 3):  # the second brings back the names of the first's chunks
        publish(number, "replace")
        with pytest.raises(RunError, match="was replaced"):
            kept.scores.compute()


@pytest.fixture
def clock(monkeypatch):
    """The seconds that requests have paused for. A pause takes no real time."""
    pauses = []
    monkeypatch.setattr(remote, "sleep", pauses.append)
    monkeypatch.setattr(credentials, "_QUICK_RETRIES", 0)
    monkeypatch.setattr(remote, "monotonic", lambda: sum(pauses))
    return remote.monotonic


def test_a_minute_of_503s_is_outlasted_but_no_more_than_two(strict_bucket, clock):
    strict_bucket.objects["x.npy"], options = npy(VALUES), strict_bucket.options
    data = open_dataset("s3://lake/x.npy", storage_options=options)
    strict_bucket.refusal = lambda request: clock() < 61 and (503, {}, b"SlowDown")
    np.testing.assert_array_equal(values_of(data), VALUES)
    strict_bucket.refusal, start = lambda request: (503, {}, b"SlowDown"), clock()
    with pytest.raises(RunError, match="503 Service Unavailable"):
        open_dataset("s3://lake/x.npy", storage_options={**options, "max_retries": 0})
    assert clock() == start
    with pytest.raises(RunError, match=r"503.*SlowDown"):
        values_of(data)
    assert clock() < start + 120


def test_only_a_host_that_has_answered_is_waited_for(clock):
    with Bucket() as bucket:
        known = locate("s3://lake/x", bucket.options)
        bucket.objects["x"] = b"1"
        assert known.read() == b"1"
    for place, waits in ((locate("s3://pond/x", bucket.options), False), (known, True)):
        with pytest.raises(RunError, match="could not be reached"):
            place.read()
        assert (clock() > 60) == waits


def test_the_lock_is_written_at_most_once_a_second(s3, monkeypatch):
    def recorded(*arguments):
        times.append(time.monotonic())
        return write(*arguments)

    times, write = [], remote.Remote.write_if
    monkeypatch.setattr(remote.Remote, "write_if", recorded)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 3.0)  # so a tenth of a second stands for one
    with claim(locate(s3.url, s3.storage_options)) as space:
        while len(times) < 4:
            space.lock.confirm()
    assert min(later - earlier for earlier, later in pairwise(times)) >= 0.1
