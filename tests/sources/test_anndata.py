from itertools import pairwise

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from dimred_dask import PCA, InputError, open_dataset
from dimred_dask.engine.data import blocks
from tests.sources.helpers import each_block, read, values_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
COUNTS = np.random.default_rng(0).poisson(0.7, (40, 9)).astype(np.int32)
COUNTS[3] = 0
VARIABLE = np.arange(9) % 3 > 0
TOTALS = COUNTS.sum(axis=1, keepdims=True)
LOGGED = np.log1p(COUNTS * 1e4 / np.maximum(TOTALS, 1))[:, VARIABLE]
OPTIONS = {"normalize": 1e4, "log1p": True, "columns": "var/highly_variable"}


def cells(form=sparse.csr_matrix):
    obs = {
        "cell_type": pd.Categorical([None, "B", "T", "T"] * 10),
        "age": pd.array([None, *range(39)], dtype="Int64"),
    }
    return anndata.AnnData(
        form(np.sqrt(COUNTS)),
        pd.DataFrame(obs, index=[f"cell{n}" for n in range(40)]),
        pd.DataFrame({"highly_variable": VARIABLE}, index=[f"gene{n}" for n in range(9)]),
        layers={"counts": form(COUNTS)},
    )


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize("name", ["x.h5ad", "gzip.h5ad", "x.zarr"])
def test_counts_are_normalized_logged_and_selected(tmp_path, form, name):
    if name == "x.zarr":
        cells(form).write_zarr(tmp_path / name)
    else:
        cells(form).write_h5ad(tmp_path / name, compression="gzip" if "gzip" in name else None)
    data = open_dataset(
        tmp_path / name, variable="layers/counts", labels="obs/cell_type", **OPTIONS
    )
    np.testing.assert_allclose(values_of(data), LOGGED, rtol=1e-6)
    assert (list(data.names[:2]), list(data.ids[38:])) == (["gene1", "gene2"], ["cell38", "cell39"])
    assert list(data.labels[:3]) == [None, "B", "T"]
    kinds = set(each_block(data, lambda block: getattr(block.values, "format", None)))
    assert kinds == {None if form is np.asarray else "csr"}
    plain = open_dataset(tmp_path / name, columns=["gene4", "gene0"], range={"age": [5, 6]})
    np.testing.assert_array_equal(values_of(plain), np.sqrt(COUNTS)[6:8, [4, 0]])


def test_a_large_csc_matrix_is_turned_on_scratch(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "LARGEST_BLOCK_BYTES", 100)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 200)
    cells(sparse.csc_matrix).write_h5ad(tmp_path / "x.h5ad")
    data = open_dataset(tmp_path / "x.h5ad", variable="counts", **OPTIONS)
    assert blocks.needs_rechunk(data)
    np.testing.assert_allclose(values_of(data), LOGGED, rtol=1e-6)


def test_wide_offsets_unsorted_indices_and_damage(tmp_path):
    cells().write_h5ad(path := tmp_path / "x.h5ad")
    with h5py.File(path, "r+") as file:
        group, ends = file["layers/counts"], file["layers/counts/indptr"][:]
        backwards = np.concatenate([np.arange(b - 1, a - 1, -1) for a, b in pairwise(ends)])
        for name, order in (("data", backwards), ("indices", backwards), ("indptr", ...)):
            group[name] = group.pop(name)[:][order].astype("i8")
        file["X/indices"][5] = 9
    np.testing.assert_array_equal(read(path, variable="layers/counts"), COUNTS)
    with pytest.raises(InputError, match="index lies outside"):
        read(path)


def test_a_model_finds_its_layer_and_genes_in_other_files(tmp_path):
    cells().write_h5ad(tmp_path / "x.h5ad")
    model = PCA(2).fit(open_dataset(tmp_path / "x.h5ad", variable="layers/counts", **OPTIONS))
    other = cells()[:, ::-1].copy()
    del other.var["highly_variable"]
    other.write_h5ad(tmp_path / "other.h5ad")
    found = read(tmp_path / "other.h5ad", preparation=model.preparation_, **OPTIONS)
    np.testing.assert_allclose(found, LOGGED, rtol=1e-6)
    expected = (LOGGED - LOGGED.mean(axis=0)) @ model.components_.T
    np.testing.assert_allclose(model.transform(sparse.csr_matrix(COUNTS)), expected, atol=1e-4)


def test_what_is_not_there_is_listed(tmp_path):
    cells().write_h5ad(path := tmp_path / "x.h5ad")
    with pytest.raises(InputError, match="'X', 'layers/counts'"):
        open_dataset(path, variable="layers/raw")
    with pytest.raises(InputError, match="'obs/cell_type', 'obs/age'"):
        open_dataset(path, labels="celltype")


def test_blocks_are_sized_for_the_fullest_batch(tmp_path):
    batches = [sparse.csr_matrix((60_000, 50)), sparse.csr_matrix(np.ones((4096, 50)))]
    anndata.AnnData(sparse.vstack(batches, "csr")).write_h5ad(tmp_path / "x.h5ad")
    data = open_dataset(tmp_path / "x.h5ad")
    sizes = each_block(data, lambda block: block.values.data.nbytes)
    assert max(sizes) <= blocks.block_bytes(data)
