"""Web servers as they are: without HEAD, Range, ETag or a listing."""

import os
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from dimred_dask import InputError, RunError, open_dataset, open_result, run
from dimred_dask.engine.runtime import using
from dimred_dask.sources.formats import zarr as reader
from tests import jobs
from tests.sources.helpers import lists, normal, parquet, read, saved, values_of

VALUES = normal(60, 6)
NO_VERSION = ("ETag", "Last-Modified")
LACKS = {
    "nothing": ((), ()),
    "If-Match": ((), ("If-Match",)),
    "ETag": (("ETag",), ()),
    "a version": (NO_VERSION, ()),
    "Range": ((), ("Range",)),
    "everything": ((*NO_VERSION, "Content-Length"), ("Range",)),
}
REFUSED = 403, {}, b"Acc\xe8s refus\xe9"


@pytest.mark.parametrize("lack", ["nothing", "Range", "everything"])
def test_each_format(tmp_path, site, lack):
    site.omits, site.ignores = LACKS[lack]
    saved(tmp_path / "a b%.npy", VALUES)
    parquet(tmp_path / "x.parquet", {"v": lists(VALUES)}, row_group_size=25)
    pd.DataFrame(VALUES, columns=list("abcdef")).to_csv(tmp_path / "x.csv.gz", index=False)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", data=VALUES, chunks=(25, 6), compression="gzip")
    zarr.create_array(tmp_path / "raw.zarr", data=VALUES, chunks=(40, 6), compressors=None)
    zarr.create_array(tmp_path / "shards.zarr", data=VALUES, chunks=(20, 6), shards=(40, 6))
    for name in ("a%20b%25.npy", "x.parquet", "x.csv.gz", "x.h5", "raw.zarr", "shards.zarr"):
        np.testing.assert_array_equal(read(f"{site.url}/{name}"), VALUES)


def test_a_file_without_range_is_copied_to_scratch_once(tmp_path, site, client):
    site.ignores = ["Range"]
    saved(tmp_path / "x.npy", VALUES)
    (scratch := tmp_path / "scratch").mkdir()
    with using(scratch=str(scratch), client=client):
        data = open_dataset(f"{site.url}/x.npy")
        site.requests.clear()
        np.testing.assert_array_equal(values_of(data), VALUES)
    assert not site.requests
    assert [*jobs.files_in(scratch).values()] == [(tmp_path / "x.npy").read_bytes()]


@pytest.mark.parametrize("lack", LACKS)
def test_a_changed_file_is_never_mixed_with_the_old_or_up_to_date(tmp_path, site, lack):
    site.omits, site.ignores = LACKS[lack]
    os.utime(saved(tmp_path / "x.npy", VALUES), (1e9, 1e9))
    config = jobs.job(url := f"{site.url}/x.npy", tmp_path / "out", if_exists="replace")
    assert [run(config).action for _ in range(2)] == ["write", "nothing"]
    data = open_dataset(url)
    saved(tmp_path / "x.npy", other := normal(60, 6, seed=1))
    if lack in ("a version", "Range", "everything"):  # it was copied
        np.testing.assert_array_equal(values_of(data), VALUES)
    else:
        with pytest.raises(RunError, match=r"x\.npy changed while"):
            values_of(data)
    assert run(config).action == "replace"
    np.testing.assert_allclose(jobs.stored(tmp_path / "out"), jobs.svd_scores(other, 3))


def test_a_server_that_refuses_its_own_etag(tmp_path, site):
    saved(tmp_path / "x.npy", VALUES)
    site.refusal = lambda request: request.headers["If-Match"] and (412, {}, b"")
    np.testing.assert_array_equal(read(f"{site.url}/x.npy"), VALUES)


@pytest.mark.parametrize(
    "query", ["name=file(1).npy&sig=opensesame", "opensesame", "name=Ann's file&sig=opensesame"]
)
def test_a_presigned_url_is_used_and_is_never_shown(tmp_path, site, capsys, query):
    def only_get(request):
        if request.method != "GET" or "opensesame" not in str(request.query):
            return 403, {}, f"{request.query} is not the signature".encode()

    site.refusal, url = only_get, f"{site.url}/my data.npy?{query}"
    saved(tmp_path / "my data.npy", VALUES)
    told = [
        jobs.dimred(capsys, "reduce", path, tmp_path / "out", "-k", 3, "--debug")
        for path in (url, url.replace("data", "other"), url.replace("sesame", "sesamo"))
    ]
    assert [status for status, *_ in told] == [0, 2, 2], told
    np.testing.assert_allclose(jobs.stored(tmp_path / "out"), jobs.svd_scores(VALUES, 3))
    assert "opensesam" not in repr((told, jobs.files_in(tmp_path / "out")))


@pytest.mark.filterwarnings("ignore:Consolidated")
@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("answer", ["a page", "403", "403 for all that is missing"])
def test_a_store_whatever_is_sent_for_its_folder(tmp_path, site, answer, version):
    if answer != "a page":
        site.for_a_folder = REFUSED
    if "missing" in answer:
        site.for_nothing = REFUSED
    values = VALUES.copy()
    values[:30, :3] = np.nan  # a chunk that is not stored
    field = xr.Dataset({"v": (("time", "x"), values)})
    field.to_zarr(tmp_path / "v1.0", zarr_format=version, encoding={"v": {"chunks": (30, 3)}})
    data = open_dataset(f"{site.url}/v1.0/", missing="mean")
    np.testing.assert_array_equal(data.matrix.read(slice(None)), values)
    with pytest.raises(
        InputError, match="was refused" if "missing" in answer else "does not exist"
    ):
        open_dataset(f"{site.url}/v2.0")


def test_a_login_page_is_not_read_as_text(site):
    site.for_nothing = 200, {"Content-Type": "text/html"}, b"<!DOCTYPE html>\n1,2\n3,4\n"
    with pytest.raises(InputError, match=r"x\.csv is a web page"):
        open_dataset(f"{site.url}/x.csv")


def test_a_refused_chunk_is_not_taken_for_an_absent_one(tmp_path, site):
    zarr.create_array(tmp_path / "x.zarr", data=VALUES, chunks=(30, 3))
    site.refusal = lambda request: request.path.endswith("c/1/1") and REFUSED
    with pytest.raises(InputError, match="c/1/1 was refused"):
        read(f"{site.url}/x.zarr")


def test_missing_rows_are_refused_in_a_store_too_large_to_probe(tmp_path, site, monkeypatch):
    monkeypatch.setattr(reader, "_MOST_PROBES", 5)
    cube, url = normal(4, 12, 5), f"{site.url}/x.zarr"
    zarr.create_array(path := tmp_path / "x.zarr", data=cube, chunks=(2, 5, 3))
    for axes in ([1], [2, 1]):
        assert (
            open_dataset(url, sample_dims=axes).shape == open_dataset(path, sample_dims=axes).shape
        )
    shutil.rmtree(path / "c/0/1")
    open_dataset(url, sample_dims=[1])  # as on a disk, a row may lack some of its chunks
    shutil.rmtree(path / "c/1/1")
    for axes, rows in (([1], "5 to 9"), ([2, 1], "5 to 9, 17 to 21")):
        for place in (path, url):
            with pytest.raises(InputError, match=f"no chunk is stored for rows {rows}"):
                open_dataset(place, sample_dims=axes)


@pytest.mark.filterwarnings("ignore:Consolidated")
def test_only_rows_in_range_are_looked_for(tmp_path, site, monkeypatch):
    monkeypatch.setattr(reader, "_MOST_PROBES", 5)
    field = xr.Dataset({"v": (("step", "x"), VALUES)}, {"step": range(60)})
    field.to_zarr(tmp_path / "x.zarr", encoding={"v": {"chunks": (7, 2)}})
    data = open_dataset(f"{site.url}/x.zarr", range={"step": [13, 14]})
    looks = {one.path for one in site.requests if one.headers["Range"] == "bytes=0-0"}
    assert {path for path in looks if "/v/c/" in path} == {"x.zarr/v/c/1/0", "x.zarr/v/c/2/0"}
    np.testing.assert_array_equal(values_of(data), VALUES[13:15])


def test_a_result_on_a_web_server(tmp_path, site):
    run(jobs.job(saved(tmp_path / "x.npy", VALUES), tmp_path / "out"))
    np.testing.assert_allclose(open_result(f"{site.url}/out").scores, jobs.svd_scores(VALUES, 3))
    with pytest.raises(InputError, match="no result"):
        open_result(f"{site.url}/other")
