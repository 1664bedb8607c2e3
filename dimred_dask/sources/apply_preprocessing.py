"""New data made to fit a model's preparation, with nothing applied twice."""

from dataclasses import replace
from typing import Any

import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.errors import InputError
from dimred_dask.sources.agreement import refuse_other_quantity
from dimred_dask.sources.layout import Layout
from dimred_dask.sources.preparation import Preparation, logged_twice
from dimred_dask.sources.stages import prepared, selecting
from dimred_dask.sources.views import is_identity, with_columns


def conform(data: Dataset, preparation: Preparation | None, names: Any = None) -> Dataset:
    """`data` as the features of the model that has this preparation.

    `data` comes from `open_dataset`, or is bare: raw values, perhaps with names. A model that was
    fitted to bare data has no preparation, but may have the `names` of its features.
    """
    if preparation is None and names is not None:
        return _bare(data, Preparation(len(names), names))
    if data.preparation is None:
        return data.checked() if preparation is None else _bare(data, preparation)
    if preparation is None or _is_prepared_by(data, preparation):
        return data
    return _opened(data, preparation)


def refuse_contradiction(preparation: Preparation, key: str, given: Any) -> None:
    """`given` is None if it was not set."""
    kept = (
        getattr(preparation, key) if key in ("normalize", "log1p") else preparation.options.get(key)
    )
    if given is not None and given != kept:
        fitted = f"without {key}" if kept in (None, False) else f"with {key}: {str(kept)[:80]}"
        raise InputError(
            f"input.{key} is {str(given)[:80]}, but the model was fitted {fitted}. "
            "Remove the key: the model applies its own preprocessing."
        )


def _is_prepared_by(data: Dataset, preparation: Preparation) -> bool:
    own = data.preparation
    return preparation.missing in ("error", own.missing) and not preparation.difference(own)


def _bare(data: Dataset, preparation: Preparation) -> Dataset:
    width, used = data.shape[1], preparation.used
    has_labels = preparation.names is not None or (preparation.grid and width == preparation.width)
    by_name = data.names is not None and has_labels
    if not by_name and width != preparation.width:
        if used is None or width != len(used):
            raise InputError(
                f"X has {width} features, but the model is expecting {preparation.width} "
                "features as input."
            )
    elif by_name or used is not None:
        columns = preparation.find(Layout(width, data.names), used, "X", "the model")
        if not is_identity(columns, width):
            data = selecting(data, columns)
    return prepared(data, preparation)


def _opened(data: Dataset, preparation: Preparation) -> Dataset:
    """Start again from the matrix, whose columns are those that the dataset's preparation uses."""
    own: Preparation = data.preparation
    refuse_contradiction(preparation, "normalize", own.normalize)
    refuse_contradiction(preparation, "log1p", own.log1p or None)
    refuse_contradiction(preparation, "feature_weights", own.options.get("feature_weights"))
    if preparation.log1p and own.options.get("logged"):
        raise logged_twice("The dataset", by_model=True)
    refuse_other_quantity(
        own.quantity, preparation.quantity, "The dataset", "the model", own.variable_is_given
    )
    columns = preparation.find(own, preparation.used, "The dataset", "the model")
    if own.used is not None:
        in_matrix = np.full(own.width, -1)
        in_matrix[own.used] = np.arange(len(own.used))
        for lost in columns[in_matrix[columns] < 0][:1]:
            raise InputError(
                f"The model needs the column {own.describe(lost)!r}, which the dataset leaves out "
                "or has no values in. Open it without `columns` and `exclude`."
            )
        columns = in_matrix[columns]
    if own.missing != "error":
        preparation = replace(preparation, missing=own.missing)
    checked = next(at for at, stage in enumerate(data.stages) if stage.column_wise)
    fresh = replace(data, matrix=with_columns(data.matrix, columns), stages=())
    fresh = prepared(fresh, preparation)
    for stage in data.stages[checked + 1 :]:  # the caller's own `where`
        fresh = fresh.then(replace(stage, width=fresh.shape[1], dtype=fresh.dtype))
    return fresh
