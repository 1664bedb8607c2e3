"""LDA against scikit-learn, published values and the textbook formulas."""

import sys
import tracemalloc
from types import ModuleType

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse
from sklearn.covariance import oas, shrunk_covariance
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from dimred_dask import LDA, InputError, merge
from dimred_dask.engine.runtime import using
from dimred_dask.methods import lda
from dimred_dask.numerics.blocks.arrays import is_sparse
from tests.oracles import assert_same_columns, classes, cuts

IRIS, SPECIES = load_iris(return_X_y=True)


def within_classes(rows, labels):
    return rows - pd.DataFrame(rows).groupby(labels).transform("mean").to_numpy()


def textbook(rows, labels, regularise=lambda covariance: covariance):
    """The generalised eigenvectors, with unit pooled variance."""
    count, inside = len(set(labels)), within_classes(rows, labels)
    between = rows - inside - rows.mean(axis=0)
    pooled = regularise(inside.T @ inside / (len(rows) - count))
    return linalg.eigh(between.T @ between, pooled)[1][:, ::-1][:, : count - 1]


def test_iris_as_published():
    model = LDA().fit(IRIS, SPECIES)
    assert_allclose(model.explained_variance_ratio_, [0.9912, 0.0088], atol=5e-5)
    assert_allclose(-model.scalings_[:, 0], [0.8293776, 1.5344731, -2.2012117, -2.8104603], 1e-7)
    assert LDA(0.9).fit(IRIS, SPECIES).n_components_ == 1


@pytest.mark.parametrize("load", [load_wine, load_digits])  # digits has constant pixels
def test_equals_scikit_learn(load):
    rows, labels = load(return_X_y=True)
    ours, theirs = LDA().fit(rows, labels), LinearDiscriminantAnalysis().fit(rows, labels)
    assert_allclose(ours.means_, theirs.means_, atol=1e-10)
    assert_allclose(ours.explained_variance_ratio_, theirs.explained_variance_ratio_, 1e-8)
    scores = theirs.transform(rows)
    inside = within_classes(scores, labels).std(axis=0, ddof=len(theirs.classes_))
    assert_same_columns(ours.transform(rows), scores / inside, 1e-8)


@given(cuts(150))
def test_any_blocks_of_sorted_classes_give_one_answer(lengths):
    model = LDA().fit(da.from_array(IRIS, (lengths, 4)), SPECIES)
    assert_same_columns(model.scalings_, textbook(IRIS, SPECIES), 1e-11)


@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 2e4), (np.float64, 1e9), (np.int16, 0)])
def test_an_offset_or_a_narrow_type_costs_no_digits(dtype, offset):
    rows, labels = classes(6000, 6, 4)
    rows = (10 * rows + offset).astype(dtype)
    exact = rows.astype(np.float64) - offset
    model, expected = LDA().fit(rows, labels), textbook(exact, labels)
    assert_same_columns(model.scalings_, expected, 1e-9)
    assert_same_columns(model.transform(rows), (exact - exact.mean(axis=0)) @ expected, 1e-5)


def test_float32_rows_whose_signal_is_a_small_difference_are_projected_in_float64():
    random, labels = np.random.default_rng(0), np.arange(2000) % 2
    shared = 1e4 * random.normal(size=2000)
    rows = np.c_[shared, shared + labels + random.normal(size=2000)].astype(np.float32)
    exact = rows.astype(np.float64)
    expected = (exact - exact.mean(axis=0)) @ textbook(exact, labels)
    assert_same_columns(LDA().fit_transform(rows, labels), expected, 1e-6)


@given(st.lists(st.integers(-12, 12), min_size=4, max_size=4))
def test_the_features_units_do_not_matter(powers):
    scores = LDA().fit_transform(IRIS * 10.0 ** np.array(powers), SPECIES)
    assert_same_columns(scores, LDA().fit_transform(IRIS, SPECIES), 1e-10)


def test_shrinkage():
    rows, labels = classes(60, 20, 3)
    expected = textbook(rows, labels, lambda pooled: shrunk_covariance(pooled, 0.3))
    assert_same_columns(LDA(shrinkage=0.3).fit(rows, labels).scalings_, expected, 1e-10)


def test_automatic_shrinkage_is_oas_of_the_correlations():
    rows, labels = classes(400, 20, 3)
    inside = within_classes(rows, labels)
    amount = oas(inside / inside.std(axis=0))[1] * 401 / 398  # for the rows less the classes
    expected = textbook(rows, labels, lambda c: (1 - amount) * c + amount * np.diag(c.diagonal()))
    assert_same_columns(LDA(shrinkage="auto").fit(rows, labels).scalings_, expected, 1e-10)


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("case", ["points", "one feature", "one row each", "few rows"])
def test_no_spread_within_classes_gives_a_regularised_answer(case, per_class, caplog):
    noise, labels = np.random.default_rng(0).normal(size=(30, 50)), np.arange(30) % 3
    rows = {
        "points": noise[labels, :4],
        "one feature": np.c_[noise[:, :3], 0.1 * labels],
        "one row each": noise[:3, :4],
        "few rows": noise,
    }[case]
    model = LDA(per_class=per_class).fit(rows, labels[: len(rows)])
    assert np.isfinite(model.transform(rows)).all()
    assert model.score(rows, labels[: len(rows)]) == 1
    assert "regularised" in caplog.text


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_redundant_features_change_nothing(dtype, caplog):
    rows = np.c_[IRIS, IRIS[:, 0] + IRIS[:, 1], IRIS[:, 2], np.full(150, 0.1)].astype(dtype)
    scores = LDA().fit_transform(rows, SPECIES)
    assert_same_columns(scores, LDA().fit_transform(IRIS, SPECIES), 1e-5)
    assert not caplog.text


def test_class_means_on_a_line_give_one_component(caplog):
    rows = np.concatenate([IRIS[:50] + step for step in range(3)])
    assert LDA(2).fit(rows, SPECIES).n_components_ == 1
    assert "so 1 component is kept" in caplog.text


def test_per_class_directions_stand_against_their_own_scatter():
    model = LDA(per_class=True).fit(da.from_array(IRIS, 40), SPECIES)
    for label, found in enumerate(model.scalings_.T):
        own = IRIS[label == SPECIES]
        direction = np.linalg.solve(np.cov(own.T), own.mean(axis=0) - IRIS.mean(axis=0))
        assert_allclose(found, direction / (own @ direction).std(ddof=1), 1e-9)


@pytest.mark.parametrize(
    "labels",
    [
        np.where(np.arange(150) % 4, SPECIES, np.nan),
        np.where(np.arange(150) % 4, np.array(["a", "b", "c"], object)[SPECIES], None),
        np.where(np.arange(150) % 4, np.array(["a", "b", "c"])[SPECIES], ""),
        pd.Series(SPECIES, dtype="string").where(np.arange(150) % 4 > 0),
        pd.Series(SPECIES, dtype="Int64").where(np.arange(150) % 4 > 0),
    ],
    ids=["NaN", "None", "empty", "string NA", "integer NA"],
)
def test_rows_without_a_label_are_scored_but_not_fitted(labels):
    kept = np.arange(150) % 4 > 0
    expected = LDA().fit(IRIS[kept], SPECIES[kept]).transform(IRIS)
    assert_allclose(LDA().fit_transform(IRIS, labels), expected, atol=1e-12)


def test_thousands_of_classes_need_no_matrix_each():
    rows, labels = classes(12_000, 64, 3000)
    tracemalloc.start()
    model = LDA(5).fit(rows, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * 64 * 64 * 8 / 3
    assert_same_columns(model.scalings_, textbook(rows, labels)[:, :5], 1e-9)


def test_per_class_is_refused_when_its_matrices_exceed_the_budget():
    with using(memory=600_000_000), pytest.raises(InputError, match=r"needs .* of memory"):
        LDA(per_class=True).fit(*classes(4000, 128, 2000))


@pytest.mark.parametrize("indicator", [0, 1, 1e4])
def test_very_sparse_rows(indicator):
    labels = np.arange(900) % 3
    rows = sparse.random_array((900, 40), density=0.03, rng=0).toarray()
    rows[:, 0] = rows[:, 0] * (indicator != 1) + indicator * (labels == 0)
    scores = LDA().fit_transform(sparse.csr_array(rows), labels)
    assert_same_columns(scores, LDA().fit_transform(rows, labels), 1e-7)


@pytest.mark.parametrize("shrinkage", [None, 0.2, "auto"])
def test_wide_rows_give_the_answer_of_the_whole_scatter(shrinkage, monkeypatch):
    rows, labels = classes(50, 300, 3)
    rows[:, 7] = 2.0
    whole = LDA(shrinkage=shrinkage).fit(rows[:30], labels[:30])
    monkeypatch.setattr(lda, "_WIDEST_SCATTER", 256)
    wide = LDA(shrinkage=shrinkage).fit(rows[:30], labels[:30])
    assert_same_columns(wide.transform(rows), whole.transform(rows), 1e-5)
    assert_allclose(wide.means_, whole.means_, atol=1e-10)
    with pytest.raises(InputError, match="no scatter to merge"):
        merge(wide, wide)


def test_very_wide_rows_fit_the_budget():
    labels = np.arange(20) % 2
    rows = np.random.default_rng(0).normal(size=(20, 100_000)) + 0.2 * labels[:, None]
    with using(memory=700_000_000):
        assert LDA().fit(rows[:14], labels[:14]).score(rows[14:], labels[14:]) == 1


@pytest.mark.parametrize("options", [{}, {"shrinkage": "auto"}, {"per_class": True}], ids=str)
def test_parts_with_different_classes_merge_exactly(options):
    names = np.array(["setosa", "b", "virginica"])[SPECIES]
    parts = [LDA(**options).fit(IRIS[part], names[part]) for part in (slice(70), slice(70, None))]
    union, whole = merge(parts), LDA(**options).fit(IRIS, names)
    assert_allclose(union.transform(IRIS), whole.transform(IRIS), atol=1e-10)
    assert_array_equal(union.predict(IRIS), whole.predict(IRIS))


def test_text_and_number_labels_do_not_merge():
    with pytest.raises(InputError, match="text and some numbers"):
        merge(LDA().fit(IRIS, SPECIES), LDA().fit(IRIS, SPECIES.astype(str)))


@pytest.mark.parametrize(
    ("model", "rows", "labels", "message"),
    [
        (LDA(3), IRIS, SPECIES, "at most 2 with 3 classes"),
        (LDA(5), IRIS, np.arange(150) % 9, "at most 4"),
        (LDA(2, per_class=True), IRIS, SPECIES, "one for each of the 3 classes"),
        (LDA(shrinkage=2), IRIS, SPECIES, "shrinkage is 2"),
        (LDA(), IRIS, np.zeros(150), "of 1 class,"),
        (LDA(), IRIS, np.linspace(0, 1, 150), "continuous"),
        (LDA(), IRIS, np.array([1, "a"] * 75, object), "mix text with numbers"),
        (LDA(), np.ones((150, 2)), SPECIES, "constant"),
        (LDA(), np.tile(IRIS[:50], (3, 1)), SPECIES, "same mean"),
    ],
)
def test_what_cannot_work_is_named(model, rows, labels, message):
    with pytest.raises(InputError, match=message):
        model.fit(rows, labels)


def test_a_task_may_run_while_another_is_importing_scipy_sparse(monkeypatch):
    """Many classes make a task import it, and every other task asks whether its rows are sparse."""
    monkeypatch.setitem(sys.modules, "scipy.sparse", ModuleType("scipy.sparse"))
    assert not is_sparse(IRIS)
