"""What LDA, kernel LDA, sparse PCA and LFA all owe: any input, any place, and other libraries."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from dask_ml.cluster import KMeans
from dask_ml.preprocessing import StandardScaler
from dask_ml.wrappers import Incremental
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_iris, load_wine
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from dimred_dask import LDA, LFA, PCA, KernelLDA, SparsePCA, load, run, save
from dimred_dask.engine.runtime import using
from tests.jobs import job, stored
from tests.oracles import classes

ROWS, LABELS = classes(300, 6, 3)
NAMES = np.array(["oak", "ash", "elm"], object)[LABELS]
MODELS = [
    LDA(shrinkage=0.1),
    LDA(per_class=True),
    KernelLDA(n_landmarks=30),
    SparsePCA(2, alpha=2, standardize=True),
    LFA(2, n_modes=4),
]
each_model = pytest.mark.parametrize("model", MODELS, ids=repr)


@pytest.mark.parametrize("kind", [LDA, KernelLDA, SparsePCA, LFA])
def test_check_estimator(kind):
    check_estimator(kind(), on_skip=None)


@each_model
def test_blocks_workers_and_kinds_of_input_give_the_same_scores(model):
    expected = clone(model).fit_transform(ROWS, NAMES)
    for rows, workers in [
        (da.from_array(ROWS, (7, 6)), 4),
        (da.from_array(ROWS, (101, 2)), 1),
        (sparse.csr_array(ROWS), 1),
    ]:
        with using(workers=workers):
            assert_allclose(clone(model).fit_transform(rows, NAMES), expected, atol=1e-8)
    narrow = clone(model).fit_transform(ROWS.astype(np.float32), NAMES)
    assert narrow.dtype == np.float32
    assert_allclose(narrow, expected, atol=1e-4)


@each_model
def test_a_saved_model_scores_new_rows_alike(model, tmp_path):
    fitted = clone(model).fit(ROWS[:200], NAMES[:200])
    save(fitted, tmp_path / "model.zarr")
    loaded = load(tmp_path / "model.zarr")
    assert_array_equal(loaded.transform(ROWS), fitted.transform(ROWS))
    assert_allclose(loaded.transform(ROWS[-1:]), fitted.transform(ROWS)[-1:], atol=1e-10)


@each_model
def test_worker_processes_give_the_same_scores(model, client):
    with using(client=client):
        fitted = clone(model).fit(da.from_array(ROWS, 100), NAMES)
    assert_allclose(fitted.transform(ROWS), clone(model).fit_transform(ROWS, NAMES), atol=1e-8)


@each_model
def test_weights_repeat_rows_and_scale_features(model):
    model = clone(model)
    model.set_params(**{"kernel_lda": {"landmarks": ROWS[:30]}}.get(model.name, {}))
    counts, factors = np.arange(300) % 4, np.array([1, 2, 0.5, 1, 0, 3])
    weighted = model.fit(ROWS, LABELS, sample_weight=counts).transform(ROWS)
    repeated = model.fit(ROWS.repeat(counts, axis=0), LABELS.repeat(counts)).transform(ROWS)
    assert_allclose(weighted, repeated, atol=1e-8)

    model = clone(MODELS[2] if model.name == "kernel_lda" else model)
    vars(model).update({"standardize": False} if model.name == "sparse_pca" else {})
    scores = model.fit(ROWS, LABELS, feature_weights=factors).transform(ROWS)
    assert_allclose(np.abs(scores), np.abs(model.fit_transform(ROWS * factors, LABELS)), atol=1e-8)


@pytest.mark.parametrize("method", ["lda", "kernel_lda"])
@pytest.mark.parametrize("unlabelled", [0, "?"])
def test_a_job_predicts_the_unlabelled_rows(method, unlabelled, tmp_path):
    labels = (NAMES if unlabelled else LABELS + 1).copy()
    labels[::5] = unlabelled
    pd.DataFrame(ROWS).add_prefix("x").assign(tree=labels).to_csv(tmp_path / "a.csv", index=False)
    source = {"path": tmp_path / "a.csv", "labels": "tree", "unlabelled": unlabelled}
    with using(checkpoint_seconds=0):  # so that every summary is stored
        run(job(source, tmp_path / "out.zarr", steps=[{"method": method}], include=["prediction"]))
    known = labels != unlabelled
    expected = {"lda": LDA, "kernel_lda": KernelLDA}[method]().fit(ROWS[known], labels[known])
    assert_allclose(stored(tmp_path / "out.zarr"), expected.transform(ROWS), atol=1e-7)
    assert stored(tmp_path / "out.zarr", "prediction").tolist() == expected.predict(ROWS).tolist()


@pytest.mark.parametrize("method", ["sparse_pca", "lfa"])
def test_a_job_rebuilds_rows_and_measures_the_scaled_residual(method, tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    steps = [{"method": method, "n_components": 3, "standardize": True}]
    include = ["reconstruction", "reconstruction_error"]
    run(job(tmp_path / "rows.npy", tmp_path / "out.zarr", steps=steps, include=include))
    rebuilt, errors = (stored(tmp_path / "out.zarr", name) for name in include)
    assert_allclose(errors, (((ROWS - rebuilt) / ROWS.std(axis=0, ddof=1)) ** 2).sum(axis=1))
    assert errors.mean() < 3


def test_inside_a_scikit_learn_search():
    steps = make_pipeline(PCA(standardize=True), LDA(), LogisticRegression())
    search = GridSearchCV(steps, {"pca__n_components": [2, 10]}, cv=3, error_score="raise")
    assert search.fit(*load_wine(return_X_y=True)).best_score_ > 0.93


def test_inside_dask_ml_pipelines():
    rows, labels = load_iris(return_X_y=True)
    order = np.random.default_rng(0).permutation(150)
    rows, labels = da.from_array(rows[order], (50, 4)), da.from_array(labels[order], 50)
    clusters = make_pipeline(
        StandardScaler(), LDA(), KMeans(3, init=np.array([[-5.0, 0], [0, 0], [5, 0]]))
    )
    assert adjusted_rand_score(labels, clusters.fit(rows, labels).predict(rows).compute()) > 0.85
    learner = Incremental(SGDClassifier(alpha=0.1, random_state=0), random_state=0)
    steps = make_pipeline(SparsePCA(3, alpha=0.1), KernelLDA(), StandardScaler(), learner)
    predicted = steps.fit(rows, labels, incremental__classes=[0, 1, 2]).predict(rows)
    assert isinstance(predicted, da.Array)
    assert (predicted == labels).mean().compute() > 0.9
