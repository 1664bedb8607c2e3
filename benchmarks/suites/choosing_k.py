"""A job with cross_validate, 5 folds × 6 candidates, against the same job with k given."""

from benchmarks.harness import Bench
from benchmarks.suites.lda import CHUNK_ROWS, COLUMNS, config, labelled

CANDIDATES = [1, 2, 4, 8, 16, 32]


def run(bench: Bench) -> None:
    for method, rows, columns in (("pca", 1_000_000, COLUMNS), ("kernel_pca", 500_000, 64)):
        shape = bench.scaled(rows, CHUNK_ROWS), columns
        path = labelled(bench, shape, 10)
        fixed = {"n_landmarks": 1024} if method == "kernel_pca" else {}
        job = config(path, method, n_components=CANDIDATES[-1], **fixed)
        with bench.table("`{}` of {:,} × {} float32".format(method, *shape), path) as table:
            plain = table.job(f"k = {CANDIDATES[-1]}", job)
            for learner in ("lda", "ridge"):
                options = {"candidates": CANDIDATES, "folds": 5, "learner": learner}
                ours = table.job(f"k chosen by `{learner}`", job | {"cross_validate": options})
                ratio = ours.seconds / plain.seconds
                table.target(f"Times the plain job's time, with `{learner}`", ratio, at_most=3)
                table.within_budget(ours)
