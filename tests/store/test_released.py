"""Results of each released format keep opening, whole, and keep giving the same scores.

An archive is never made again. Run this module to make one for a new format.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.datasets import load_iris

from dimred_dask import load, merge, open_dataset, open_result, run
from dimred_dask.cli import main
from dimred_dask.store.result import FORMAT_VERSION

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


@pytest.mark.parametrize("method", ["isomap", "lle"])
def test_a_stored_sample_tells_far_rows(method, unpacked):
    rows = np.r_[load_iris().data[:1], np.full((1, 4), 50)]
    assert load(unpacked / f"{method}.zarr").far_from_sample(rows).tolist() == [False, True]


@pytest.mark.parametrize("method", ["pca", "lda"])
def test_a_stored_summary_still_merges(method, unpacked):
    model = load(unpacked / f"{method}.zarr")
    np.testing.assert_allclose(merge(model, load(unpacked / f"{method}.zarr")).mean_, model.mean_)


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
    for method, (given, parameters) in JOBS.items():
        monitored = {"include": ["t2"], "limits": 0.9} if method == "pca" else {}
        step = {"method": method, "n_components": 2, **parameters}
        run({"input": given, "steps": [step], "output": {"path": f"{method}.zarr", **monitored}})
    shutil.make_archive(str(ARCHIVES / f"format-{FORMAT_VERSION}"), "xztar")


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory(prefix="iris-") as scratch,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.chdir(scratch)
        make_archive()
