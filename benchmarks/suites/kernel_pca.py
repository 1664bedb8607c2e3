"""Nyström kernel PCA, against the full scatter of version 0.2.0, and scikit-learn in memory."""

from functools import partial
from typing import Any

from benchmarks import peers
from benchmarks.harness import Bench
from benchmarks.inputs import Input, decaying, eigenvalue_error, nystroem_error

K, COLUMNS, LANDMARKS, CHUNK_ROWS = 16, 64, 1024, 20_000
GAMMA = 0.2  # one over the rows' total variance
FULL_SCATTER = "6ef2423"


def main_input(bench: Bench) -> Input:
    return decaying(bench, (bench.scaled(1_000_000, CHUNK_ROWS), COLUMNS), (CHUNK_ROWS, COLUMNS))


def config(data: Input, landmarks: int = LANDMARKS) -> dict[str, Any]:
    step = {"method": "kernel_pca", "n_components": K, "n_landmarks": landmarks, "gamma": GAMMA}
    return {"input": {"path": data.path}, "steps": [step]}


def run(bench: Bench) -> None:
    data = main_input(bench)
    with bench.table(
        f"{data}, {LANDMARKS:,} landmarks, k = {K}",
        data.path,
        measure="eigenvalue error, on its own landmarks",
        judge=partial(nystroem_error, peers.whole(data.path)),
    ) as table:
        ours = table.job("**dimred_dask**", config(data))
        earlier = table.job("version 0.2.0", config(data), commit=FULL_SCATTER)
        name = "scikit-learn `Nystroem` + `PCA`, in RAM"
        peer = table.call(name, peers.nystroem, data.path, K, LANDMARKS, GAMMA)
        table.faster("version 0.2.0", ours, [earlier], at_least=1.7)
        table.faster("scikit-learn", ours, [peer], at_least=3)
        table.target("Eigenvalue error", ours.score, at_most=1e-4)
        table.within_budget(ours)
    with bench.table(f"{data}, 4,096 landmarks, k = {K}, in 2 GB", data.path) as table:
        table.bench.limit *= 3
        larger = config(data, 4096) | {"compute": {"memory": "2GB"}}
        ours = table.job("**dimred_dask**", larger)
        earlier = table.job("version 0.2.0", larger, commit=FULL_SCATTER)
        table.faster("version 0.2.0", ours, [earlier], at_least=5)
        if ours.value and earlier.value:  # both pick the same landmarks
            error = eigenvalue_error(ours.value["eigenvalues"], earlier.value["eigenvalues"])
            table.target("Eigenvalue error against it", error, at_most=1e-4)
        table.target("Peak memory, GB", ours.peak / 1e9, at_most=2)
