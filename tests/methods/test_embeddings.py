"""What MDS, Isomap, LLE, ICA and kernel ICA must each do alike."""

import dask.array as da
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_swiss_roll
from sklearn.utils.estimator_checks import check_estimator

from dimred_dask import ICA, LLE, MDS, Isomap, KernelICA, load, open_dataset, run, save
from dimred_dask.engine.execute.reduce import collect
from dimred_dask.engine.passes import block_cache
from dimred_dask.engine.runtime import using
from tests.oracles import cuts, sparse_blocks

ROWS = make_swiss_roll(4500, random_state=0)[0]  # enough for three blocks
FEW = ROWS[:300]
MODELS = [
    MDS(),
    MDS(metric="cityblock", n_landmarks=40),
    Isomap(n_landmarks=40, max_samples=250),
    LLE(max_samples=250),
    ICA(2),
    KernelICA(2, n_landmarks=40),
]
each_model = pytest.mark.parametrize("model", MODELS, ids=repr)


def assert_alike(found, expected, share=1e-6):
    assert_allclose(found, expected, rtol=0, atol=share * np.nanstd(expected))


@pytest.mark.parametrize(
    "model",
    [
        MDS(),
        MDS(metric="cityblock"),
        MDS(metric="precomputed"),
        Isomap(),
        LLE(),
        ICA(),
        KernelICA(),
    ],
    ids=repr,
)
def test_check_estimator(model):
    excused = {}
    if getattr(model, "metric", None) == "precomputed":
        excused["check_estimators_nan_inf"] = "its table is not square, which is refused first"
    checks = check_estimator(model, on_skip=None, expected_failed_checks=excused)
    assert {check["status"] for check in checks} <= {"passed", "skipped", "xfail"}


@each_model
@settings(max_examples=4)
@given(chunks=cuts(300))
def test_any_chunking(model, chunks):
    assert_alike(model.fit_transform(da.from_array(FEW, (chunks, 2))), model.fit_transform(FEW))


@each_model
def test_small_blocks_sparse_blocks_and_float32(model):
    expected = model.fit_transform(ROWS)
    assert_alike(model.transform(ROWS[9:10]), expected[9:10])
    assert_alike(model.fit_transform(sparse_blocks(ROWS, 101)), expected)
    narrow = model.fit_transform(ROWS.astype(np.float32))
    assert narrow.dtype == np.float32
    assert_alike(narrow, expected, 1e-3)


@each_model
@pytest.mark.parametrize("dtype", [np.uint8, np.float16, bool])
def test_narrow_types_are_worked_on_in_full(model, dtype):
    rows = np.abs(FEW) * 12
    rows = (rows[:, :, None] > np.arange(10, 200, 30) if dtype is bool else rows).reshape(300, -1)
    rows = rows.astype(dtype)
    assert_alike(model.fit_transform(rows), model.fit_transform(rows.astype(float)), 1e-3)


@each_model
def test_a_job_drops_rows_and_its_model_comes_back(model, tmp_path):
    rows = ROWS.copy()
    rows[:2100, 0] = rows[3000, 2] = np.nan  # the first block is left empty
    zarr.create_array(tmp_path / "x.zarr", data=rows, chunks=(700, 3))
    run(
        {
            "input": {"path": str(tmp_path / "x.zarr"), "missing": "drop"},
            "steps": [{"method": model.name, **model.get_params()}],
            "output": {"path": str(tmp_path / "out.zarr")},
        }
    )
    scores, whole = zarr.open_array(tmp_path / "out.zarr/scores")[:], ~np.isnan(rows).any(axis=1)
    assert_array_equal(np.isfinite(scores).all(axis=1), whole)
    assert np.abs(scores[whole].mean(axis=0) / scores[whole].std(axis=0)).max() < 0.2
    assert_alike(load(tmp_path / "out.zarr").transform(rows[whole]), scores[whole])


@pytest.mark.parametrize(
    "model", [MDS(metric="cosine"), Isomap(), LLE(), ICA(), KernelICA()], ids=repr
)
def test_dropped_rows_take_no_part(model, tmp_path):
    np.save(tmp_path / "x.npy", np.r_[[[np.nan, 1e6, 0]], FEW])
    scores = model.fit_transform(open_dataset(tmp_path / "x.npy", missing="drop"))
    assert_alike(scores[1:], model.fit_transform(FEW))


@each_model
def test_save_and_load(model, tmp_path):
    save(model.fit(FEW), tmp_path / "model.zarr")
    loaded = load(tmp_path / "model.zarr")
    assert (type(loaded), loaded.get_params()) == (type(model), model.get_params())
    assert_alike(loaded.transform(ROWS[:400]), model.transform(ROWS[:400]), 1e-12)


@each_model
def test_a_cluster_gives_the_bytes_of_one_thread(model, client, tmp_path, monkeypatch):
    zarr.create_array(tmp_path / "x.zarr", data=ROWS, chunks=(700, 3))
    data = open_dataset(tmp_path / "x.zarr")
    with using(client=None, workers=1):
        expected = collect(clone(model).learn(data))
    monkeypatch.setattr(block_cache, "room", lambda: 0)  # so that the workers iterate too
    with using(client=client):
        assert_array_equal(collect(clone(model).learn(data)), expected)
