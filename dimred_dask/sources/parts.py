"""What is asked of each input file, and what comes back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dimred_dask.engine.data.dataset import Column
from dimred_dask.engine.data.matrix import Matrix
from dimred_dask.sources.files import Source
from dimred_dask.sources.layout import Grid, Layout
from dimred_dask.sources.options import Elsewhere, InputOptions
from dimred_dask.sources.preparation import Preparation
from dimred_dask.sources.quantities import Quantity
from dimred_dask.sources.timelines import Timeline

ROLES = ("ids", "labels", "weights")


@dataclass(frozen=True)
class Request:
    options: InputOptions
    model: Preparation | None = None
    metadata_only: bool = False
    """Nothing is copied to scratch, so the result is for planning and cannot be read."""
    listed: dict[str, list[Source]] = field(default_factory=dict)
    """What the paths of ids, labels and the like stand for, if that is known already."""
    side: bool = False
    """The file is wanted for one array or column, `variable`, of any type: ids, say."""
    per_cell: bool = False
    """That array has a value for each feature, so what labels its cells is wanted too."""
    distances: bool = False
    """The input is a table of distances, so an array of one axis is its condensed form."""
    stored_as_text: tuple[str, ...] = ()
    """The roles that a result which is appended to holds as text. They keep their spelling."""

    @property
    def roles(self) -> dict[str, str]:
        """The name in the file itself of the ids, the labels and the weights."""
        given = {role: getattr(self.options, role) for role in ROLES}
        return {
            role: str(name)
            for role, name in given.items()
            if name is not None and not isinstance(name, Elsewhere)
        }

    @property
    def ranges(self) -> dict[str, tuple[Any, Any]]:
        return {str(name): bounds for name, bounds in (self.options.range or {}).items()}

    @property
    def per_feature(self) -> dict[str, str]:
        """The names of the arrays that select and weigh features, unless a model does."""
        given = {key: getattr(self.options, key) for key in ("columns", "feature_weights")}
        named = {key: name for key, name in given.items() if isinstance(name, str)}
        return {} if self.model else named

    def fitted(self, option: str) -> Any:
        return self.model.options.get(option) if self.model else None


@dataclass(frozen=True)
class Part:
    """One file, as a matrix and what is known of its rows and columns."""

    name: str
    matrix: Matrix
    layout: Layout
    rows: dict[str, Column] = field(default_factory=dict)
    """By role."""
    per_feature: dict[str, np.ndarray] = field(default_factory=dict)
    """By option: `columns`, `feature_weights`, and `range` over the axes of the features."""
    in_range: np.ndarray | None = None
    samples: Grid | None = None
    """The axes of the rows that are in range, if there are several or the one has coordinates."""
    options: dict[str, Any] = field(default_factory=dict)
    """The array, sample axes and row names that were taken, for a model to take again."""
    is_table: bool = False
    """Its reader has left out the columns of `exclude` already."""
    absent_chunks: int = 0
    estimated: bool = False
    """The number of rows is a guess, because only metadata was read."""
    copies: Sequence[Any] = ()
    """The `Unpacked` arrays in it, which must be staged on scratch before it is read."""
    quantity: Quantity = field(default_factory=dict)
    timeline: Timeline | None = None
    """The times of the rows that are in range, if a sample axis is one of time."""


@dataclass(frozen=True)
class Side:
    """An array or column that is wanted alone, flattened."""

    values: Column
    size: int
    grid: Grid | None = None
    copies: Sequence[Any] = ()


@dataclass(frozen=True)
class FileRows:
    """The dataset's rows `start` to `stop` came from this file."""

    name: str
    start: int
    stop: int
    timeline: Timeline | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, eq=False)
class Provenance:
    files: tuple[FileRows, ...]
    samples: Grid | None = None
    """The axes that the rows stand for. A single axis has its coordinates in the ids, not here."""
    absent_chunks: int = 0
    estimated: tuple[str, ...] = ()
    """Which of `rows` and `features` are guesses, because only metadata was read."""
    filled: np.ndarray | None = None
    """In a result: how many of each feature's cells `missing: mean` has filled."""
