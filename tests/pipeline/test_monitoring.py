"""Limits, residuals and filled cells: what a nightly job relies on to raise an alarm."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from dimred_dask import PCA, InputError, load, open_result, run
from tests.jobs import dimred, job, shard, stored
from tests.oracles import centred


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def gaussian(count, width, seed):
    mixing = np.random.default_rng(99).normal(size=(10, width))
    random = np.random.default_rng(seed)
    return random.normal(size=(count, 10)) @ mixing + random.normal(size=(count, width))


@pytest.mark.parametrize(
    ("shape", "steps"),
    [
        ((600, 50), [{"method": "pca", "n_components": 45}]),
        ((600, 300), [{"method": "pca", "n_components": 40, "standardize": True}]),
        ((600, 300), [{"method": "pca", "n_components": k} for k in (60, 20)]),
        ((600, 20), [{"method": "kernel_pca", "n_components": 30, "n_landmarks": 100}]),
        ((120_000, 12), [{"method": "pca", "n_components": 3}]),
    ],
)
def test_about_one_new_row_in_a_hundred_exceeds_each_limit(shape, steps):
    shard("x.npy", gaussian(*shape, seed=0)), shard("new.npy", gaussian(10_000, shape[1], seed=1))
    run(job("x.npy", "model", steps=steps, scores=False, limits=0.99))
    exceeding = run(job("new.npy", "out", model="model")).record["exceeding"]
    spread = 3 * (0.01 / min(shape[0], 10_000) + 0.01 / 10_000) ** 0.5  # of a quantile's chance
    for name, count in exceeding.items():
        assert 0.001 < count / 10_000 == pytest.approx(0.01, abs=spread), name


def test_limits_count_rows_by_their_weights():
    rows = gaussian(4000, 12, seed=0) * np.r_[np.ones(2000), np.full(2000, 50)][:, None]
    shard("x.npy", rows), shard("w.npy", np.r_[np.full(2000, 3.0), np.zeros(2000)])
    record = run(job({"path": "x.npy", "weights": {"path": "w.npy"}}, "out", limits=0.9)).record
    assert record["limits"]["t2"] == pytest.approx(6.251, rel=0.1)  # χ² with 3 degrees of freedom


@pytest.mark.parametrize("method", ["pca", "kernel_pca", "sparse_pca", "lfa"])
@pytest.mark.parametrize("k", [2, 5])
def test_a_sensor_that_was_constant_and_moves_exceeds_the_limit(method, k):
    rows = shard("x.npy", np.c_[gaussian(300, 5, seed=0), np.zeros(300)])
    step = {"method": method, "n_components": k, "standardize": True}
    run(job("x.npy", "model", steps=[step], limits=0.99))
    rows[:, -1] = 1e6
    shard("new.npy", rows[np.linalg.norm(rows[:, :5], axis=1).argsort()[:50]])
    applied = run(job("new.npy", "out", model="model", include=["reconstruction_error"]))
    assert applied.record["exceeding"]["reconstruction_error"] == 50
    if method != "kernel_pca":
        np.testing.assert_allclose(stored("out", "reconstruction_error"), 1e12, rtol=1e-9)


def test_a_constant_sparse_column_counts_in_the_residual_by_its_weight():
    rows = np.c_[gaussian(300, 3, seed=0), np.zeros((300, 2))]
    model = PCA(3, standardize=True).fit(sparse.csr_array(rows), feature_weights=[1, 1, 1, 3, 0])
    moved = sparse.csr_array(rows[:2] + np.array([0, 0, 0, 2, 7]))
    assert model.outputs(moved, ["reconstruction_error"])["reconstruction_error"].tolist() == [
        36,
        36,
    ]


@pytest.mark.parametrize("method", ["pca", "ica", "lfa"])
@pytest.mark.parametrize(("dtype", "spread"), [("i8", 100), ("i4", 100), ("u4", 10**9)])
def test_large_whole_numbers_are_reconstructed_in_a_type_that_holds_them(method, dtype, spread):
    rows = (1_700_000_000 + np.random.default_rng(0).integers(spread, size=(200, 3))).astype(dtype)
    shard("x.npy", rows)
    run(job("x.npy", "out", steps=[{"method": method}], include=["reconstruction"]))
    np.testing.assert_allclose(stored("out", "reconstruction"), rows, rtol=0, atol=1e-3)
    back = load("out").inverse_transform(stored("out"))
    np.testing.assert_allclose(back, rows, rtol=0, atol=1e-6 * spread)


def sensors(path, count, **gaps):
    table = pd.DataFrame(gaussian(count, 4, seed=count), columns=["flow", "level", "heat", "speed"])
    for name, missing in gaps.items():
        table.loc[: missing - 1, name] = np.nan
    table.to_parquet(path)


def test_filled_cells_are_recorded_and_a_dead_sensor_stops_the_job(capsys):
    sensors("1.parquet", 300, flow=2, heat=5)
    config = job({"path": "*.parquet", "missing": "mean"}, "out", if_exists="append")
    assert run(config).record["filled"] == {"heat": 5, "flow": 2}
    sensors("2.parquet", 99, level=99)
    assert run(config).record["appends"][0]["filled"] == {"level": 99}
    sensors("3.parquet", 100, heat=100, flow=99)
    for nightly in (config, job("3.parquet", "applied", model="out")):
        with pytest.raises(InputError, match=r"100 new rows.*feature 'heat', .*empty_features"):
            run(nightly)
    assert len(stored("out")) == 399
    record = run(config, ["input.allow=[empty_features]"]).record
    assert record["filled"] == {"heat": 105, "flow": 101, "level": 99}
    assert len(open_result("out").scores) == 499
    assert "heat: 105" in dimred(capsys, "inspect", "out")[1]


@pytest.mark.parametrize("method", ["isomap", "lle"])
def test_new_rows_that_lie_far_from_the_sample_are_counted(method):
    rows = shard("x.npy", np.random.default_rng(0).uniform(size=(400, 3)))
    steps = [{"method": method}, {"method": "pca"}]
    assert run(job("x.npy", "model", steps=steps)).record["far_rows"] == 0
    shard("new.npy", np.r_[rows[:50], rows[:7] + 100])
    record = run(job("new.npy", "out", model="model")).record
    assert record["far_rows"] == 7
    assert "Far from every row" in record["notices"][-1]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_residual_is_right_beside_a_column_of_times(form, dtype):
    rows = np.c_[gaussian(500, 6, seed=0), np.linspace(0, 3e9, 500)].astype(dtype)
    left, singular, _ = np.linalg.svd(centred(rows), full_matrices=False)
    found = PCA(3).fit(form(rows)).outputs(form(rows), ["reconstruction_error"])
    expected = (left[:, 3:] ** 2) @ singular[3:] ** 2
    np.testing.assert_allclose(found["reconstruction_error"], expected, rtol=1e-4)


@pytest.mark.parametrize("method", ["pca", "lfa", "ica"])
@pytest.mark.parametrize("step", [0, 30_000])
def test_a_large_float32_column_does_not_raise_the_limit(method, step):
    def limit(dtype):
        rows = np.c_[gaussian(1000, 7, seed=0), 1.7e9 + step * np.arange(1000)].astype(np.float32)
        shard(f"{dtype}.npy", rows.astype(dtype))
        steps = [{"method": method, "n_components": 3}]
        return run(job(f"{dtype}.npy", dtype, steps=steps, limits=0.99)).record["limits"]

    assert limit("f4") == pytest.approx(limit("f8"), rel=1e-3)


def test_limits_of_too_few_rows_get_a_notice():
    shard("x.npy", gaussian(30, 4, seed=0))
    assert "1 new row in 31" in run(job("x.npy", "out", 2, limits=0.99)).record["notices"][0]


@pytest.mark.parametrize("value", [0.1, 20.7, 273.15])
def test_a_constant_sensor_with_gaps_stays_constant(value):
    rows = np.c_[gaussian(9000, 3, seed=0), np.full(9000, value)]
    rows[::7, -1] = np.nan
    shard("x.npy", rows)
    run(
        job(
            {"path": "x.npy", "missing": "mean"},
            "out",
            steps=[{"method": "pca", "standardize": True}],
        )
    )
    expected = np.linalg.eigvalsh(np.corrcoef(rows[:, :3].T))[::-1]
    np.testing.assert_allclose(load("out").explained_variance_, expected)
