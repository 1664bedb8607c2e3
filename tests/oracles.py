"""Float64 references that share no code with the package, and data to try it on."""

import os

import dask.array as da
import numpy as np
from hypothesis import strategies as st
from scipy import linalg, sparse
from sklearn.metrics.pairwise import pairwise_kernels

EXAMPLES = int(os.environ.get("DIMRED_EXAMPLES", 1))
"""The tests of accuracy take so many times their usual examples."""


def centred(rows, standardize=False):
    rows = np.asarray(rows.toarray() if sparse.issparse(rows) else rows, dtype=np.longdouble)
    rows = rows - rows[0]
    rows = rows - rows.mean(axis=0)
    if standardize:
        deviation = rows.std(axis=0, ddof=1)
        rows = rows / np.where(deviation > 0, deviation, 1)
    return rows.astype(np.float64)


def svd_variances(rows, standardize=False):
    return np.linalg.svd(centred(rows, standardize), compute_uv=False) ** 2 / (rows.shape[0] - 1)


def assert_promise(model, rows, standardize=False):
    """Each kept eigenvalue is as close to a float64 SVD as the manual promises."""
    exact = svd_variances(rows, standardize)[: model.n_components_]
    floor = 100 * np.finfo(float).eps * np.sqrt(exact[0] / exact)
    allowed = np.maximum(1e-9 if rows.dtype == np.float64 else 1e-4, floor)
    errors = np.abs(model.explained_variance_ / exact - 1)
    assert (errors <= allowed).all(), errors


def nystrom_variances(rows, landmarks, count, kernel="rbf", **parameters):
    """PCA of explicit Nyström features."""
    rows, landmarks = np.asarray(rows, float), np.asarray(landmarks, float)
    options = {"metric": kernel, "filter_params": True, **parameters}
    values, vectors = np.linalg.eigh(pairwise_kernels(landmarks, **options))
    kept = values > 1e-12 * values[-1]
    features = pairwise_kernels(rows, landmarks, **options) @ (
        vectors[:, kept] / values[kept] ** 0.5
    )
    features -= features.mean(axis=0)
    return np.linalg.eigvalsh(features.T @ features)[::-1][:count] / (len(rows) - 1)


def with_spectrum(shape, singular_values, seed=0, dtype=np.float64, offset=0.0):
    """Rows whose centred singular values are these, in random directions."""
    random, rank = np.random.default_rng(seed), len(singular_values)
    left = random.standard_normal((shape[0], rank))
    left = np.linalg.qr(left - left.mean(axis=0))[0]
    right = np.linalg.qr(random.standard_normal((shape[1], rank)))[0]
    return ((left * singular_values) @ right.T + offset).astype(dtype)


def decaying(shape, seed=0, dtype=np.float64, offset=0.0):
    rank = min(shape[0] - 1, shape[1])
    return with_spectrum(shape, shape[0] ** 0.5 / np.arange(1, rank + 1), seed, dtype, offset)


def sparse_blocks(matrix, rows):
    return da.from_array(sparse.csr_matrix(matrix), chunks=(rows, -1), asarray=False)


def cuts(length, most=6):
    """A strategy for block lengths, some of them 0, that add up to `length`."""
    points = st.lists(st.integers(0, length), max_size=most).map(sorted)
    return points.map(lambda inner: tuple(np.diff([0, *inner, length]).tolist()))


def classes(rows, features, count, seed=0):
    """Correlated rows in `count` classes of equal size that overlap, and their labels."""
    random, labels = np.random.default_rng(seed), np.arange(rows) % count
    mixing = np.eye(features) + random.normal(size=(features, features)) / (2 * features**0.5)
    means = 2 * random.normal(size=(count, features)) / features**0.5
    return random.normal(size=(rows, features)) @ mixing + means[labels], labels


def assert_same_columns(found, expected, tolerance):
    """Equal but for each column's sign, to a share of that column's largest entry."""
    assert found.shape == expected.shape
    flips, sizes = np.sign((found * expected).sum(axis=0)), np.abs(expected).max(axis=0)
    np.testing.assert_allclose(found * flips / sizes, expected / sizes, rtol=0, atol=tolerance)


def assert_scores_promise(model, rows, scores, standardize=False):
    """The whole promise of the manual, for the `scores` of a PCA's training `rows`."""
    assert_promise(model, rows, standardize)
    components, count = model.components_.astype(np.float64), model.n_components_
    np.testing.assert_allclose(components @ components.T, np.eye(count), rtol=0, atol=1e-6)
    # NumPy's divide and conquer mixes up vectors whose values are 1e12 times below the largest.
    left, singular, _ = linalg.svd(centred(rows, standardize), False, lapack_driver="gesvd")
    floor = 100 * np.finfo(float).eps * singular[0] / singular[:count]
    scores = np.asarray(scores, np.float64)
    stated = scores.var(axis=0, ddof=1) / model.explained_variance_
    assert (np.abs(stated - 1) <= np.maximum(2e-4, floor)).all(), stated
    clusters = np.cumsum(np.r_[0, singular[1:] ** 2 <= 0.99 * singular[:-1] ** 2])
    for at, column in enumerate((scores / singular[:count]).T):
        own = left[:, clusters == clusters[at]]
        gap = np.abs(singular[clusters != clusters[at]] - singular[at]).min(initial=singular[at])
        error = np.linalg.norm(column - own @ (own.T @ column))
        assert error <= max(1e-3, floor[at] * max(1, 0.1 * singular[at] / gap)), (at, error)
