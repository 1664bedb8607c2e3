"""The error bounds, for every solver and every precision."""

from unittest.mock import patch

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import load_wine

from dimred_dask import PCA, InputError
from dimred_dask.engine.passes import block_cache
from dimred_dask.engine.runtime import using
from dimred_dask.methods.solvers import covariance, iteration
from tests.oracles import (
    EXAMPLES,
    assert_promise,
    centred,
    cuts,
    decaying,
    sparse_blocks,
    with_spectrum,
)

SOLVERS = ["covariance", "gram", "krylov"]
CROSS = np.array([[3, -3], [-3, 3], [1, 1], [-1, -1]])


@pytest.fixture(autouse=True)
def small_blocks_and_float32_for_small_data(monkeypatch):
    monkeypatch.setattr(covariance, "_WORTH_A_PILOT", 0)
    monkeypatch.setattr(covariance, "_PILOT_ROWS", 64)
    monkeypatch.setattr("dimred_dask.engine.data.dataset._FEWEST_ROWS", 1)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 20_000), (np.float64, 1e9)])
def test_a_large_offset_and_a_row_in_each_block(solver, dtype, offset):
    rows = da.from_array((CROSS + offset).astype(dtype), chunks=(1, 2))
    np.testing.assert_allclose(PCA(solver=solver).fit(rows).explained_variance_, [12, 4 / 3], 1e-6)


@pytest.mark.parametrize(
    ("dtype", "high", "variance"), [(np.uint8, 200, 40000 / 3), (np.float16, 300, 30000)]
)
def test_narrow_types_do_not_overflow(dtype, high, variance):
    rows = np.array([[0], [high], [0], [high]], dtype)
    assert PCA().fit(rows).explained_variance_ == pytest.approx([variance], rel=1e-12)


def test_published_wine_deviations():
    deviations = PCA(3, standardize=True).fit(load_wine().data).explained_variance_ ** 0.5
    np.testing.assert_allclose(deviations, [2.1692972, 1.5801816, 1.2025273], atol=1e-7)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_dependent_column_is_cut_and_not_blown_up(solver, dtype):
    rows = np.random.default_rng(0).standard_normal((300, 4)).astype(dtype)
    rows[:, 3] = rows[:, 0] + rows[:, 1]
    with using() as runtime:
        scores = PCA(4, whiten=True, solver=solver).fit_transform(rows)
    assert "rank 3" in runtime.notices[0]
    np.testing.assert_allclose(np.cov(scores.T), np.eye(3), atol=1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
def test_standardize_keeps_a_tiny_column_and_ignores_a_constant_one(solver):
    rows = np.random.default_rng(0).standard_normal((300, 3)) * [0, 1e-12, 1] + [0.1, 0, 0]
    model = PCA(standardize=True, solver=solver).fit(rows)
    assert model.explained_variance_.sum() == pytest.approx(2)
    np.testing.assert_allclose(np.abs(model.components_), [[0, 0.5**0.5, 0.5**0.5]] * 2, atol=1e-9)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(400, 150), (150, 400)])
@pytest.mark.parametrize(("dtype", "smallest"), [(np.float32, 1e-4), (np.float64, 1e-8)])
def test_graded_singular_values_are_all_kept(solver, shape, dtype, smallest):
    rows = with_spectrum(shape, np.geomspace(1, smallest, 12), dtype=dtype)
    model = PCA(12, solver=solver).fit(rows)
    assert model.n_components_ == 12
    assert_promise(model, rows)


@settings(max_examples=60 * EXAMPLES)
@given(
    solver=st.sampled_from(SOLVERS),
    shape=st.sampled_from([(300, 7), (330, 110), (90, 260)]),
    dtype=st.sampled_from([np.float32, np.float64]),
    decades=st.sampled_from([0.1, 1, 2, 4, 7]),
    scale=st.sampled_from([1e-22, 1e-3, 1, 1e18]),
    offset=st.sampled_from([0, 1, 300]),
    rank=st.integers(2, 80),
    wanted=st.sampled_from([1, 2, 6, 0.9]),
    standardize=st.booleans(),
    data=st.data(),
)
def test_any_data_in_any_chunks(
    solver, shape, dtype, decades, scale, offset, rank, wanted, standardize, data
):
    spectrum = shape[0] ** 0.5 * np.logspace(0, -decades, min(rank, *shape))
    rows = with_spectrum(shape, spectrum * scale, rank, dtype, offset * scale)
    chunks = data.draw(cuts(shape[0], 3)), data.draw(cuts(shape[1], 1))
    with patch.object(block_cache, "room", return_value=data.draw(st.sampled_from([0, 10**9]))):
        model = PCA(wanted, standardize=standardize, solver=solver).fit(da.from_array(rows, chunks))
    assert_promise(model, rows, standardize)
    if isinstance(wanted, float):
        assert model.explained_variance_ratio_[:-1].sum() < wanted
        assert model.explained_variance_ratio_.sum() >= wanted - 1e-6
    elif decades <= 2 and not offset:
        assert model.n_components_ == min(wanted, len(spectrum))


@pytest.mark.parametrize("kind", ["repeated", "binary", "counts", "sorted"])
def test_float32_precision_on_data_that_rounds_one_way(kind):
    random = np.random.default_rng(0)
    rows = {
        "repeated": lambda: np.tile(random.standard_normal((20, 16)), (3000, 1)),
        "binary": lambda: random.random((60_000, 16)) < 0.3,
        "counts": lambda: np.log1p(random.poisson(0.4, (60_000, 16))),
        "sorted": lambda: (
            np.sort(random.standard_normal((60_000, 16)), axis=0)[:, :1]
            + random.standard_normal((60_000, 16))
        ),
    }[kind]().astype(np.float32)
    model = PCA(3).fit(rows)
    assert model.summary_.precision == "float32"
    assert_promise(model, rows)


def test_a_misleading_first_block_costs_a_pass_and_no_accuracy():
    rows = np.random.default_rng(0).standard_normal((4000, 6))
    rows[2000:] += np.random.default_rng(1).standard_normal((2000, 1)) * 3e3
    rows = rows.astype(np.float32)
    with using() as runtime:
        assert_promise(PCA(6).fit(rows), rows)
    assert [one.title for one in runtime.passes] == ["covariance (float32)", "covariance (float64)"]


@pytest.mark.parametrize("shape", [(1500, 400), (400, 1500)])
@pytest.mark.parametrize("wanted", [10, 0.6])
def test_krylov_on_pure_noise(shape, wanted):
    rows = np.random.default_rng(0).standard_normal(shape).astype(np.float32)
    assert_promise(PCA(wanted, solver="krylov").fit(rows), rows)


def test_krylov_that_does_not_converge_is_an_error(monkeypatch):
    monkeypatch.setattr(iteration, "MOST_PASSES", 2)
    with pytest.raises(InputError, match="did not converge"):
        PCA(5, solver="krylov").fit(np.random.default_rng(0).standard_normal((900, 600)))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("shape", [(500, 120), (120, 500)])
def test_sparse_input_with_an_offset_column(solver, standardize, shape):
    rows = sparse.random_array(shape, density=0.05, rng=0).tolil()
    rows[:, [3]] = 1e8 + np.random.default_rng(0).standard_normal((shape[0], 1))
    model = PCA(5, standardize=standardize, solver=solver)
    scores = model.fit_transform(sparse_blocks(rows, 70)).compute()
    assert_promise(model, rows, standardize)
    expected = centred(rows, standardize) @ model.components_.T
    np.testing.assert_allclose(scores, expected, atol=1e-6)
    np.testing.assert_allclose(model.transform(rows.tocsc()), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "wanted", "solver"),
    [
        ((10**6, 512), 32, "covariance"),
        ((20, 100_000), 5, "gram"),
        ((2000, 3000), 5, "krylov"),
        ((2000, 300_000), 5, "gram"),
        ((50_000, 10_000), 32, "krylov"),
        ((4000, 120_000), 32, "krylov"),
        ((50_000, 4000), "all", "covariance"),
    ],
)
def test_auto_chooses_by_shape(shape, wanted, solver):
    from dimred_dask.estimators.inputs import as_dataset

    assert PCA(wanted).plan(as_dataset(da.empty(shape, dtype="f4"))).solver == solver


def test_twenty_rows_of_a_hundred_thousand_columns():
    rows = decaying((20, 100_000), dtype=np.float32, offset=3)
    model = PCA().fit(da.from_array(rows, chunks=(20, 30_000)))
    assert model.n_components_ == 19
    assert_promise(model, rows)
