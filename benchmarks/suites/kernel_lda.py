"""Kernel LDA of Fashion-MNIST: fit to 60,000 images, then score all 70,000. It is not scaled."""

from pathlib import Path

import numpy as np

from benchmarks import peers
from benchmarks.harness import Bench
from benchmarks.inputs import fashion_mnist
from benchmarks.suites.lda import config, write_labelled

TRAINING, HIDDEN, LANDMARKS = 60_000, 255, 1024


def run(bench: Bench) -> None:
    path = bench.cached("fashion-mnist-labelled", _make) / "data.zarr"
    truth = fashion_mnist()[1][TRAINING:]
    with bench.table(
        f"Kernel LDA of Fashion-MNIST, {LANDMARKS:,} landmarks",
        path,
        measure="accuracy on the test images",
        judge=lambda predicted: (predicted[TRAINING:] == truth).mean(),
    ) as table:
        job = config(path, "kernel_lda", n_landmarks=LANDMARKS)
        job["input"]["unlabelled"], job["output"] = HIDDEN, {"include": ["prediction"]}
        ours = table.job("**dimred_dask**", job, read=lambda result: result["prediction"][...])
        theirs = [
            table.call(f"scikit-learn `Nystroem` + LDA `{solver}`", nystroem, path, solver)
            for solver in ("eigen", "svd")
        ]
        table.target("Accuracy", ours.score, at_least=0.86)
        table.faster("`Nystroem` + LDA", ours, theirs, at_least=2)
        table.within_budget(ours)


def nystroem(output: Path, path: Path, solver: str) -> np.ndarray:
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.kernel_approximation import Nystroem

    images, labels = peers.whole(path / "x").astype(np.float32), peers.whole(path / "y")
    gamma = 1 / float(images[:TRAINING:10].var(axis=0).sum())
    mapping = Nystroem(gamma=gamma, n_components=LANDMARKS, random_state=0)
    features = mapping.fit(images[:TRAINING]).transform(images)
    model = LinearDiscriminantAnalysis(solver).fit(features[:TRAINING], labels[:TRAINING])
    peers.write(output, model.transform(features))
    return model.predict(features)


def _make(folder: Path) -> None:
    images, labels = fashion_mnist()
    hidden = np.where(np.arange(len(labels)) < TRAINING, labels, HIDDEN)
    write_labelled(folder / "data.zarr", images, hidden)
