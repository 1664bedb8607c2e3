"""Worker processes against threads."""

from typing import Any

from benchmarks.harness import Bench, Table
from benchmarks.light_workers import cluster
from benchmarks.suites import kernel_pca, pca


def run(bench: Bench) -> None:
    for name, suite in ("PCA", pca), ("Kernel PCA", kernel_pca):
        data = suite.main_input(bench)
        title = f"{name} of {data}"
        with bench.table(title, data.path, measure="seconds in passes", judge=float) as table:
            _scaling(table, suite.config(data))


def _scaling(table: Table, config: dict[str, Any]) -> None:
    def passes(name: str, **compute: Any) -> float:
        return table.job(name, config | {"compute": compute}, read=_seconds_in_passes).score

    def on_running_workers(name: str, workers: int) -> float:
        with cluster(workers, workers) as client:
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
