import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from dimred_dask import PCA, InputError, load, open_dataset, save
from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.data.matrix import InMemory
from dimred_dask.sources import Preparation, conform, in_input_units
from tests.oracles import svd_variances
from tests.sources.helpers import each_block, normal, parquet, read, saved, values_of

RAW = np.abs(normal(30, 4)) + 0.1


def table(path, values=RAW, order="abcd"):
    return parquet(path, {name: values[:, "abcd".index(name)] for name in order})


def test_normalize_comes_before_columns_and_after_exclude(tmp_path):
    path = table(tmp_path / "x.parquet")
    shares = RAW / RAW.sum(axis=1, keepdims=True)
    found = read(path, normalize=10, log1p=True, columns=["c", "a"])
    np.testing.assert_allclose(found, np.log1p(10 * shares[:, [2, 0]]))
    found = read(saved(tmp_path / "x.npy", RAW), normalize="l2", exclude=[3])
    np.testing.assert_allclose(found, RAW[:, :3] / np.linalg.norm(RAW[:, :3], axis=1)[:, None])
    np.testing.assert_array_equal(
        read(tmp_path / "x.npy", columns=RAW[0] > 0.3), RAW[:, RAW[0] > 0.3]
    )


def test_a_model_matches_new_columns_by_name(tmp_path):
    model = PCA(2).fit(open_dataset(table(tmp_path / "x.parquet", order="abc"), log1p=True))
    save(model, tmp_path / "model.zarr")
    model = load(tmp_path / "model.zarr")
    logged = np.log1p(RAW[:, :3])
    expected = (logged - logged.mean(axis=0)) @ model.components_.T
    path = table(tmp_path / "new.parquet", order="cdab")
    for new in (
        open_dataset(path),
        open_dataset(path, log1p=True),
        open_dataset(path, preparation=model.preparation_),
        open_dataset(path, preparation=model.preparation_).array,
        pd.read_parquet(path),
        RAW[:, :3],
    ):
        np.testing.assert_allclose(model.transform(new), expected, atol=1e-12)
    lacking = table(tmp_path / "lacking.parquet", order="ca")
    for attempt in (
        lambda: open_dataset(lacking, preparation=model.preparation_),
        lambda: model.transform(open_dataset(lacking)),
        lambda: model.transform(pd.read_parquet(lacking)),
    ):
        with pytest.raises(InputError, match="lacks the column 'b'"):
            attempt()


@pytest.mark.parametrize(
    "option",
    [
        {"log1p": False},
        {"normalize": "l2"},
        {"columns": ["a"]},
        {"exclude": ["a"]},
        {"feature_weights": [1, 2, 3, 4]},
    ],
    ids=str,
)
def test_an_option_that_contradicts_the_model_is_refused(tmp_path, option):
    path = table(tmp_path / "x.parquet")
    fitted = open_dataset(path, log1p=True).preparation
    with pytest.raises(InputError, match=rf"input\.{next(iter(option))} is .* but the model"):
        open_dataset(path, preparation=fitted, **option)
    assert open_dataset(path, preparation=fitted, log1p=True, columns=list("dcba")).shape == (30, 4)


def test_gaps_are_filled_with_the_weighted_means_of_the_training_rows(tmp_path):
    values, weights = RAW.copy(), np.arange(30) % 3
    values[::4, 1] = np.nan
    path, known = saved(tmp_path / "x.npy", values), ~np.isnan(values[:, 1])
    data = open_dataset(path, missing="mean", weights={"path": saved(tmp_path / "w.npy", weights)})
    mean = np.average(values[known, 1], weights=weights[known])
    filled = np.nan_to_num(values, nan=mean)
    np.testing.assert_allclose(values_of(data), filled)
    np.testing.assert_allclose(
        PCA(3).fit(data).explained_variance_, svd_variances(filled.repeat(weights, 0))[:3]
    )
    new = read(saved(tmp_path / "new.npy", values[:1]), preparation=data.preparation)
    assert new[0, 1] == pytest.approx(mean)
    values[:, 2] = np.nan
    with pytest.raises(InputError, match="'2' has no values"):
        open_dataset(saved(path, values), missing="mean")


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_missing_values_under_normalize(form):
    values = np.array([[1, 3, 0], [2, np.nan, 2], [0, 0, 0]])

    def prepared(missing, rows=values):
        preparation = Preparation(
            3, normalize=1.0, selected=np.array([0, 1]), missing=missing, fill=np.array([7.0, 9])
        )
        return values_of(conform(Dataset(InMemory(form(rows))), preparation))

    np.testing.assert_array_equal(prepared("drop"), [[0.25, 0.75], [np.nan, np.nan], [0, 0]])
    np.testing.assert_array_equal(prepared("mean"), [[0.25, 0.75], [0.5, 9], [0, 0]])
    with pytest.raises(InputError, match=r"row 1, column '?1'?: the value is NaN"):
        prepared("error")
    for missing in ("drop", "mean"):
        with pytest.raises(InputError, match=r"row 0, column '?2'?: the value is infinity"):
            prepared(missing, np.array([[1, 1, np.inf]]))


def test_log1p_of_a_negative_number_is_not_taken_for_a_gap(tmp_path):
    path = saved(tmp_path / "x.npy", np.array([[1.0, 2], [np.nan, -3]]))
    with pytest.raises(InputError, match=r"row 1, column '1': log1p needs values above -1"):
        read(path, log1p=True, missing="drop")


def test_rows_go_back_to_the_units_of_the_input(tmp_path):
    values = RAW.copy()
    values[2, 0] = np.nan
    data = open_dataset(
        saved(tmp_path / "x.npy", values), normalize=50, log1p=True, columns=[3, 1], missing="drop"
    )
    (back,) = each_block(data, lambda b: in_input_units(b.values, data.preparation, b))
    np.testing.assert_allclose(back, np.delete(values, 2, axis=0)[:, [3, 1]])


def test_feature_weights_are_checked_and_follow_the_selection(tmp_path):
    path = saved(tmp_path / "x.npy", RAW)
    data = open_dataset(path, feature_weights=[1, 2, 3, 4], columns=[3, 0])
    assert list(data.feature_weights) == [4, 1]
    np.testing.assert_array_equal(values_of(data), RAW[:, [3, 0]])
    for weights, message in (([1, 2], "2 values for 4 columns"), ([1, -2, 1, 1], "0 or more")):
        with pytest.raises(InputError, match=message):
            open_dataset(path, feature_weights=weights)
