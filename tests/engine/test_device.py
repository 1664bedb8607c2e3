"""The GPU gives what the CPU gives. The tests that need one skip without CuPy."""

import subprocess
import sys
from importlib.util import find_spec

import dask.array as da
import numpy as np
import pytest
import zarr
from scipy import sparse

from dimred_dask import PCA, InputError, KernelPCA, computing_on, load, open_dataset, run
from dimred_dask.engine.execute import device
from dimred_dask.engine.runtime import using
from dimred_dask.numerics.summaries.moments import moments_of
from tests.oracles import assert_promise, decaying, nystrom_variances, with_spectrum

gpu = pytest.mark.skipif(not find_spec("cupy"), reason="CuPy is not installed")
ROWS = decaying((30_000, 24), dtype=np.float32, offset=300)
OUTPUTS = ["reconstruction", "reconstruction_error", "t2"]


def test_cuda_without_a_gpu_is_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    command = ["reduce", "example:iris", tmp_path / "out.zarr", "--set", "compute.device=cuda"]
    ended = subprocess.run(
        [sys.executable, "-m", "dimred_dask", *command], capture_output=True, text=True
    )
    assert ended.returncode == 2
    assert "compute.device" in ended.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("model", [PCA(2), KernelPCA(2)], ids=repr)
def test_a_snapshot_taken_for_the_gpu_uploads_its_rows(model, monkeypatch):
    uploaded = []
    monkeypatch.setattr(device, "upload", lambda rows: uploaded.append(rows) or rows)
    model.fit(ROWS[:50]).snapshot().project(ROWS[:5])
    assert not uploaded
    with using(device="cuda"):
        model.snapshot().project(ROWS[:5])
    assert len(uploaded) == 1


@gpu
@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
@pytest.mark.parametrize("shape", [(3000, 200), (200, 3000)])
@pytest.mark.parametrize(("dtype", "smallest"), [("f4", 1e-1), ("f4", 1e-4), ("f8", 1e-8)])
def test_pca_keeps_the_promise(solver, shape, dtype, smallest):
    rows = with_spectrum(shape, np.geomspace(1, smallest, 12), dtype=dtype)
    with computing_on("cuda"):
        model = PCA(12, solver=solver)
        scores = model.fit_transform(rows)
    assert model.n_components_ == 12
    assert_promise(model, rows)
    np.testing.assert_allclose(scores, model.transform(rows), atol=1e-6)


@gpu
@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid", "laplacian", "cosine", "linear"])
@pytest.mark.parametrize("rows", [300, 30_000])
def test_kernel_pca_equals_the_cpus(kernel, rows):
    rows, weights = ROWS[:rows].astype(float), np.arange(rows) % 3
    model = KernelPCA(4, kernel=kernel, n_landmarks=300, standardize=True)
    expected = model.fit_transform(rows, sample_weight=weights)
    with computing_on("cuda"):
        found = model.fit_transform(da.from_array(rows, 7000), sample_weight=weights).compute()
    np.testing.assert_allclose(found, expected, atol=1e-7)


@gpu
@pytest.mark.parametrize("landmarks", ["pivoted", "uniform"])
@pytest.mark.parametrize("gamma", [15, 1e-3])
def test_an_ill_conditioned_kernel_keeps_the_promise(landmarks, gamma):
    rows = np.random.default_rng(0).random((40_000, 2), np.float32)
    with computing_on("cuda"):
        model = KernelPCA(4, gamma=gamma, landmarks=landmarks).fit(rows)
    exact = nystrom_variances(rows, model.landmarks_, 4, gamma=gamma)
    np.testing.assert_allclose(model.explained_variance_, exact, rtol=1e-4)


@gpu
@pytest.mark.parametrize("method", ["pca", "kernel_pca"])
def test_a_model_from_either_device_applies_on_the_other(method, tmp_path):
    rows = ROWS.copy()
    rows[5, 3] = np.nan
    zarr.create_array(tmp_path / "x.zarr", data=rows, chunks=(4000, 24))

    def job(name, device, **keys):
        output = {"path": tmp_path / name, "include": OUTPUTS}
        given = {"path": tmp_path / "x.zarr", "missing": "drop"}
        run({"input": given, "output": output, "compute": {"device": device}, **keys})
        return zarr.open_group(tmp_path / name)

    steps = [{"method": method, "n_components": 3}]
    cpu, cuda = (job(name, name, steps=steps) for name in ("cpu", "cuda"))
    crossed = job("a", "cuda", model=tmp_path / "cpu"), job("b", "cpu", model=tmp_path / "cuda")
    for result in (cuda, *crossed):
        for name in ("scores", *OUTPUTS):
            np.testing.assert_allclose(result[name][:], cpu[name][:], rtol=1e-3, atol=1e-4)
    scores = load(tmp_path / "cuda").transform(open_dataset(tmp_path / "x.zarr", missing="drop"))
    np.testing.assert_allclose(scores, cuda["scores"][:], atol=1e-5)


@gpu
def test_blocks_are_multiplied_on_the_gpu_and_give_the_same_bytes_for_any_workers():
    import cupy

    pool, results = cupy.get_default_memory_pool(), set()
    pool.free_all_blocks()
    for workers in (1, 8, 8):
        with computing_on("cuda"), using(workers=workers):
            results.add(KernelPCA(3).fit_transform(ROWS).tobytes())
    assert len(results) == 1
    assert pool.total_bytes() > 2048 * 1024 * 8


@gpu
def test_a_summary_from_a_checkpoint_merges_with_the_gpus():
    first, second = (moments_of(device.upload(part)) for part in np.split(ROWS, 2))
    assert ((first.on_host() + second).products == (first + second).products).all()


@gpu
def test_a_gpu_that_is_too_small_is_refused(monkeypatch):
    monkeypatch.setattr(device, "_USABLE_SHARE", 1e-5)
    with computing_on("cuda"), pytest.raises(InputError, match="on the GPU"):
        KernelPCA(2).fit(ROWS)


@gpu
def test_sparse_data_stays_on_the_cpu_and_says_so():
    rows = sparse.random_array((500, 30), density=0.1, rng=0)
    with computing_on("cuda"), using() as runtime:
        assert_promise(PCA(3).fit(rows), rows)
    assert "runs on the CPU" in runtime.notices[0]
