"""Whether files belong together, and with a model: the one check that compares them."""

from collections.abc import Sequence

import numpy as np

from dimred_dask.engine.data.matrix import InMemory, Matrix
from dimred_dask.errors import InputError
from dimred_dask.sources.options import InputOptions
from dimred_dask.sources.parts import Part
from dimred_dask.sources.preparation import Preparation
from dimred_dask.sources.quantities import Quantity, first_difference
from dimred_dask.sources.timelines import refuse_repeats
from dimred_dask.sources.views import with_columns


def matched(
    parts: Sequence[Part], model: Preparation | None, options: InputOptions
) -> tuple[list[Matrix], Quantity]:
    """Each part with the columns of the model, or else of the first; and what they all measure."""
    quantity = {} if options.allows("mixed_units") else _one_quantity(parts, model, options)
    matrices = [_aligned(part, parts[0], model, options) for part in parts]
    if not options.allows("repeated_samples"):
        refuse_repeats([(part.name, part.timeline) for part in parts])
    return matrices, quantity


def refuse_other_quantity(
    new: Quantity, known: Quantity, here: str, there: str, any_variable: bool
) -> None:
    if key := first_difference(new, known, any_variable):
        rename = "name it as input.variable, or " * (key == "variable" and there == "the model")
        raise InputError(
            f"{here} has the {key} {new[key]!r}, but {there} has {known[key]!r}. "
            f"If they do belong together, {rename}set input.allow to [mixed_units]."
        )


def _one_quantity(
    parts: Sequence[Part], model: Preparation | None, options: InputOptions
) -> Quantity:
    """What a file does not state is not compared, so each is held to the first that states it."""
    stated = [("the model", model.quantity)] if model else []
    whole = dict(model.quantity) if model else {}
    for part in parts:
        for name, known in stated:
            refuse_other_quantity(part.quantity, known, part.name, name, bool(options.variable))
        if part.quantity.keys() - whole.keys():
            stated.append((part.name, part.quantity))
            whole = part.quantity | whole
    return whole


def _aligned(part: Part, first: Part, model: Preparation | None, options: InputOptions) -> Matrix:
    if part.matrix.shape == (0, 0):
        if model is None:
            raise InputError(f"The input has no rows: {part.name} is empty.")
        width = model.width if model.used is None else len(model.used)
        return InMemory(np.empty((0, width)))
    if model:
        return with_columns(
            part.matrix, model.find(part.layout, model.used, part.name, "the model")
        )
    if part.layout is first.layout:
        return part.matrix
    columns = first.layout.find(part.layout, None, part.name, first.name)
    if part.layout.width != first.layout.width:
        part.layout.find(first.layout, None, first.name, part.name)  # it names what is extra
    for key in ("columns", "feature_weights"):
        if key in part.per_feature and key in first.per_feature:
            _refuse_other_values(key, getattr(options, key), part, first, columns)
    return with_columns(part.matrix, columns)


def _refuse_other_values(key: str, name: str, part: Part, first: Part, columns: np.ndarray) -> None:
    """The first file's flags and weights are used for all."""
    ours, theirs = first.per_feature[key], part.per_feature[key]
    usable = all(len(v) == len(columns) and v.dtype.kind in "biuf" for v in (ours, theirs))
    if name == "coslat" or not usable:  # latitudes have been matched; the rest is refused later
        return
    for column in np.flatnonzero(~np.isclose(theirs[columns], ours, 1e-6, 0, equal_nan=True))[:1]:
        raise InputError(
            f"input.{key}: {name} differs between {first.name} and {part.name}, first in the "
            f"column {first.layout.describe(column)!r}. Give input.{key} as a list, or take it "
            "from one file with {path: ..., variable: ...}."
        )
