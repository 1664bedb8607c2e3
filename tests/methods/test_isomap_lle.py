"""The two methods on a neighbour graph, against scikit-learn and a swiss roll's angle."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from sklearn import manifold
from sklearn.datasets import make_swiss_roll

from dimred_dask import LLE, InputError, Isomap
from dimred_dask.engine.runtime import using

ROLL = make_swiss_roll(600, random_state=0)[0]
OLD, NEW = ROLL[:500], ROLL[500:]
TURN = np.linalg.qr(np.random.default_rng(0).standard_normal((20, 3)))[0].T
FORMS = {
    "few columns": lambda rows: rows,
    "many columns, far from 0": lambda rows: rows @ TURN + 1e4,
    "sparse and wide": lambda rows: sparse.hstack([sparse.csr_array((len(rows), 999)), rows]),
}
both = pytest.mark.parametrize("kind", [Isomap, LLE])
every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


@every_form
def test_isomap_is_scikit_learns(form):
    ours, theirs = Isomap(3, n_neighbors=8), manifold.Isomap(n_components=3, n_neighbors=8)
    assert_allclose(ours.fit_transform(form(OLD)), theirs.fit_transform(OLD), atol=1e-7)
    assert_allclose(ours.transform(form(NEW)), theirs.transform(NEW), atol=1e-7)
    assert_allclose(ours.eigenvalues_, theirs.kernel_pca_.eigenvalues_)
    geodesics = theirs.dist_matrix_[np.triu_indices(500, 1)]
    fit = np.corrcoef(geodesics, pdist(theirs.embedding_))[0, 1]
    assert ours.residual_variance_ == pytest.approx(1 - fit**2)


@every_form
def test_lle_is_scikit_learns(form):
    ours, theirs = (
        LLE(3, n_neighbors=12),
        manifold.LocallyLinearEmbedding(n_components=3, n_neighbors=12),
    )
    scores, expected = (
        ours.fit_transform(form(OLD)),
        theirs.set_params(eigen_solver="dense").fit_transform(OLD),
    )
    signs = np.sign((scores * expected).sum(axis=0))  # scikit-learn leaves them to its solver
    assert_allclose(scores, expected * signs, atol=1e-6)
    assert_allclose(ours.transform(form(NEW)), theirs.transform(NEW) * signs, atol=1e-6)
    assert ours.reconstruction_error_ == pytest.approx(theirs.reconstruction_error_, rel=1e-6)


def test_isomap_on_landmarks_and_a_sample_is_close_to_exact():
    rows = make_swiss_roll(1000, random_state=1)[0]
    exact = Isomap()
    distances = pdist(exact.fit_transform(rows))
    for options in ({"n_landmarks": 50}, {"n_landmarks": 50, "max_samples": 900}):
        model = Isomap(**options)
        assert np.corrcoef(pdist(model.fit_transform(rows)), distances)[0, 1] > 0.999
        assert_allclose(model.eigenvalues_, exact.eigenvalues_, rtol=0.15)


@both
def test_a_sorted_roll_larger_than_the_sample_is_unrolled(kind):
    rows, angle = make_swiss_roll(12_000, random_state=2)
    model = kind(max_samples=3000)
    scores = model.fit_transform(rows[np.argsort(angle)].astype(np.float32))
    assert abs(spearmanr(scores[:, 0], np.sort(angle)).statistic) > 0.99
    assert_allclose((scores**2).sum(axis=0), getattr(model, "eigenvalues_", 1), rtol=0.05)


@pytest.mark.filterwarnings("ignore:The number of connected", "ignore:Changing the sparsity")
def test_isomap_bridges_far_clusters_and_names_their_sizes(caplog):
    rows = np.random.default_rng(0).normal(size=(150, 3))
    rows[:80, 0] += 100
    rows[130:, 1] += 60
    assert_allclose(
        Isomap().fit_transform(rows), manifold.Isomap(n_neighbors=6).fit_transform(rows), atol=1e-8
    )
    assert "3 separate parts, of 80, 50, 20 rows" in caplog.text


def test_isomap_bridges_hundreds_of_parts(caplog):
    assert np.isfinite(Isomap(n_neighbors=1).fit_transform(ROLL)).all()
    assert ", ... rows" in caplog.text


def test_lle_reports_far_clusters(caplog):
    scores = LLE().fit_transform(np.r_[ROLL[:100], ROLL[100:160] + 1000])
    assert "2 separate parts, of 100, 60 rows" in caplog.text
    assert np.ptp(scores[:100, 0]) + np.ptp(scores[100:, 0]) < 1e-5
    assert_allclose(scores.T @ scores, np.eye(2), atol=1e-9)


def test_isomap_keeps_the_edges_between_copies():
    model = Isomap()
    scores = model.fit_transform(np.r_[OLD, OLD[:40], OLD[:1]])
    assert_allclose(scores[500:540], scores[:40], atol=1e-9)
    assert model.geodesics_[0, 500] == 0


@both
@pytest.mark.parametrize("copies", [3, 30])
def test_a_repeated_row_does_not_take_over(kind, copies, caplog):
    scores = kind().fit_transform(np.r_[ROLL, [ROLL[5]] * copies])
    assert_array_equal(scores[600:].round(9), [scores[5].round(9)] * copies)
    assert abs(np.corrcoef(scores[:600, 0], kind().fit_transform(ROLL)[:, 0])[0, 1]) > 0.99
    assert_allclose(scores.mean(axis=0), 0, atol=1e-9)
    assert not caplog.text


@both
def test_repeating_every_row_changes_nothing_but_the_scale(kind):
    scale = 20**-0.5 if kind is LLE else 1
    scores = kind().fit_transform(np.tile(OLD[:100], (20, 1)))
    assert_allclose(scores[:100], scale * kind().fit_transform(OLD[:100]), atol=1e-6)


@both
def test_too_few_rows(kind, caplog):
    assert kind(5).fit_transform(ROLL[:3]).shape == (3, 2)
    assert "2 components are kept" in caplog.text
    with pytest.raises(InputError, match="n_neighbors is 9, but the graph has only 9 rows"):
        kind(n_neighbors=9).fit(ROLL[:9])
    with pytest.raises(InputError, match="All rows are the same"):
        kind().fit(np.ones((8, 2)))


@both
def test_the_search_is_kept_between_calls_and_never_travels(kind):
    model = kind().fit(OLD)
    search = vars(model.sample_)["_search"]
    model.transform(NEW)
    assert vars(model.sample_)["_search"] is search
    assert list(vars(pickle.loads(pickle.dumps(model)).sample_)) == ["points"]


def test_lle_refuses_a_factor_that_the_budget_cannot_hold():
    rows = np.random.default_rng(0).normal(size=(15_000, 5))
    with using(memory=800_000_000), pytest.raises(InputError, match=r"Raise compute\.memory"):
        LLE(max_samples=15_000).fit(rows)
