"""What a pass's graph costs the driver and the scheduler, and how far it scales."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.harness import Bench, Table
from benchmarks.inputs import decaying
from dimred_dask.engine.execute.graph import segments_of

_BLOCKS_A_WORKER, _SLEEP = 64, 0.25
_CORES, _NODE_READS = 32, 1e9


def run(bench: Bench) -> None:
    data = decaying(bench, (48 * 4096, 1024), (4096, 1024))
    with bench.table(f"The fit of PCA to {data}, in 48 blocks, on 4 workers", data.path) as table:
        received = table.call("**dimred_dask**", _bytes_to_the_driver, data.path).value
        table.target("MB to the driver", (received or math.nan) / 1e6, at_most=40)
        rows, summary = 2048, 8 * 2560**2
        roots = len(segments_of(int(1e12 / (4 * 2560 * rows)), rows * summary // 8))
        table.target(
            "GB to the driver for 1 TB × 2,560, counted", roots * summary / 1e9, at_most=3.3
        )

    title = f"{_BLOCKS_A_WORKER} blocks for each worker, which take storage {_SLEEP} s each"
    with bench.table(title, measure="seconds in the pass", judge=lambda v: v["seconds"]) as table:
        runs = {n: table.call(f"{n} workers", _sleep_through, n) for n in (8, 32, 128, 256)}
        for count in (32, 128, 256):
            speed = runs[8].score / runs[count].score
            table.target(f"Share of linear scaling from 8 to {count} workers", speed, at_least=0.85)
        if costs := runs[128].value:
            _estimate(table, "10 TB", 10e12, 100, 20e6, costs["scheduler"], costs["driver"])
            _estimate(table, "1 PB", 1e15, 1000, 20e6, costs["scheduler"], costs["driver"])

    with bench.table("Opening small Parquet files, and a fit of PCA, on 2 workers") as table:
        counts = bench.scaled(2000), bench.scaled(20_000)
        few, many = (
            table.call(f"{count:,} files", _many_files, _parquet_files(bench, count)).value
            for count in counts
        )
        for name in few if few and many else ():
            table.note(f"{name}: {few[name]:.3g} with the few, and {many[name]:.3g} with the many")
            table.target(f"Growth of {name}", many[name] / few[name], at_most=1.2)


@contextmanager
def _counting_bytes() -> Iterator[list[int]]:
    """Of every message that this process receives from Dask."""
    from distributed.comm import tcp

    sizes, plain = [], tcp.from_frames

    def counted(frames: Any, **options: Any) -> Any:
        sizes.append(sum(memoryview(frame).nbytes for frame in frames))
        return plain(frames, **options)

    with patch.object(tcp, "from_frames", counted):
        yield sizes


def _bytes_to_the_driver(_: Path, source: Path) -> int:
    from benchmarks.light_workers import cluster
    from dimred_dask import PCA, open_dataset
    from dimred_dask.engine.runtime import using

    data = open_dataset(source)
    assert len(data.spans) == 48
    with cluster(4, 4) as client, using(client=client), _counting_bytes() as sizes:
        PCA(32).fit(data)
    return sum(sizes)


def _sleep_through(_: Path, workers: int) -> dict[str, float]:
    """The pass's seconds, and the CPU seconds that each leaf costs the scheduler and the driver."""
    from benchmarks.light_workers import Sleepy, cluster
    from dimred_dask.engine.data.dataset import Dataset
    from dimred_dask.engine.runtime import using
    from dimred_dask.methods.solvers.covariance import summed

    data = Dataset(Sleepy(blocks := workers * _BLOCKS_A_WORKER, _SLEEP), block_bytes=1)
    leaves = sum(map(len, segments_of(blocks)))
    with cluster(workers, 2) as client, using(client=client):

        def clocks() -> list[float]:
            return [
                time.monotonic(),
                client.run_on_scheduler(time.process_time),
                time.process_time(),
            ]

        before, moments, after = clocks(), summed(data, "float64"), clocks()
    assert moments.weight == data.shape[0]
    seconds, scheduler, driver = (b - a for a, b in zip(before, after, strict=True))
    return {"seconds": seconds, "scheduler": scheduler / leaves, "driver": driver / leaves}


def _estimate(
    table: Table, name: str, size: float, nodes: int, block: float, scheduler: float, driver: float
) -> None:
    segments = segments_of(round(size / block))
    leaves = sum(map(len, segments))
    table.note(
        f"An estimate for a pass over {name} of 512 features on {nodes:,} nodes of {_CORES} cores: "
        f"{leaves:,} leaves in {len(segments):,} segments. Storage at {_NODE_READS / 1e9:g} GB/s a "
        f"node needs {size / nodes / _NODE_READS:.0f} s, the scheduler {leaves * scheduler:.0f} s "
        f"({scheduler * 1e3:.1f} ms a leaf), and the driver {leaves * driver:.0f} s "
        f"({driver * 1e3:.1f} ms a leaf) and {len(segments) * 8 * 512**2 / 1e9:.1f} GB."
    )


def _parquet_files(bench: Bench, count: int) -> Path:
    def make(folder: Path) -> None:
        import numpy as np
        import pyarrow as pa
        import pyarrow.parquet as pq

        for number in range(count):
            columns = np.random.default_rng(number).standard_normal((16, 1000), "float32")
            pq.write_table(
                pa.table(list(columns), list("abcdefghijklmnop")), folder / f"{number}.pq"
            )

    return bench.cached(f"parquet-files-{count}", make)


def _many_files(_: Path, folder: Path) -> dict[str, float]:
    from benchmarks.light_workers import cluster
    from dimred_dask import PCA, open_dataset
    from dimred_dask.engine.execute.shipping import Shipment
    from dimred_dask.engine.runtime import using

    model, files, sent, plain = PCA(4), len(list(folder.iterdir())), [], Shipment.pack

    def pack(*arguments: Any) -> bytes:
        sent.append(len(packed := plain(*arguments)))
        return packed

    with cluster(2, 2) as client, using(client=client):
        started = time.process_time()
        data = open_dataset(folder)
        opened = time.process_time()
        with patch.object(Shipment, "pack", pack):
            model.fit(data)
        fitted = time.process_time()
    return {
        "the driver's ms to open a file": 1e3 * (opened - started) / files,
        "the driver's ms for a file in the fit": 1e3 * (fitted - opened) / files,
        "the tasks' bytes for a file that they read": sum(sent) / files,
    }
