"""Make the README's picture: python docs/make_picture.py [FILE.png]"""

import io
import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import make_circles, make_moons

from dimred_dask import run
from dimred_dask.report import plot_scores

SHAPES = {
    "Moons": make_moons(600, noise=0.04, random_state=123),
    "Circles": make_circles(600, noise=0.08, factor=0.2, random_state=123),
}
STEPS = {
    "PCA": {"method": "pca", "n_components": 2},
    "kernel PCA": {"method": "kernel_pca", "n_components": 2, "gamma": 15},
}


def draw(folder: Path) -> Figure:
    figure = Figure((11, 2.7), layout="constrained")
    axes = iter(figure.subplots(1, len(SHAPES) * len(STEPS)))
    for shape, (rows, labels) in SHAPES.items():
        table = folder / f"{shape}.csv"
        header = {"delimiter": ",", "header": "x,y,label", "comments": ""}
        np.savetxt(table, np.c_[rows, labels], **header)
        for method, step in STEPS.items():
            result = folder / f"{shape} {method}.zarr"
            source = {"path": str(table), "labels": "label"}
            run({"input": source, "steps": [step], "output": {"path": str(result)}})
            ax = plot_scores(result, next(axes), legend=False)
            ax.set(title=f"{shape}, {method}", xlabel="first score", xticks=[], yticks=[])
            ax.set_ylabel("second score")
    return figure


def main(file: Path) -> None:
    full = io.BytesIO()
    with tempfile.TemporaryDirectory() as folder:
        draw(Path(folder)).savefig(full, format="png", dpi=130)
    few_colours = Image.open(full).convert("RGB").quantize(48, Image.Quantize.FASTOCTREE)
    few_colours.save(file, optimize=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("moons_and_circles.png"))
