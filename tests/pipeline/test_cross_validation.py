"""Choosing k, against scikit-learn on the same folds."""

from dataclasses import replace

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import decomposition
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, Ridge, SGDRegressor
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dimred_dask import LDA, PCA, InputError, KernelPCA, SparsePCA, cross_validate, open_dataset
from dimred_dask.engine.data.dataset import Block, Dataset
from dimred_dask.engine.data.matrix import InMemory
from dimred_dask.engine.runtime import using
from dimred_dask.numerics.blocks.keys import row_keys
from dimred_dask.pipeline.cross_validation import incremental
from dimred_dask.pipeline.cross_validation.folds import Folds
from tests.jobs import dimred
from tests.oracles import classes

ROWS, LABELS = classes(600, 8, 3)
ROWS, LABELS = ROWS[np.argsort(LABELS)] * np.arange(1, 9) + 100, np.sort(LABELS)
AMOUNTS = np.sin(ROWS[:, 7] / 9) + ROWS[:, 2] / 5 + 1e6
CANDIDATES = [1, 3, 6]
TARGETS = {"lda": LABELS, "ridge": AMOUNTS}


def folds_of(count, folds=5):
    data = Dataset(InMemory(np.zeros((count, 1))), labels=np.zeros(count))
    return Folds(folds, 0).of(Block(data, slice(0, count), None))


def learner_named(name):
    if name == "ridge":
        return make_pipeline(StandardScaler(), Ridge())
    return LinearDiscriminantAnalysis(solver="lsqr") if name == "lda" else name


def reference(steps_for, learner, rows=ROWS, targets=None, numbers=None, candidates=CANDIDATES):
    split = PredefinedSplit(folds_of(len(rows)) if numbers is None else numbers)
    targets = TARGETS[learner] if targets is None else targets
    pipelines = (make_pipeline(*steps_for(k), learner_named(learner)) for k in candidates)
    return [cross_val_score(steps, rows, targets, cv=split) for steps in pipelines]


def assert_same_scores(record, expected):
    assert_allclose(record["fold_scores"], expected, atol=1e-6)
    assert_allclose(record["scores"], np.mean(expected, axis=1), atol=1e-6)


@pytest.mark.parametrize("learner", TARGETS)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, lambda x: da.from_array(x, 77)])
def test_pca_equals_scikit_learn(learner, form):
    model = PCA(standardize=True)
    record = cross_validate(
        model, form(ROWS), TARGETS[learner], candidates=[6, 1, 3], learner=learner
    )
    assert_same_scores(
        record, reference(lambda k: [StandardScaler(), decomposition.PCA(k)], learner)
    )
    assert record["chosen"] == record["candidates"][np.argmax(record["scores"])]
    assert record["metric"] == {"lda": "accuracy", "ridge": "r2"}[learner]
    assert not model.state and model.n_components == "all"


@pytest.mark.parametrize(("model", "passes"), [(PCA(), 2), (KernelPCA(n_landmarks=20), 3)])
def test_one_pass_fits_every_fold_and_one_scores_every_candidate(model, passes, never_held):
    reads = []
    read = dask.delayed(lambda start: reads.append(start) or ROWS[start : start + 200])
    blocks = [da.from_delayed(read(start), (200, 8), float) for start in (0, 200, 400)]
    cross_validate(model, da.concatenate(blocks), LABELS, candidates=CANDIDATES)
    assert len(reads) == 3 * passes


@pytest.mark.parametrize("learner", TARGETS)
@pytest.mark.parametrize("gamma", [2e-3, 1e-6])  # the second takes the whitened precision
def test_kernel_pca_shares_a_kernel_made_from_rows_that_are_never_held_out(learner, gamma):
    reserved = row_keys(np.arange(600), 0).argsort()[:150]
    landmarks, numbers, targets = ROWS[reserved[:20]], folds_of(600), TARGETS[learner]
    numbers[reserved] = -1
    features = Nystroem(gamma=gamma, n_components=20).fit(landmarks - 100).transform(ROWS - 100)

    def score(k, fold):
        scores = decomposition.PCA(k).fit(features[numbers != fold]).transform(features)
        training, held_out = (numbers != fold) & (numbers >= 0), numbers == fold
        fitted = learner_named(learner).fit(scores[training], targets[training])
        return fitted.score(scores[held_out], targets[held_out])

    model = KernelPCA(gamma=gamma, n_landmarks=20, landmarks="uniform")
    record = cross_validate(model, ROWS, targets, candidates=[2, 12], learner=learner)
    assert_same_scores(record, [[score(k, fold) for fold in range(5)] for k in (2, 12)])


@pytest.mark.parametrize("learner", TARGETS)
def test_earlier_steps_and_a_small_kernel_are_fitted_again_for_each_fold(learner):
    rows, targets = ROWS[::4], TARGETS[learner][::4]
    steps = make_pipeline(PCA(4, standardize=True, whiten=True), KernelPCA(gamma=0.1))
    record = cross_validate(steps, rows, targets, candidates=CANDIDATES, learner=learner)

    def theirs(k):
        first = StandardScaler(), decomposition.PCA(4, whiten=True)
        return [*first, decomposition.KernelPCA(k, kernel="rbf", gamma=0.1)]

    assert_same_scores(record, reference(theirs, learner, rows, targets))


def test_a_method_whose_fits_do_not_nest_is_fitted_for_each_candidate():
    record = cross_validate(SparsePCA(alpha=20), ROWS, AMOUNTS, candidates=[1, 3], learner="ridge")
    expected = reference(lambda k: [SparsePCA(k, alpha=20)], "ridge", candidates=[1, 3])
    assert_same_scores(record, expected)


def test_missing_values_are_filled_from_the_training_rows_alone(tmp_path):
    rows = np.where(np.random.default_rng(0).random(ROWS.shape) < 0.3, np.nan, ROWS)
    np.save(tmp_path / "rows.npy", rows)
    data = open_dataset(tmp_path / "rows.npy", missing="mean")
    record = cross_validate(PCA(), data, AMOUNTS, candidates=CANDIDATES, learner="ridge")
    expected = reference(lambda k: [SimpleImputer(), decomposition.PCA(k)], "ridge", rows)
    assert_same_scores(record, expected)


def test_a_supervised_step_learns_nothing_of_held_out_labels():
    noise, labels = np.random.default_rng(0).normal(size=(150, 110)), np.arange(150) % 3
    assert LDA().fit(noise, labels).score(noise, labels) > 0.9
    assert max(cross_validate(LDA(), noise, labels, candidates=[1, 2])["scores"]) < 0.45


@pytest.mark.parametrize("learner", TARGETS)
def test_both_routes_agree_on_weights_and_unlabelled_rows(learner):
    labels = np.where(np.arange(600) % 7, TARGETS[learner], np.nan)
    options = {"candidates": CANDIDATES, "learner": learner, "sample_weight": np.arange(600) % 3}
    refitted = cross_validate([PCA(), PCA()], ROWS, labels, **options)
    assert_same_scores(cross_validate(PCA(), ROWS, labels, **options), refitted["fold_scores"])


def test_candidates_past_the_rank_tie_and_the_fewest_win():
    rows = np.c_[ROWS[:, :3], ROWS[:, :3] * 2]
    record = cross_validate(PCA(), rows, AMOUNTS, candidates=[1, 3, 5], learner="ridge")
    assert record["scores"][1] == record["scores"][2]
    assert record["chosen"] == 3


def test_folds_without_rows_are_reported(caplog):
    record = cross_validate(PCA(), ROWS[::30], LABELS[::30], candidates=[2], folds=20)
    assert None in record["fold_scores"][0]
    assert "too few rows to score" in caplog.text


def test_any_learner_with_partial_fit():
    record = cross_validate(
        PCA(), ROWS, LABELS.astype(str), candidates=CANDIDATES, learner=GaussianNB()
    )
    assert_same_scores(
        record, reference(lambda k: [decomposition.PCA(k)], GaussianNB(), ROWS, LABELS)
    )
    options = {"candidates": [1, 8], "learner": SGDRegressor(eta0=0.05, random_state=0)}
    record = cross_validate(PCA(whiten=True), ROWS, AMOUNTS - 1e6 - 20, **options)
    assert (record["learner"], record["metric"], record["chosen"]) == ("SGDRegressor", "r2", 8)


def test_such_a_learner_gets_sorted_rows_well_mixed_and_in_batches(monkeypatch):
    batches = []

    class Watching(ClassifierMixin, BaseEstimator):
        def fit(self, X, y):
            raise AssertionError("the rows are never all at hand")

        def partial_fit(self, X, y, classes):
            batches.append(y)
            return self

        def predict(self, X):
            return np.zeros(len(X), int)

    monkeypatch.setattr(incremental, "_BATCH_BYTES", 4000)
    cross_validate(
        PCA(), da.from_array(ROWS, 100), LABELS, candidates=[1], folds=2, learner=Watching()
    )
    assert sum(map(len, batches)) == 600 and len(batches) == 10
    assert all(set(batch[:30]) == {0, 1, 2} for batch in batches)


@pytest.mark.parametrize("steps", [PCA(), KernelPCA(n_landmarks=20), LDA()], ids=repr)
def test_worker_processes_give_the_same_scores(steps, client, tmp_path):
    zarr.create_array(tmp_path / "rows.zarr", data=ROWS, chunks=(200, 8))
    data = replace(open_dataset(tmp_path / "rows.zarr"), labels=LABELS)
    with using(client=client):
        record = cross_validate(steps, data, candidates=[1, 2], folds=2)
    assert record == cross_validate(steps, data, candidates=[1, 2], folds=2)


def test_a_job_stores_the_scores_and_fits_the_chosen_number(tmp_path, capsys):
    table = pd.DataFrame(ROWS).add_prefix("x").assign(kind=np.array(["a", "b", "c"])[LABELS])
    table.to_parquet(tmp_path / "rows.parquet")
    (tmp_path / "job.yaml").write_text(
        "input: {path: rows.parquet, labels: kind}\n"
        "steps: [{method: pca}]\n"
        "cross_validate: {candidates: [1, 3, 6], folds: 5, learner: lda}\n"
        "output: {path: out.zarr}\n"
    )
    assert dimred(capsys, "plan", tmp_path / "job.yaml")[0] == 0
    with using(checkpoint_seconds=0):  # so that every summary is stored
        assert dimred(capsys, "run", tmp_path / "job.yaml")[0] == 0
    result = zarr.open_group(tmp_path / "out.zarr", mode="r")
    record = result.attrs["dimred"]["cross_validation"]
    assert_same_scores(record, reference(lambda k: [decomposition.PCA(k)], "lda"))
    assert result["scores"].shape == (600, record["chosen"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": None}, "needs y"),
        ({"y": AMOUNTS}, "set learner: ridge"),
        ({"y": np.array(["a", "b", "c"])[LABELS], "learner": "ridge"}, "labels that are numbers"),
        ({"y": np.r_[np.inf, AMOUNTS[1:]], "learner": "ridge"}, "row 0: the label is inf"),
        ({"y": np.full(600, np.nan), "learner": "ridge"}, "Too few rows have labels"),
        ({"candidates": [2, 9]}, "largest candidate: n_components is 9"),
        ({"candidates": []}, "candidates"),
        ({"candidates": [0.5]}, "candidates"),
        ({"folds": 1}, "folds"),
        ({"learner": "svm"}, "'lda' or 'ridge'"),
        ({"learner": LogisticRegression()}, "no partial_fit"),
        ({"estimator": make_pipeline(StandardScaler(), PCA())}, "StandardScaler is not"),
        ({"estimator": LDA(per_class=True)}, "nothing to choose"),
    ],
)
def test_what_cannot_work_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        cross_validate(**{"estimator": PCA(), "X": ROWS, "y": LABELS, "candidates": [2]} | changes)
