"""Masked cells are missing values, in arrays of any type."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

from dimred_dask import LDA, PCA, InputError, open_dataset
from dimred_dask.engine.passes import block_cache

CELLS = np.random.default_rng(0).integers(0, 100, size=(60, 4))
MASK = np.zeros(CELLS.shape, bool)
MASK[41, 2] = True
FORMS = {
    "numpy": lambda rows: rows,
    "dask": lambda rows: da.from_array(rows, (7, 3)),
    "masked by dask": lambda rows: da.ma.masked_array(da.from_array(rows.data, 9), rows.mask),
}
every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


@pytest.fixture(params=["held", "graph"])
def path(request, monkeypatch):
    if request.param == "graph":
        monkeypatch.setattr(block_cache, "room", lambda: 0)


@every_form
@pytest.mark.parametrize("dtype", [np.int16, np.uint8, np.int64, bool, np.float32])
def test_a_masked_cell_is_named(form, dtype, path):
    with pytest.raises(InputError, match=r"row 41, column 2: the value is NaN \(missing\)"):
        PCA(2).fit(form(np.ma.array(CELLS.astype(dtype), mask=MASK)))


@every_form
@pytest.mark.parametrize(("dtype", "offset"), [(np.int16, 0), (np.int32, 2_000_000_001)])
def test_a_model_fills_a_masked_cell(form, dtype, offset, tmp_path):
    cells = CELLS + offset
    np.save(tmp_path / "x.npy", cells.astype(float))
    model = PCA(2).fit(open_dataset(tmp_path / "x.npy", missing="mean"))
    centred = np.where(MASK, 0, cells - cells.mean(axis=0))
    scores = model.transform(form(np.ma.array(cells.astype(dtype), mask=MASK)))
    assert_allclose(scores, centred @ model.components_.T, atol=1e-4)


@every_form
def test_a_mask_that_hides_nothing_changes_nothing(form, path):
    scores = PCA(2).fit_transform(form(np.ma.array(CELLS.astype(np.int16), mask=False)))
    assert_allclose(scores, PCA(2).fit_transform(CELLS.astype(float)), atol=1e-3)


def test_a_mask_that_dask_does_not_know_of_is_explained():
    hidden = da.from_array(CELLS).map_blocks(np.ma.masked_less, 3, meta=CELLS[:0])
    with pytest.raises(InputError, match=r"masked_array\(X\)"):
        PCA(2).fit(hidden)
    for advised in (da.ma.masked_array(hidden), hidden.astype(float)):
        with pytest.raises(InputError, match="the value is NaN"):
            PCA(2).fit(advised)


@pytest.mark.parametrize("wrap", [np.ma.asarray, da.from_array])
@pytest.mark.parametrize("names", [[0, 1, 2], ["a", "b", "c"]])
def test_a_masked_label_or_weight_is_missing(wrap, names):
    labels, known = np.tile(names, 20), ~MASK[:, 2]
    found = LDA().fit(CELLS, wrap(np.ma.array(labels, mask=~known))).transform(CELLS)
    assert_allclose(found, LDA().fit(CELLS[known], labels[known]).transform(CELLS), atol=1e-5)
    with pytest.raises(InputError, match="row 41: the weight is nan"):
        PCA().fit(CELLS, sample_weight=wrap(np.ma.array(np.ones(60, int), mask=~known)))
