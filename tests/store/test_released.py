"""Results of each released format keep opening, whole, and keep giving the same scores.

A released format's archive is never made again. Run this module to make the newest format's.
"""

import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pydantic import create_model
from sklearn.datasets import load_iris

from dimred_dask import PCA, InputError, load, merge, open_dataset, open_result, run, save
from dimred_dask.cli import main
from dimred_dask.methods import pca
from dimred_dask.methods.kernel_pca import KernelPCA
from dimred_dask.models import read_model
from dimred_dask.report.steps import step_at
from dimred_dask.sources import preparation
from dimred_dask.store import records
from dimred_dask.store.migrations import FORMAT_VERSION
from dimred_dask.store.result import read_result

ARCHIVES = Path(__file__).parent / "released"
TABLE = {"path": "iris.csv", "ids": "name", "labels": "species"}
KERNEL = {"n_landmarks": 12}
JOBS = {
    "pca": ({**TABLE, "log1p": True, "missing": "mean"}, {"standardize": True}),
    "kernel_pca": (TABLE, {**KERNEL, "fit_inverse_transform": True}),
    "lda": (TABLE, {}),
    "kernel_lda": (TABLE, KERNEL),
    "mds": (TABLE, {**KERNEL, "metric": "cityblock"}),
    "isomap": (TABLE, {**KERNEL, "max_samples": 60}),
    "lle": (TABLE, {"max_samples": 60}),
    "ica": ({"path": "grid.zarr", "feature_weights": "coslat"}, {}),
    "kernel_ica": (TABLE, KERNEL),
    "sparse_pca": (TABLE, {}),
    "lfa": (TABLE, {}),
}


@pytest.fixture(scope="module", params=sorted(ARCHIVES.glob("*.tar.xz")), ids=lambda p: p.name)
def unpacked(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(request.param, folder, filter="data")
    return folder


def test_the_current_format_has_an_archive():
    assert (ARCHIVES / f"format-{FORMAT_VERSION}.tar.xz").exists()


@pytest.mark.parametrize("method", JOBS)
def test_a_result_opens_and_its_model_gives_its_scores(method, unpacked, monkeypatch):
    monkeypatch.chdir(unpacked)
    assert main(["verify", f"{method}.zarr"]) == 0
    scores = load(f"{method}.zarr").transform(open_dataset(**JOBS[method][0]))
    np.testing.assert_allclose(scores, open_result(f"{method}.zarr").scores, atol=1e-7)


@pytest.mark.parametrize("method", JOBS)
def test_the_report_sees_the_same_upgraded_model(method, unpacked):
    step, model = step_at(unpacked / f"{method}.zarr", 0), load(unpacked / f"{method}.zarr")
    assert step.fitted.state.keys() == model.state.keys()
    if step.has_loadings:
        expected = model.components_[1] if "components" in step else model.scalings_[:, 1]
        np.testing.assert_array_equal(step.loadings(1), expected)


@pytest.mark.parametrize("method", ["isomap", "lle"])
def test_a_stored_sample_tells_far_rows(method, unpacked):
    rows = np.r_[load_iris().data[:1], np.full((1, 4), 50)]
    assert load(unpacked / f"{method}.zarr").far_from_sample(rows).tolist() == [False, True]


@pytest.mark.parametrize("method", ["pca", "lda"])
def test_a_stored_summary_still_merges(method, unpacked):
    model = load(unpacked / f"{method}.zarr")
    np.testing.assert_allclose(merge(model, load(unpacked / f"{method}.zarr")).mean_, model.mean_)


def job_of(method, **output):
    given, parameters = JOBS[method]
    output |= {"include": ["t2"], "limits": 0.9} if method == "pca" else {}
    step = {"method": method, "n_components": 2, **parameters}
    return {"input": given, "steps": [step], "output": {"path": f"{method}.zarr", **output}}


@pytest.fixture
def copied(unpacked, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(unpacked, tmp_path / "copy"))


def assert_takes_an_append(method):
    before = open_result(f"{method}.zarr").load()
    pd.read_csv("iris.csv")[:20].assign(name=range(20)).to_csv("more.csv", index=False)
    config = job_of(method, if_exists="append")
    record = run(config | {"input": config["input"] | {"path": "more.csv"}}).record
    after = open_result(f"{method}.zarr").scores
    np.testing.assert_allclose(after, np.r_[before.scores, before.scores[:20]], atol=1e-7)
    assert record["model_id"] == before.dimred["model_id"]
    assert main(["verify", f"{method}.zarr"]) == 0


def test_a_job_from_before_auto_landmarks_still_appends(copied, monkeypatch):
    monkeypatch.setitem(JOBS, "kernel_pca", (TABLE, {}))
    schema = create_model("Earlier", __base__=KernelPCA.schema(), n_landmarks=(int, 1024))
    with monkeypatch.context() as earlier:
        earlier.setattr(KernelPCA, "schema", lambda *_: schema)
        run(job_of("kernel_pca", if_exists="replace"))
    assert load("kernel_pca.zarr").n_landmarks == 1024
    assert_takes_an_append("kernel_pca")


@pytest.mark.parametrize("method", sorted(JOBS.keys() - {"ica"}))
def test_the_job_that_made_a_result_appends_to_it(method, copied):
    assert_takes_an_append(method)


def test_a_result_whose_file_has_expired_knows_its_rows_by_id(copied):
    before, table = open_result("pca.zarr").load(), pd.read_csv("iris.csv")
    Path("iris.csv").unlink()
    table.loc[5, table.columns[:4]] = table.iloc[0, :4]
    pd.concat([table[::-1], table[1:2].assign(name="new")]).to_csv("all.csv", index=False)
    config = job_of("pca", if_exists="append")
    with pytest.raises(InputError, match="'plant 5'"):
        run(config, ["input.path=all.csv"])
    after = open_result(run(config, ["input.path=all.csv", "output.on_change=update"]))
    rows = [*range(5), 0, *range(6, 150), 1]
    np.testing.assert_allclose(after.scores, before.scores[rows], atol=1e-7)
    assert after.dimred["exceeding"]["t2"] == (after.t2 > after.dimred["limits"]["t2"]).sum()


def test_a_result_knows_a_moved_grid(copied):
    Path("grid.zarr").rename("moved.zarr")
    assert run(job_of("ica", if_exists="append"), ["input.path=moved.zarr"]).record["rows"] == 150


def test_an_applied_model_keeps_its_id_and_the_files_that_it_was_fitted_to(copied):
    applied = run({"input": TABLE, "model": "lda.zarr", "output": "applied.zarr"})
    assert applied.record["model_id"] == open_result("lda.zarr").dimred["model_id"]
    with pytest.raises(InputError, match=r"iris\.csv"):
        merge("lda.zarr", applied)


def test_new_defaults_and_a_renamed_class_leave_results_readable(copied, monkeypatch):
    @dataclass(frozen=True, eq=False)
    class Preprocessing(preparation.Preparation):
        detrend: bool = False
        steps: list = field(default_factory=list)

    @dataclass(eq=False, repr=False)
    class RotatedPCA(pca.PCA):
        rotation: str | None = None

    Preprocessing.__module__, Preprocessing.__qualname__ = preparation.__name__, "Preprocessing"
    monkeypatch.setattr(preparation, "Preprocessing", Preprocessing, raising=False)
    home = records.RECORDS["Preparation"].replace(":Preparation", ":Preprocessing")
    monkeypatch.setitem(records.RECORDS, "Preparation", home)
    monkeypatch.setattr(pca, "PCA", RotatedPCA)
    [step] = read_model(read_result("pca.zarr")).steps
    assert (step.rotation, step.preparation_.detrend, step.preparation_.steps) == (None, False, [])
    assert_takes_an_append("pca")


def test_a_model_with_a_parameter_from_the_future_is_not_called_damaged(tmp_path):
    @dataclass(eq=False, repr=False)
    class RotatedPCA(PCA):
        rotation: str | None = None

    save(RotatedPCA(2).fit(load_iris().data), tmp_path / "model")
    with pytest.raises(
        InputError, match=r"'rotation' was written by a newer.*Upgrade to read it.$"
    ):
        load(tmp_path / "model")


def make_archive():
    """Fisher's iris data, as a table and as a masked grid, through every method."""
    iris = load_iris()
    table = pd.DataFrame(iris.data, columns=iris.feature_names)
    table.assign(
        name=[f"plant {n}" for n in range(150)], species=iris.target_names[iris.target]
    ).to_csv("iris.csv", index=False)
    cells = np.c_[iris.data, np.full((150, 2), np.nan)].reshape(150, 2, 3)
    axes = {"time": np.arange(150), "lat": [10.0, 50.0], "lon": [0.0, 1.0, 2.0]}
    xr.DataArray(cells, axes, name="size").to_zarr("grid.zarr", consolidated=False)
    for method in JOBS:
        run(job_of(method))
    shutil.make_archive(str(ARCHIVES / f"format-{FORMAT_VERSION}"), "xztar")


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory(prefix="iris-") as scratch,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.chdir(scratch)
        make_archive()
