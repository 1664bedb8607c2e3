"""What LDA and kernel LDA predict, against scikit-learn, and the variance of their scores."""

import shutil
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import log_softmax
from sklearn.datasets import load_digits, load_iris
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import NearestCentroid

from dimred_dask import LDA, InputError, KernelLDA, load, merge, open_dataset, run, save
from dimred_dask.methods import lda
from tests.jobs import job, stored
from tests.oracles import classes

IRIS, SPECIES = load_iris(return_X_y=True)
ANSWERS = ("predict", "predict_proba", "predict_log_proba", "decision_function")


def rare(count, apart=1.6, seed=0):
    """Two Gaussian classes, one of 3%."""
    random = np.random.default_rng(seed)
    labels, rows = (random.random(count) < 0.03).astype(int), random.normal(size=(count, 10))
    rows[:, 0] += apart * labels
    return rows, labels


def uneven(count=900, features=6):
    """Four classes that overlap, of a half, a quarter and two eighths of the rows."""
    rows, labels = classes(2 * count, features, 4)
    kept = np.random.default_rng(0).random(2 * count) < np.array([1, 0.5, 0.25, 0.25])[labels]
    return rows[kept], labels[kept]


def assert_same_answers(ours, theirs, rows, tolerance=1e-9):
    assert_array_equal(ours.predict(rows), theirs.predict(rows))
    for name in ANSWERS[1:]:
        found, expected = getattr(ours, name)(rows), getattr(theirs, name)(rows)
        assert_allclose(found, expected, rtol=0, atol=tolerance, strict=True)


@pytest.mark.parametrize("options", [{}, {"n_components": 1}, {"per_class": True}], ids=str)
@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("data", [rare(3000), uneven()], ids=["two classes", "four"])
def test_lda_answers_as_scikit_learn_does(data, given, options):
    count = len(set(data[1]))
    priors = np.arange(1, count + 1) / (count * (count + 1) / 2) if given else None
    ours = LDA(priors=priors, **options).fit(*data)
    theirs = LinearDiscriminantAnalysis(priors=priors).fit(*data)
    assert_allclose(ours.priors_, theirs.priors_)
    assert_same_answers(ours, theirs, data[0])
    assert ours.score(*data) == pytest.approx(theirs.score(*data))


def test_shrinkage_gives_scikit_learns_probabilities():
    rows, labels = uneven(80, 20)
    theirs = LinearDiscriminantAnalysis("lsqr", shrinkage=0.3).fit(rows, labels)
    found = LDA(2, shrinkage=0.3).fit(rows, labels).predict_proba(rows)
    assert_allclose(found, theirs.predict_proba(rows), atol=1e-10)


def test_wide_rows_give_scikit_learns_probabilities(monkeypatch):
    monkeypatch.setattr(lda, "_WIDEST_SCATTER", 256)
    rows, labels = uneven(120, 300)
    theirs = LinearDiscriminantAnalysis("lsqr", shrinkage=0.4).fit(rows[:60], labels[:60])
    found = LDA(1, shrinkage=0.4).fit(rows[:60], labels[:60]).predict_proba(rows)
    assert_allclose(found, theirs.predict_proba(rows), atol=1e-9)


def test_weights_count_in_the_priors():
    rows, labels = uneven()
    counts = np.random.default_rng(0).integers(0, 3, len(rows)) * (1 + 4 * (labels == 3))
    theirs = LinearDiscriminantAnalysis().fit(rows.repeat(counts, axis=0), labels.repeat(counts))
    assert_same_answers(LDA().fit(rows, labels, sample_weight=counts), theirs, rows)


@pytest.mark.parametrize("priors", [None, [0.1, 0.2, 0.3, 0.4]])
def test_a_merged_model_answers_as_one_fit_does(priors):
    rows, labels = uneven()
    parts = [LDA(2, priors=priors).fit(rows[p], labels[p]) for p in (slice(99), slice(99, None))]
    theirs = LinearDiscriminantAnalysis(priors=priors).fit(rows, labels)
    assert_same_answers(merge(parts), theirs, rows)


@pytest.mark.parametrize("kind", [LDA, KernelLDA])
@pytest.mark.parametrize("count", [2, 3])
def test_every_kind_of_input_gets_the_same_answers(kind, count):
    names = np.array(["c", "b", "a"])[SPECIES % count]
    model = kind(1).fit(IRIS, names)
    for name in ANSWERS:
        answer = getattr(model, name)
        lazy = answer(da.from_array(IRIS, ((70, 0, 80), 2)))
        assert isinstance(lazy, da.Array)
        for found in (lazy.compute(), answer(sparse.csr_array(IRIS)), answer(IRIS.tolist())):
            if name == "predict":
                assert_array_equal(found, answer(IRIS), strict=True)
            else:
                assert_allclose(found, answer(IRIS), atol=1e-8, strict=True)


@pytest.mark.parametrize("kind", [LDA, KernelLDA])
def test_a_dropped_row_gets_nan(kind, tmp_path):
    table = pd.DataFrame(IRIS, columns=list("abcd")).assign(label=SPECIES)
    table.loc[7, "b"] = np.nan
    table.to_parquet(tmp_path / "rows.parquet")
    data = open_dataset(tmp_path / "rows.parquet", labels="label", missing="drop")
    model = kind(1).fit(data)
    for name in ANSWERS:
        found = np.asarray(getattr(model, name)(data)).reshape(150, -1)
        assert np.isnan(found[7]).all()
        assert np.isfinite(np.delete(found, 7, axis=0)).all()


@pytest.mark.parametrize("kind", [LDA, KernelLDA])
def test_a_job_a_saved_model_and_an_estimator_predict_alike(kind, tmp_path):
    (rows, labels), priors = uneven(), [0.1, 0.2, 0.3, 0.4]
    pd.DataFrame(rows, columns=list("abcdef")).assign(y=labels).to_parquet(tmp_path / "x.parquet")
    steps = [{"method": kind.name, "n_components": 1, "priors": priors}]
    source = {"path": tmp_path / "x.parquet", "labels": "y"}
    run(job(source, tmp_path / "out.zarr", steps=steps, include=["prediction"]))
    whole = kind(priors=np.array(priors)).fit(rows, labels)
    assert_array_equal(stored(tmp_path / "out.zarr", "prediction"), whole.predict(rows))
    save(whole, tmp_path / "whole.zarr")
    for name in ("out.zarr", "whole.zarr"):
        assert_same_answers(load(tmp_path / name), whole, rows, 1e-6)


@pytest.mark.parametrize("kind", [LDA, KernelLDA])
def test_a_class_of_prior_zero_is_never_predicted(kind, caplog):
    model = kind(priors=[0, 1, 3]).fit(IRIS, SPECIES)
    assert "The priors add up to 4" in caplog.text
    assert_allclose(model.priors_, [0, 0.25, 0.75])
    assert 0 not in model.predict(IRIS)
    assert_allclose(model.predict_proba(IRIS)[:, 1:].sum(axis=1), 1)


@pytest.mark.parametrize("kind", [LDA, KernelLDA])
@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ([0.5, 0.5], "has 2 numbers, but .* 3 classes.* order: 0, 1, 2"),
        ([0.5, 0.7, -0.2], "0 or more"),
        ([0.5, 0.5, np.nan], "finite"),
        ([0, 0, 0], "not all 0"),
        ("equal", "a list with a number for each class"),
        ([[0.2, 0.3, 0.5]], "a list with a number for each class"),
        ({0: 0.2, 1: 0.3, 2: 0.5}, "sorted order"),
        (pd.Series([0.5, 0.3, 0.2], [2, 1, 0]), "sorted order"),
    ],
)
def test_bad_priors_are_named(kind, priors, message):
    with pytest.raises(InputError, match=f"(?s)priors .*{message}"):
        kind(priors=priors).fit(IRIS, SPECIES)


def test_a_far_row_has_finite_log_probabilities_and_an_overflowing_one_is_refused():
    model = LDA().fit(IRIS.astype(np.float32), SPECIES)
    assert -np.inf < model.predict_log_proba(1e4 * IRIS[:1]).min() < -1e4
    with pytest.raises(InputError, match="too large"):
        model.predict_proba(np.full((1, 4), 3e38, np.float32))


@pytest.mark.parametrize("regularization", [0.1, 100, 1e8])
def test_kernel_lda_finds_a_rare_class_whatever_the_ridge(regularization):
    (training, known), (rows, labels) = rare(4000, 3.2), rare(4000, 3.2, seed=1)
    model = KernelLDA(n_landmarks=100, regularization=regularization).fit(training, known)
    theirs = LinearDiscriminantAnalysis().fit(model.transform(training), known)
    scores = model.transform(rows)
    assert (model.predict(rows) != theirs.predict(scores)).mean() <= 0.001
    assert model.score(rows, labels) > (labels == 0).mean()
    assert np.abs(model.predict_proba(rows) - theirs.predict_proba(scores)).mean() < 0.002


def test_kernel_lda_of_many_rows_answers_as_lda_of_its_scores():
    rows, labels = uneven(20_000)
    model = KernelLDA(n_landmarks=12, regularization=1e4).fit(rows, labels)
    scores = model.transform(rows)
    expected = LinearDiscriminantAnalysis().fit(scores, labels).predict_proba(scores)
    assert_allclose(model.predict_proba(rows), expected, atol=1e-3)


def test_kernel_lda_of_few_rows_allows_for_the_wider_spread_of_new_ones():
    rows, labels = load_digits(return_X_y=True)
    model = KernelLDA().fit(rows[::6], labels[::6])
    scores, truth = model.transform(rows[1::2]), labels[1::2]
    naive = LinearDiscriminantAnalysis().fit(model.transform(rows[::6]), labels[::6])
    # scikit-learn's log_loss clips the probabilities, and so hides confident mistakes.
    trusting = log_softmax(naive.decision_function(scores), axis=1)
    right = np.arange(len(truth)), truth
    assert model.predict_log_proba(rows[1::2])[right].mean() > trusting[right].mean() / 2


def test_kernel_lda_takes_weights_that_add_up_to_less_than_the_rows():
    model = KernelLDA().fit(IRIS, SPECIES, sample_weight=np.full(150, 0.02))
    assert model.score(IRIS, SPECIES) > 0.9


@pytest.mark.parametrize("method", ["lda", "kernel_lda"])
def test_a_model_of_format_1_predicts_the_nearest_centroid_as_it_did(method, tmp_path):
    archive = Path(__file__).parents[1] / "store" / "released" / "format-1.tar.xz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    model = load(tmp_path / f"{method}.zarr")
    rows = np.random.default_rng(0).uniform(IRIS.min(axis=0), IRIS.max(axis=0), (5000, 4))
    nearest = NearestCentroid().fit(model.transform(IRIS), model.classes_[SPECIES])
    expected = nearest.predict(model.transform(rows))
    assert_array_equal(model.predict(rows), expected)
    assert_array_equal(model.classes_[model.predict_proba(rows).argmax(axis=1)], expected)


@pytest.mark.parametrize("shape", [(400, 6), (40, 100), (40, 300)], ids=["tall", "flat", "wide"])
@pytest.mark.parametrize(
    "model",
    [
        LDA(),
        LDA(2, shrinkage=0.3),
        LDA(shrinkage="auto"),
        LDA(per_class=True),
        LDA(per_class=True, shrinkage=0.3),
        KernelLDA(),
        KernelLDA(2, n_landmarks=20, regularization=50),
        KernelLDA(kernel="sigmoid", standardize=True),
    ],
    ids=repr,
)
def test_score_variance_is_that_of_the_labelled_rows(model, shape, monkeypatch):
    monkeypatch.setattr(lda, "_WIDEST_SCATTER", 256)
    (rows, labels), random = uneven(*shape), np.random.default_rng(0)
    counts, known = random.integers(0, 4, len(rows)), np.arange(len(rows)) % 7 > 0
    model.fit(rows + 5, np.where(known, labels, np.nan), counts, random.uniform(0.5, 2, shape[1]))
    scores = model.transform(rows + 5).repeat(counts * known, axis=0)
    assert_allclose(model.score_variance_, scores.var(axis=0, ddof=1), 1e-8)


@pytest.mark.parametrize("per_class", [False, True])
def test_score_variance_of_a_merged_model(per_class):
    parts = [LDA(per_class=per_class).fit(IRIS[p], SPECIES[p]) for p in (slice(70), slice(70, 150))]
    union = merge(parts)
    assert_allclose(union.score_variance_, union.transform(IRIS).var(axis=0, ddof=1), 1e-10)
