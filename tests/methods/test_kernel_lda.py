"""Kernel LDA against the exact kernel Fisher discriminant, and against explicit features."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg
from sklearn.datasets import load_iris, make_circles, make_moons
from sklearn.metrics.pairwise import pairwise_kernels

from dimred_dask import LDA, InputError, KernelLDA
from dimred_dask.engine.runtime import using
from tests.oracles import assert_same_columns, classes

IRIS, SPECIES = load_iris(return_X_y=True)


def fisher_scores(model, rows, labels):
    """Ridged LDA of explicit Nyström features, in float64."""
    rows, landmarks = rows.astype(float), model.landmarks_.astype(float)
    options = {"metric": model.kernel, "filter_params": True, "gamma": model.gamma_}
    values, vectors = np.linalg.eigh(pairwise_kernels(landmarks, **options))
    kept = values > 1e-12 * values[-1]
    features = pairwise_kernels(rows, landmarks, **options) @ vectors[:, kept] / values[kept] ** 0.5
    features -= features.mean(axis=0)
    between = np.array([features[labels == label].mean(axis=0) for label in np.unique(labels)])
    inside, between = features - between[labels], between[labels]
    ridge = model.regularization * features.var(axis=0).sum() * np.eye(kept.sum())
    pooled = (inside.T @ inside + ridge) / (len(rows) - len(model.classes_))
    directions = linalg.eigh(between.T @ between, pooled)[1][:, ::-1]
    return features @ directions[:, : model.n_components_]


def test_few_rows_give_the_exact_kernel_fisher_discriminant():
    """In its dual form, with one coefficient for each row: (N + ridge·K) a = M₁ − M₀."""
    rows, labels = classes(120, 5, 2)
    model = KernelLDA(gamma=0.4).fit(rows, labels)
    kernel = pairwise_kernels(rows, metric="rbf", gamma=0.4)
    means = np.array([kernel[labels == label].mean(axis=0) for label in (0, 1)])
    inside = kernel - means[labels]
    scatter = inside.T @ inside + 0.1 * (1 - kernel.mean()) * kernel
    dual = np.linalg.solve(scatter, means[1] - means[0])
    scores = kernel @ dual / np.sqrt(dual @ scatter @ dual / 118)
    assert_same_columns(model.transform(rows), (scores - scores.mean())[:, None], 1e-8)
    assert model.approximation_error_ == 0


def test_one_threshold_separates_the_circles():
    rows, labels = make_circles(1000, noise=0.1, factor=0.2, random_state=123)
    model = KernelLDA(n_landmarks=200).fit(rows[:700], labels[:700])
    scores = model.transform(rows)[:, 0]
    low, high = sorted((scores[labels == 0], scores[labels == 1]), key=np.mean)
    assert low.max() < high.min()
    assert model.score(rows[700:], labels[700:]) == 1


@pytest.mark.parametrize("kernel", ["rbf", "poly", "laplacian", "cosine"])
def test_landmarks_give_lda_of_their_features(kernel):
    rows, labels = classes(900, 5, 4)
    model = KernelLDA(kernel=kernel, n_landmarks=40).fit(rows, labels)
    assert_same_columns(model.transform(rows), fisher_scores(model, rows, labels), 1e-7)
    assert 0 <= model.approximation_error_ < 0.6


def test_an_indefinite_kernel_still_separates():
    assert (
        KernelLDA(kernel="sigmoid", standardize=True).fit(IRIS, SPECIES).score(IRIS, SPECIES) > 0.9
    )


def test_the_linear_kernel_gives_lda():
    scores = KernelLDA(kernel="linear", regularization=1e-10).fit_transform(IRIS, SPECIES)
    assert_same_columns(scores, LDA().fit_transform(IRIS, SPECIES), 1e-8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nearly_dependent_landmarks_are_whitened_before_the_sum(dtype):
    rows, labels = make_moons(8000, noise=0.2, random_state=0)
    rows, model = rows.astype(dtype), KernelLDA(gamma=2, n_landmarks=200, landmarks="uniform")
    with using() as runtime:
        scores = model.fit_transform(rows, labels)
    assert "kernel (whitened)" in [done.title for done in runtime.passes]
    assert_same_columns(scores, fisher_scores(model, rows, labels), 1e-5)


@pytest.mark.parametrize(("gamma", "last"), [("auto", "float32"), (1e-6, "float64")])
def test_a_float32_kernel_is_kept_only_if_it_was_good_enough(gamma, last):
    rows, labels = classes(2000, 128, 3)
    rows, model = rows.astype(np.float32), KernelLDA(gamma=gamma, n_landmarks=100)
    with using() as runtime:
        model.fit(rows, labels)
    assert runtime.passes[-1].title == f"kernel ({last})"
    assert_same_columns(model.transform(rows), fisher_scores(model, rows, labels), 1e-4)


def test_rows_without_a_label_shape_neither_kernel_nor_landmarks():
    rows, labels = np.r_[IRIS, 50 * IRIS[:20]], np.r_[SPECIES, np.full(20, np.nan)]
    scores = KernelLDA(standardize=True).fit_transform(rows, labels)
    assert_allclose(scores, KernelLDA(standardize=True).fit(IRIS, SPECIES).transform(rows), 1e-6)


def test_classes_that_are_single_points():
    rows = IRIS[50 * SPECIES]
    assert KernelLDA(n_landmarks=12).fit(rows, SPECIES).score(rows, SPECIES) == 1


@pytest.mark.parametrize(
    ("model", "rows", "message"),
    [
        (KernelLDA(3), IRIS, "at most 2 with 3 classes"),
        (KernelLDA(regularization=0), IRIS, "regularization is 0"),
        (KernelLDA(), np.ones((150, 2)), "same for all rows"),
        (KernelLDA(kernel="linear"), np.ones((150, 2)), "same for all rows"),
    ],
)
def test_what_cannot_work_is_named(model, rows, message):
    with pytest.raises(InputError, match=message):
        model.fit(rows, SPECIES)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("cells", [np.s_[4], np.s_[4, 2]])
def test_a_sentinel_leaves_the_stated_variance_true(kernel, dtype, cells):
    labels = np.arange(300) % 3
    rows = np.random.default_rng(0).normal(size=(300, 5)) + 3 * np.eye(5)[labels]
    rows[cells] = -999999
    model = KernelLDA(kernel=kernel).fit(rows := rows.astype(dtype), labels)
    found = model.transform(rows).var(axis=0, ddof=1, dtype=float)
    np.testing.assert_allclose(found, model.score_variance_, rtol=1e-3)
