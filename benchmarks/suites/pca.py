"""PCA of tall float32 data, against out-of-core and in-memory peers."""

from typing import Any

from benchmarks import peers
from benchmarks.harness import Bench
from benchmarks.inputs import Input, decaying
from benchmarks.limit import note_distance

K, COLUMNS, CHUNK_ROWS = 32, 512, 10_000


def main_input(bench: Bench) -> Input:
    return decaying(bench, (bench.scaled(2_000_000, CHUNK_ROWS), COLUMNS), (CHUNK_ROWS, COLUMNS))


def config(data: Input, k: float = K) -> dict[str, Any]:
    return {"input": {"path": data.path}, "steps": [{"method": "pca", "n_components": k}]}


def run(bench: Bench) -> None:
    data = main_input(bench)
    with data.table(bench, f"{data}, k = {K}") as table:
        ours = table.job("**dimred_dask**", config(data))
        kept = table.job(
            "**dimred_dask**, input kept", config(data) | {"compute": {"memory": "20GB"}}
        )
        sampled = table.job("**dimred_dask**, `fit_rows`", config(data) | {"fit_rows": 100_000})
        by_hand = table.call("Dask by hand", peers.dask_by_hand, data.path, K)
        table.call("scanpy `covariance_eigh` on Dask", peers.scanpy_on_dask, data.path, K)
        scikit_learn = table.call("scikit-learn, in RAM", peers.scikit_learn, data.path, K)
        table.call("faiss, in RAM, fitted on a sample", peers.faiss, data.path, K)
        table.faster("Dask by hand", ours, [by_hand], at_least=1.8)
        table.faster("scikit-learn", ours, [scikit_learn], at_least=1.5)
        table.faster("scikit-learn, with the input kept", kept, [scikit_learn], at_least=2)
        table.faster("Dask by hand, with `fit_rows`", sampled, [by_hand], at_least=3.5)
        table.target("Eigenvalue error", ours.score, at_most=1e-4)
        table.within_budget(ours)
        operations = data.shape[0] * COLUMNS * (COLUMNS + 2 * K)
        note_distance(table, ours, data.path, operations, at_most=1.15)
