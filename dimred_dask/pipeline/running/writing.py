"""A result's arrays during an append: add rows at the end, and check or correct stored ones."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset
from dimred_dask.engine.execute.reduce import stream
from dimred_dask.engine.passes.text_sizes import without_values
from dimred_dask.engine.runtime import Footprint, notice, using
from dimred_dask.errors import InputError
from dimred_dask.numerics.blocks.tiles import spans
from dimred_dask.numerics.summaries.classes import add_by_key
from dimred_dask.pipeline.planning.ledger import matching_bytes
from dimred_dask.pipeline.results.text import count
from dimred_dask.pipeline.running.comparing import (
    CHANGED,
    FLAGS,
    IDS,
    OUTDATED,
    SCORES,
    SLIGHTLY,
    Comparison,
    Tolerance,
    marks_of,
)
from dimred_dask.pipeline.running.superseded import Superseded
from dimred_dask.pipeline.running.ties import rows_at
from dimred_dask.pipeline.steps.projection import DROPPED, Counts, Projection, writing_footprint
from dimred_dask.store.arrays import TEXT, StoredArray, storable
from dimred_dask.store.draft import Draft
from dimred_dask.store.rows import rows_at_once

NO_COPIES = np.empty((0, 2), np.int64)
_ROWS_FOR_SIZES = 4096


@dataclass
class Writer:
    draft: Draft
    projection: Projection
    arrays: dict[str, StoredArray]
    may_update: bool
    cut_rows: list[int] = field(default_factory=list)
    """Stored rows that were read from half a line, and so may always be corrected."""
    lost: dict[str, list[int]] = field(default_factory=dict)
    """The chunks of each array that are blank, until their rows come again."""
    superseded: Superseded = field(default_factory=Superseded)
    counts: Counts = field(default_factory=dict)
    """Of the added rows."""
    recounts: Counts = field(default_factory=dict)
    """What the corrections change in the result's counts."""
    corrected: list[tuple[int, int]] = field(default_factory=list)
    """Spans that hold all the corrected rows."""
    updated: int = 0
    restored: int = 0
    has_other_ids: bool = False

    @property
    def rows(self) -> int:
        return len(self.arrays["scores"])

    def add(self, data: Dataset) -> None:
        start = self.rows
        self.arrays = {
            name: self.draft.add_rows(name, array.with_length(start + data.shape[0]))
            for name, array in self.arrays.items()
        }
        written = self.projection.write(self.draft, f"write-{start}", data, self.arrays, start)
        self.counts = add_by_key(self.counts, written)

    def blank_out(self, lost: dict[str, list[int]]) -> None:
        for name, chunks in lost.items():
            array = self.arrays[name] = self.draft.rewritable(self.arrays[name])
            for index in chunks:
                array.write_chunk(index, array[:0], durable=True)
        self.lost, self.has_other_ids = lost, "ids" in lost

    def is_lost(self, rows: np.ndarray) -> np.ndarray:
        found = np.zeros(len(rows), bool)
        for name, chunks in self.lost.items():
            found |= np.isin(rows // self.arrays[name].chunk_rows, chunks)
        return found

    def tell_of_losses(self) -> None:
        sizes = ((self.arrays[name].chunk_rows, chunks) for name, chunks in self.lost.items())
        lost = {(at * size, min((at + 1) * size, self.rows)) for size, own in sizes for at in own}
        if lost:
            names = ", ".join(f"{start:,} to {stop - 1:,}" for start, stop in sorted(lost)[:8])
            notice(
                f"Chunks were lost among the rows {names}{' and more' * (len(lost) > 8)}. "
                f"Scored again from the input: {count(self.restored, 'row')}. Any other is blank."
            )

    def tolerance(self) -> Tolerance:
        scores = self.arrays["scores"]
        return Tolerance.of(scores[:_ROWS_FOR_SIZES], scores.dtype)

    def are_alike(self, rows: np.ndarray, others: np.ndarray) -> bool:
        """Whether these stored rows have the scores of those."""
        scores = self.arrays["scores"]
        return bool(self.tolerance().alike(scores.take(rows), scores.take(others)).all())

    def differences(
        self, data: Dataset, here: np.ndarray, there: np.ndarray, with_scores: bool = True
    ) -> np.ndarray:
        """The flags of the rows `here` of `data`, against the stored rows `there`."""
        names = self.arrays.keys() & FLAGS.keys() - {"scores" * (not with_scores)}
        if not names or not len(here):
            return np.zeros(len(here), np.uint8)
        rows, arrays = rows_at(data, here), {name: self.arrays[name] for name in names}
        each = Comparison(
            self.scoring(), arrays, self.tolerance(), there, self.superseded, self.is_lost(there)
        )
        rows, flags = rows if with_scores else without_values(rows), list[np.ndarray]()
        with using(footprint=self.footprint(rows, len(here))):
            stream(
                rows, each, flags.append, title=f"check known {'rows' if with_scores else 'ids'}"
            )
        return np.concatenate(flags)

    def scoring(self) -> Projection:
        """For tasks that want only the scores."""
        return Projection(self.projection.steps, self.projection.done, ("scores",)).for_tasks()

    def footprint(self, data: Dataset, batch: int) -> Footprint:
        steps = self.projection.steps
        parts = [step.projection_footprint(data, step.n_components_) for step in steps]
        needs = writing_footprint(data, parts, self._entry_bytes)
        return replace(
            needs, task=needs.task + text_in_a_block(data), held=needs.held + matching_bytes(batch)
        )

    def settle(self, data: Dataset, here: np.ndarray, there: np.ndarray) -> None:
        """Rows that come again in their old places must be as stored, or may overwrite those."""
        flags = self.differences(data, here, there)
        self.correct(data, here, there, flags, self.without_outdated(flags, flags > 0))

    def without_outdated(self, flags: np.ndarray, is_old: np.ndarray) -> np.ndarray:
        """Which rows count, if those that are old may not undo an update."""
        if (is_outdated := is_old & (flags & OUTDATED > 0)).any():
            notice(
                "Some rows came again with values that an update had replaced, and were passed "
                "over. To go back to such values, send those rows in a file of their own."
            )
        return np.asarray(~is_outdated)

    def correct(
        self,
        data: Dataset,
        here: np.ndarray,
        there: np.ndarray,
        flags: np.ndarray,
        counts: np.ndarray,
        copies: np.ndarray | None = None,
    ) -> None:
        """Overwrite the rows that differ, in order, or refuse them. Only `counts` are looked at.

        Rows that were found by id have `copies`: pairs of a row `there`, and another with its id.
        """
        is_lost = self.is_lost(there) & (flags & OUTDATED == 0)
        is_free = is_lost | np.isin(there, self.cut_rows) | self.may_update
        if copies is not None:
            is_free &= flags & IDS == 0  # two ids may share a key
            self._refuse_missing_ids(data, here, there, there[counts & (flags > 0) & ~is_lost])
        for at in np.flatnonzero(counts & (flags & CHANGED > 0) & ~is_free)[:1]:
            raise self._changed(data, int(here[at]), int(there[at]), int(flags[at]))
        if not len(rows := np.unique(there[counts & is_free & (flags > 0) | is_lost])):
            return
        wanted = (counts | is_lost) & np.isin(there, rows)
        found = int(np.bitwise_or.reduce(flags[wanted]))
        found |= SCORES * bool(found & SLIGHTLY)
        names = [n for n in self.arrays if found & FLAGS.get(n, SCORES) or n in self.lost]
        self._overwrite(rows_at(data, here[wanted]), there[wanted], names, copies)
        self.has_other_ids |= "ids" in names
        self.corrected.append((int(rows[0]), int(rows[-1]) + 1))
        self.restored += (restored := int(self.is_lost(rows).sum()))
        self.updated += len(rows) - restored

    def _refuse_missing_ids(
        self, data: Dataset, here: np.ndarray, there: np.ndarray, rows: np.ndarray
    ) -> None:
        """Rows without an id are different rows, and one must not overwrite another."""
        ids = self.arrays["ids"].take(rows)
        for row in rows[(ids == "") if ids.dtype == TEXT else (ids != ids)][:1]:
            raise InputError(
                f"{data.matrix.locate(int(here[there == row][-1]))} has no id, and neither has row "
                f"{row:,} of {self.draft.space.output}. Give each row an id, or set "
                "input.allow: [repeated_samples]."
            )

    @property
    def _entry_bytes(self) -> list[int]:
        return [int(np.prod(a.shape[1:])) * a.dtype.itemsize for a in self.arrays.values()]

    def _overwrite(
        self, data: Dataset, there: np.ndarray, names: list[str], copies: np.ndarray | None
    ) -> None:
        self.arrays |= {name: self.draft.rewritable(self.arrays[name]) for name in names}
        dtypes = {name: array.dtype for name, array in self.arrays.items()}
        floats = {name: dtype for name, dtype in dtypes.items() if dtype.kind == "f"}
        projection = replace(self.scoring(), names=tuple(dtypes), dtypes=floats)
        firsts, others = (NO_COPIES if copies is None else copies).T

        def store(found: tuple[slice, dict[str, np.ndarray]]) -> None:
            given = there[found[0]]
            entries = {name: storable(found[1][name], dtypes[name]) for name in dtypes}
            rows, from_end = np.unique(given[::-1], return_index=True)
            last, is_copied = len(given) - 1 - from_end, np.isin(firsts, rows)
            if copies is not None:
                self._supersede(given, entries, last)
            taken = np.r_[last, last[rows.searchsorted(firsts[is_copied])]]
            rows = np.r_[rows, others[is_copied]]
            for name in names:
                self._recount(name, rows, entries[name][taken])
                self.draft.overwrite(self.arrays[name], rows, entries[name][taken])

        each = partial(_entries, projection, rows_at_once(data, self._entry_bytes))
        with using(footprint=self.footprint(data, len(there))):
            stream(data, each, store, title="correct rows")

    def _supersede(
        self, rows: np.ndarray, entries: dict[str, np.ndarray], last: np.ndarray
    ) -> None:
        """Remember the stored values of these rows, and all the new ones but the `last`."""
        old = {n: self.arrays[n].take(rows[last]) for n in entries.keys() & {"scores", "labels"}}
        marks = marks_of(entries["scores"], entries.get("labels"))
        marks[last] = marks_of(old["scores"], old.get("labels"))
        self.superseded = self.superseded.with_more(rows, marks)

    def _recount(self, name: str, rows: np.ndarray, values: np.ndarray) -> None:
        limits, is_counted = self.projection.limits, ~self.is_lost(rows)
        if name == "scores" or name in limits:
            new, old = (
                np.isnan(one[:, 0]) if name == "scores" else one > np.float64(limits[name])
                for one in (values[is_counted], self.arrays[name].take(rows[is_counted]))
            )
            change = {DROPPED if name == "scores" else name: int(new.sum()) - int(old.sum())}
            self.recounts = add_by_key(self.recounts, change)

    def _changed(self, data: Dataset, here: int, there: int, flags: int) -> InputError:
        what = (
            "another id" if flags & IDS else "other values" if flags & SCORES else "another label"
        )
        row = f"row {there:,} of {self.draft.space.output}"
        advice = "To add a file's rows as new ones, give it a new name."
        if "ids" in self.arrays:
            known: Any = self.arrays["ids"][there : there + 1][0]
            row = (
                f"the id {known!r}, {row}," if isinstance(known, str) else f"the id {known}, {row},"
            )
            advice = "If ids may repeat, set input.allow: [repeated_samples]."
        return InputError(
            f"{data.matrix.locate(here)} has changed: {row} comes again with {what}. Restore or "
            f"remove the file, or set output.on_change: update to overwrite the row. {advice}"
        )


def text_in_a_block(data: Dataset) -> int:
    """The bytes that a block's ids and labels take while they are hashed or compared."""
    return sum(3 * data.block_rows * size.entry + size.buffers for size in data.text_sizes.values())


def _entries(
    projection: Projection, tile_rows: int, block: Block
) -> tuple[slice, dict[str, np.ndarray]]:
    tiles = spans(block.span.stop - block.span.start, tile_rows)
    parts = [projection(block, tile)[0] for tile in tiles]
    return block.span, {name: np.concatenate([p[name] for p in parts]) for name in projection.names}
