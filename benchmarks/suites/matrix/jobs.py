"""Whole processes: jobs on threads and on a local cluster, and the commands that follow a job."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks import peers
from benchmarks.harness import Bench, Run, completed
from benchmarks.suites.matrix.draws import Draw
from benchmarks.suites.matrix.methods import K, for_peers, parameters, peer, peer_names
from benchmarks.suites.matrix.ranking import Case


def config(method: str, draw: Draw, path: Path, cluster: str = "threads") -> dict[str, Any]:
    labels = {"labels": "y"} if method.endswith("lda") else {}
    return {
        "input": {"path": str(path), "variable": "x", **labels},
        "steps": [{"method": method, **parameters(method, draw)}],
        "compute": {"cluster": cluster},
    }


def planned_peak(bench: Bench, job: dict[str, Any]) -> float:
    from dimred_dask import InputError
    from dimred_dask.pipeline.planning.plan import plan_job

    try:
        return plan_job(completed(job, bench.data / "planned.zarr"))["peak_memory_bytes"]
    except InputError:  # the run says why
        return np.nan


def job(
    bench: Bench, method: str, draw: Draw, cluster: str = "threads", allowed: float = 0
) -> Case:
    path = draw.stored(bench)
    bench, ours = replace(bench, inputs=[path]), config(method, draw, path, cluster)
    if cluster == "local":
        theirs = {"Dask by hand, on a cluster": bench.call(_on_a_cluster, path / "x")}
    else:
        theirs = {
            f"{name}, in RAM": bench.call(_in_ram, path, method, draw, name)
            for name in peer_names(method, draw)
        }
        # Its product of all columns by all is far behind once they are many.
        if method == "pca" and draw.features <= 1024:
            theirs["Dask by hand"] = bench.call(peers.dask_by_hand, path / "x", K)
    what = f"{method} job, {'CLI' if cluster == 'threads' else 'local cluster'}"
    case = Case(
        what,
        draw.layout,
        bench.job(ours),
        theirs,
        draw.is_large,
        allowed,
        planned_peak(bench, ours),
    )
    if method != "pca":
        return case
    return case.judged(np.load(path.parent / "variances.npy"), lambda m: m["explained_variance"])


def commands(bench: Bench, draw: Draw) -> Iterator[Case]:
    """What is done with a result, each beside the few lines that one would write instead."""
    import joblib

    from dimred_dask import run

    source = draw.stored(bench)
    with TemporaryDirectory(dir=bench.data) as name:
        folder, bench = Path(name), replace(bench, inputs=[source, Path(name)])
        result, pickle, inputs = folder / "model.zarr", folder / "pickle", folder / "inputs"
        run(completed(config("pca", draw, source), result))
        joblib.dump(peer("pca", draw, "").fit(for_peers(peers.whole(source / "x"))), pickle)
        shutil.copytree(source / "x", inputs / "a.zarr")
        nightly = {"input": {"path": f"{inputs}/*.zarr"}, "model": result}
        nightly = completed(nightly | {"output": {"if_exists": "append"}}, folder / "scores.zarr")
        run(nightly)
        shutil.copytree(source / "x", inputs / "b.zarr")
        (folder / "job.yaml").write_text(json.dumps(nightly, default=str))
        other = run(
            completed(
                config("pca", draw, source) | {"input": {"path": inputs / "b.zarr"}},
                folder / "other.zarr",
            )
        ).path

        def case(verb: str, words: list[Any], name: str, *instead: Any) -> Case:
            theirs = {name: bench.call(*instead)} if instead else {}
            ours = _dimred(replace(bench, repeats=1) if verb == "append" else bench, words)
            return Case(f"pca {verb}, CLI", draw.layout, ours, theirs)

        yield case(
            "append",
            ["run", folder / "job.yaml"],
            "a pickled scikit-learn model",
            _score,
            pickle,
            source / "x",
        )
        yield case("merge", ["merge", result, other, "-o", "{}/merged.zarr"], "")
        yield case(
            "export",
            ["export", result, "{}/scores.parquet"],
            "Zarr and Arrow by hand",
            _export,
            result,
        )
        yield case(
            "report",
            ["report", result, "-o", "{}/report.html"],
            "the same plots in Matplotlib",
            _plot,
            result,
        )


def _dimred(bench: Bench, words: list[Any]) -> Run:
    """`{}` stands for a fresh folder."""
    return bench.best(
        lambda folder: ["-m", "dimred_dask", *(str(word).format(folder) for word in words)],
        lambda _: None,
    )


def _in_ram(output: Path, path: Path, method: str, draw: Draw, name: str) -> peers.Model:
    model, labels = peer(method, draw, name), None
    if method.endswith("lda"):
        labels = peers.whole(path / "y")
    peers.write(output, model.fit_transform(for_peers(peers.whole(path / "x")), labels))
    return {"explained_variance": getattr(model, "explained_variance_", None)}


def _on_a_cluster(output: Path, source: Path) -> peers.Model:
    from distributed import Client

    with Client(threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        return peers.dask_by_hand(output, source, K)


def _score(output: Path, pickle: Path, source: Path) -> None:
    import joblib

    peers.write(output, joblib.load(pickle).transform(for_peers(peers.whole(source))))


def _export(output: Path, result: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    scores = peers.whole(result / "scores")
    lists = pa.FixedSizeListArray.from_arrays(scores.ravel(), scores.shape[1])
    pyarrow.parquet.write_table(pa.table({"ids": np.arange(len(scores)), "scores": lists}), output)


def _plot(output: Path, result: Path) -> None:
    """The page's 13 plots: four pairs of scores, T², two of the variance, and six of loadings."""
    from matplotlib.figure import Figure

    scores, figure = peers.whole(result / "scores"), Figure((16, 12), layout="constrained")
    variances, axes = peers.whole(result / "model/0/explained_variance"), figure.subplots(4, 4).flat
    for x, y in ((0, 1), (0, 2), (1, 2), (2, 3)):
        next(axes).plot(scores[:, x], scores[:, y], ",")  # the quickest way to draw every row
    next(axes).plot(scores**2 @ (1 / variances), ",")
    for heights in (variances, variances.cumsum(), *peers.whole(result / "model/0/components")[:6]):
        next(axes).plot(heights)
    figure.savefig(output, format="png")
