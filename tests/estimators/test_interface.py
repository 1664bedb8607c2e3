"""The scikit-learn face, and the kinds of input that it takes."""

from functools import partial

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from sklearn.utils.estimator_checks import check_estimator

from dimred_dask import ICA, PCA, InputError, KernelPCA, SparsePCA
from tests.oracles import decaying

ROWS = decaying((300, 3), offset=1)
FRAME = pd.DataFrame(ROWS, columns=["a", "b", "c"])


@pytest.mark.parametrize("model", [PCA(), PCA(2, whiten=True), KernelPCA(), KernelPCA(2)], ids=repr)
def test_check_estimator(model):
    assert {check["status"] for check in check_estimator(model, on_skip=None)} <= {
        "passed",
        "skipped",
    }


@pytest.mark.parametrize("model", [PCA(2), KernelPCA(2, n_landmarks=20)], ids=repr)
def test_every_kind_of_input_gives_the_same_scores(model, tmp_path):
    expected = model.fit_transform(ROWS)
    whole = da.from_array(ROWS, 40)
    in_memory = [
        ROWS.tolist(),
        FRAME,
        np.asfortranarray(ROWS),
        ROWS.astype(">f8"),
        xr.DataArray(ROWS),
    ]
    chunked = [
        da.from_array(ROWS, (100, 1)),
        da.from_array(ROWS, ((150, 0, 149, 1), 3)),
        whole[whole[:, 0] < 99],
        dd.from_pandas(FRAME, 3),
        zarr.create_array(tmp_path / "rows.zarr", data=ROWS, chunks=(70, 2)),
        zarr.array(ROWS),
    ]
    for kind, inputs in ((np.ndarray, in_memory), (da.Array, chunked)):
        for rows in inputs:
            scores = model.fit(rows).transform(rows)
            assert isinstance(scores, kind)
            np.testing.assert_allclose(scores, expected, atol=1e-10)


@pytest.fixture
def counted():
    """`ROWS` as a Dask array, and the first row of each block whenever that is computed."""
    reads = []
    read = dask.delayed(lambda start: reads.append(start) or ROWS[start : start + 100])
    return da.concatenate(
        [da.from_delayed(read(at), (100, 3), float) for at in (0, 100, 200)]
    ), reads


def test_pca_reads_each_block_once_to_fit_and_transform_is_lazy(counted, never_held):
    lazy, reads = counted
    model = PCA(2)
    rows = model.inverse_transform(model.fit_transform(lazy))
    assert sorted(reads) == [0, 100, 200]
    assert rows.compute().shape == (300, 3)
    assert len(reads) == 6


@pytest.mark.parametrize("model", [PCA(2), KernelPCA(2, n_landmarks=20)], ids=repr)
def test_a_small_dask_array_is_computed_once_for_all_passes(counted, model):
    lazy, reads = counted
    scores = model.fit_transform(lazy)
    assert scores.chunks == ((100,) * 3, (2,))
    np.testing.assert_allclose(scores.compute(), model.transform(ROWS), atol=1e-12)
    model.transform(lazy)
    assert sorted(reads) == [0, 100, 200]


@pytest.mark.parametrize("kind", [PCA, ICA, SparsePCA, KernelPCA])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_bad_value_is_named_even_in_a_column_without_loadings(kind, value, word, dtype):
    rows = np.c_[ROWS, np.ones(300)].astype(dtype)
    model = kind(2).fit(rows)
    rows[123, 3] = value
    weighed = partial(model.fit, sample_weight=np.arange(300) != 123)
    for verb in (model.transform, model.fit, weighed):
        with pytest.raises(InputError, match=f"row 123, column 3: the value is {word}"):
            verb(rows)


def test_lazy_scores_are_not_changed_by_a_later_fit():
    model = PCA(2).fit(ROWS)
    expected, lazy = model.transform(ROWS), model.transform(da.from_array(ROWS))
    model.fit(ROWS * [1, 9, 3])
    np.testing.assert_allclose(lazy, expected)


def test_a_frames_columns_are_matched_by_name():
    model = PCA(2).set_output(transform="pandas").fit(FRAME)
    pd.testing.assert_frame_equal(model.transform(FRAME[["c", "a", "b"]]), model.transform(FRAME))
    assert list(model.transform(FRAME).columns) == ["pca0", "pca1"]
    with pytest.raises(InputError, match="'b'"):
        model.transform(FRAME[["a", "c"]])


@pytest.mark.parametrize("wrap", [np.ma.asarray, da.from_array])
def test_masked_cells_are_missing(wrap):
    with pytest.raises(InputError, match="NaN"):
        PCA().fit(wrap(np.ma.masked_greater(ROWS, 2)))
