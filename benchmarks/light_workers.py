"""A scheduler, or many one-thread workers in one process: `python -m benchmarks.light_workers`.

They stand in for a large cluster while their tasks only sleep.
"""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dask
import numpy as np
from distributed import Client, Scheduler, Worker

from dimred_dask.engine.cluster.connecting import WORKER_ENVIRONMENT
from dimred_dask.engine.data.matrix import ALL, Matrix, regular_edges

_LOOPBACK = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
_QUIET = {
    # Each worker would list every socket of the process that they share, twice a second.
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.admin.tick.interval": "1s",
    "distributed.worker.profile.enabled": False,
}


class Sleepy(Matrix):
    """Blocks of a few rows, each of which storage takes `seconds` to deliver."""

    def __init__(self, blocks: int, seconds: float) -> None:
        self.shape, self.dtype, self.seconds = (4 * blocks, 8), np.dtype("float32"), seconds
        self.row_edges = regular_edges(4 * blocks, 4)

    def read(self, rows: slice, columns: slice = ALL) -> np.ndarray:
        time.sleep(self.seconds)
        return np.ones((4, 8), "float32")


@contextmanager
def cluster(workers: int, processes: int) -> Iterator[Client]:
    """The scheduler has a process of its own, so that this one is the driver alone."""
    with ExitStack() as stack:
        file = str(Path(stack.enter_context(tempfile.TemporaryDirectory())) / "scheduler.json")
        for count in (0, *[workers // processes] * processes):
            command = [sys.executable, "-m", __spec__.name, file, str(count)]
            process = stack.enter_context(
                subprocess.Popen(
                    command, stderr=subprocess.DEVNULL, env=os.environ | WORKER_ENVIRONMENT
                )
            )
            stack.callback(process.kill)
        client = Client(scheduler_file=file, set_as_default=False)
        stack.callback(client.close)
        client.wait_for_workers(workers)
        client.run(_import_all)
        yield client


def _import_all() -> None:
    pass


async def _serve(file: str, count: int) -> None:
    options: dict[str, Any] = {"scheduler_file": file, **_LOOPBACK}
    async with AsyncExitStack() as stack:
        workers = [Worker(nthreads=1, memory_limit=0, **options) for _ in range(count)]
        for server in workers or [Scheduler(port=0, **options)]:
            await stack.enter_async_context(server)
        await asyncio.Event().wait()


if __name__ == "__main__":
    with dask.config.set(_QUIET):
        asyncio.run(_serve(sys.argv[1], int(sys.argv[2])))
