"""Containers of arrays, each read as its own library reads it."""

import gzip
import shutil
import subprocess
import sys

import anndata
import h5py
import hdf5plugin
import numpy as np
import pandas as pd
import pytest
import scipy.io
import zarr
from scipy import sparse
from scipy.spatial.distance import pdist, squareform

from dimred_dask import MDS, PCA, InputError, open_dataset, open_result, run
from dimred_dask.sources.formats import matrix_market
from dimred_dask.sources.ndarrays import arrays, chunked, condensed, cube, triplets
from dimred_dask.sources.ndarrays.renamed import Held
from tests.sources.helpers import normal, read, values_of

pytestmark = pytest.mark.filterwarnings("ignore")
COUNTS = np.random.default_rng(0).poisson(1.2, (12, 5)).astype(np.int32)
CELLS = [f"cell{n}" for n in range(12)]
SYMBOLS = ["A", "B", "A", "A-1", "CD3"]
TYPES = ["Gene Expression"] * 4 + ["Antibody Capture"]
IDS = [f"ENSG{n}" for n in range(5)]


@pytest.mark.parametrize("maxshape", [(40, None), (None, 30), (None, None), (60, 50)])
@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_every_index_of_hdf5_chunks(tmp_path, libver, maxshape):
    with h5py.File(tmp_path / "x.h5", "w", libver=libver) as file:
        file.create_dataset("x", data=normal(40, 30), chunks=(10, 10), maxshape=maxshape)
    np.testing.assert_array_equal(read(tmp_path / "x.h5"), normal(40, 30))


def test_a_second_logarithm_is_refused(tmp_path):
    counts = sparse.csr_matrix(COUNTS.astype("f4"))
    layers = {"counts": counts, "scaled": counts * 33.3, "logs": counts.log1p().toarray()}
    cells = anndata.AnnData(counts.log1p(), layers=layers, uns={"log1p": {"base": None}})
    cells.write_h5ad(path := tmp_path / "x.h5ad")
    for name in ("X", "logs"):
        with pytest.raises(InputError, match=r"uns/log1p.*input\.variable"):
            open_dataset(path, variable=name, log1p=True)
    open_dataset(path, variable="scaled", log1p=True)
    model = PCA(2).fit(data := open_dataset(path, variable="counts", log1p=True))
    np.testing.assert_allclose(values_of(data), read(path), rtol=1e-6)
    model.transform(open_dataset(path, variable="counts"))
    with pytest.raises(InputError, match="the model applies log1p"):
        open_dataset(path, variable="X", preparation=model.preparation_)
    with pytest.raises(InputError, match="the model applies log1p"):
        model.transform(open_dataset(path))


def old_h5ad(path, order, is_sparse):
    with h5py.File(path, "w") as file:
        obs = [(name, n % 2) for n, name in enumerate(CELLS)]
        file["obs"] = np.array(obs, [("index", "S8"), ("kind", "i1")])
        file["var"] = file["raw.var"] = np.array([(IDS[n],) for n in order], [("index", "S8")])
        file["obsm"] = np.array([(row,) for row in normal(12, 2)], [("X_pca", "f8", 2)])
        file["uns/kind_categories"] = np.array([b"B", b"T"])
        for name in ("X", "raw.X"):
            if not is_sparse:
                file[name] = COUNTS[:, order]
                continue
            for part in ("data", "indices", "indptr"):
                file[f"{name}/{part}"] = getattr(sparse.csr_matrix(COUNTS[:, order]), part)
            file[name].attrs.update(h5sparse_format="csr", h5sparse_shape=COUNTS.shape)
    return path


@pytest.mark.parametrize("is_sparse", [False, True])
def test_anndata_from_before_0_7(tmp_path, is_sparse):
    first = old_h5ad(tmp_path / "a.h5ad", [0, 1, 2, 3, 4], is_sparse)
    old_h5ad(tmp_path / "b.h5ad", [4, 2, 0, 1, 3], is_sparse)
    expected, data = anndata.read_h5ad(first), open_dataset(first, labels="kind")
    assert list(data.names) == list(expected.var_names)
    assert list(data.ids[:]) == list(expected.obs_names)
    assert list(data.labels[:]) == list(expected.obs["kind"])
    np.testing.assert_array_equal(read(first, variable="X_pca"), expected.obsm["X_pca"])
    for name in ("X", "raw/X"):
        np.testing.assert_array_equal(read(tmp_path, variable=name), np.r_[COUNTS, COUNTS])


def tenx_h5(path, groups):
    with h5py.File(path, "w") as file:
        for group in map(file.create_group, groups):
            for part in ("data", "indices", "indptr"):
                group[part] = getattr(sparse.csc_matrix(COUNTS.T), part)
            group["shape"], group["barcodes"] = COUNTS.T.shape, np.array(CELLS, "S")
            new = {"features/name": SYMBOLS, "features/id": IDS, "features/feature_type": TYPES}
            old = {"gene_names": SYMBOLS, "genes": IDS}
            for name, values in (new if groups == ["matrix"] else old).items():
                group[name] = np.array(values, "S")
    return path


def tenx_folder(path, is_old=False):
    path.mkdir()
    scipy.io.mmwrite(path / "matrix.mtx", sparse.coo_matrix(COUNTS.T))
    (path / "barcodes.tsv").write_text("\n".join(CELLS) + "\n")
    genes = zip(IDS, SYMBOLS, *([] if is_old else [TYPES]), strict=True)
    (path / ("genes.tsv" if is_old else "features.tsv")).write_text(
        "\n".join(map("\t".join, genes))
    )
    for file in [] if is_old else list(path.iterdir()):
        (path / f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes()))
        file.unlink()
    return path


@pytest.mark.parametrize("is_old", [False, True])
def test_10x_counts(tmp_path, is_old):
    """Cells by genes, with AnnData's unique names, and no antibodies."""
    width = 5 if is_old else 4
    names = anndata.utils.make_index_unique(pd.Index(SYMBOLS))
    h5 = tenx_h5(tmp_path / "x.h5", ["hg19" if is_old else "matrix"])
    for path in (h5, tenx_folder(tmp_path / "x", is_old)):
        data = open_dataset(path)
        np.testing.assert_array_equal(values_of(data), COUNTS[:, :width])
        assert (list(data.names), list(data.ids[:])) == (list(names[:width]), CELLS)
        if not is_old:
            np.testing.assert_array_equal(read(path, variable="Antibody Capture"), COUNTS[:, 4:])


def test_10x_files_that_leave_a_question(tmp_path):
    with pytest.raises(InputError, match=r"'hg19', 'mm10'\. Name one as `variable`"):
        open_dataset(path := tenx_h5(tmp_path / "x.h5", ["hg19", "mm10"]))
    np.testing.assert_array_equal(read(path, variable="mm10"), COUNTS)
    (tenx_folder(tmp_path / "x") / "barcodes.tsv.gz").unlink()
    with pytest.raises(InputError, match=r"barcodes\.tsv beside it list 5 and 0"):
        open_dataset(tmp_path / "x")


@pytest.mark.parametrize("symmetry", ["general", "symmetric"])
def test_matrix_market_in_any_order_and_many_pieces(tmp_path, monkeypatch, symmetry):
    for module in (matrix_market, triplets):
        monkeypatch.setattr(module, "PIECE_ENTRIES", 16)
    values = normal(12, 12) * (normal(12, 12, seed=1) > 0.5)
    values[3:5] = values[:, 3:5] = 0
    entries = sparse.coo_matrix(sparse.csc_matrix(values + values.T * (symmetry != "general")))
    scipy.io.mmwrite(path := tmp_path / "x.mtx", entries, symmetry=symmetry, comment="a note")
    lines = path.read_text().splitlines()
    path.write_text("\r\n".join([*lines, "", ""]))
    np.testing.assert_array_equal(read(path), entries.toarray())
    path.write_text("\n".join(lines[:-2]))
    with pytest.raises(InputError, match=r"cut short.*2 fewer"):
        open_dataset(path)


@pytest.mark.parametrize("options", [{}, {"shards": (8, 3)}, {"zarr_format": 2}])
def test_zipped_zarr(tmp_path, options):
    with zarr.storage.ZipStore(tmp_path / "x.zarr.zip", mode="w") as store:
        zarr.create_array(store, data=normal(10, 3), chunks=(4, 3), **options)
    zarr.create_array(tmp_path / "y.zarr", name="x", data=normal(10, 3), chunks=(4, 3), **options)
    shutil.make_archive(tmp_path / "y.zarr", "zip", tmp_path, "y.zarr")
    for name in ("x.zarr.zip", "y.zarr.zip"):
        matrix = open_dataset(tmp_path / name).matrix
        np.testing.assert_array_equal(matrix.read(slice(5, 10)), normal(10, 3)[5:])


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_dense_npz(tmp_path, monkeypatch, save, large):
    if large:
        monkeypatch.setattr(arrays, "LARGEST_BLOCK_BYTES", 100)
        monkeypatch.setattr(chunked, "BLOCK_BYTES", 100)
    values, objects = np.asfortranarray(normal(12, 3)), np.array([{}] * 12)
    save(path := tmp_path / "x.npz", x=values, names=CELLS, objects=objects)
    data = open_dataset(path, ids="names")
    np.testing.assert_array_equal(data.matrix.read(slice(2, 7)), values[2:7])
    assert list(data.ids[3:]) == CELLS[3:]
    with pytest.raises(InputError, match="pickled"):
        open_dataset(path, labels="objects")


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_sparse_npz(tmp_path, monkeypatch, form, compressed):
    monkeypatch.setattr(cube, "BLOCK_BYTES", 100)
    sparse.save_npz(tmp_path / "x.npz", form(COUNTS), compressed)
    data = open_dataset(tmp_path / "x.npz")
    assert data.density is not None
    np.testing.assert_array_equal(values_of(data), COUNTS)


def test_hdf5plugin_is_loaded_when_a_filter_needs_it(tmp_path):
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", data=np.ones((50, 20)), **hdf5plugin.LZ4())
    code = f"import dimred_dask as d; print(d.open_dataset('{path}').matrix.read(slice(50)).sum())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1000.0\n"


def test_matlab_arrays_have_the_shape_that_matlab_shows(tmp_path):
    with h5py.File(path := tmp_path / "x.mat", "w", userblock_size=512) as file:
        file["X"], file["y"], file["title"] = COUNTS.T, [np.arange(12.0)], [[72], [105]]
        for name, kind in {"X": b"int32", "y": b"double", "title": b"char"}.items():
            file[name].attrs["MATLAB_class"] = np.bytes_(kind)
        stored = sparse.csc_matrix(COUNTS)
        file["S/data"], file["S/ir"] = stored.data, stored.indices.astype("u8")
        file["S/jc"] = stored.indptr.astype("u8")
        file["S"].attrs["MATLAB_sparse"] = np.uint64(12)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    for name in (None, "S"):
        data = open_dataset(path, variable=name, labels="y")
        np.testing.assert_array_equal(values_of(data), COUNTS)
        np.testing.assert_array_equal(data.labels[:], np.arange(12))
    scipy.io.savemat(path, {"X": COUNTS})
    with pytest.raises(InputError, match=r"-v7\.3"):
        open_dataset(path)


def test_only_a_damaged_file_is_called_damaged(tmp_path):
    zarr.create_array(tmp_path / "x.zarr", data=COUNTS)
    metadata = tmp_path / "x.zarr/zarr.json"
    metadata.write_text(metadata.read_text().replace('"zstd"', '"novel"'))
    with pytest.raises(InputError, match=r"libraries lack.*novel"):
        open_dataset(tmp_path / "x.zarr")
    (tmp_path / "x.npy").write_bytes(b"\x93NUMPY\x01\x00\x02\x00{}")
    with pytest.raises(InputError, match="could not be read"):
        open_dataset(tmp_path / "x.npy")
    np.savez(tmp_path / "x.npz", COUNTS)
    for path in (tmp_path / "x.npz", tenx_h5(tmp_path / "x.h5", ["matrix"])):
        path.write_bytes(path.read_bytes()[:-30])
        with pytest.raises(InputError, match="cut short"):
            open_dataset(path)


@pytest.mark.parametrize(
    ("shape", "chunks"),
    [((10**15, 4), (10**9, 4)), ((4, 10**12), (4, 10**6)), ((10**10, 4), (2, 4))],
)
def test_a_shape_too_large_to_plan(tmp_path, shape, chunks):
    zarr.create_array(tmp_path / "x.zarr", shape=shape, chunks=chunks, dtype="i1")
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", shape, "i1", chunks=chunks)
    for name in ("x.zarr", "x.h5"):
        with pytest.raises(InputError, match="can be planned"):
            open_dataset(tmp_path / name, metadata_only=True)


def test_a_condensed_vector_of_distances(tmp_path, monkeypatch):
    monkeypatch.setattr(condensed, "_READ_BYTES", 200)
    np.save(path := tmp_path / "x.npy", distances := pdist(normal(9, 3), "cityblock"))
    expected = MDS(2, metric="precomputed").fit_transform(squareform(distances))
    np.testing.assert_array_equal(MDS(2, metric="precomputed").fit_transform(distances), expected)
    step = {"method": "mds", "n_components": 2, "metric": "precomputed"}
    job = {"input": {"path": str(path)}, "output": {"path": str(tmp_path / "out")}}
    run(job | {"steps": [step]})
    np.testing.assert_allclose(open_result(tmp_path / "out")["scores"], expected, atol=1e-6)
    square = condensed.Square(Held(None, distances))
    for box in (np.s_[2:7, 0:9], np.s_[5:9, 1:4], np.s_[0:3, 6:8]):
        np.testing.assert_array_equal(square.read(box), squareform(distances)[box])
    with pytest.raises(InputError, match="two axes"):
        open_dataset(path)
    with pytest.raises(InputError, match="35 values"):
        MDS(2, metric="precomputed").fit(distances[1:])
