"""Sparse PCA against planted loadings and scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition

from dimred_dask import PCA, InputError, SparsePCA
from tests.oracles import decaying

PLANTED = np.kron(np.eye(3, 6), np.full(5, 5**-0.5))


def planted(rows):
    random = np.random.default_rng(0)
    signal = random.normal(size=(rows, 3)) * [6, 4, 3] @ PLANTED
    return signal + 0.3 * random.normal(size=signal.shape) + 5


def test_recovers_a_planted_support():
    model = SparsePCA(3, alpha=3).fit(planted(500))
    assert_array_equal(model.components_ != 0, PLANTED != 0)
    assert_allclose(model.components_, PLANTED, atol=0.02)


@pytest.mark.parametrize(
    ("rows", "alpha"),
    [(planted(200), 1), (decaying((150, 12)), 0.5), (5 * decaying((12, 300)), 0.2)],
    ids=["planted", "dense", "wide"],
)
def test_the_objective_is_as_low_as_scikit_learns(rows, alpha):
    theirs = decomposition.SparsePCA(3, alpha=alpha, method="cd", max_iter=60).fit(rows)
    ours = SparsePCA(3, alpha=alpha).fit(rows)
    assert 0.98 * theirs.error_[-1] <= ours.objective_ <= theirs.error_[-1] * (1 + 1e-6)


def test_loadings_scores_and_the_way_back_are_scikit_learns():
    rows = planted(200)
    theirs, ours = decomposition.SparsePCA(3, alpha=2).fit(rows), SparsePCA(3, alpha=2).fit(rows)
    assert_allclose(ours.components_, theirs.components_, atol=1e-4)
    theirs.components_, scores = ours.components_, ours.transform(rows)
    assert_allclose(scores, theirs.transform(rows), atol=1e-10)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores))


def test_no_penalty_gives_pca():
    rows = decaying((80, 6))
    ours, pca = SparsePCA(3, alpha=0, standardize=True), PCA(3, standardize=True).fit(rows)
    assert_allclose(ours.fit(rows).components_, pca.components_, atol=1e-9)
    assert_allclose(ours.explained_variance_ratio_, pca.explained_variance_ratio_)


@given(st.integers(0, 99), st.floats(0.05, 1))
def test_the_explained_variance_is_adjusted_for_correlated_scores(seed, alpha):
    rows = decaying((60, 8), seed)
    model = SparsePCA(4, alpha=alpha).fit(rows)
    added = np.linalg.qr((rows - rows.mean(axis=0)) @ model.components_.T, "r").diagonal() ** 2 / 59
    assert_allclose(model.explained_variance_, added, atol=1e-10)
    assert (np.diff(added) <= 1e-4 * added[0]).all()
    assert added.sum() <= PCA(4).fit(rows).explained_variance_.sum()


def test_components_that_the_penalty_empties_come_last_and_are_reported(caplog):
    model = SparsePCA(5, alpha=10).fit(planted(200) * (np.arange(30) % 5 == 0))
    assert model.components_.any(axis=1).tolist() == [True] * 3 + [False] * 2
    assert "2 component(s) have no loading" in caplog.text
    assert not SparsePCA(2, alpha=1e6).fit_transform(planted(200)).any()


def test_a_component_that_starts_too_thin_is_given_another_start():
    random = np.random.default_rng(0)
    spread_out = np.outer(random.normal(size=100), np.full(100, 0.3))
    model = SparsePCA(1, alpha=8).fit(np.c_[spread_out, 2 * random.normal(size=100)])
    assert np.flatnonzero(model.components_).tolist() == [100]


def test_stopping_early_is_reported(caplog):
    assert SparsePCA(3, max_iter=2).fit(planted(50)).n_iter_ == 2
    assert "Raise max_iter" in caplog.text


def test_too_many_components():
    with pytest.raises(InputError, match="at most 30 components"):
        SparsePCA(31).fit(planted(50))
