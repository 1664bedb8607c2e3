"""The two main jobs on a GPU, against our CPU path, plain PyTorch, and reading alone."""

import math
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Bench, Run

CUDA = {"device": "cuda", "memory": "64GB"}
LANDMARKS, GAMMA = 8192, 0.18


def run(bench: Bench) -> None:
    if not find_spec("cupy"):
        print("\nThis suite needs a GPU and the extra `gpu`.")
        return
    import cupy

    print(f"\nOn {cupy.cuda.runtime.getDeviceProperties(0)['name'].decode()}.")
    linear(bench)
    kernel(bench)


def kernel(bench: Bench) -> None:
    rows = bench.scaled(10_000_000, 1_000_000)
    whole, tenth = (stored(bench, (count, 128), 100_000) for count in (rows, rows // 10))
    steps = [{"method": "kernel_pca", "n_components": 16, "n_landmarks": LANDMARKS, "gamma": GAMMA}]
    title = f"Kernel PCA, {rows:,} × 128 float32, {LANDMARKS:,} landmarks, k = 16"
    with bench.table(title, whole, measure="first eigenvalue", judge=first_eigenvalue) as table:
        ours = table.job("**dimred_dask, GPU**", job(whole, steps, CUDA), read=timed)
        torch = table.call("PyTorch, chunked, float32", plain_torch, whole, True)
        table.call("the same, whitened only at the end (unsafe)", plain_torch, whole, False)
        config = job(tenth, steps, CUDA | {"device": "cpu"})
        cpu = table.job("dimred_dask, CPU, a tenth of the rows", config, read=timed)
        table.faster("PyTorch", ours, [torch], at_least=5)
        # Only the passes grow with the rows; choosing landmarks and solving do not.
        in_passes = sum(one["seconds"] for one in cpu.value["passes"]) if cpu.value else math.nan
        all_rows = Run(seconds=cpu.seconds + 9 * in_passes)
        table.note(f"CPU for all rows, with its passes taken ten times: {all_rows.seconds:.0f} s")
        table.faster("our CPU path", ours, [all_rows], at_least=10)
        table.note(profile(ours))


def linear(bench: Bench) -> None:
    rows = bench.scaled(1_000_000, 4000)
    source, steps = stored(bench, (rows, 4096), 4000), [{"method": "pca", "n_components": 32}]
    title = f"PCA, {rows:,} × 4,096 float32, k = 32"
    with bench.table(title, source, measure="first eigenvalue", judge=first_eigenvalue) as table:
        ours = table.job("**dimred_dask, GPU**", job(source, steps, CUDA), read=timed)
        table.job("dimred_dask, CPU", job(source, steps, CUDA | {"device": "cpu"}), read=timed)
        reading = table.call("reading twice, with our reader on all cores", read_twice, source)
        table.target("Times as long as reading", ours.seconds / reading.seconds, at_most=1.3)
        table.note(profile(ours))


def stored(bench: Bench, shape: tuple[int, int], chunk_rows: int) -> Path:
    """Independent columns whose i-th variance is 1/i, made a chunk at a time."""

    def make(folder: Path) -> None:
        import zarr

        array = zarr.create_array(
            folder / "x.zarr", shape=shape, chunks=(chunk_rows, shape[1]), dtype="f4"
        )
        deviations = np.arange(1, shape[1] + 1, dtype=np.float32) ** -0.5

        def fill(start: int) -> None:
            values = np.random.default_rng(start).standard_normal(array.chunks, np.float32)
            array[start : start + chunk_rows] = (values + 1) * deviations

        with ThreadPoolExecutor() as pool:
            list(pool.map(fill, range(0, shape[0], chunk_rows)))

    return bench.cached("independent-{}x{}".format(*shape), make) / "x.zarr"


def job(source: Path, steps: list[dict[str, Any]], compute: dict[str, str]) -> dict[str, Any]:
    return {"input": {"path": source}, "steps": steps, "compute": compute}


def timed(result: Any) -> dict[str, Any]:
    variances = result["model/0/explained_variance"][:]
    return {"explained_variance": variances, "passes": result.attrs["dimred"]["passes"]}


def first_eigenvalue(value: dict[str, Any] | None) -> float:
    return value["explained_variance"][0] if value else math.nan


def profile(ours: Run) -> str:
    passes = ours.value["passes"] if ours.value else []
    parts = [f"{one['title']} {one['seconds']:.1f} s" for one in passes]
    rest = ours.seconds - sum(one["seconds"] for one in passes)
    return f"Our time: {', '.join(parts)}; start-up and solve {rest:.1f} s"


def read_twice(output: Path, source: Path) -> None:
    from dimred_dask import open_dataset
    from dimred_dask.engine.resources import usable_cores

    data = open_dataset(source)
    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(lambda span: data.matrix.read(span).shape, 2 * data.spans))


def plain_torch(output: Path, source: Path, whiten_first: bool) -> dict[str, Any]:
    import torch
    import zarr

    x = zarr.open_array(source, mode="r")
    starts = range(0, x.shape[0], x.chunks[0])

    def chunk(start: int) -> Any:
        return torch.from_numpy(x[start : start + x.chunks[0]]).cuda()

    def kernel_of(rows: Any) -> Any:
        return torch.exp(-GAMMA * torch.cdist(rows, landmarks.to(rows.dtype)) ** 2)

    landmarks = chunk(0)[:LANDMARKS]
    spectrum, vectors = torch.linalg.eigh(kernel_of(landmarks.double()))
    whitener = vectors / spectrum.clamp(min=1e-12).sqrt()
    total, products = 0, 0
    for start in starts:
        features = kernel_of(chunk(start))
        features = features @ whitener.float() if whiten_first else features
        total, products = (
            total + features.sum(0).double(),
            products + (features.T @ features).double(),
        )
    if not whiten_first:
        total, products = total @ whitener, whitener.T @ products @ whitener
    mean = total / x.shape[0]
    spectrum, vectors = torch.linalg.eigh(products - torch.outer(total, mean))
    axes = vectors[:, -16:].flip(1)
    coefficients, offsets = (whitener @ axes).float(), (mean @ axes).float()
    scores = zarr.create_array(output, shape=(x.shape[0], 16), chunks=(x.chunks[0], 16), dtype="f4")
    for start in starts:
        found = kernel_of(chunk(start)) @ coefficients - offsets
        scores[start : start + x.chunks[0]] = found.cpu().numpy()
    return {"explained_variance": spectrum[-16:].flip(0).cpu().numpy() / (x.shape[0] - 1)}
