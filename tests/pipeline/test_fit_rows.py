"""`fit_rows` fits a sample, reads few chunks for it, and scores every row."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from dimred_dask import InputError, load, run
from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.data.matrix import InMemory
from dimred_dask.engine.execute.reduce import collect
from dimred_dask.engine.passes.picking import picked
from dimred_dask.engine.runtime import using
from tests import jobs
from tests.oracles import classes


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@given(st.lists(st.integers(1, 300), min_size=1, max_size=400), st.floats(0, 1), st.integers(0, 9))
def test_any_chunks_give_that_many_different_rows_with_their_labels(lengths, share, seed):
    numbers = np.arange(sum(lengths) + 2)
    matrix, size = InMemory(numbers[:, None] * 1.0), 1 + int(share * sum(lengths))
    matrix.row_edges = np.cumsum([0, 2, *lengths])
    sample = picked(Dataset(matrix, labels=numbers), size, seed)
    rows = collect(sample)[:, 0]
    assert len(rows) == size and (np.diff(rows) > 0).all()
    np.testing.assert_array_equal(sample.labels[:], rows)
    assert sample.matrix.locate(size - 1) == f"row {int(rows[-1]):,}"


def test_the_sample_is_spread_over_an_eighth_of_the_chunks():
    matrix = InMemory(np.arange(80_000.0)[:, None])
    matrix.row_edges = np.arange(0, 80_001, 100)
    rows = collect(picked(Dataset(matrix), 2000, 0))[:, 0]
    assert len(np.unique(rows // 100)) == 100
    assert np.bincount((rows // 8000).astype(int)).tolist() == [200] * 10


@pytest.mark.parametrize("whiten", [False, True])
def test_every_row_is_scored_and_both_variances_are_recorded(whiten, capsys, client):
    values = jobs.rows(20_000)
    zarr.create_array("x.zarr", data=values, chunks=(100, 6))
    steps = [{"method": "pca", "n_components": 2, "whiten": whiten}]
    config = jobs.job("x.zarr", "out", steps=steps) | {"fit_rows": 3000}
    record, model = run(config).record, load("out")
    scores, found = jobs.stored("out"), record["fit_rows"]
    assert (model.n_samples_, found["rows"], record["rows"]) == (3000, 3000, 20_000)
    np.testing.assert_allclose(scores, model.transform(values), atol=1e-9)
    np.testing.assert_allclose(found["all"]["variance"], scores.var(axis=0, ddof=1))
    np.testing.assert_allclose(found["sample"]["variance"], model.score_variance)
    centred = values - model.mean_
    share = ((centred @ model.components_.T) ** 2).sum() / (centred**2).sum()
    assert found["all"]["share"] == pytest.approx(share)
    assert found["sample"]["share"] == pytest.approx(model.explained_variance_ratio_.sum())
    assert np.corrcoef(scores[:, 0], jobs.svd_scores(values, 1)[:, 0])[0, 1] > 0.999
    assert f"{share:.1%} over all rows" in jobs.dimred(capsys, "inspect", "out")[1]
    with using(client=client):
        run(config, ["output.path=cluster"])
    np.testing.assert_array_equal(jobs.stored("cluster"), scores)
    with pytest.raises(InputError, match="`steps` differs"):
        run(config | {"fit_rows": 2000})


def test_variance_that_the_sample_missed_gets_a_notice():
    values = jobs.rows(20_000)
    values[12_345, 5] = 1000
    jobs.shard("x.npy", values)
    record = run(jobs.job("x.npy", "out", 2) | {"fit_rows": 100}).record
    assert "Raise fit_rows" in record["notices"][0]


@pytest.mark.parametrize("if_exists", ["error", "append"])
def test_labels_dropped_rows_and_two_steps_follow_the_sample(if_exists):
    values, labels = classes(6000, 5, 3)
    frame = pd.DataFrame(values, columns=list("abcde")).assign(kind=labels, name=np.arange(6000))
    frame.loc[::50, "a"] = np.nan
    for part in range(3):
        frame[part * 2000 :][:2000].to_parquet(f"{part}.parquet", row_group_size=100)
    given = {"path": "*.parquet", "labels": "kind", "ids": "name", "missing": "drop"}
    steps = [{"method": "pca"}, {"method": "lda"}]
    config = jobs.job(given, "out", steps=steps, include=["prediction"], if_exists=if_exists)
    assert run(config | {"fit_rows": 2000}).record["dropped_rows"] == 120
    whole = frame.a.notna().to_numpy()
    expected = LinearDiscriminantAnalysis().fit(values, labels).predict(values)
    assert (jobs.stored("out", "prediction") == expected)[whole].mean() > 0.95
    np.testing.assert_array_equal(jobs.stored("out", "ids"), frame.name)


def test_few_rows_are_all_fitted_and_a_model_takes_no_sample():
    values = jobs.shard("x.npy", jobs.rows(50))
    assert "fit_rows" not in run(jobs.job("x.npy", "out") | {"fit_rows": 50}).record
    np.testing.assert_allclose(jobs.stored("out"), jobs.svd_scores(values, 3), atol=1e-9)
    with pytest.raises(InputError, match="fit_rows: a fitted model"):
        run(jobs.job("x.npy", "new", model="out") | {"fit_rows": 10})


def test_ica_records_no_share_and_a_table_of_distances_is_refused():
    jobs.shard("x.npy", np.random.default_rng(0).laplace(size=(40, 40)))
    config = jobs.job("x.npy", "out", steps=[{"method": "ica", "n_components": 2}])
    assert run(config | {"fit_rows": 30}).record["fit_rows"]["all"].keys() == {"variance"}
    config = jobs.job("x.npy", "new", steps=[{"method": "mds", "metric": "precomputed"}])
    with pytest.raises(InputError, match="fit_rows cannot"):
        run(config | {"fit_rows": 30})


def test_a_sample_of_input_that_is_stored_by_columns_is_planned_from_its_copy(capsys):
    zarr.create_array("x.zarr", shape=(4000, 120_000), dtype="f4", chunks=(4000, 1000))
    given, compute = {"path": "x.zarr", "allow": ["absent_chunks"]}, {"memory": "700MB"}
    config = jobs.job(given, "out", compute=compute) | {"fit_rows": 1000}
    Path("job.yaml").write_text(json.dumps(config))
    assert jobs.dimred(capsys, "plan", "job.yaml")[0] == 0


@pytest.mark.parametrize("names", [[0, 1, 2], ["0", "1 rare", "2"]])
def test_a_sample_that_lacks_a_class_is_refused(names):
    frame = pd.DataFrame(jobs.rows(40_000, 2), columns=["a", "b"])
    frame["kind"] = np.repeat(names, [19_900, 100, 20_000])
    frame.to_parquet("x.parquet", row_group_size=100)
    config = jobs.job({"path": "x.parquet", "labels": "kind"}, "out", steps=[{"method": "lda"}])
    with pytest.raises(InputError, match=f"lacks 1 class of the input, such as {names[1]}"):
        run(config | {"fit_rows": 2000})
    run(config | {"fit_rows": 39_000})
    assert load("out").classes_.tolist() == names
