"""FastICA of mixed sources, against scikit-learn with everything in memory."""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import peers
from benchmarks.harness import Bench

K, COLUMNS, CHUNK_ROWS = 16, 64, 20_000


def run(bench: Bench) -> None:
    rows = bench.scaled(1_000_000, CHUNK_ROWS)
    folder = bench.cached(f"mixed-sources-{rows}", partial(_make, rows))
    source, mixing = folder / "x.zarr", np.load(folder / "mixing.npy")
    with bench.table(
        f"{rows:,} × {COLUMNS} float32, k = {K}",
        source,
        measure="cross-talk in the worst source",
        judge=lambda model: _cross_talk(model["components"] @ mixing),
    ) as table:
        step = {"method": "ica", "n_components": K}
        ours = table.job("**dimred_dask**", {"input": {"path": source}, "steps": [step]})
        peer = table.call("scikit-learn `FastICA`, in RAM", _fastica, source)
        table.faster("scikit-learn", ours, [peer], at_least=2)
        table.target("Our cross-talk over its", ours.score / peer.score, at_most=1.1)
        table.within_budget(ours)


def _make(rows: int, folder: Path) -> None:
    import zarr

    rng = np.random.default_rng(0)
    peaked, flat = rng.laplace(0, 0.5**0.5, (rows, K // 2)), rng.uniform(-1, 1, (rows, K // 2))
    mixing = rng.standard_normal((COLUMNS, K), np.float32)
    values = np.c_[peaked, 3**0.5 * flat].astype(np.float32) @ mixing.T
    values += 0.05 * rng.standard_normal(values.shape, np.float32) + 1
    zarr.create_array(folder / "x.zarr", data=values, chunks=(CHUNK_ROWS, COLUMNS))
    np.save(folder / "mixing.npy", mixing)


def _cross_talk(gains: np.ndarray) -> float:
    """The share of a found source's variance that comes from all true sources but one."""
    squares = gains.astype(np.float64) ** 2
    return float((1 - squares.max(axis=1) / squares.sum(axis=1)).max())


def _fastica(output: Path, source: Path) -> peers.Model:
    """With its default whitening. The other, `eigh`, forms a matrix of rows by rows."""
    from sklearn.decomposition import FastICA

    ica = FastICA(K, random_state=0)
    peers.write(output, ica.fit_transform(peers.whole(source)))
    return {"components": ica.components_}
