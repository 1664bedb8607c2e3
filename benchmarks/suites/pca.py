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
        out_of_core = [
            table.call("Dask by hand", peers.dask_by_hand, data.path, K),
            table.call("scanpy `covariance_eigh` on Dask", peers.scanpy_on_dask, data.path, K),
            table.call("dask-ml `full`", peers.dask_ml, data.path, K, svd_solver="full"),
        ]
        scikit_learn = table.call("scikit-learn, in RAM", peers.scikit_learn, data.path, K)
        faiss = table.call("faiss, in RAM, fitted on a sample", peers.faiss, data.path, K)
        table.faster("the fastest out-of-core peer", ours, out_of_core, at_least=2.5)
        table.faster("scikit-learn", ours, [scikit_learn], at_least=2)
        table.faster("faiss", ours, [faiss], at_least=2)
        table.target("Eigenvalue error", ours.score, at_most=1e-4)
        table.within_budget(ours)
        note_distance(table, ours, data.path, data.shape[0] * COLUMNS * (COLUMNS + 2 * K))
