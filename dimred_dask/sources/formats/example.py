"""`example:NAME`: small data that scikit-learn ships or makes, with labels."""

from typing import Any

import numpy as np
from sklearn import datasets

from dimred_dask.engine.data.matrix import InMemory
from dimred_dask.errors import InputError
from dimred_dask.sources.files import EXAMPLE
from dimred_dask.sources.layout import Grid, Layout
from dimred_dask.sources.parts import Part, Request

_SHIPPED = ("digits", "wine", "iris")
_MADE: dict[str, dict[str, Any]] = {
    "moons": {"n_samples": 100, "random_state": 123},
    "circles": {"n_samples": 1000, "noise": 0.1, "factor": 0.2, "random_state": 123},
    "swiss_roll": {"n_samples": 1500, "random_state": 123},
}


def read(path: str, request: Request) -> Part:
    name = path.removeprefix(EXAMPLE)
    for key in (*request.roles, "variable", "sample_dims", "range"):
        if getattr(request.options, key) is not None:
            raise InputError(f"{path} is one matrix, with its own labels. Remove input.{key}.")
    if name in _MADE:
        values, labels = getattr(datasets, f"make_{name}")(**_MADE[name])
        layout = Layout(values.shape[1], np.array(list("xyz"[: values.shape[1]]), dtype=object))
    elif name in _SHIPPED:
        shipped = getattr(datasets, f"load_{name}")()
        values, labels = shipped.data, shipped.target
        layout = Layout(values.shape[1], np.array(shipped.feature_names, dtype=object))
        if name == "digits":
            layout = Layout(64, grid=Grid(("y", "x"), (8, 8)))
    else:
        raise InputError(f"There is no {path}. The examples are {', '.join([*_SHIPPED, *_MADE])}.")
    return Part(path, InMemory(values), layout, {"labels": labels})
