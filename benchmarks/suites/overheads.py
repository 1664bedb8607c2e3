"""What checkpoints cost, and what 100,000 input chunks do to planning."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Bench
from benchmarks.inputs import Input
from benchmarks.suites import kernel_pca, pca

_CHUNK = (64, 16)


def run(bench: Bench) -> None:
    with bench.table("Checkpoints", measure="% of the job in saving", judge=float) as table:
        for name, suite in ("PCA", pca), ("kernel PCA", kernel_pca):
            data = suite.main_input(bench)
            job = table.call(f"{name} of {data}", _percent_in_saving, suite.config(data))
            table.target(f"Checkpoints of {name}, %", job.score, at_most=3)

    count = bench.scaled(100_000)
    folder = bench.cached(f"chunks-{count}", partial(_make, count))
    data = Input(folder, (count * _CHUNK[0], _CHUNK[1]))
    with bench.table(f"{data} in {count:,} chunks", data.path) as table:
        plan = table.job("`dimred plan`", pca.config(data, 4), verb="plan")
        table.job("`dimred run`", pca.config(data, 4))
        table.job("on a local cluster", pca.config(data, 4) | {"compute": {"cluster": "local"}})
        table.target("Seconds to plan", np.nan if plan.trouble else plan.seconds, at_most=5)


def _percent_in_saving(output: Path, config: dict[str, Any]) -> float:
    from dimred_dask import run
    from dimred_dask.store.checkpoints import Checkpoints

    save, seconds = Checkpoints.save, []

    def timed(*arguments: Any) -> None:
        started = time.perf_counter()
        save(*arguments)
        seconds.append(time.perf_counter() - started)

    Checkpoints.save = timed
    started = time.perf_counter()
    run(config | {"output": {"path": output}})
    return 100 * sum(seconds) / (time.perf_counter() - started)


def _make(count: int, folder: Path) -> None:
    """A thousand different chunks, over and over."""
    import zarr

    path, rows = folder / "x.zarr", _CHUNK[0]
    array = zarr.create_array(path, shape=(count * rows, _CHUNK[1]), chunks=_CHUNK, dtype="float32")
    head = min(count, 1000) * rows
    array[:head] = np.random.default_rng(0).standard_normal((head, _CHUNK[1]))
    for index in range(1000, count):
        (path / f"c/{index}").mkdir()
        (path / f"c/{index}/0").write_bytes((path / f"c/{index % 1000}/0").read_bytes())
