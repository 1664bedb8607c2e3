"""MDS, Isomap and LLE, against scikit-learn's exact methods and a swiss roll's angle."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import peers
from benchmarks.harness import Bench, Run, Table
from benchmarks.inputs import decaying

NEIGHBOURS, CHUNK_ROWS = 10, 50_000
_JUDGED_ROWS = 2000


def run(bench: Bench) -> None:
    rows = bench.scaled(10_000)
    roll, table = _roll(bench, rows), decaying(bench, (rows, 64), (2000, 64))
    isomap = {"method": "isomap", "n_neighbors": NEIGHBOURS}
    _against_exact(bench, f"Isomap, a swiss roll of {rows:,} rows", roll / "x.zarr", isomap)
    for metric in ("euclidean", "cityblock"):
        step = {"method": "mds", "metric": metric}
        _against_exact(bench, f"MDS, {metric}, {table}", table.path, step)
    with _unrolling(bench, bench.scaled(100_000)) as (found, source):
        ours = _job(found, "**dimred_dask** `lle`", source, {"method": "lle"})
        step = {"method": "lle", "n_neighbors": 14}
        peer = found.call("scikit-learn `LocallyLinearEmbedding`", _scikit_learn, source, step)
        found.faster("scikit-learn", ours, [peer], at_least=2)
        found.target("Rank correlation", ours.score, at_least=0.99)
    with _unrolling(bench, bench.scaled(1_000_000)) as (found, source):
        for method in ("isomap", "lle"):
            ours = _job(found, f"**dimred_dask** `{method}`", source, {"method": method})
            found.target(f"Rank correlation of {method}", ours.score, at_least=0.99)
            found.within_budget(ours)


def _against_exact(bench: Bench, title: str, source: Path, step: dict[str, Any]) -> None:
    with bench.table(title, source) as table:
        ours = _job(table, "**dimred_dask**", source, step)
        peer = table.call("scikit-learn, exact", _scikit_learn, source, step)
        table.faster("scikit-learn", ours, [peer], at_least=5)
        exact = peer.value
        if exact is None and step["method"] == "mds":  # its full eigensolver ran out of time
            exact = bench.call(_scaled_by_arpack, source, step["metric"]).value
        agreement = _agreement(ours.value, exact)
        table.target("Correlation with the exact embedding's distances", agreement, at_least=0.99)
        table.within_budget(ours)


@contextmanager
def _unrolling(bench: Bench, rows: int) -> Iterator[tuple[Table, Path]]:
    from scipy.stats import spearmanr

    folder = _roll(bench, rows)
    source, angle = folder / "x.zarr", np.load(folder / "angle.npy")
    with bench.table(
        f"A swiss roll of {rows:,} rows",
        source,
        measure="rank correlation of the first score with the angle",
        judge=lambda scores: abs(spearmanr(scores[:, 0], angle).statistic),
    ) as table:
        yield table, source


def _job(table: Table, name: str, source: Path, step: dict[str, Any]) -> Run:
    config = {"input": {"path": source}, "steps": [step | {"n_components": 2}]}
    return table.job(name, config, read=lambda result: result["scores"][...])


def _agreement(ours: np.ndarray | None, exact: np.ndarray | None) -> float:
    from scipy.spatial.distance import pdist

    if ours is None or exact is None:
        return np.nan
    return float(np.corrcoef(pdist(ours[:_JUDGED_ROWS]), pdist(exact[:_JUDGED_ROWS]))[0, 1])


def _roll(bench: Bench, rows: int) -> Path:
    return bench.cached(f"roll-and-angle-{rows}", partial(_make_roll, rows))


def _make_roll(rows: int, folder: Path) -> None:
    import zarr
    from sklearn.datasets import make_swiss_roll

    values, angle = make_swiss_roll(rows, random_state=0)
    zarr.create_array(folder / "x.zarr", data=values, chunks=(CHUNK_ROWS, 3))
    np.save(folder / "angle.npy", angle)


def _scikit_learn(output: Path, source: Path, step: dict[str, Any]) -> np.ndarray:
    from sklearn import manifold

    options = dict(step)
    name, more = {
        "mds": ("ClassicalMDS", {}),
        "isomap": ("Isomap", {"n_jobs": -1}),
        "lle": ("LocallyLinearEmbedding", {"n_jobs": -1, "random_state": 0}),
    }[options.pop("method")]
    model = getattr(manifold, name)(n_components=2, **options, **more)
    scores = model.fit_transform(peers.whole(source).astype(np.float64))
    peers.write(output, scores)
    return scores


def _scaled_by_arpack(_: Path, source: Path, metric: str) -> np.ndarray:
    from sklearn.decomposition import KernelPCA
    from sklearn.metrics import pairwise_distances

    kernel = pairwise_distances(peers.whole(source).astype(np.float64), metric=metric) ** 2 / -2
    return KernelPCA(2, kernel="precomputed", copy_X=False, random_state=0).fit_transform(kernel)
