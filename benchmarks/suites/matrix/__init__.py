"""Every method and verb, through each interface, on inputs drawn from `--seed`."""

import sys
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks.harness import Bench, Run
from benchmarks.suites.matrix import estimators, jobs
from benchmarks.suites.matrix.draws import Draw, drawn
from benchmarks.suites.matrix.methods import METHODS
from benchmarks.suites.matrix.ranking import Case, rank

_LARGE_PCA_JOBS, _MEDIUM_PCA_ARRAYS = 8, 4
_TINY_JOB_SECONDS = 2.0


def run(bench: Bench) -> None:
    once = replace(bench, repeats=1)
    rank(bench, [*in_memory(once), *whole_jobs(once)])
    ten_times_the_rows(once)


def in_memory(bench: Bench) -> Iterator[Case]:
    random, size = np.random.default_rng([bench.seed, 0]), min(1.0, bench.scale)
    for method, entry in METHODS.items():
        print(f"timing {method} in memory", file=sys.stderr)
        (small,) = drawn(random, 1, (8e3, 5e4), (8, 50))
        count = _MEDIUM_PCA_ARRAYS if method == "pca" else 1
        widths, rows = (8, entry.most_features), entry.most_rows / 4 * size
        medium = drawn(random, count, (2e6 * size, 3e7 * size), widths, rows)
        found = bench.call(estimators.cases, method, small, medium)
        yield from found.value or [Case(f"{method}, in memory", "", Run(trouble=found.trouble), {})]


def whole_jobs(bench: Bench) -> Iterator[Case]:
    """One job has a gigabyte for each unit of the scale. Above 1, the others grow more slowly."""
    random, size = np.random.default_rng([bench.seed, 1]), min(bench.scale, bench.scale**0.5)
    cells = 6e7 * size, 2e8 * size
    yield jobs.job(bench, "pca", Draw(bench.scaled(250_000), 1000))
    for draw in drawn(random, _LARGE_PCA_JOBS, cells):
        yield jobs.job(bench, "pca", draw)
    for method, entry in METHODS.items():
        (draw,) = drawn(random, 1, cells, (8, entry.most_features), entry.most_rows * size)
        if method != "pca":
            yield jobs.job(bench, method, draw)
    for method in ("pca", "kernel_pca", "lda"):
        yield jobs.job(
            bench, method, *drawn(random, 1, (8e3, 5e4), (8, 50)), allowed=_TINY_JOB_SECONDS
        )
    draw = replace(drawn(random, 1, cells, (64, 512))[0], chunk_bytes=16e6)
    yield jobs.job(bench, "pca", draw, cluster="local")
    yield from jobs.commands(bench, Draw(bench.scaled(1_000_000), 32))


def ten_times_the_rows(bench: Bench) -> None:
    small = Draw(max(1000, round(300_000 * min(1.0, bench.scale))), 64)
    draws = small, replace(small, rows=10 * small.rows)
    paths = [draw.stored(bench) for draw in draws]
    with bench.table("Ten times the rows", *paths) as table:
        for method in ("pca", "kernel_pca", "lda"):
            configs = [jobs.config(method, *each) for each in zip(draws, paths, strict=True)]
            few, many = (
                table.job(f"{method}, {draw}", config)
                for draw, config in zip(draws, configs, strict=True)
            )
            planned = jobs.planned_peak(bench, configs[1])
            table.target(f"Times as long, {method}", many.seconds / few.seconds, at_most=11)
            table.target(f"Times the peak, {method}", many.peak / few.peak, at_most=1.2)
            table.target(f"Peak over the planned, {method}", many.peak / planned, at_most=1)
