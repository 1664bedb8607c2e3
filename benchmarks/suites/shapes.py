"""PCA of data that is wide, or large on both sides."""

from functools import partial

from benchmarks import peers
from benchmarks.harness import Bench
from benchmarks.inputs import decaying
from benchmarks.suites.pca import K, config

CASES = [
    ((250_000, 4096), (2000, 4096), 2.5),
    ((4000, 120_000), (500, 10_000), 2),
    ((50_000, 10_000), (1000, 10_000), 2),
]
"""Shapes, chunks, and the targets against scikit-learn."""
ACCURATE = {"n_oversamples": 64, "iterated_power": 4, "power_iteration_normalizer": "LU"}
"""With its defaults, scikit-learn's eigenvalues are 20 times further off than our promise."""


def run(bench: Bench) -> None:
    side = bench.scale**0.5  # for each of the two
    for (rows, columns), chunks, target in CASES:
        data = decaying(bench, (round(rows * side), round(columns * side)), chunks)
        with data.table(bench, f"{data}, k = {K}") as table:
            ours = table.job("**dimred_dask**", config(data))
            if rows > 16 * columns:
                by_hand = table.call("Dask by hand", peers.dask_by_hand, data.path, K)
                table.faster("Dask by hand", ours, [by_hand], at_least=3)
            randomized = partial(peers.scikit_learn, source=data.path, k=K, svd_solver="randomized")
            in_ram = table.call("scikit-learn randomized, in RAM", randomized, **ACCURATE)
            table.call("the same with its defaults", randomized)
            table.faster("scikit-learn", ours, [in_ram], at_least=target)
            table.target("Eigenvalue error", ours.score, at_most=1e-4)
            table.within_budget(ours)
