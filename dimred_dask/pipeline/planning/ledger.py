"""A result's `sources`: where the rows of each input file lie, and which files must be read."""

from collections import defaultdict
from typing import Any

import numpy as np

from dimred_dask.pipeline.planning.inputs import Inputs
from dimred_dask.store.locations import Entry
from dimred_dask.store.overlap import ranges_are_apart
from dimred_dask.store.secrets import redact

SourceRecord = dict[str, Any]
BATCH_ROWS = 1 << 21
"""Rows that are matched at once. It is fixed, so that the budget changes no byte of the result."""
_PLAIN = {"name", "size", "stamp", "rows", "range", "settled", "ends", "open_line"}


class Ledger:
    def __init__(self, inputs: Inputs, record: dict[str, Any]) -> None:
        self.inputs, self.record = inputs, record
        self.files = {redact(file.name): file for file in inputs.files}
        self.by_name: dict[str, list[SourceRecord]] = defaultdict(list)
        for source in record["sources"]:
            self.by_name[source["name"]].append(dict(source))
        if "reading" not in record:  # format 1 kept the range only in the config
            given = written_input(record).get("range")
            is_same = record["recipe"]["input"] == inputs.digest()
            for source in self.sources:
                source |= {"range": kept} if (kept := inputs.range if is_same else given) else {}

    @property
    def sources(self) -> list[SourceRecord]:
        found = (source for own in self.by_name.values() for source in own)
        return sorted(found, key=lambda source: source["rows"])

    def of(self, name: str) -> list[SourceRecord]:
        """The entries of a file as it was last read under this range, in the order of its rows."""
        own = (one for one in self.by_name.get(redact(name), ()) if self._is_current(one))
        return sorted(own, key=lambda source: source.get("first", 0))

    def overlapping(self, name: str) -> list[SourceRecord]:
        """Its entries under other ranges, if those may have had rows that this range has."""
        return [
            one
            for one in self.by_name.get(redact(name), ())
            if length(one) and not one.get("former") and not self._is_current(one)
            if "${" not in str(one.get("range"))
            if not ranges_are_apart(one.get("range", {}), self.inputs.range)
        ]

    def is_unchanged(self, file: Entry) -> bool:
        known = self.of(file.name)
        if not known or (known[-1]["size"], known[-1]["stamp"]) != file[1:]:
            return False
        return not (known[-1].get("waiting") and self.inputs.options.allows("absent_chunks"))

    def to_read(self, force: bool) -> list[Entry]:
        """The files that are new or have changed."""
        files = self.inputs.files
        changed = [file for file in files if force or not self.is_unchanged(file)]
        if self.inputs.options.has_rows_elsewhere:  # they line up with the whole input
            is_same = self.record.get("side_files") == self.inputs.side_stamp
            return files if changed or not is_same else []
        return changed

    def places(self, name: str) -> np.ndarray:
        """The stored [start, stop) of each run of a file's rows, if all of them are recorded."""
        known = self.of(name)
        spans = [] if any(one.get("scattered") for one in known) else [s["rows"] for s in known]
        return np.array([span for span in spans if span[0] < span[1]], np.int64).reshape(-1, 2)

    def cut_rows(self) -> list[int]:
        """Stored rows that came from a line without an end, in a file that has grown or gone."""
        rows = []
        for name in self.by_name:
            if not (known := self.of(name)):
                continue
            last, file = known[-1], self.files.get(name)
            if file and file.size <= last["size"]:
                continue
            if "open_line" in last:
                rows += [last["open_line"]] * (last["open_line"] is not None)
            elif file and len(self.places(name)) and self.inputs.is_mid_line(file, last["size"]):
                rows.append(last["rows"][1] - 1)
        return rows

    def restamp(self, file: Entry) -> None:
        """For a file that has only lost rows at its end. They stay, and it may regain them."""
        for source in self.of(file.name):
            source |= {"size": file.size, "stamp": file.stamp, "shrunk": True}

    def enter(self, entries: list[SourceRecord]) -> None:
        """Record a file. Its earlier entries stay only for the rows that it no longer has."""
        name, spans = entries[0]["name"], np.array([entry["rows"] for entry in entries])
        kept = [
            one | {"former": True} if self._is_current(one) else one
            for one in self.by_name[name]
            if length(one) and not covers(spans, *one["rows"])
        ]
        self.by_name[name] = kept + entries

    def forget_moved(self) -> None:
        """Drop the entries of files that are gone, where a present file has the very same rows."""
        present = {tuple(one["rows"]) for name in self.files for one in self.of(name)}
        for name, own in self.by_name.items():
            if name not in self.files and all(tuple(one["rows"]) in present for one in own):
                own.clear()
            own[:] = [s for s in own if not (s.get("former") and tuple(s["rows"]) in present)]

    def is_as_listed(self, rows: int) -> bool:
        """Whether the result's rows are those of the present files, whole and in their order."""
        sources = self.sources
        is_plain = all(self._is_current(one) and _PLAIN.issuperset(one) for one in sources)
        is_in_order = [one["name"] for one in sources] == list(self.files)
        return is_plain and is_in_order and sum(map(length, sources)) == rows

    def _is_current(self, source: SourceRecord) -> bool:
        return not source.get("former") and source.get("range", {}) == self.inputs.range


def matching_bytes(rows: int) -> int:
    """What an append holds while it finds the places of so many rows."""
    return 80 * min(rows, BATCH_ROWS)


def length(source: SourceRecord) -> int:
    return int(source["rows"][1] - source["rows"][0])


def covers(spans: np.ndarray, start: int, stop: int) -> bool:
    """Whether every row from `start` to `stop` lies in one of `spans`."""
    for low, high in sorted(spans[(spans[:, 0] < stop) & (spans[:, 1] > start)].tolist()):
        start = max(start, high) if low <= start else start
    return start >= stop


def written_input(record: dict[str, Any]) -> dict[str, Any]:
    given = (record.get("config") or {}).get("input")
    return given if isinstance(given, dict) else {}
