"""Which rows a result already has of each file, and so which rows an append must add."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset
from dimred_dask.engine.execute.reduce import reduce
from dimred_dask.errors import InputError
from dimred_dask.methods.base import Method
from dimred_dask.pipeline.planning.identity import Job
from dimred_dask.pipeline.steps.projection import CARRIED, Projection
from dimred_dask.sources import rows_from
from dimred_dask.store.arrays import TEXT, StoredArray
from dimred_dask.store.locations import Entry
from dimred_dask.store.result import Result, digest
from dimred_dask.store.secrets import redact

SourceRecord = dict[str, Any]
_ROUNDING = 1e-4
"""How far, as a share of the largest, a row's scores may move when its block is cut otherwise."""


@dataclass
class Ledger:
    job: Job
    present: Result
    steps: list[Method]
    sources: list[SourceRecord]

    def __post_init__(self) -> None:
        self.files = {file.name: file for file in self.job.inputs.files}
        self.seen: dict[str, list[SourceRecord]] = defaultdict(list)
        for source in self.sources:
            self.seen[source["name"]].append(source)
        # A file that has vanished may have been moved, and must then not be scored again.
        self.vanished: dict[Any, list[str]] = defaultdict(list)
        for name in self.seen.keys() - set(map(redact, self.files)):
            for mark in _marks(
                Entry(name, self.seen[name][-1]["size"], self.seen[name][-1]["stamp"])
            ):
                self.vanished[mark].append(name)

    def additions(self) -> list[Dataset]:
        """The rows to add. A file that was changed otherwise than by growing is refused."""
        if self.job.inputs.options.has_rows_elsewhere:
            return [self._after_the_known_rows()]
        grown, new = [], []
        for file in self.files.values():
            if self._is_unchanged(file):
                continue
            if redact(file.name) in self.seen:
                grown.append(self._growth(file, self._open([file])))
            elif (moved := self._moved(file)) is None:
                new.append(file)
            elif moved.shape[0]:
                grown.append(moved)
        return grown + ([self._open(new)] if new else [])

    def add(self, name: str, start: int, stop: int, data: Dataset) -> Entry:
        entry = self.job.inputs.record(self.files[name], start, stop, data)
        last = self.sources[-1]
        if (last["name"], last["rows"][1]) == (entry["name"], start):
            entry["rows"][0] = self.sources.pop()["rows"][0]
        self.sources.append(entry)
        return self.files[name]

    def identity(self, in_time_order: bool) -> str:
        """The job's own, only if running it afresh would give these rows from this model."""
        names = [source["name"] for source in self.sources]
        if self.job.model_id and in_time_order and names == [redact(name) for name in self.files]:
            return self.job.identity
        return digest(self.present.record["identity"], self.job.identity)

    def _open(self, files: list[Entry] | None) -> Dataset:
        stored = (name for name in CARRIED if name in self.present)
        as_text = tuple(name for name in stored if self.present[name].dtype == TEXT)
        return self.job.inputs.open(self.steps[0], files, stored_as_text=as_text)

    def _is_unchanged(self, file: Entry) -> bool:
        known = self.seen.get(redact(file.name))
        return known is not None and (known[-1]["size"], known[-1]["stamp"]) == file[1:]

    def _growth(self, file: Entry, data: Dataset) -> Dataset:
        known = self.seen[redact(file.name)]
        if not (rows := _length(known)):  # it was empty, or in a partition that `range` skips
            return data
        first = int(rows * self.job.inputs.untouched_share(file, known[-1]))
        if data.shape[0] <= rows or not self._agrees(data, known, first):
            raise InputError(
                f"{file.name} has changed since its rows were written to {self.present.location}, "
                "and append only adds rows. Restore the file, or set output.if_exists to replace."
            )
        return rows_from(data, rows)

    def _moved(self, file: Entry) -> Dataset | None:
        """What `file` has gained, if it begins with the very rows of one that has vanished."""
        names = [name for mark in _marks(file) for name in self.vanished[mark] if name in self.seen]
        if not names:
            return None
        parts = set(file.name.split("/"))
        name = max(names, key=lambda old: (len(set(old.split("/")) & parts), old))
        data, known = self._open([file]), self.seen[name]
        if not 0 < _length(known) <= data.shape[0] or not self._agrees(data, known, 0):
            return None
        for source in self.seen.pop(name):
            source.update(self.job.inputs.record(file, source["rows"][0], source["rows"][1], data))
        return rows_from(data, _length(known))

    def _after_the_known_rows(self) -> Dataset:
        """Ids in a file of their own line up with all the input, so it can grow only at its end."""
        data, rows = self._open(None), self.present.record["rows"]
        known = list(self.files.values())[: len(self.seen)]
        in_place = [redact(file.name) for file in known] == list(self.seen)
        if not in_place or not all(map(self._is_unchanged, known[:-1])):
            raise InputError(
                "The ids, labels or weights have a file of their own, so the files already in "
                f"{self.present.location} must be unchanged, and new ones must sort after them."
            )
        last, *new = data.provenance.files[len(known) - 1 :]
        if not self._is_unchanged(known[-1]):
            if last.stop <= rows or not self._agrees(data, self.sources, last.start):
                raise InputError(f"{last.name} has changed, and append only adds rows.")
            gained = rows_from(data, rows).provenance.files[0].timeline
            new.insert(0, replace(last, start=rows, timeline=gained))
        files = tuple(replace(file, start=file.start - rows, stop=file.stop - rows) for file in new)
        return replace(rows_from(data, rows), provenance=replace(data.provenance, files=files))

    def _agrees(self, data: Dataset, known: list[SourceRecord], first: int) -> bool:
        """Whether the known rows, from `first` on, still have the scores that are stored."""
        starts, stops = np.array([source["rows"] for source in known]).T
        projection = Projection(self.steps, 0, ("scores",)).for_tasks()
        each = partial(_agrees, projection, self.present["scores"], starts, stops, first)
        return reduce(rows_from(data, first), each, min, title="check known rows") is not False


def _agrees(
    projection: Projection,
    stored: StoredArray,
    starts: np.ndarray,
    stops: np.ndarray,
    first: int,
    block: Block,
) -> bool | None:
    span, edges = block.span, np.cumsum(stops - starts) - (stops - starts)
    low, high = (np.clip(first + row - edges, 0, stops - starts) for row in (span.start, span.stop))
    parts = [stored[a:b] for a, b in zip(starts + low, starts + high, strict=True) if a < b]
    if not parts:
        return None
    old = np.concatenate(parts)
    scores = projection(block, slice(0, len(old)))[0]["scores"]
    slack = _ROUNDING * np.nan_to_num(np.abs(old)).max(axis=0, initial=0)
    return bool(np.isclose(scores, old, 0, slack, equal_nan=True).all())


def _marks(file: Entry) -> tuple[Any, ...]:
    return file.name.rpartition("/")[2], (file.size, file.stamp)


def _length(known: list[SourceRecord]) -> int:
    return sum(source["rows"][1] - source["rows"][0] for source in known)
