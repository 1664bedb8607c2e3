"""Kernel PCA's default landmarks and uniform ones, against the exact answer."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Bench
from benchmarks.inputs import eigenvalue_error, fashion_mnist

K, SEEDS = 8, 7
Case = tuple[np.ndarray, float]
"""Rows, and the gamma of an RBF kernel."""


def fashion(rows: int) -> Case:
    values = fashion_mnist()[0][:rows] / 255
    return values, 1 / values.var(axis=0).sum()


def swiss_roll(rows: int) -> Case:
    from sklearn.datasets import make_swiss_roll

    values = make_swiss_roll(rows, noise=0.05, random_state=0)[0]
    return values, 1 / values.var(axis=0).sum()


def rare_clusters(rows: int) -> Case:
    """Three large clusters, and ten far ones of half a percent each."""
    rng = np.random.default_rng(0)
    cluster = rng.choice(13, rows, p=[0.95 / 3] * 3 + [0.005] * 10)
    values = rng.normal(0, 5, (13, 10))[cluster] + rng.normal(0, 0.3, (rows, 10))
    return values, 0.02


def run(bench: Bench) -> None:
    _judge_the_default(bench)
    rows = max(1000, bench.scaled(8000))
    for case in (fashion, swiss_roll, rare_clusters):
        folder = bench.cached(f"{case.__name__}-{rows}", partial(_make, case, rows))
        for landmarks in (128, 512):
            with bench.table(
                f"{case.__name__.replace('_', ' ')}, {rows:,} rows, {landmarks} landmarks, k = {K}",
                measure=f"eigenvalue error, median of {SEEDS} seeds",
                judge=np.median,
            ) as table:
                ours = table.call("**dimred_dask**", _errors, _ours, folder, landmarks)
                peer = table.call("scikit-learn `Nystroem`", _errors, _uniform, folder, landmarks)
                worst = np.max(peer.value) if peer.value else np.nan
                table.target("Our error over that of its worst seed", ours.score / worst, at_most=1)
                if case is not fashion and landmarks == 128:
                    table.target("Times closer", peer.score / ours.score, at_least=10)


def _judge_the_default(bench: Bench) -> None:
    rows = max(1000, bench.scaled(12_000))
    folder = bench.cached(f"fashion-{rows}-k16", partial(_make, fashion, rows, count=16))
    title = f"fashion, {rows:,} rows, k = 16"
    with bench.table(title, measure="eigenvalue error", judge=lambda found: found[0]) as table:
        ours = table.call("**dimred_dask**, `auto`", _default_error, folder, "auto")
        table.call("1,024 landmarks", _default_error, folder, 1024)
        if ours.value:
            table.note("`auto` took {:,} landmarks, and estimated {:.2g}".format(*ours.value[1:]))
        table.target("Eigenvalue error", ours.score, at_most=0.01)


def _default_error(_: Path, folder: Path, landmarks: int | str) -> tuple[float, int, float]:
    from dimred_dask import KernelPCA

    case = np.load(folder / "case.npz")
    model = KernelPCA(16, n_landmarks=landmarks).fit(case["values"])
    error = eigenvalue_error(model.explained_variance_, case["variances"])
    return error, len(model.landmarks_), model.eigenvalue_error_


def _make(case: Callable[[int], Case], rows: int, folder: Path, count: int = K) -> None:
    from sklearn.decomposition import KernelPCA

    values, gamma = case(rows)
    exact = KernelPCA(count, kernel="rbf", gamma=gamma, eigen_solver="arpack", random_state=0)
    variances = exact.fit(values).eigenvalues_ / (rows - 1)
    np.savez(folder / "case.npz", values=values, gamma=gamma, variances=variances)


def _errors(_: Path, fit: Callable[..., np.ndarray], folder: Path, landmarks: int) -> list[float]:
    case = dict(np.load(folder / "case.npz"))
    fits = (fit(case["values"], float(case["gamma"]), landmarks, seed) for seed in range(SEEDS))
    return [eigenvalue_error(found, case["variances"]) for found in fits]


def _ours(values: np.ndarray, gamma: float, landmarks: int, seed: int) -> np.ndarray:
    from dimred_dask import KernelPCA

    model = KernelPCA(K, gamma=gamma, n_landmarks=landmarks, random_state=seed)
    return model.fit(values).explained_variance_


def _uniform(values: np.ndarray, gamma: float, landmarks: int, seed: int) -> np.ndarray:
    from sklearn.decomposition import PCA
    from sklearn.kernel_approximation import Nystroem

    features = Nystroem(gamma=gamma, n_components=landmarks, random_state=seed)
    return PCA(K).fit(features.fit_transform(values)).explained_variance_
