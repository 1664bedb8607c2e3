"""Rows that were never written are refused. Other absent chunks are filled and counted."""

import anndata
import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from scipy import sparse

from dimred_dask import PCA, InputError, open_dataset
from dimred_dask.engine.runtime import using
from dimred_dask.sources.ndarrays.absent import named, runs_of
from tests.sources.helpers import normal, read, values_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ALLOW = {"allow": ["absent_chunks"]}
STORES = {
    "x.zarr": {},
    "v2.zarr": {"zarr_format": 2},
    "shards.zarr": {"shards": (16, 4)},
    "index first.zarr": {"shards": {"shape": (8, 8), "index_location": "start"}},
    "x.h5": {},
    "lzf.h5": {"compression": "lzf"},
    "growing.h5": {"maxshape": (14, None)},
}


def partly_written(path, *regions):
    """14 × 4 in chunks of 4 × 2, as its own library reads it."""

    def fill(array):
        for region in regions:
            array[region] = normal(14, 4)[region]
        return array[...]

    options = {"shape": (14, 4), "chunks": (4, 2), "dtype": "f8", **STORES[path.name]}
    if path.suffix == ".zarr":
        return fill(zarr.create_array(path, **options))
    with h5py.File(path, "w", libver="latest") as file:
        return fill(file.create_dataset("x", **options))


@pytest.mark.parametrize("name", STORES)
def test_rows_without_a_chunk_are_named(tmp_path, name):
    values = partly_written(path := tmp_path / name, np.s_[:4], np.s_[8:12, 2:])
    with pytest.raises(InputError, match=r"rows 4 to 7, 12 to 13, .*allow: \[absent_chunks\]"):
        open_dataset(path)
    data = open_dataset(path, **ALLOW)
    np.testing.assert_array_equal(values_of(data), values)
    assert data.provenance.absent_chunks == 5
    np.testing.assert_array_equal(read(path, range={"dim_0": [8, 11]}), values[8:12])
    assert open_dataset(path, sample_dims=[1]).provenance.absent_chunks == 5


def test_an_array_that_the_caller_opened(tmp_path):
    partly_written(path := tmp_path / "shards.zarr", np.s_[:4])
    with pytest.raises(InputError, match=r"rows 4 to 13, .*absent_chunks"):
        PCA(1).fit(zarr.open_array(path))
    zarr.open_array(path)[4:, :2] = 1
    with using(notices=[]) as runtime:
        PCA(1).fit(zarr.open_array(path))
    assert "3 chunk(s)" in runtime.notices[0]


def test_the_rows_of_an_image_tile(tmp_path):
    image = normal(4, 6, 2)
    image[2:, :3] = 0
    zarr.create_array(tmp_path / "x.zarr", data=image, chunks=(2, 3, 1))
    with pytest.raises(InputError, match="rows 12 to 14, 18 to 20, so"):
        open_dataset(tmp_path / "x.zarr", sample_dims=[0, 1])
    with pytest.raises(InputError, match="rows 2 to 3, 6 to 7, 10 to 11, so"):
        open_dataset(tmp_path / "x.zarr", sample_dims=[1, 0])


def test_zero_labels_and_rows_of_nan_are_not_refused(tmp_path):
    values = normal(8, 3)
    values[4:] = np.nan
    arrays = {"x": (("a", "b"), values), "y": ("a", np.zeros(8, int))}
    xr.Dataset(arrays).to_zarr(tmp_path / "x.zarr", encoding={"x": {"chunks": (4, 3)}})
    data = open_dataset(tmp_path / "x.zarr", labels="y", missing="drop")
    np.testing.assert_array_equal(values_of(data), values)
    assert not data.labels[:].any()
    with pytest.raises(InputError, match=r"row 4.*NaN"):
        read(tmp_path / "x.zarr")


def test_a_contiguous_dataset_that_was_never_written(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", (5, 3), "f4")
    with pytest.raises(InputError, match="rows 0 to 4"):
        open_dataset(tmp_path / "x.h5")


@pytest.mark.parametrize(
    ("halves", "rows"),
    [
        ((np.s_[:4], np.s_[4:8]), "4 to 7"),
        ((np.s_[0:8:2], np.s_[1:8:2]), "1, 3, 5, 7"),
        ((np.s_[:8, :2], np.s_[:8, 2:]), "0 to 7"),
    ],
)
def test_a_virtual_dataset(tmp_path, halves, rows):
    values, layout = normal(8, 4), h5py.VirtualLayout((9, 4), "f8")
    for name, half in zip(("a.h5", "b.h5"), halves, strict=True):
        with h5py.File(tmp_path / name, "w") as file:
            file["x"] = values[half]
        layout[half] = h5py.VirtualSource(f"/moved/{name}", "x", values[half].shape)
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    with pytest.raises(InputError, match="rows 8, so"):
        open_dataset(path)
    np.testing.assert_array_equal(read(path, range={"dim_0": [0, 7]}), values)
    (tmp_path / "b.h5").unlink()
    with pytest.raises(InputError, match=rf"rows {rows} lie in /moved/b\.h5"):
        open_dataset(path)
    with h5py.File(path) as file:
        np.testing.assert_array_equal(read(path, **ALLOW), file["x"][...])


def refuses_the_rows_that_h5py_fills(path, **options):
    with h5py.File(path) as file:
        values = file["x"][...].reshape(len(file["x"]), -1)
    with pytest.raises(InputError, match="absent_chunks") as error:
        open_dataset(path, **options)
    assert f"rows {named(runs_of(~values.any(axis=1)))}" in str(error.value)
    np.testing.assert_array_equal(read(path, **options, **ALLOW), values)


@pytest.mark.parametrize(
    ("shape", "here", "there"),
    [
        ((14, 4), np.s_[:], np.s_[:]),
        ((6, 1, 2), np.s_[:, 0], np.s_[2:14:2, 2:]),
        ((20, 4), np.s_[::2], np.s_[3:13]),
    ],
)
def test_unwritten_chunks_in_the_source_of_a_virtual_dataset(tmp_path, shape, here, there):
    partly_written(tmp_path / "lzf.h5", np.s_[:4], np.s_[8:12, 2:])
    layout = h5py.VirtualLayout(shape, "f8")
    layout[here] = h5py.VirtualSource("lzf.h5", "x", (14, 4))[there]
    if shape[0] == 20:
        layout[1::2] = h5py.VirtualSource(".", "odd", (10, 4))
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
        file["odd"] = np.ones(40) if shape[0] != 20 else np.ones((10, 4))
    refuses_the_rows_that_h5py_fills(path, variable="x")


@pytest.mark.parametrize("fault", ["unwritten", "gone"])
def test_the_sources_of_a_pattern(tmp_path, fault):
    settings, unlimited = h5py.h5p.create(h5py.h5p.DATASET_CREATE), h5py.h5s.UNLIMITED
    space = h5py.h5s.create_simple((0, 4), (unlimited, 4))
    for start, name in enumerate("ab"):  # two writers take turns
        space.select_hyperslab((2 * start, 0), (unlimited, 1), (4, 1), (2, 4))
        settings.set_virtual(space, f"{name}%b.h5".encode(), b"x", h5py.h5s.create_simple((2, 4)))
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        h5py.h5d.create(file.id, b"x", h5py.h5t.NATIVE_DOUBLE, space, settings)
    for name in ("a0", "b0", "a1", "b1"):
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file["x"] = normal(2, 4)
    assert read(path).all()
    (tmp_path / "a1.h5").unlink()
    if fault == "unwritten":
        with h5py.File(tmp_path / "a1.h5", "w") as file:
            file.create_dataset("x", (2, 4), "f8", chunks=(1, 4))[0] = 1
    refuses_the_rows_that_h5py_fills(path)


def sparse_store(path, values):
    group = zarr.open_group(path, mode="w")
    layout = {"chunks": (4,), "shards": None}
    anndata.io.write_elem(group, "X", sparse.csr_matrix(values), dataset_kwargs=layout)
    return path / "X"


@pytest.mark.parametrize(
    ("lost", "rows"),
    [("data/c/1", "2 to 3"), ("indices/c/0", "0 to 1"), ("indptr/c/0", "0 to 3")],
)
def test_a_lost_chunk_of_a_sparse_matrix(tmp_path, lost, rows):
    path = sparse_store(tmp_path / "x.zarr", normal(6, 2))
    (path / lost).unlink()
    with pytest.raises(InputError, match=f"rows {rows} lack a chunk of {lost[:4]}.*absent_chunks"):
        open_dataset(path)
    assert open_dataset(path, **ALLOW).provenance.absent_chunks == 1


def test_chunks_of_zeros_in_a_sound_sparse_matrix(tmp_path):
    values = np.r_[np.zeros((5, 3)), normal(2, 3)]
    data = open_dataset(sparse_store(tmp_path / "x.zarr", values))
    assert data.provenance.absent_chunks == 1  # the first of indptr
    np.testing.assert_array_equal(values_of(data), values)


def test_one_entry_a_row_may_be_in_column_0_or_have_lost_its_column(tmp_path):
    values = np.eye(3)[[1, 2, 1, 2, 0, 0, 0, 0, 2]]
    path = sparse_store(tmp_path / "x.zarr", values)
    with pytest.raises(InputError, match=r"rows 4 to 7 lack a chunk of indices.*absent_chunks"):
        open_dataset(path)
    np.testing.assert_array_equal(read(path, **ALLOW), values)
