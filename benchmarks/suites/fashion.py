"""All 70,000 Fashion-MNIST images through both main methods, from a YAML file. It is not scaled."""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import peers
from benchmarks.harness import Bench
from benchmarks.inputs import Input, fashion_mnist, nystroem_error, variances
from benchmarks.suites.pca import config

KNOWN_VARIANCES, KNOWN_COMPONENTS = [1288114.06, 786371.09, 266768.50], 188


def run(bench: Bench) -> None:
    data = Input(bench.cached("fashion-mnist", _make), (70_000, 784), "uint8")
    with data.table(bench, f"PCA of {data}, to 95% of the variance") as table:
        ours = table.job("**dimred_dask**", config(data, 0.95))
        table.call("scikit-learn, in RAM", peers.scikit_learn, data.path, 0.95)
        found = ours.value["explained_variance"] if ours.value else np.full(3, np.nan)
        table.note(
            f"{len(found)} components; the first variances are {found[:3].round(2).tolist()}"
        )
        error = np.abs(found[:3] / KNOWN_VARIANCES - 1).max()
        table.target(f"Their error against {KNOWN_VARIANCES}", error, at_most=1e-4)
        miscount = abs(len(found) - KNOWN_COMPONENTS)
        table.target(f"Components more or fewer than {KNOWN_COMPONENTS}", miscount, at_most=0)

    with bench.table(
        f"Kernel PCA of {data}, with the defaults, k = 16",
        measure="eigenvalue error, on its own landmarks",
        judge=partial(nystroem_error, peers.whole(data.path)),
    ) as table:
        steps = [{"method": "kernel_pca", "n_components": 16}]
        ours = table.job("**dimred_dask**", config(data) | {"steps": steps})
        if ours.value:
            kernel = len(ours.value["landmarks"]), float(ours.value["gamma"])
            table.call("scikit-learn `Nystroem` + `PCA`", peers.nystroem, data.path, 16, *kernel)
        table.target("Eigenvalue error", ours.score, at_most=1e-4)


def _make(folder: Path) -> None:
    import zarr

    images = fashion_mnist()[0]
    zarr.create_array(folder / "x.zarr", data=images, chunks=(5000, 784))
    np.save(folder / "variances.npy", variances(images))
