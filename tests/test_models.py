import os

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dimred_dask import PCA, InputError, KernelPCA, load, merge, run, save
from dimred_dask.estimators import estimator_class
from dimred_dask.methods import CLASS_NAMES
from tests import jobs

X = jobs.rows(120)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", CLASS_NAMES)
def test_every_method_survives_save_and_load(name):
    fitted = estimator_class(name)(n_components=2).fit(X, np.arange(120) % 3)
    save(fitted, "model")
    loaded = load("model")
    assert (type(loaded), loaded.get_params()) == (type(fitted), fitted.get_params())
    assert loaded.state.keys() == fitted.state.keys()
    np.testing.assert_allclose(loaded.transform(X + 1), fitted.transform(X + 1), atol=1e-10)
    assert jobs.zarr.open_group("model/model/0", mode="r").attrs["method"] == name
    assert b"dimred_dask." not in b"".join(jobs.files_in("model").values())


def test_a_pipeline_with_an_array_for_a_parameter():
    fitted = make_pipeline(PCA(3), KernelPCA(2, landmarks=X[:9, :3])).fit(X)
    save(fitted, "model")
    np.testing.assert_array_equal(load("model")[1].landmarks, X[:9, :3])
    np.testing.assert_allclose(load("model").transform(X), fitted.transform(X), atol=1e-10)


def test_a_saved_model_matches_columns_by_name_and_serves_a_job():
    table = pd.DataFrame(X, columns=list("abcdef"))
    save(PCA(3).fit(table), "model")
    np.testing.assert_allclose(
        load("model").transform(table[list("fedcba")]), jobs.svd_scores(X, 3)
    )
    jobs.shard("x.npy", X)
    run(jobs.job("x.npy", "out", model="model"))
    np.testing.assert_allclose(jobs.stored("out"), jobs.svd_scores(X, 3))
    jobs.shard("narrow.npy", X[:, :5])
    with pytest.raises(InputError, match="has 5 features"):
        run(jobs.job("narrow.npy", "other", model="model"))


def test_save_overwrites_only_when_told_and_only_a_result():
    for _ in range(2):
        save(PCA(2).fit(X), "model")
    with pytest.raises(InputError, match="if_exists"):
        save(PCA(3).fit(X), "model")
    save(PCA(3).fit(X), "model", if_exists="replace")
    assert load("model").n_components_ == 3
    for model, path, message in [
        (PCA(2).fit(X), ".", "not a result"),
        (PCA(2), "new", "not fitted"),
        (make_pipeline(StandardScaler(), PCA()).fit(X), "new", "StandardScaler"),
    ]:
        with pytest.raises(InputError, match=message):
            save(model, path, if_exists="replace")


def test_merged_parts_give_the_model_of_the_whole(capsys):
    for number, part in enumerate([X[:30], X[30:100] + 5, X[100:]]):
        jobs.shard(f"{number}.npy", part)
        run(jobs.job(f"{number}.npy", f"m{number}", scores=False, limits=0.9))
    whole = np.vstack([np.load(f"{number}.npy") for number in range(3)])
    assert jobs.dimred(capsys, "merge", "m0", "m1", "m2", "--output", "union")[0] == 0
    for union in (load("union"), merge(["m0", "m1", "m2"]), merge(merge("m0", load("m1")), "m2")):
        np.testing.assert_allclose(union.transform(whole), jobs.svd_scores(whole, 3), atol=1e-9)
        assert not hasattr(union, "limits_")
    assert "m1" in jobs.dimred(capsys, "inspect", "union")[1]


@pytest.mark.parametrize(
    ("other", "arguments", "message"),
    [
        (PCA(2, standardize=True), "a b -o c", "differ in standardize"),
        (KernelPCA(2), "a b -o c", "cannot be merged"),
        (KernelPCA(2), "b -o c", "only pca and lda"),
        (make_pipeline(PCA(3), PCA(2)), "a b -o c", "one step"),
        (PCA(2), "a ./a -o c", "twice"),
        (PCA(2), "a b -o b --if-exists replace", "overlaps"),
    ],
)
def test_what_cannot_be_merged_is_refused(capsys, other, arguments, message):
    save(PCA(2).fit(X[:50]), "a")
    save(other.fit(X[50:]), "b")
    status, _, error = jobs.dimred(capsys, "merge", *arguments.split())
    assert (status, message in error) == (2, True), error


def test_a_model_does_not_keep_where_its_feature_weights_came_from():
    """That place may be a URL with a login."""
    jobs.shard("x.npy", X), jobs.shard("hunter2.npy", np.arange(1.0, 7))
    run(jobs.job({"path": "x.npy", "feature_weights": {"path": "hunter2.npy"}}, "out"))
    assert b"hunter2" not in b"".join(jobs.files_in("out/model").values())


@pytest.mark.parametrize(
    ("first", "second", "shared"),
    [
        ({"path": "a.csv"}, {"path": ["b.csv", "a.csv"]}, True),
        ({"path": "a.csv"}, {"path": "link.csv"}, True),
        ({"range": {"year": [0, 1990]}}, {"range": {"year": [1990, None]}}, True),
        ({"range": {"year": [0, 1990]}}, {"range": {"year": [1991, None]}}, False),
        ({"range": {"day": [1981, "1990"]}}, {"range": {"day": ["1990-06", 2020]}}, True),
        ({"range": {"day": [1981, "1990-05"]}}, {"range": {"day": ["1990-06", 2020]}}, False),
    ],
)
def test_results_that_share_rows_of_a_file_are_not_merged(capsys, first, second, shared):
    years = 1981 + np.arange(120) // 4
    table = pd.DataFrame(X, columns=list("abcdef")).assign(
        year=years, day=[f"{y}-06-01" for y in years]
    )
    for name in "abc":
        table.to_csv(f"{name}.csv", index=False)
    os.symlink("a.csv", "link.csv")
    for name, given in [("one", first), ("two", second), ("other", {"path": "c.csv"})]:
        run(jobs.job({"path": "a.csv", "columns": list("abcdef"), **given}, name))
    run(jobs.job("b.csv", "applied", model="one"))
    assert jobs.dimred(capsys, "merge", "applied", "other", "-o", "earlier")[0] == 0
    status, _, error = jobs.dimred(capsys, "merge", "earlier", "two", "-o", "union")
    assert (status, ".csv, so a merge would count its rows twice" in error) == (2 * shared, shared)
