"""What a job makes of each block of rows, and the arrays that take it."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from dimred_dask.engine.data.dataset import Block, Check, Dataset, is_present, no_check
from dimred_dask.engine.data.text import TextSize
from dimred_dask.engine.execute.reduce import reduce
from dimred_dask.engine.passes.text_sizes import with_text_sizes
from dimred_dask.engine.runtime import Footprint, current, using
from dimred_dask.methods.base import Method, naming_rows, refuse_overflow
from dimred_dask.methods.checking import ScoreCheck
from dimred_dask.numerics.blocks.arrays import outgrows_float32, score_dtype, to_host
from dimred_dask.numerics.summaries.classes import add_by_key
from dimred_dask.numerics.summaries.moments import DIAGONAL, moments_of
from dimred_dask.sources import in_input_units
from dimred_dask.store.arrays import TEXT, StoredArray, StoredMatrix, blank, stored_dtype
from dimred_dask.store.draft import Draft
from dimred_dask.store.locations import Location
from dimred_dask.store.rows import LARGEST_CHUNK, chunk_rows, rows_at_once, write_rows

CARRIED = ("ids", "labels")
DROPPED, FILLED, SCATTER, PRODUCTS = "dropped", "filled", "scatter", "products"
SPREAD, LENGTHS = "spread", "squared_length"
Counts = dict[str, Any]
"""Totals of a pass: the rows left out, above a limit or flagged, cells filled, and the scatter."""
_AXES = {"scores": ("sample", "component"), "reconstruction": ("sample", "feature")}
SHORT_TEXT_BYTES = 96
"""An id or a label, as a Python string, counts as at least this."""
_USUAL_TEXT_BUFFERS = 2 * LARGEST_CHUNK
"""So much is within what the readers and the baseline allow for."""


@dataclass(frozen=True)
class Projection:
    """The outputs of fitted steps, for blocks to which the first `done` are already applied."""

    steps: list[Method]
    done: int
    names: tuple[str, ...]
    limits: dict[str, float] = field(default_factory=dict)
    """Rows above these are counted."""
    dtypes: dict[str, np.dtype] = field(default_factory=dict)
    """Those of the stored arrays, which in an append may be narrower than the new rows'."""
    check: Check = no_check
    expected: ScoreCheck | None = None
    """For training rows, whose scores are then summed for it."""
    measures: bool = False
    """Also sum the `SPREAD` of the scores, and the `LENGTHS` of the rows if the method has them."""

    @cached_property
    def _asked_of_last(self) -> set[str]:
        lengths = {LENGTHS} if self.measures else set()
        return {*self.names, *self.limits, *lengths} - {"scores", "reconstruction", *CARRIED}

    def __call__(self, block: Block, tile: slice) -> tuple[dict[str, np.ndarray], Counts]:
        """The entries of each array, and the counts, for the rows `tile` of `block`."""
        rows, counts = _rows_of(block, tile), Counts()
        with np.errstate(over="ignore", invalid="ignore"), naming_rows(rows):
            found = self._outputs(rows.values, counts)
            if self.measures:
                counts |= _measured(found.pop(LENGTHS, None), found["scores"], rows.weights)
            if "reconstruction" in found:
                kept = replace(block, kept=rows.rows - block.span.start)
                found["reconstruction"] = in_input_units(
                    found["reconstruction"], block.data.preparation, kept
                )
            for name, values in found.items():
                found[name] = to_host(values).astype(
                    self.dtypes.get(name, values.dtype), copy=False
                )
                refuse_overflow(rows, self.check, name, found[name])
        for name, limit in self.limits.items():
            counts[name] = int((found[name] > np.float64(limit)).sum())
        counts[DROPPED] = tile.stop - tile.start - rows.values.shape[0]
        if block.filled is not None and not tile.start:
            counts[FILLED] = block.filled
        if block.products is not None and not tile.start:
            counts[PRODUCTS] = block.products
        if self.expected and (
            moments := self.expected.summarise(replace(rows, values=found["scores"]))
        ):
            counts[SCATTER] = moments
        entries = {}
        for name in self.names:
            if name in CARRIED:  # a row that is left out keeps its id
                entries[name] = np.asarray(getattr(block.data, name)[rows.span])
            else:
                entries[name] = rows.spread(found[name], blank(found[name].dtype))
        return entries, counts

    def totals(self, data: Dataset) -> Counts:
        """The counts alone, with nothing written."""
        parts = [step.projection_footprint(data, step.n_components_) for step in self.steps]
        with using(footprint=writing_footprint(data, parts, [])):
            return reduce(data, self.for_tasks()._counts, add_by_key, title="check scores")

    def _counts(self, block: Block) -> Counts:
        return self(block, slice(0, block.span.stop - block.span.start))[1]

    def for_tasks(self) -> "Projection":
        return replace(self, steps=[step.snapshot() for step in self.steps])

    def write(
        self,
        draft: Draft,
        phase: str,
        data: Dataset,
        arrays: dict[str, StoredArray],
        offset: int = 0,
    ) -> Counts:
        parts = [step.projection_footprint(data, step.n_components_) for step in self.steps]
        data = with_text_sizes(data) if any(name in arrays for name in CARRIED) else data
        if self.done == len(self.steps):  # the scores come from a fit, which may wait for them
            parts = [current().footprint]
        sizes = [_entry_bytes(data, name, a.shape[1:], a.dtype) for name, a in arrays.items()]
        footprint = writing_footprint(data, parts, sizes)
        for name in data.text_sizes.keys() & arrays:
            # An append fills chunks whose length was chosen for the first rows' text.
            chunk = min(arrays[name].chunk_rows, data.shape[0]) * data.text_sizes[name].entry
            footprint = replace(footprint, task=footprint.task + 4 * max(0, chunk - LARGEST_CHUNK))
        floats = {name: array.dtype for name, array in arrays.items() if array.dtype.kind == "f"}
        check: Check = no_check
        if self.done == len(self.steps) - 1 and self._asked_of_last <= {"t2", LENGTHS}:
            data, check = self.steps[-1].deferring_check(data)
        produce = replace(self.for_tasks(), dtypes=floats, check=check)
        with using(footprint=footprint):
            return write_rows(draft, phase, data, produce, arrays, sizes, offset)

    def layout(self, data: Dataset, folder: Location, will_grow: bool) -> dict[str, StoredArray]:
        first, last = self.steps[0], self.steps[-1]
        shapes = {"scores": (last.n_components_,), "reconstruction": (first.n_features_in_,)}
        dtypes = {name: getattr(data, name).dtype for name in CARRIED if name in self.names}
        if "prediction" in self.names:
            found = self._outputs(np.zeros((1, data.shape[1])), {})
            dtypes["prediction"] = found["prediction"].dtype
        if outgrows_float32(data.dtype):
            dtypes["reconstruction"] = np.dtype(np.float64)
        return {
            name: row_array(data, folder / name, shapes.get(name, ()), dtypes.get(name), will_grow)
            for name in self.names
        }

    def _outputs(self, values: np.ndarray, counts: Counts) -> dict[str, np.ndarray]:
        if "reconstruction" in self.names and outgrows_float32(values.dtype):
            values = values.astype(np.float64)
        found = {"scores": values}
        for step in self.steps[self.done :]:
            asked = self._asked_of_last if step is self.steps[-1] else set()
            found = step.outputs(found["scores"], asked | step.flags)
            for flag in step.flags:
                counts[flag] = counts.get(flag, 0) + int(found.pop(flag).sum())
        if "reconstruction" in self.names:
            rows = found["scores"]
            for step in reversed(self.steps):
                rows = step.reconstruct(rows)
            found["reconstruction"] = rows
        return found


def row_array(
    data: Dataset,
    location: Location,
    entry_shape: tuple[int, ...],
    dtype: np.dtype | None = None,
    will_grow: bool = False,
) -> StoredArray:
    """An array with an entry for each row of `data`, chunked to suit its blocks."""
    dtype = stored_dtype(score_dtype(data.dtype) if dtype is None else np.dtype(dtype))
    entry_shape = tuple(map(int, entry_shape))
    rows = chunk_rows(data, _entry_bytes(data, location.name, entry_shape, dtype), will_grow)
    axes = _AXES.get(location.name, ("sample",))
    return StoredArray(location, (int(data.shape[0]), *entry_shape), dtype, rows, axes)


def stored_scores(scores: Dataset, array: StoredArray, has_gaps: bool = True) -> Dataset:
    """Lazy `scores`, read from the `array` that they were written to."""
    stored = replace(scores, matrix=StoredMatrix(array), stages=())
    return stored.where(is_present) if has_gaps else stored


def writing_footprint(data: Dataset, parts: list[Footprint], entries: list[int]) -> Footprint:
    """Of a pass that applies steps with these footprints, and writes entries of these bytes."""
    tile = sum(entries) * rows_at_once(data, entries)
    ragged = sum(2 * min(data.block_rows * size, 4 << 20) for size in entries)
    task = max((part.task for part in parts), default=0) + 3 * tile
    task += sum(max(0, size.buffers - _USUAL_TEXT_BUFFERS) for size in data.text_sizes.values())
    return Footprint(task=task, summary=ragged, held=sum(part.held for part in parts))


def text_bytes(data: Dataset, name: str) -> int:
    return max(SHORT_TEXT_BYTES, data.text_sizes.get(name, TextSize()).entry)


def _entry_bytes(data: Dataset, name: str, shape: tuple[int, ...], dtype: np.dtype) -> int:
    return text_bytes(data, name) if dtype == TEXT else math.prod(shape) * dtype.itemsize


def _measured(lengths: np.ndarray | None, scores: np.ndarray, weights: np.ndarray | None) -> Counts:
    if (spread := moments_of(scores, weights, DIAGONAL)) is None:
        return {}
    if lengths is None:
        return {SPREAD: spread}
    return {SPREAD: spread, LENGTHS: spread.weight * np.average(lengths.astype(float), 0, weights)}


def _rows_of(block: Block, tile: slice) -> Block:
    span = slice(block.span.start + tile.start, block.span.start + tile.stop)
    if span == block.span:
        return block
    if block.kept is None:
        return Block(block.data, span, block.values[tile])
    inside = slice(*block.kept.searchsorted([tile.start, tile.stop]).tolist())
    return Block(block.data, span, block.values[inside], block.kept[inside] - tile.start)
