"""`dimred report` on 100 million rows: its time, its memory and the size of its page."""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Bench

COLUMNS, K, CLASSES, CHUNK_ROWS = 6, 4, 10, 1 << 17


def make_result(rows: int, folder: Path) -> None:
    """PCA of ten clusters and one far row, with labels, T², Q and limits. The input is deleted."""
    import shutil

    import zarr

    from dimred_dask import run

    rng, group = np.random.default_rng(0), zarr.open_group(folder / "x.zarr", mode="w")
    centres = 3 * rng.standard_normal((CLASSES, COLUMNS), np.float32)
    create = partial(group.create_array, compressors=None)
    values = create("x", shape=(rows, COLUMNS), chunks=(CHUNK_ROWS, COLUMNS), dtype="f4")
    labels = create("labels", shape=(rows,), chunks=(CHUNK_ROWS,), dtype="i2")
    for start in range(0, rows, 16 * CHUNK_ROWS):
        classes = rng.integers(CLASSES, size=min(16 * CHUNK_ROWS, rows - start))
        span = slice(start, start + len(classes))
        values[span] = centres[classes] + rng.standard_normal((len(classes), COLUMNS), np.float32)
        labels[span] = classes
    values[rows // 3] = 80
    include = ["t2", "reconstruction_error"]
    run(
        {
            "input": {"path": str(folder / "x.zarr"), "variable": "x", "labels": "labels"},
            "steps": [{"method": "pca", "n_components": K}],
            "output": {"path": str(folder / "result.zarr"), "include": include, "limits": 0.999},
        }
    )
    shutil.rmtree(folder / "x.zarr")


def report(output: Path, result: Path) -> float:
    from dimred_dask.report import write_report

    page = Path(output).with_suffix(".html")
    write_report(result, page)
    return page.stat().st_size / 1e6


def run(bench: Bench) -> None:
    sizes = bench.scaled(10_000_000), bench.scaled(100_000_000)
    folders = [bench.cached(f"report-{rows}", partial(make_result, rows)) for rows in sizes]
    title = f"A report on {K} scores, labels, T² and Q"
    with bench.table(title, *folders, measure="page, MB", judge=float) as table:
        small, large = (
            table.call(f"{rows:,} rows", report, folder / "result.zarr")
            for rows, folder in zip(sizes, folders, strict=True)
        )
        table.target("Seconds", large.seconds, at_most=20)
        table.target(
            "Peak memory at ten times the rows, times", large.peak / small.peak, at_most=1.2
        )
        table.target("Page, MB", large.score, at_most=5)
