"""The pass that writes the training rows' scores compares them with the model."""

import os
from dataclasses import replace

import numpy as np
import pytest

from dimred_dask import PCA, InputError, run
from dimred_dask.methods import CLASS_NAMES
from dimred_dask.methods.solvers import covariance
from tests import jobs


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows, labels = jobs.rows(400), np.arange(400) % 4
    rows += np.eye(6)[labels]
    rows[::50, 0] = np.nan
    jobs.shard("x.npy", rows), jobs.shard("y.npy", labels), jobs.shard("w.npy", np.arange(400) % 3)
    return {"path": "x.npy", "missing": "drop", "labels": {"path": "y.npy"}, "unlabelled": 3}


@pytest.mark.parametrize("method", CLASS_NAMES)
def test_each_method_records_how_well_its_scores_match(method, table, capsys):
    if method not in ("mds", "isomap", "lle"):
        table["weights"] = {"path": "w.npy"}
    steps = [{"method": "pca"}, {"method": method, "n_components": 2}]
    errors = run(jobs.job(table, "out", steps=steps)).record["score_errors"]
    assert len(errors) == 2 and max(errors) < 1e-7
    assert jobs.dimred(capsys, "inspect", "out")[1].count("the scores match the model to") == 2


def spoil(monkeypatch, change):
    solve = covariance.solve
    monkeypatch.setattr(covariance, "solve", lambda *given: change(solve(*given)))


@pytest.mark.parametrize("methods", [["pca"], ["pca", "kernel_pca"], ["ica"], ["mds"], ["lfa"]])
def test_a_wrong_variance_is_never_published(methods, table, monkeypatch):
    spoil(monkeypatch, lambda axes: replace(axes, values=axes.values * [1, 1, 1.02]))
    steps = [{"method": method, "n_components": 3} for method in methods]
    with pytest.raises(InputError, match="failed its own check"):
        run(jobs.job(table, "out", steps=steps))
    assert sorted(os.listdir()) == ["w.npy", "x.npy", "y.npy"]


def test_correlated_scores_are_refused_by_fit_transform_too(monkeypatch):
    def repeated(axes):
        order = [*range(39), 0]
        return replace(axes, values=axes.values[order], vectors=axes.vectors[:, order])

    spoil(monkeypatch, repeated)
    with pytest.raises(InputError, match="components 1 and 40 have a correlation of 1"):
        PCA(40).fit_transform(np.random.default_rng(0).normal(size=(500, 50)))
