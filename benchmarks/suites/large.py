"""PCA of a 30 GB input, made of copies of the main one. It is deleted afterwards."""

import os
import shutil
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Bench, read_through
from benchmarks.inputs import Input
from benchmarks.suites.pca import CHUNK_ROWS, config, main_input

COPIES = 8


def run(bench: Bench) -> None:
    small = main_input(bench)
    rows, columns = small.shape
    with small.table(bench, f"For comparison, {small}") as table:
        usual = table.job("**dimred_dask**", config(small))

    once = replace(bench, repeats=1, limit=10 * bench.limit)
    large = Input(bench.cached("large", partial(_copy, small)), (COPIES * rows, columns))
    try:
        _evict(large.path)
        started = time.perf_counter()
        size, disk = read_through(large.path), time.perf_counter() - started
        _evict(large.path)
        title = f"{large}, {size / 1e9:.1f} GB stored, from a cold page cache"
        with once.table(title, measure="eigenvalue error", judge=large.error) as table:
            ours = table.job("**dimred_dask**", config(large))
            table.note(
                f"Rows a second: {COPIES * rows / ours.seconds:,.0f}, against "
                f"{rows / usual.seconds:,.0f}. Reading the files alone takes {disk:.1f} s a pass."
            )
            expected = np.maximum(COPIES * usual.seconds, 2 * disk)
            table.target(
                "Speed over the small job's, or the disk's if that is lower",
                expected / ours.seconds,
                at_least=0.9,
            )
            table.target("Peak memory over the small job's", ours.peak / usual.peak, at_most=1.2)
            table.target("Eigenvalue error", ours.score, at_most=1e-4)
    finally:
        shutil.rmtree(large.folder)


def _copy(small: Input, folder: Path) -> None:
    import zarr

    rows, columns = small.shape
    shape, chunks = (COPIES * rows, columns), (CHUNK_ROWS, columns)
    zarr.create_array(folder / "x.zarr", shape=shape, chunks=chunks, dtype="float32")
    for chunk in range(COPIES * rows // CHUNK_ROWS):
        original = small.path / "c" / str(chunk % (rows // CHUNK_ROWS))
        shutil.copytree(original, folder / "x.zarr" / "c" / str(chunk))
    # Copies leave the mean where it was, and multiply the scatter.
    np.save(folder / "variances.npy", small.variances * COPIES * (rows - 1) / (COPIES * rows - 1))


def _evict(folder: Path) -> None:
    os.sync()
    for file in filter(Path.is_file, folder.rglob("*")):
        with file.open("rb") as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
