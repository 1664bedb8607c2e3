"""Sparse PCA of data with planted sparse loadings, against scikit-learn on the same objective."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import peers
from benchmarks.harness import Bench

COLUMNS, K, SUPPORT = 256, 16, 24


def run(bench: Bench) -> None:
    rows = bench.scaled(100_000, 1000)
    path = bench.cached(f"planted-{rows}x{COLUMNS}", partial(_make, rows)) / "x.zarr"
    alpha, title = rows**0.5 / 10, f"Sparse PCA of {rows:,} × {COLUMNS} float32, k = {K}"
    with bench.table(title, path, measure="objective", judge=lambda value: value[0]) as table:
        steps = [{"method": "sparse_pca", "n_components": K, "alpha": alpha}]
        ours = table.job("**dimred_dask**", {"input": {"path": path}, "steps": steps}, _read)
        theirs = [
            table.call(f"scikit-learn `{method}`, in RAM", scikit_learn, path, alpha, method)
            for method in ("lars", "cd")
        ]
        table.faster("scikit-learn's faster method", ours, theirs, at_least=10)
        lowest = np.fmin.reduce([one.score for one in theirs])
        table.target("Objective over scikit-learn's", ours.score / lowest, at_most=1.001)
        zeros = [f"{one.value[1]:.1%}" for one in (ours, *theirs) if one.value]
        table.note(f"Loadings that are zero: {', '.join(zeros)}")
        table.within_budget(ours)


def scikit_learn(output: Path, path: Path, alpha: float, method: str) -> tuple[float, float]:
    from sklearn.decomposition import SparsePCA

    model = SparsePCA(K, alpha=alpha, method=method, random_state=0)
    peers.write(output, model.fit_transform(peers.whole(path)))
    return float(model.error_[-1]), float((model.components_ == 0).mean())


def _read(result: Any) -> tuple[float, float]:
    step = result["model/0"]
    return step.attrs["fitted"]["objective"], float((step["components"][...] == 0).mean())


def _make(rows: int, folder: Path) -> None:
    import zarr

    random, loadings = np.random.default_rng(0), np.zeros((K, COLUMNS), np.float32)
    for number, loading in enumerate(loadings):
        support = random.choice(COLUMNS, SUPPORT, replace=False)
        loading[support] = random.standard_normal(SUPPORT) * 2 / (1 + number) ** 0.5
    values = random.standard_normal((rows, K), np.float32) @ loadings
    values += random.standard_normal(values.shape, np.float32)
    zarr.create_array(folder / "x.zarr", data=values, chunks=(10_000, COLUMNS))
