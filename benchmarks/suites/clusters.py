"""Worker processes against threads, and what a task costs the process that drives them."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.harness import BUDGET, Bench, Table
from benchmarks.suites import kernel_pca, pca
from dimred_dask.engine.cluster.connecting import connect

_BYTES, _NODES, _CORES, _NODE_READS = 10e12, 100, 32, 1e9
_BLOCKS_IN_A_TASK = 16


def run(bench: Bench) -> None:
    for name, suite in ("PCA", pca), ("Kernel PCA", kernel_pca):
        data = suite.main_input(bench)
        title = f"{name} of {data}"
        with bench.table(title, data.path, measure="seconds in passes", judge=float) as table:
            _scaling(table, suite.config(data))

    data = pca.main_input(bench)
    with bench.table(f"The fit of PCA to {data}, on two workers", data.path) as table:
        if costs := table.call("**dimred_dask**", _costs, data.path).value:
            _estimate(table, **costs)


def _scaling(table: Table, config: dict[str, Any]) -> None:
    def passes(name: str, **compute: Any) -> float:
        return table.job(name, config | {"compute": compute}, read=_seconds_in_passes).score

    def on_running_workers(name: str, workers: int) -> float:
        with connect("local", workers, BUDGET) as client:
            client.run(_import_all)
            return passes(name, cluster=client.scheduler.address)

    threads = passes("2 threads", workers=2)
    passes("2 worker processes, started by the job", workers=2, cluster="local")
    one = on_running_workers("1 worker process, already running", 1)
    two = on_running_workers("2 worker processes, already running", 2)
    table.target("Two workers' speed over one's", one / two, at_least=1.7)
    table.target("Two workers' speed over two threads'", threads / two, at_least=0.85)
    table.note("The memory of workers that were already running is not in the table.")


def _seconds_in_passes(result: Any) -> float:
    return sum(each["seconds"] for each in result.attrs["dimred"]["passes"])


def _import_all() -> None:
    import dimred_dask.models
    import dimred_dask.pipeline  # noqa: F401


def _costs(_: Path, source: Path) -> dict[str, float]:
    """Of a second fit's pass, when all is imported. This process is scheduler and driver."""
    import psutil

    from dimred_dask import PCA, open_dataset
    from dimred_dask.engine.runtime import using

    data, readings = open_dataset(source), []

    def read_counters() -> None:
        workers = sum(client.run(time.process_time).values())
        sent = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        readings.append([client.cluster.scheduler.n_tasks, sent, time.process_time(), workers])

    @contextmanager
    def around_a_pass(title: str, rows: int) -> Iterator[Callable[[int], None]]:
        read_counters()
        yield lambda done: None
        read_counters()

    with connect("local", 2, BUDGET) as client, using(client=client, progress=around_a_pass):
        for _attempt in range(2):
            PCA(pca.K).fit(data)
    tasks, sent, driver, workers = (b - a for a, b in zip(*readings[-2:], strict=True))
    tasks -= 1  # the one that brings the constants
    blocks = len(data.spans)
    return {
        "task_bytes": sent / tasks,
        "task_seconds": driver / tasks,
        "block_bytes": data.shape[0] * data.shape[1] * data.dtype.itemsize / blocks,
        "block_seconds": workers / blocks,
    }


def _estimate(
    table: Table, task_bytes: float, task_seconds: float, block_bytes: float, block_seconds: float
) -> None:
    table.note(
        f"Each task sends {task_bytes / 1e6:.2f} MB and takes {task_seconds * 1e3:.1f} ms of the "
        f"scheduler and the driver together. A block of {block_bytes / 1e6:.1f} MB takes a worker "
        f"{block_seconds * 1e3:.0f} ms."
    )
    blocks = _BYTES / block_bytes
    tasks = blocks / _BLOCKS_IN_A_TASK
    table.note(
        f"An estimate, not a measurement, for the fit of {_BYTES / 1e12:g} TB on {_NODES} nodes of "
        f"{_CORES} cores, in {tasks:,.0f} tasks: the workers need "
        f"{blocks * block_seconds / (_NODES * _CORES):.0f} s, storage at "
        f"{_NODE_READS / 1e9:g} GB/s a node needs {_BYTES / (_NODES * _NODE_READS):.0f} s, and the "
        f"driver needs {tasks * task_seconds:.0f} s to take in {tasks * task_bytes / 1e9:.0f} GB. "
        "They overlap, so the longest counts."
    )
