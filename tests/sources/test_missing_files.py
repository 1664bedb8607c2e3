"""What was there when an input was opened is never read as the fill value."""

import functools
import http.server
import shutil
import subprocess
import sys
import threading

import anndata
import h5py
import numcodecs
import numpy as np
import pytest
import zarr
from distributed import Client, LocalCluster
from scipy import sparse

from dimred_dask import PCA, RunError, open_dataset
from dimred_dask.engine.runtime import using
from dimred_dask.sources import zarr_matrix
from dimred_dask.sources.formats import zarr as reader
from tests.conftest import need
from tests.sources.helpers import normal, read, values_of

ALLOW = {"allow": ["absent_chunks"]}
LAYOUTS = {
    "small chunks": {"chunks": (4, 3)},
    "large chunks": {"chunks": (4, 10_000)},
    "raw chunks": {"chunks": (4, 10_000), "compressors": None},
    "shards": {"chunks": (2, 3), "shards": (4, 3)},
    "an unusual codec": {"chunks": (4, 3), "compressors": numcodecs.LZ4(), "zarr_format": 2},
}


def with_a_gap(store, layout="small chunks", fill=7.0):
    """Rows 4 to 8 are never written. Also the name of the file that holds the rows after them."""
    values = normal(12, 3)
    values[4:8] = fill
    array = zarr.create_array(store, data=values, fill_value=fill, **LAYOUTS[layout])
    return values, array.metadata.encode_chunk_key((2, 0))


@pytest.mark.parametrize("fill", [7.0, np.nan])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_only_chunks_that_were_absent_are_filled(tmp_path, layout, fill):
    values, key = with_a_gap(path := tmp_path / "x.zarr", layout, fill)
    matrices = [open_dataset(path, **ALLOW).matrix]
    if np.isnan(fill):  # other rows that were never written are refused
        matrices.append(zarr_matrix(zarr.open_array(path)))
    np.testing.assert_array_equal(matrices[0].read(slice(None)), values)
    (path / key).unlink()
    for matrix in matrices:
        np.testing.assert_array_equal(matrix.read(slice(0, 8)), values[:8])
        with pytest.raises(RunError, match=f"x.zarr/{key} is missing"):
            matrix.read(slice(None))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_in_an_object_store(s3, layout):
    values, key = with_a_gap(zarr.storage.ObjectStore(s3.store), layout)
    data = open_dataset(s3.url, storage_options=s3.storage_options, **ALLOW)
    np.testing.assert_array_equal(values_of(data), values)
    s3.store.delete(key)
    with pytest.raises(RunError, match=f"{s3.url}/{key} is missing"):
        values_of(data)


def test_in_the_callers_own_store():
    values, key = with_a_gap(store := {}, fill=np.nan)
    matrix = zarr_matrix(zarr.open_array(store))
    np.testing.assert_array_equal(matrix.read(slice(None)), values)
    del store[key]
    with pytest.raises(RunError, match=f"{key} is missing"):
        matrix.read(slice(None))


@pytest.fixture
def web(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("probed", [True, False])
def test_on_a_web_server(tmp_path, web, monkeypatch, probed):
    monkeypatch.setattr(reader, "_MOST_PROBES", 3 if probed else 2)
    values, key = with_a_gap(tmp_path / "x.zarr")
    data = open_dataset(f"{web}/x.zarr", **ALLOW)
    np.testing.assert_array_equal(values_of(data), values)
    (tmp_path / "x.zarr" / key).unlink() if probed else shutil.rmtree(tmp_path / "x.zarr")
    with pytest.raises(RunError, match=r"x\.zarr/c/\d/0 is missing"):
        values_of(data)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("lost", ["X/data", "X/indices", "obs/_index", "obs/kind/codes"])
def test_any_array_of_anndata(tmp_path, lost):
    cells = anndata.AnnData(sparse.csr_matrix(normal(6, 3)), {"kind": list("ababab")})
    cells.write_zarr(path := tmp_path / "x.zarr")
    data = open_dataset(path, labels="kind")
    shutil.rmtree(path / lost)
    with pytest.raises(RunError, match=f"x.zarr/{lost}/.* is missing"):
        values_of(data), data.ids[:], data.labels[:]


def test_a_file_behind_a_virtual_dataset(tmp_path):
    layout = h5py.VirtualLayout((4, 3), "f8")
    with h5py.File(tmp_path / "part.h5", "w") as file:
        file["x"] = normal(4, 3)
    layout[:] = h5py.VirtualSource("part.h5", "x", (4, 3))
    with h5py.File(tmp_path / "whole.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    data = open_dataset(tmp_path / "whole.h5")
    np.testing.assert_array_equal(values_of(data), normal(4, 3))
    (tmp_path / "part.h5").unlink()
    with pytest.raises(RunError, match=r"part\.h5 is missing"):
        values_of(data)


def test_a_worker_that_lacks_the_mount_is_named(tmp_path):
    hide = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', tmp_path]
    can_hide = shutil.which("unshare") and not subprocess.run([*hide, "true"]).returncode
    need(not can_hide and "`unshare -m` needs Linux and root")
    for number, layout in enumerate(LAYOUTS):
        with_a_gap(tmp_path / f"{number}.zarr", layout)
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        worker = subprocess.Popen(
            [*hide, *command, "--host=127.0.0.1", "--no-nanny", "--no-dashboard"]
        )
        try:
            client.wait_for_workers(1, timeout=60)
            (address,) = client.nthreads()
            with using(client=client):
                for path in tmp_path.iterdir():
                    with pytest.raises(RunError, match=f"{address}.*{path}/.* is missing"):
                        PCA(1).fit(open_dataset(path, **ALLOW))
                with pytest.raises(RunError, match=rf"{address}.*{tmp_path}/\d.zarr is missing"):
                    read(tmp_path, **ALLOW)  # the worker is to open these
        finally:
            worker.kill()
            worker.wait()
