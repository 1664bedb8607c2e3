"""Nyström kernel PCA, against scikit-learn with everything in memory."""

from functools import partial
from typing import Any

from benchmarks import peers
from benchmarks.harness import Bench
from benchmarks.inputs import Input, decaying, nystroem_error
from benchmarks.limit import note_distance

K, COLUMNS, LANDMARKS, CHUNK_ROWS = 16, 64, 1024, 20_000
GAMMA = 0.2  # one over the rows' total variance


def main_input(bench: Bench) -> Input:
    return decaying(bench, (bench.scaled(1_000_000, CHUNK_ROWS), COLUMNS), (CHUNK_ROWS, COLUMNS))


def config(data: Input) -> dict[str, Any]:
    step = {"method": "kernel_pca", "n_components": K, "n_landmarks": LANDMARKS, "gamma": GAMMA}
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
        peer = table.call(
            "scikit-learn `Nystroem` + `PCA`, in RAM",
            peers.nystroem,
            data.path,
            K,
            LANDMARKS,
            GAMMA,
        )
        table.faster("scikit-learn", ours, [peer], at_least=3)
        table.target("Eigenvalue error", ours.score, at_most=1e-4)
        table.within_budget(ours)
        # The kernel in each pass, its scatter, and the projection. The exponentials are left out.
        operations = data.shape[0] * LANDMARKS * (4 * COLUMNS + LANDMARKS + 2 * K)
        note_distance(table, ours, data.path, operations)
