"""PCA of other shapes, chunkings and codecs, against the two quickest kinds of peer."""

from benchmarks import peers
from benchmarks.harness import Bench
from benchmarks.inputs import decaying
from benchmarks.suites.pca import config

K = 16


def run(bench: Bench) -> None:
    rows = bench.scaled(500_000)
    layouts = [
        ((8 * rows, 64), (50_000, 64), "zstd"),
        ((rows // 4, 2048), (2000, 2048), "zstd"),
        ((rows, 512), (200, 512), "zstd"),
        ((rows, 512), (15_625, 32), "zstd"),  # tiles, as Zarr chooses when left to itself
        ((rows, 512), (rows, 8), "zstd"),
        ((rows, 512), (10_000, 512), "blosc"),
        ((rows, 512), (10_000, 512), "raw"),
    ]
    for shape, chunks, codec in layouts:
        data = decaying(bench, shape, chunks, codec)
        with data.table(bench, f"{data} in {codec} chunks of {chunks}, k = {K}") as table:
            ours = table.job("**dimred_dask**", config(data, K))
            others = [
                table.call("Dask by hand", peers.dask_by_hand, data.path, K),
                table.call("scikit-learn, in RAM", peers.scikit_learn, data.path, K),
            ]
            table.faster("the faster peer", ours, others, at_least=1)
            table.within_budget(ours)
