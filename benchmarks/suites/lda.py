"""LDA of tall float32 data, with few classes and with thousands, against scikit-learn."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import peers
from benchmarks.harness import Bench
from benchmarks.inputs import decaying_rows

COLUMNS, CHUNK_ROWS, K = 256, 10_000, 9


def labelled(bench: Bench, shape: tuple[int, int], classes: int) -> Path:
    """A Zarr group of rows `x` and labels `y`, beside the float64 shares of the separation."""

    def make(folder: Path) -> None:
        random, values = np.random.default_rng(1), decaying_rows(*shape)
        labels = random.integers(classes, size=len(values))
        values += (random.standard_normal((classes, shape[1]), np.float32) / 50)[labels]
        write_labelled(folder / "data.zarr", values, labels)
        np.save(folder / "shares.npy", _shares(values, labels))

    return bench.cached("labelled-{}x{}-in-{}".format(*shape, classes), make) / "data.zarr"


def write_labelled(path: Path, values: np.ndarray, labels: np.ndarray) -> None:
    import zarr

    group = zarr.open_group(path, mode="w")
    group.create_array("x", data=values, chunks=(CHUNK_ROWS, values.shape[1]))
    group.create_array("y", data=labels, chunks=(10 * CHUNK_ROWS,))


def config(path: Path, method: str, **parameters: Any) -> dict[str, Any]:
    source = {"path": path, "variable": "x", "labels": "y"}
    return {"input": source, "steps": [{"method": method, **parameters}]}


def run(bench: Bench) -> None:
    shape = bench.scaled(1_000_000, CHUNK_ROWS), COLUMNS
    for classes, solvers in ((10, ("eigen", "svd")), (5000, ("eigen",))):
        path = labelled(bench, shape, classes)
        title = "LDA of {:,} × {} float32".format(*shape) + f", {classes:,} classes, k = {K}"
        judge = partial(_error, np.load(path.parent / "shares.npy"))
        with bench.table(title, path, measure="error of the shares", judge=judge) as table:
            ours = table.job("**dimred_dask**", config(path, "lda", n_components=K))
            theirs = [
                table.call(f"scikit-learn `{solver}`, in RAM", scikit_learn, path, solver)
                for solver in solvers  # `lsqr` cannot transform
            ]
            table.faster("scikit-learn's fastest solver", ours, theirs, at_least=3)
            table.target("Error of the shares", ours.score, at_most=1e-4)
            table.within_budget(ours)


def scikit_learn(output: Path, path: Path, solver: str) -> dict[str, Any]:
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    model = LinearDiscriminantAnalysis(solver, n_components=K)
    peers.write(output, model.fit_transform(peers.whole(path / "x"), peers.whole(path / "y")))
    return {"explained_variance_ratio": model.explained_variance_ratio_}


def _error(shares: np.ndarray, model: dict[str, Any]) -> float:
    return float(np.abs(model["explained_variance_ratio"] / shares[:K] - 1).max())


def _shares(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    from scipy.linalg import eigvalsh

    mean, within, between = values.mean(axis=0, dtype=np.float64), 0.0, 0.0
    for rows in np.split(np.argsort(labels), np.cumsum(np.bincount(labels))[:-1]):
        if len(rows):
            own = values[rows] - mean
            apart = own.mean(axis=0)
            own -= apart
            within, between = within + own.T @ own, between + len(rows) * np.outer(apart, apart)
    ratios = eigvalsh(between, within)[::-1]
    return ratios / ratios.sum()
