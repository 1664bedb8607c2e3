"""Every solver, dense and sparse, in both float types, is held to the promise on scores.

`DIMRED_EXAMPLES=100` runs the grid with 100 times the examples.
"""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import sparse

from dimred_dask import ICA, LFA, MDS, PCA, InputError, SparsePCA
from dimred_dask.methods.solvers import covariance
from tests.oracles import (
    EXAMPLES,
    assert_same_columns,
    assert_scores_promise,
    centred,
    with_spectrum,
)

SOLVERS = ["covariance", "gram", "krylov"]


@pytest.fixture(autouse=True)
def small_blocks_and_float32_for_small_data(monkeypatch):
    monkeypatch.setattr(covariance, "_WORTH_A_PILOT", 0)
    monkeypatch.setattr(covariance, "_PILOT_ROWS", 64)
    monkeypatch.setattr("dimred_dask.engine.data.dataset._FEWEST_ROWS", 64)


@st.composite
def awkward_rows(draw):
    count, width = draw(st.sampled_from([(40, 6), (300, 12), (330, 130), (110, 280), (30, 400)]))
    random = np.random.default_rng(draw(st.integers(0, 1000)))
    if decades := draw(st.sampled_from([0, 0, 0.01, 1, 4])):
        spectrum = count**0.5 * np.logspace(0, -decades, min(count - 1, width))
        rows = with_spectrum((count, width), spectrum, random)
    else:
        rows = random.standard_normal((count, width))
    rows *= random.random(rows.shape) < draw(st.sampled_from([1, 1, 0.1]))

    def some(length):
        return random.permutation(length)[: draw(st.sampled_from([0, 0, 1, 2, length // 3]))]

    rows[:, some(width)] += draw(st.sampled_from([3, 1e3, 1e5]))
    scaled = some(width) if draw(st.booleans()) else np.arange(width)
    rows[:, scaled] *= 10.0 ** (
        draw(st.sampled_from([0, 2, 6, 12])) * random.uniform(-1, 1, len(scaled))
    )
    rows[:, some(width)] = draw(st.sampled_from([0, 0.1, 1.7e9, 1e20]))
    if draw(st.integers(0, 3)) == 0:
        rows[:, random.integers(width)] = 1.7e9 + np.arange(count) * draw(
            st.sampled_from([1, 86400])
        )
    sentinel = draw(st.sampled_from([-999, -999999, 1e12]))
    rows[some(count)[:2]] = sentinel
    cells = some(count)[:3]
    rows[cells, random.integers(width, size=len(cells))] = sentinel
    rows[some(count)] = rows[0]
    rows[:, some(width)] = rows[:, :1]
    return rows


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("solver", SOLVERS)
@settings(max_examples=15 * EXAMPLES, phases=[Phase.generate])
@given(awkward_rows(), st.sampled_from([1, 3, 5, 0.9, "all"]), st.booleans())
def test_the_grid(solver, form, dtype, rows, wanted, standardize):
    rows = rows.astype(dtype)
    deviation = centred(rows).std(axis=0)
    is_rounding = deviation <= np.finfo(dtype).eps * np.abs(rows).max(axis=0)
    rows[:, is_rounding] = rows[0, is_rounding]  # `standardize` takes these for constants
    model = PCA(wanted, standardize=standardize, solver=solver)
    if is_rounding.all():
        with pytest.raises(InputError, match="constant"):
            model.fit(form(rows))
        return
    assert_scores_promise(model, rows, model.fit_transform(form(rows)), standardize)
    assert_scores_promise(model, rows, model.transform(form(rows)), standardize)
    # Nothing is cut that stands well clear of the input's rounding and of float64's.
    _, singular, axes = np.linalg.svd(centred(rows, standardize), full_matrices=False)
    sizes = np.linalg.norm(rows.astype(float), axis=0) / (deviation + is_rounding) ** standardize
    noise = np.finfo(dtype).eps * np.linalg.norm(axes * sizes * ~is_rounding, axis=1)
    clear = np.sum(np.logical_and.accumulate(singular > 10 * noise + 1e-13 * singular[0]))
    if isinstance(wanted, float):
        assert model.explained_variance_ratio_.sum() > wanted - 1e-4 or model.n_components_ >= clear
    else:
        assert model.n_components_ >= (clear if wanted == "all" else min(wanted, clear))


def spoilt(fault, shape, dtype):
    random = np.random.default_rng(0)
    rows = random.standard_normal(shape)
    match fault:
        case "times":
            rows[:, 7] = 1.7e9 + np.sort(random.uniform(0, 3e7, shape[0]))
        case "seconds":
            rows[:, 7] = 1.7e9 + np.arange(shape[0])
        case "one large column":
            rows[:, 7] *= 1e4
        case "sentinel row":
            rows[5] = -999999
        case "constant":
            rows[:, 7] = 1.7e9
        case "fill values":
            rows[:, : shape[1] * 3 // 10] = 1e20
    return rows.astype(dtype)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("shape", "dtype"), [((200, 600), "f4"), ((200, 600), "f8"), ((600, 200), "f4")]
)
@pytest.mark.parametrize(
    "fault", ["times", "seconds", "one large column", "sentinel row", "constant", "fill values"]
)
def test_noise_beside_one_fault_keeps_every_component(fault, shape, dtype, solver):
    rows, model = spoilt(fault, shape, dtype), PCA(5, solver=solver)
    assert_scores_promise(model, rows, model.fit_transform(rows))
    assert model.n_components_ == 5


def test_the_methods_that_build_on_pca_beside_a_column_of_times():
    rows = spoilt("times", (900, 1200), np.float64)
    left, singular, _ = np.linalg.svd(centred(rows), full_matrices=False)
    assert PCA(5).fit(rows).solver_ == "krylov"
    assert_same_columns(
        MDS(5, n_landmarks=20).fit_transform(rows), left[:, :5] * singular[:5], 1e-3
    )
    sources = ICA(5, max_iter=5).fit_transform(rows)
    np.testing.assert_allclose(np.cov(sources.T, ddof=0), np.eye(5), atol=1e-6)
    rebuilt = LFA(5).fit(rows).explained_variance_.sum()
    assert rebuilt == pytest.approx((singular[:5] ** 2).sum() / 899, rel=1e-9)


def test_sparse_pca_sees_past_a_column_of_times():
    rows = spoilt("times", (600, 20), np.float64) * np.geomspace(1, 0.1, 20)
    found = SparsePCA(4, alpha=0).fit(rows).explained_variance_
    exact = np.linalg.svd(centred(rows), compute_uv=False)[:4] ** 2 / 599
    np.testing.assert_allclose(found, exact, rtol=1e-6)
