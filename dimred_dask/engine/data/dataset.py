"""A dataset: a matrix, what is known of its rows and columns, and the row maps applied to it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from dimred_dask.engine.data.matrix import Files, InMemory, Matrix, Region, between, grouped_edges
from dimred_dask.engine.data.text import TextSize
from dimred_dask.errors import InputError
from dimred_dask.numerics.blocks.arrays import Array, dense, to_host
from dimred_dask.numerics.blocks.finite import first_non_finite

BLOCK_BYTES = 16 << 20
LARGEST_BLOCK_BYTES = 128 << 20
"""Data whose stored chunks force larger blocks than this is first copied to scratch."""
_FEWEST_ROWS, _MOST_ROWS = 2048, 1 << 17
_WORTH_TWO_TASKS = 4 << 20
_LIGHT_CELLS = 192  # light work on so many cells takes as long as other work on a row


class Column(Protocol):
    """One value for each row, such as a NumPy array or a reader of a file's column."""

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Block:
    """The rows of `span` that are in use. Ids, labels and weights are read when asked for."""

    data: Dataset
    span: slice
    values: Array
    kept: np.ndarray | None = None
    """Positions in `span` of the rows in `values`; None if none was left out."""
    filled: np.ndarray | None = field(default=None, kw_only=True)
    """How many of each feature's cells were missing and have been filled in, if any."""
    products: np.ndarray | None = field(default=None, kw_only=True)
    """With scores that a fit has yet to check: this block's part of the sum that checks them."""

    @property
    def rows(self) -> np.ndarray:
        """The number of each row in the whole dataset."""
        if self.kept is None:
            return np.arange(self.span.start, self.span.stop)
        return self.span.start + self.kept

    @cached_property
    def labels(self) -> np.ndarray | None:
        return self._read(self.data.labels)

    @cached_property
    def weights(self) -> np.ndarray | None:
        weights = self._read(self.data.weights)
        if weights is None:
            return None
        weights = np.asarray(weights, dtype=np.float64)
        for bad in np.flatnonzero(~np.isfinite(weights) | (weights < 0))[:1]:
            place = self.data.matrix.locate(int(self.rows[bad]))
            raise InputError(f"{place}: the weight is {weights[bad]}; weights must be 0 or more.")
        return weights

    def where(self, keep: np.ndarray) -> Block:
        """Leave out the rows where `keep` is false."""
        if keep.all():
            return self
        positions = np.flatnonzero(keep)
        kept = positions if self.kept is None else self.kept[positions]
        return replace(self, values=self.values[positions], kept=kept)

    def spread(self, outputs: Array, fill: Any = np.nan) -> Array:
        """`outputs` on the host, with `fill` in the place of each row that was left out."""
        outputs = to_host(outputs)
        if self.kept is None:
            return outputs
        length = self.span.stop - self.span.start
        whole = np.full((length, *outputs.shape[1:]), fill, dtype=outputs.dtype)
        whole[self.kept] = dense(outputs)
        return whole

    def _read(self, column: Column | None) -> np.ndarray | None:
        if column is None:
            return None
        values = np.asarray(column[self.span])
        return values if self.kept is None else values[self.kept]


Check = Callable[[Block], Block]
"""Raises an `InputError` if the block holds NaN or infinity."""


@dataclass(frozen=True)
class Stage:
    """A function from block to block, and the kind of values that it gives."""

    apply: Callable[[Block], Block]
    width: int
    dtype: np.dtype
    density: float | None = None
    column_wise: bool = False
    """It changes no value, so a method that works on column blocks may check them itself."""

    @property
    def row_bytes(self) -> float:
        cell = self.dtype.itemsize
        return self.width * (cell if self.density is None else self.density * (cell + 4))


@dataclass(frozen=True, eq=False)
class Dataset:
    """Samples by features, in row blocks that are read only when a pass needs them."""

    matrix: Matrix
    stages: tuple[Stage, ...] = ()
    ids: Column | None = None
    labels: Column | None = None
    weights: Column | None = None
    names: np.ndarray | None = None
    """The name of each feature, after the stages."""
    feature_weights: np.ndarray | None = None
    unlabelled: Any = None
    """The label that, like a missing one, keeps a row out of a supervised fit."""
    preparation: Any = None
    """How the source's columns became these features. A model keeps it, to do the same again."""
    provenance: Any = None
    """The files and coordinates that the rows came from, for the result's record."""
    text_sizes: dict[str, TextSize] = field(default_factory=dict)
    """Of `ids` and `labels`, if they are text and have been measured."""
    block_bytes: int = BLOCK_BYTES
    is_light: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape[0], self._forms[-1].width

    @property
    def dtype(self) -> np.dtype:
        return self._forms[-1].dtype

    @property
    def density(self) -> float | None:
        return self._forms[-1].density

    @cached_property
    def row_bytes(self) -> float:
        """What a row takes where it is widest."""
        return max(1.0, *(form.row_bytes for form in self._forms))

    @cached_property
    def ideal_rows(self) -> int:
        """Rows in a block if the storage allows: enough to dwarf a task's overhead and a merge."""
        rows, widest = self.shape[0], max(1, *(form.width for form in self._forms))
        fewest = _FEWEST_ROWS * max(1, _LIGHT_CELLS // widest * self.is_light)
        pairs = min(8, max(rows // (2 * fewest), rows * self.row_bytes > _WORTH_TWO_TASKS))
        to_share_out = -(-rows // (2 * pairs)) if pairs else fewest
        to_dwarf_a_merge = min(_FEWEST_ROWS, 2 * self.block_bytes / self.row_bytes)
        by_size = max(self.block_bytes / self.row_bytes, to_dwarf_a_merge, 1)
        return int(min(by_size, to_share_out, _MOST_ROWS))

    @cached_property
    def edges(self) -> np.ndarray:
        """Where blocks begin and end. They follow from the input alone, never from the budget."""
        return grouped_edges(self.matrix.row_edges, self.shape[0], self.ideal_rows)

    @property
    def spans(self) -> list[slice]:
        return between(self.edges)

    @cached_property
    def block_rows(self) -> int:
        return int(np.diff(self.edges).max(initial=0))

    def block(self, span: slice, stored: Array) -> Block:
        """The block of `span`, given the matrix's values there."""
        block = Block(self, span, stored)
        for stage in self.stages:
            block = stage.apply(block)
        return block

    def files_of(self, region: Region) -> Files:
        columns = (
            files_of_column(column, region[0]) for column in (self.ids, self.labels, self.weights)
        )
        return chain(self.matrix.files_of(region), *columns)

    def then(self, stage: Stage, **changes: Any) -> Dataset:
        return replace(self, stages=(*self.stages, stage), **changes)

    def map(self, rows_to_rows: Callable[[Array], Array], width: int, dtype: DTypeLike) -> Dataset:
        """Apply a function lazily to each row block. It gives dense rows of `width` features."""
        return self.mapped(Stage(partial(_map_block, rows_to_rows), width, np.dtype(dtype)))

    def mapped(self, stage: Stage) -> Dataset:
        """After a stage that gives other features."""
        return self.then(stage, names=None, feature_weights=None, preparation=None)

    def where(self, keep: Callable[[Block], np.ndarray]) -> Dataset:
        """Lazily leave out rows. They keep their numbers, and `shape` still counts them."""
        return self.then(
            Stage(partial(_filter_block, keep), self.shape[1], self.dtype, self.density)
        )

    def for_light_work(self) -> Dataset:
        """In fewer blocks if it is small, for work that takes about as long as a copy does."""
        return replace(self, is_light=True) if self.matrix.in_memory else self

    def with_values(self, values: np.ndarray) -> Dataset:
        """The same rows, with these features in memory. Rows of NaN are the ones left out."""
        same_rows = Dataset(InMemory(values), (), self.ids, self.labels, self.weights)
        same_rows = replace(same_rows, unlabelled=self.unlabelled, provenance=self.provenance)
        same_rows = replace(same_rows, text_sizes=self.text_sizes)
        return same_rows.where(is_present) if np.isnan(values[:, 0]).any() else same_rows

    def checked(self) -> Dataset:
        """Refuse NaN and infinity, naming the place."""
        check = partial(_check_block, self.names)
        return self.then(Stage(check, self.shape[1], self.dtype, self.density, column_wise=True))

    def unchecked(self) -> tuple[Dataset, Check]:
        """Without a last check for NaN, and that check: for work whose result would show one."""
        check = self.stages[-1].apply if self.stages else None
        if isinstance(check, partial) and check.func is _check_block:
            return replace(self, stages=self.stages[:-1]), check
        return self, no_check

    @cached_property
    def _forms(self) -> tuple[Stage, ...]:
        stored = Stage(no_check, self.matrix.shape[1], self.matrix.dtype, self.matrix.density)
        return (stored, *self.stages)

    def __repr__(self) -> str:
        return f"<Dataset of {self.shape[0]:,} rows × {self.shape[1]:,} features, {self.dtype}>"


def files_of_column(column: Column | None, rows: slice) -> Files:
    """Only a column that spans many files has any."""
    return column.files_of(rows) if hasattr(column, "files_of") else ()  # type: ignore[union-attr]


def non_finite_error(place: str, column: int, names: np.ndarray | None, value: float) -> InputError:
    name = column if names is None else repr(str(names[column]))
    if np.isnan(value):
        fix = "Set `missing` to `drop` or `mean` (input.missing, or open_dataset), or fill it in."
        return InputError(f"{place}, column {name}: the value is NaN (missing). {fix}")
    return InputError(f"{place}, column {name}: the value is infinity. Correct or remove it.")


def is_present(block: Block) -> np.ndarray:
    """Which rows of stored scores were not left out."""
    return ~np.isnan(to_host(block.values[:, 0]))


def _check_block(names: np.ndarray | None, block: Block) -> Block:
    if (found := first_non_finite(block.values)) is not None:
        place = block.data.matrix.locate(int(block.rows[found[0]]))
        raise non_finite_error(place, found[1], names, float(block.values[found]))
    return block


def _map_block(rows_to_rows: Callable[[Array], Array], block: Block) -> Block:
    return replace(block, values=rows_to_rows(block.values))


def _filter_block(keep: Callable[[Block], np.ndarray], block: Block) -> Block:
    return block.where(keep(block))


def no_check(block: Block) -> Block:
    return block
