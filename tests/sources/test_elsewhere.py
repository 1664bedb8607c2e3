"""Every format in an object store, and on worker processes."""

from concurrent.futures import ThreadPoolExecutor

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from scipy import sparse

from dimred_dask import open_dataset
from dimred_dask.engine.runtime import using
from tests.sources.helpers import list_files, lists, normal, parquet, read, saved

VALUES = normal(60, 6)
NAMES = ["npy", "x.zarr", "shards.zarr", "x.parquet", "x.csv.gz", "x3.nc", "x4.nc", "x.h5ad"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    saved(folder / "npy/part-2.npy", VALUES[:25])
    saved(folder / "npy/part-10.npy", np.asfortranarray(VALUES[25:]))
    zarr.create_array(folder / "x.zarr", data=VALUES, chunks=(25, 4))
    zarr.create_array(folder / "shards.zarr", data=VALUES, chunks=(10, 3), shards=(40, 6))
    parquet(folder / "x.parquet", {"v": lists(VALUES)}, row_group_size=25)
    pd.DataFrame(VALUES, columns=list("abcdef")).to_csv(folder / "x.csv.gz")
    field = xr.Dataset({"v": (("time", "y", "x"), VALUES.reshape(60, 2, 3))})
    field.to_netcdf(folder / "x3.nc", format="NETCDF3_CLASSIC")
    field.to_netcdf(folder / "x4.nc", encoding={"v": {"zlib": True, "chunksizes": (25, 1, 3)}})
    anndata.AnnData(sparse.csr_matrix(VALUES)).write_h5ad(folder / "x.h5ad")
    return folder


@pytest.fixture(scope="module")
def bucket(folder, s3_server):
    bucket = s3_server.fresh()
    for file in folder.rglob("*"):
        if file.is_file():
            bucket.store.put(str(file.relative_to(folder)), file.read_bytes())
    return bucket


@pytest.mark.parametrize("name", NAMES)
def test_from_an_object_store(bucket, name):
    found = read(f"{bucket.url}/{name}", storage_options=bucket.storage_options)
    np.testing.assert_array_equal(found, VALUES)


def test_globs_in_an_object_store(bucket):
    def names(pattern):
        files = list_files(f"{bucket.url}/{pattern}", bucket.storage_options)
        return [file.name.removeprefix(f"{bucket.url}/") for file in files]

    assert names("*.zarr") == ["shards.zarr", "x.zarr"]
    assert names("**/part-*.npy") == names("np?") == ["npy/part-2.npy", "npy/part-10.npy"]


def test_a_listing_of_several_pages_is_whole(s3):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: s3.store.put(f"in/{number}.npy", b""), range(1010)))
    files = list_files(f"{s3.url}/in", s3.storage_options)
    assert [file.name for file in files] == [f"{s3.url}/in/{n}.npy" for n in range(1010)]


@pytest.mark.parametrize("name", NAMES)
def test_on_worker_processes(folder, client, name):
    with using(client=client):
        np.testing.assert_array_equal(read(folder / name), VALUES)
        assert open_dataset(folder / name, metadata_only=True).shape == VALUES.shape
