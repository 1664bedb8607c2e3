import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from scipy import sparse
from sklearn import decomposition
from sklearn.datasets import load_digits

from dimred_dask import PCA, InputError, merge
from tests.oracles import assert_promise, assert_scores_promise, cuts, decaying, with_spectrum

SOLVERS = ["covariance", "gram", "krylov"]
ROWS = decaying((120, 9), offset=5)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("wanted", [7, 0.8])
def test_equals_scikit_learn(solver, whiten, wanted):
    rows, new = np.split(load_digits().data[:400], [300])
    ours = PCA(wanted, whiten=whiten, solver=solver)
    theirs = decomposition.PCA(wanted, whiten=whiten, svd_solver="full")
    np.testing.assert_allclose(ours.fit_transform(rows), theirs.fit_transform(rows), atol=1e-8)
    for name in (
        "components_",
        "mean_",
        "explained_variance_ratio_",
        "singular_values_",
        "noise_variance_",
    ):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-8)
    scores = theirs.transform(new)
    np.testing.assert_allclose(ours.transform(new), scores, atol=1e-8)
    np.testing.assert_allclose(
        ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-8
    )


def test_score_is_the_likelihood_of_probabilistic_pca():
    ours, theirs = PCA(3).fit(ROWS), decomposition.PCA(3).fit(ROWS)
    np.testing.assert_allclose(ours.score_samples(ROWS + 1), theirs.score_samples(ROWS + 1))
    assert ours.score(da.from_array(ROWS, 50)) == pytest.approx(theirs.score(ROWS))


def test_row_order_changes_neither_signs_nor_values():
    forward, backward = PCA(4).fit(ROWS), PCA(4).fit(ROWS[::-1])
    np.testing.assert_allclose(forward.components_, backward.components_, atol=1e-12)


def test_new_rows_are_centred_on_the_training_mean():
    model = PCA(3).fit(ROWS)
    moved = model.transform(ROWS + 5) - model.transform(ROWS)
    np.testing.assert_allclose(
        moved, np.tile(5 * model.components_.sum(axis=1), (120, 1)), atol=1e-12
    )
    np.testing.assert_allclose(model.transform(ROWS[7:8]), model.transform(ROWS)[7:8], atol=1e-14)


def test_float32_scores_of_offset_data_are_centred():
    rows = decaying((500, 4), dtype=np.float32, offset=20_000)
    scores = PCA(2).fit_transform(rows)
    assert scores.dtype == np.float32
    np.testing.assert_allclose(scores.mean(axis=0, dtype=float), 0, atol=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(120, 9), (30, 200)])
def test_row_and_feature_weights(solver, shape):
    rows, random = decaying(shape, offset=2), np.random.default_rng(0)
    counts, sizes = random.integers(0, 4, shape[0]), random.random(shape[1])
    repeated = np.repeat(rows, counts, axis=0)
    mean, deviation = repeated.mean(axis=0), repeated.std(axis=0, ddof=1)
    theirs = decomposition.PCA(4, svd_solver="full").fit((repeated - mean) / deviation * sizes)
    ours = PCA(4, standardize=True, solver=solver)
    scores = ours.fit_transform(rows, sample_weight=counts, feature_weights=sizes)
    np.testing.assert_allclose(ours.explained_variance_, theirs.explained_variance_, rtol=1e-9)
    np.testing.assert_allclose(
        scores, theirs.transform((rows - mean) / deviation * sizes), atol=1e-9
    )


def test_all_components_give_the_input_back():
    model = PCA(standardize=True, whiten=True).fit(ROWS, feature_weights=np.arange(1, 10))
    np.testing.assert_allclose(model.inverse_transform(model.transform(ROWS)), ROWS)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_residual_and_t2(form):
    model = PCA(3, standardize=True).fit(ROWS)
    found = model.outputs(form(ROWS), ["reconstruction", "reconstruction_error", "t2"])
    left = (ROWS - found["reconstruction"]) / ROWS.std(axis=0, ddof=1)
    np.testing.assert_allclose(found["reconstruction_error"], (left**2).sum(axis=1))
    assert found["t2"].sum() == pytest.approx(3 * 119)


@given(cuts(120))
def test_partial_fit_in_any_batches_equals_one_fit(lengths):
    rows = with_spectrum((120, 9), np.geomspace(1, 1e-7, 9), offset=1)
    model = PCA(9)
    for batch in np.split(rows, np.cumsum((1, *lengths[:-1]))):
        if len(batch):
            model.partial_fit(batch)
    assert model.n_components_ == 9
    assert_promise(model, rows)


def test_merged_parts_equal_the_whole():
    parts = [PCA(4, standardize=True).fit(part) for part in (ROWS[:50] + 3, ROWS[50:])]
    whole = PCA(4, standardize=True).fit(np.r_[ROWS[:50] + 3, ROWS[50:]])
    np.testing.assert_allclose(PCA.merged(parts).transform(ROWS), whole.transform(ROWS), atol=1e-10)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("apart", [3e3, 1e6])
def test_parts_that_lie_far_apart_merge_into_the_fit_of_their_union(monkeypatch, dtype, apart):
    monkeypatch.setattr("dimred_dask.methods.solvers.covariance._WORTH_A_PILOT", 0)
    rows = np.random.default_rng(0).standard_normal((27_000, 40)) * np.geomspace(3, 1, 40)
    rows = (rows + apart * (np.arange(27_000) // 9000 == 1)[:, None]).astype(dtype)
    one, two, three = (PCA(5).fit(part) for part in np.split(rows, 3))
    assert one.summary_.precision == dtype.__name__
    for union in (merge(one, two, three), merge(merge(one, two), three)):
        assert union.n_components_ == 5
        assert_scores_promise(union, rows, union.transform(rows))


def test_parts_that_are_too_coarse_for_their_union_are_refused(monkeypatch):
    monkeypatch.setattr("dimred_dask.methods.solvers.covariance._WORTH_A_PILOT", 0)
    random = np.random.default_rng(0)
    steep = random.standard_normal((9000, 1)) * 300 + random.standard_normal((9000, 4))
    little, much = random.standard_normal((100, 4)), random.standard_normal((200_000, 4))
    steep, little, much = (PCA(0.9999).fit(x.astype(np.float32)) for x in (steep, little, much))
    assert merge(steep, little).n_components_ == 1
    with pytest.raises(InputError, match="too coarsely for component 2"):
        merge(merge(steep, little), much)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: PCA(2, standardize=True).fit(ROWS), "differ in standardize"),
        (lambda: PCA(2).fit(ROWS[:, :5]), "differ in their columns"),
    ],
)
def test_unlike_models_are_not_merged(other, message):
    with pytest.raises(InputError, match=message):
        PCA.merged([PCA(2).fit(ROWS), other()])


def test_a_model_without_a_covariance_is_not_merged():
    with pytest.raises(InputError, match="solver: covariance"):
        PCA.merged([PCA(2).fit(decaying((10, 300)))] * 2)


@pytest.mark.parametrize(
    ("model", "rows", "message"),
    [
        (PCA(), da.empty((0, 3)), "0 samples"),
        (PCA(), ROWS[:1], "1 sample"),
        (PCA(10), ROWS, "at most 9 components"),
        (PCA(1.0), ROWS, "ambiguous"),
        (PCA(0), ROWS, "n_components is 0"),
        (PCA(solver="svd"), ROWS, "'covariance', 'gram' or 'krylov'"),
        (PCA(), np.ones((5, 2)), "constant"),
        (PCA(), ROWS * 1e170, "too large"),
        (PCA(), da.ones((4, 3, 2)), "samples by features"),
    ],
)
def test_bad_input_is_named(model, rows, message):
    with pytest.raises(InputError, match=message):
        model.fit(rows)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, lambda rows: rows.astype("f2")])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_bad_cell_is_located(solver, form, value, word):
    rows = ROWS.copy()
    rows[77, 4] = value
    with pytest.raises(InputError, match=f"row 77, column 4: the value is {word}"):
        PCA(2, solver=solver).fit(form(rows))


def test_a_negative_weight_is_located():
    with pytest.raises(InputError, match="row 3: the weight is -1"):
        PCA().fit(ROWS, sample_weight=np.where(np.arange(120) == 3, -1, 1))
