"""PCA of data that is wide, or large on both sides."""

from benchmarks import peers
from benchmarks.harness import Bench
from benchmarks.inputs import decaying
from benchmarks.suites.pca import K, config


def run(bench: Bench) -> None:
    side = bench.scale**0.5  # for each of the two
    for rows, columns, chunks in [(4000, 120_000, (500, 10_000)), (50_000, 10_000, (1000, 10_000))]:
        data = decaying(bench, (round(rows * side), round(columns * side)), chunks)
        with data.table(bench, f"{data}, k = {K}") as table:
            ours = table.job("**dimred_dask**", config(data))
            randomized = {"source": data.path, "k": K, "svd_solver": "randomized"}
            dask_ml = table.call(
                "dask-ml, `iterated_power=4`", peers.dask_ml, **randomized, iterated_power=4
            )
            in_ram = table.call("scikit-learn randomized, in RAM", peers.scikit_learn, **randomized)
            table.faster("dask-ml", ours, [dask_ml], at_least=2)
            table.faster("scikit-learn", ours, [in_ram], at_least=1)
            table.target("Eigenvalue error", ours.score, at_most=1e-4)
            table.within_budget(ours)
