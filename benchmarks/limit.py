"""The least time that a job could take here: decoding its input twice, and its arithmetic."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Run, Table
from benchmarks.peers import one_blas_thread
from dimred_dask.engine.resources import usable_cores
from dimred_dask.numerics.summaries.products import gram


def note_distance(table: Table, ours: Run, source: Path, operations: float, at_most: float) -> None:
    """`source` is a zstd Zarr array, and `operations` are those of float32 matrix products."""
    probe = table.bench.call(_probe, source)
    if probe.trouble:
        return
    decoding, speed = probe.value
    limit = 2 * decoding + operations / speed
    table.note(
        f"The limit is {limit:.2f} s: decoding twice, {2 * decoding:.2f} s, and "
        f"{operations / 1e9:,.0f} GFLOP at {speed / 1e9:.0f} GFLOP/s."
    )
    table.target("Times the limit", ours.seconds / limit, at_most=at_most)


def _probe(_: Path, source: Path) -> tuple[float, float]:
    """The seconds to decode every chunk into memory that is reused, and operations a second."""
    import numcodecs
    import zarr

    array, codec, mine = zarr.open_array(source, mode="r"), numcodecs.Zstd(), threading.local()

    def decode(file: Path) -> None:
        if not hasattr(mine, "decoded"):
            mine.decoded = np.empty(array.chunks, array.dtype)
            mine.stored = memoryview(bytearray(2 * mine.decoded.nbytes))
        with file.open("rb", buffering=0) as stream:
            codec.decode(mine.stored[: stream.readinto(mine.stored)], mine.decoded)

    one_blas_thread()
    tile, tiles = np.ones((2048, 1024), np.float32), range(20 * usable_cores())
    multiplying = min(_on_every_core(lambda _: gram(tile).size, tiles) for _ in range(3))
    files = [file for file in (source / "c").rglob("*") if file.is_file()]
    return _on_every_core(decode, files), len(tiles) * tile.size * tile.shape[1] / multiplying


def _on_every_core(function: Callable[[Any], Any], items: Sequence[Any]) -> float:
    with ThreadPoolExecutor(usable_cores()) as pool:
        started = time.perf_counter()
        list(pool.map(function, items))
        return time.perf_counter() - started
