"""Slices of a stream of batches that can only be read from its start, such as a huge row group.

A pass asks for its blocks nearly in order, so one reader that stays open serves them all, with
no copy on scratch. A request for rows that have gone by starts the stream again. If that keeps
happening, as when Dask takes blocks from last to first, the stream is copied after all.
"""

import tempfile
import weakref
from collections.abc import Callable, Hashable, Iterator
from threading import Lock

import numpy as np
import pyarrow as pa

from dimred_dask.engine.data.matrix import overlaps
from dimred_dask.engine.runtime import current

WINDOW_BYTES = 24 << 20
"""Batches that nobody has asked for yet are kept up to this size, for a task that is a bit late."""
_STEPS_BACK_BEFORE_COPYING = 3
_IDLE_CURSORS = 3
"""For each set of columns."""

Stream = Callable[[], Iterator[pa.RecordBatch]]


class Cursor:
    def __init__(self, stream: Stream, read_once: bool) -> None:
        self.stream, self.read_once, self.lock = stream, read_once, Lock()
        self.waiting: list[range] = []
        self.kept: list[tuple[range, pa.RecordBatch]] = []
        self.steps_back = 0
        self.copy: _Copy | None = None
        self._rewind()

    def take(self, rows: range) -> list[pa.RecordBatch]:
        self.waiting.append(rows)
        with self.lock:
            try:
                return self._take(rows)
            except BaseException:
                self._rewind()
                raise
            finally:
                self.waiting.remove(rows)

    def _take(self, rows: range) -> list[pa.RecordBatch]:
        if sum(map(len, self._cut(rows))) < min(rows.stop, self.position) - rows.start:
            self.steps_back += min(other.start for other in tuple(self.waiting)) > 0
            self._rewind()
        if self.steps_back >= _STEPS_BACK_BEFORE_COPYING:
            self.copy = self.copy or _Copy(self.batches)
            return self.copy.take(rows)
        while self.position < rows.stop:
            self._advance()
        found = self._cut(rows)
        if self.read_once:
            self.kept = [(at, batch) for at, batch in self.kept if not _within(at, rows)]
        return found

    def _rewind(self) -> None:
        self.batches, self.position = self.stream(), 0
        self.kept = []

    def _advance(self) -> None:
        if (batch := next(self.batches, None)) is None:
            raise EOFError("it has fewer rows than its metadata says")
        self.kept.append((range(self.position, self.position + len(batch)), batch))
        self.position += len(batch)
        window = WINDOW_BYTES // (1 if self.read_once else 8)
        recent = self.position - window * len(batch) // max(1, batch.get_total_buffer_size())
        waiting = tuple(self.waiting)
        self.kept = [
            (at, kept)
            for at, kept in self.kept
            if at.stop > recent or any(_overlap(at, rows) for rows in waiting)
        ]

    def _cut(self, rows: range) -> list[pa.RecordBatch]:
        parts = ((_overlap(at, rows), at.start, batch) for at, batch in self.kept)
        return [batch.slice(part.start - start, len(part)) for part, start, batch in parts if part]


class _Copy:
    """Batches in a file that has no name, and so goes with this object."""

    def __init__(self, batches: Iterator[pa.RecordBatch]) -> None:
        self.file = tempfile.TemporaryFile(dir=current().scratch)  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        edges, self.offsets = [0], [0]
        for batch in batches:
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as writer:
                writer.write_batch(batch)
            edges.append(edges[-1] + len(batch))
            self.offsets.append(self.offsets[-1] + self.file.write(sink.getvalue()))
        self.edges = np.array(edges)

    def take(self, rows: range) -> list[pa.RecordBatch]:
        found = []
        for at, part, _ in overlaps(self.edges, slice(rows.start, rows.stop)):
            self.file.seek(self.offsets[at])
            content = self.file.read(self.offsets[at + 1] - self.offsets[at])
            found.append(pa.ipc.open_stream(content).read_next_batch()[part])
        return found


_open: dict[tuple[Hashable, Hashable], Cursor] = {}
_open_lock = Lock()


def cursor(place: Hashable, columns: Hashable, stream: Stream, read_once: bool) -> Cursor:
    """This process's cursor for these columns at this place. Those long unused are closed."""
    with _open_lock:
        found = _open.pop((place, columns), None) or Cursor(stream, read_once)
        idle = [key for key, other in _open.items() if not other.waiting]
        alike = [key for key in idle if key[1] == columns]
        for key in {*alike[:-_IDLE_CURSORS], *idle[: -4 * _IDLE_CURSORS]}:
            del _open[key]
        _open[place, columns] = found
        return found


def _overlap(left: range, right: range) -> range:
    return range(max(left.start, right.start), min(left.stop, right.stop))


def _within(inner: range, outer: range) -> bool:
    return outer.start <= inner.start and inner.stop <= outer.stop
