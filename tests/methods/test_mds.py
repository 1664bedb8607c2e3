"""Classical scaling, against its definition and against PCA."""

from typing import get_args

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.base import clone

from dimred_dask import MDS, InputError, open_dataset, run
from dimred_dask.numerics.manifold.distances import Metric
from tests.jobs import job, shard
from tests.oracles import decaying, svd_variances

BOOLEAN = {"dice", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule"}
ROWS = decaying((120, 6))
# Shortest ways round a ring with roads of these lengths, which no flat map can show.
STOPS = np.cumsum([0, 3, 1, 4, 1, 5, 9, 2])
RING = np.minimum(gaps := np.abs(STOPS - STOPS[:, None]), 31 - gaps).astype(float)


def torgerson(table, count):
    centring = np.eye(len(table)) - 1 / len(table)
    values, vectors = np.linalg.eigh(-0.5 * centring @ table**2 @ centring)
    scores = vectors[:, ::-1][:, :count] * np.sqrt(values[::-1][:count])
    return values[::-1][:count], scores * np.sign(scores[np.abs(scores).argmax(0), range(count)])


@pytest.mark.parametrize("metric", sorted(set(get_args(Metric)) - {"mahalanobis"}))
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_every_metric_is_the_textbook_method(metric, form):
    rows = np.maximum(np.random.default_rng(0).normal(size=(50, 24)), 0)
    rows = np.ceil(5 * rows) if metric == "hamming" else rows
    table = squareform(pdist(rows != 0 if metric in BOOLEAN else rows, metric))
    values, scores = torgerson(table, 3)
    model = MDS(3, metric=metric)
    assert_allclose(model.fit_transform(form(rows)), scores, atol=1e-7)
    assert_allclose(model.transform(rows[7:8]), scores[7:8], atol=1e-7)
    assert_allclose(model.eigenvalues_, values)
    fit = np.corrcoef(squareform(table), pdist(scores))[0, 1]
    assert model.residual_variance_ == pytest.approx(1 - fit**2, abs=1e-7)


def test_euclidean_scaling_is_pca_however_few_the_landmarks():
    rows = decaying((3000, 8), dtype=np.float32, offset=300)
    model = MDS(3, n_landmarks=10).fit(rows)
    assert_allclose(model.eigenvalues_, svd_variances(rows)[:3] * 2999, rtol=1e-5)


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_a_metric_that_depends_on_the_data_is_fixed_by_the_fit(metric):
    new = 5 * ROWS[:9] + 1
    fixed = (
        {"V": ROWS.var(0, ddof=1)} if metric[0] == "s" else {"VI": np.linalg.inv(np.cov(ROWS.T))}
    )
    scores = MDS(6, metric=metric).fit(ROWS).transform(new)
    assert_allclose(pdist(scores), pdist(new, metric, **fixed))


def test_a_table_need_not_be_euclidean(caplog):
    values, scores = torgerson(RING, 2)
    model = MDS(metric="precomputed")
    assert_allclose(model.fit_transform(RING), scores, atol=1e-9)
    assert_allclose(model.eigenvalues_, values)
    every = MDS(7, metric="precomputed").fit(RING)
    assert (every.eigenvalues_ > 0).all()
    assert f"only {every.n_components_} positive" in caplog.text


@settings(max_examples=10)
@given(st.integers(0, 99), st.integers(8, 120))
def test_landmarks_that_span_a_euclidean_table_lose_nothing(seed, landmarks):
    model = MDS(2, metric="precomputed", n_landmarks=landmarks, random_state=seed)
    scores = model.fit(cdist(ROWS, ROWS)).transform(cdist(ROWS + 1, ROWS))
    assert_allclose(model.eigenvalues_, svd_variances(ROWS)[:2] * 119)
    assert_allclose(np.abs(scores), np.abs(MDS(2).fit(ROWS).transform(ROWS + 1)), atol=1e-7)


@pytest.mark.parametrize("metric", ["cityblock", "cosine", "chebyshev"])
def test_landmarks_come_close_to_the_exact_answer(metric):
    rows = decaying((700, 8))
    values, exact = torgerson(cdist(rows, rows, metric), 2)
    model = MDS(metric=metric, n_landmarks=150)
    scores = model.fit_transform(rows)
    assert np.corrcoef(pdist(scores), pdist(exact))[0, 1] > 0.995
    assert_allclose(model.eigenvalues_, values, rtol=0.05)
    assert_allclose(scores.mean(axis=0), 0, atol=1e-9)
    assert_allclose((scores**2).sum(axis=0), model.eigenvalues_)


def test_a_float32_table_gives_no_components_of_rounding():
    table = cdist(ROWS[:, :2], ROWS[:, :2]).astype(np.float32)
    assert MDS(4, metric="precomputed").fit(table).n_components_ == 2


def test_rows_of_zeros_have_a_cosine_distance():
    rows = np.r_[ROWS, np.zeros((2, 6))]
    model = MDS(metric="cosine")
    assert_allclose((model.fit_transform(rows) ** 2).sum(axis=0), model.eigenvalues_)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("empty", [1, 3])
def test_empty_rows_have_a_bray_curtis_distance(form, empty):
    rows = np.r_[np.abs(ROWS), np.zeros((empty, 6))]
    expected = torgerson(np.nan_to_num(squareform(pdist(rows, "braycurtis"))), 2)[1]
    assert_allclose(MDS(metric="braycurtis").fit_transform(form(rows)), expected, atol=1e-9)


def test_proportional_rows_are_at_jensen_shannon_distance_0():
    scores = MDS(metric="jensenshannon").fit_transform(np.r_[np.abs(ROWS), 0.3 * np.abs(ROWS)])
    assert_allclose(scores[:120], scores[120:], atol=1e-9)


@pytest.mark.parametrize("landmarks", [20, 100])
@pytest.mark.parametrize(
    ("metric", "value", "message"),
    [
        ("jensenshannon", 0, "the row is all zero"),
        ("jensenshannon", -1, "the row holds a negative value"),
        ("sqeuclidean", 1e154, "its sqeuclidean distance to .* overflows"),
    ],
)
def test_an_undefined_distance_names_its_row(metric, value, message, landmarks):
    good = np.abs(decaying((20_000, 3)))
    model = MDS(metric=metric, n_landmarks=landmarks).fit(good)
    for size, row in ((100, 57), (20_000, 19_876)):
        rows = good[:size].copy()
        rows[row] = value
        for use in (clone(model).fit, model.transform):
            with pytest.raises(InputError, match=f"^row {row:,}: {message}"):
                use(rows)


def test_an_undefined_pair_names_both_rows():
    with pytest.raises(InputError, match="row 4: its braycurtis distance to row 120 is not def"):
        MDS(metric="braycurtis").fit(np.r_[ROWS, -ROWS[4:5]])


def test_a_job_names_the_file_and_row_of_an_undefined_distance(tmp_path):
    steps = [{"method": "mds", "metric": "jensenshannon"}, {"method": "lle"}]
    rows = shard(tmp_path / "old.npy", np.abs(ROWS))
    run(job(tmp_path / "old.npy", tmp_path / "model.zarr", steps=steps))
    rows[3, 0], rows[77] = np.nan, 0
    shard(tmp_path / "new.npy", rows)
    source = {"path": tmp_path / "new.npy", "missing": "drop"}
    for how in ({"steps": steps}, {"model": tmp_path / "model.zarr"}):
        with pytest.raises(InputError, match=r"new\.npy, row 77: the row is all zero"):
            run(job(source, tmp_path / "out.zarr", **how))


@pytest.mark.parametrize("metric", ["cityblock", "precomputed"])
def test_copies_of_a_row_do_not_crowd_out_the_landmarks(metric):
    rows = np.r_[ROWS[:12], np.tile(ROWS[0], (988, 1))]
    table = cdist(rows, rows, "euclidean" if metric == "precomputed" else metric)
    values, expected = torgerson(table, 2)
    model = MDS(metric=metric, n_landmarks=60)
    scores = model.fit_transform(table if metric == "precomputed" else rows)
    assert_allclose(scores, expected, atol=1e-8)
    assert_allclose(model.eigenvalues_, values)


def test_a_csv_table_is_paired_by_name_and_takes_new_rows(tmp_path):
    names, order = list("abcdefgh"), [3, 0, 7, 1, 2, 6, 5, 4]
    table = pd.DataFrame(RING, pd.Index(names, name="stop"), names)
    table.iloc[order].to_csv(tmp_path / "all.csv")
    table.iloc[:2, ::-1].to_csv(tmp_path / "new.csv")
    model, scores = MDS(metric="precomputed"), torgerson(RING, 2)[1]
    found = model.fit_transform(open_dataset(tmp_path / "all.csv", ids="stop"))
    assert_allclose(found, scores[order], atol=1e-9)
    assert_allclose(model.transform(open_dataset(tmp_path / "new.csv")), scores[:2], atol=1e-9)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (RING[:5], "5 rows and 8 columns"),
        (np.tril(RING), "not symmetric: from row . to row . is 0"),
        (RING.max() - RING, "to itself is 15"),
        (-RING, r"row \d: Negative values"),
        (0 * RING, "Every distance is 0"),
        (sparse.csr_array(RING), "dense table"),
    ],
)
def test_what_is_not_a_table_of_distances_is_refused(table, message):
    with pytest.raises(InputError, match=message):
        MDS(metric="precomputed").fit(table)


def test_bad_parameters_are_named():
    with pytest.raises(InputError, match="cityblock"):
        MDS(metric="manhattan").fit(ROWS)
    with pytest.raises(InputError, match="Raise n_landmarks"):
        MDS(5, metric="cosine", n_landmarks=5).fit(ROWS)
