"""How a source's columns become a model's features. The model keeps it, to do the same again."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from dimred_dask.errors import InputError
from dimred_dask.numerics.blocks.arrays import Array, namespace
from dimred_dask.sources.layout import Layout
from dimred_dask.sources.quantities import Quantity, first_difference


@dataclass(frozen=True, eq=False)
class Preparation(Layout):
    """The layout of the training data, and the work done on it, in the order of these fields."""

    used: np.ndarray | None = None
    """The source's columns that are read; None for all. A grid's mask is left out here."""
    normalize: float | str | None = None
    log1p: bool = False
    selected: np.ndarray | None = None
    """Of the used columns, those that stay after `normalize`; None for all."""
    missing: str = "error"
    fill: np.ndarray | None = None
    """What `missing: mean` puts in each feature's gaps."""
    feature_weights: np.ndarray | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """The options that chose the array, its sample axes, its columns and their weights."""
    training_gaps: np.ndarray | None = None
    """How many of each feature's cells `missing: mean` filled in the training data."""
    quantity: Quantity = field(default_factory=dict)
    """What the training files said that they measure. Empty if `mixed_units` was allowed."""

    @property
    def variable_is_given(self) -> bool:
        """`input.variable` chose the array, so its name need not be the model's."""
        return bool(self.options.get("variable_is_given"))

    @cached_property
    def features(self) -> np.ndarray:
        """The source's column of each feature."""
        used = np.arange(self.width) if self.used is None else self.used
        return used if self.selected is None else used[self.selected]

    @property
    def feature_names(self) -> np.ndarray | None:
        if self.names is None or (self.used is None and self.selected is None):
            return self.names
        return self.names[self.features]

    def describe_feature(self, feature: int) -> str:
        return self.describe(self.features[feature])

    def on_grid(self, values: np.ndarray) -> np.ndarray:
        """`values`, whose last axis is the features, with the grid's axes in its place."""
        cells = np.full((*values.shape[:-1], self.width), np.nan, np.result_type(values, "f4"))
        cells[..., self.features] = values
        return cells.reshape(*values.shape[:-1], *(self.grid.shape if self.grid else [-1]))

    def restore(self, rows: Array) -> Array:
        """Undo log1p. To undo `normalize` takes the original rows: see `in_input_units`."""
        return namespace(rows).expm1(rows) if self.log1p else rows

    def difference(self, other: Preparation) -> str | None:
        """In what `other` makes other features of the same data, if in anything."""
        if other is self:
            return None
        if (self.normalize, self.log1p) != (other.normalize, other.log1p):
            return "normalize or log1p"
        if key := first_difference(other.quantity, self.quantity, other.variable_is_given):
            return f"{key} ({self.quantity[key]} and {other.quantity[key]})"
        try:
            used = self.find(other, self.used, "", "")
        except InputError:
            return "columns or grid"
        theirs = np.arange(other.width) if other.used is None else other.used
        if not (np.array_equal(used, theirs) and _same(self.selected, other.selected)):
            return "columns, their order or mask"
        if not _same(self.feature_weights, other.feature_weights):
            return "feature weights"
        if "mean" in (self.missing, other.missing) and not _same(self.fill, other.fill):
            return "fill values (`missing: mean` takes each part's own means)"
        return None


def logged_twice(name: str, by_model: bool) -> InputError:
    cause = "the model applies log1p" if by_model else "input.log1p is set"
    return InputError(
        f"{name} holds logarithms already, as its uns/log1p says, and {cause}. Name the raw counts "
        f"as input.variable (layers/counts, say){'' if by_model else ', or remove log1p'}."
    )


def _same(left: np.ndarray | None, right: np.ndarray | None) -> bool:
    if left is None or right is None:
        return left is right
    return bool(np.array_equal(left, right))
