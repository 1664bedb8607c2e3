"""Parquet. A row group is read whole if it is small, and else streamed, or cut up on scratch."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from decimal import Decimal
from functools import cached_property, lru_cache, partial
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dimred_dask.engine.data.dataset import BLOCK_BYTES
from dimred_dask.engine.data.matrix import regular_edges
from dimred_dask.engine.execute.scratch import Folder
from dimred_dask.errors import RunError
from dimred_dask.sources.files import Source
from dimred_dask.sources.parts import Request
from dimred_dask.sources.staging import CopyJob
from dimred_dask.sources.tables.cursors import WINDOW_BYTES, cursor
from dimred_dask.sources.tables.partitions import Skipped, is_skipped
from dimred_dask.sources.tables.table import (
    ArrowTable,
    Batches,
    Staged,
    Stream,
    Table,
    Wanted,
    arrow_file,
    is_number,
    is_spark_vector,
    write_run,
)
from dimred_dask.sources.tables.values import as_numbers, examples_of

LARGEST_GROUP = 4 * BLOCK_BYTES
_BATCH_BYTES = 1 << 20
_PANEL = 16
"""Columns decoded side by side."""
_COLUMN_BYTES = 3 << 20
"""What decoding one holds: a read buffer, a page and a dictionary."""
_PYTHON_TEXT_BYTES = 64
_MOST_SIDE_ROWS = 4096
"""In a batch of ids or labels, since some may be far longer than their mean."""


class RowGroups(Batches):
    def __init__(self, table: "ParquetTable", wanted: Wanted) -> None:
        self.source, self.remote = table.source, table.source.location.remote
        self.types, self.edges, self.nullable = table.types, table.edges, table.nullable
        self.measured_bytes = table.measured_bytes
        self.buffers = 8 * _BATCH_BYTES + min(len(wanted.names), _PANEL) * _COLUMN_BYTES
        self.total_row_bytes = self.row_bytes(wanted.names)
        self.too_large = table.longest_group * self.total_row_bytes > LARGEST_GROUP

    def row_bytes(self, names: Sequence[str]) -> float:
        return sum(self.measured_bytes.get(name) or self.types[name].byte_width for name in names)

    def panels(self, names: Sequence[str]) -> list[list[str]]:
        return [list(names[at : at + _PANEL]) for at in range(0, len(names), _PANEL)]

    def read(self, group: int, rows: slice, panels: list[list[str]]) -> Iterator[Stream]:
        with self._opened() as file:
            for panel in panels:
                size = self._batch_rows(panel)
                yield _cut(file.iter_batches(size, [group], panel, use_threads=False), rows)

    def stream(self, group: int, panel: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        with self.source.explained(), self._opened() as file:
            yield from file.iter_batches(rows, [group], panel, use_threads=False)

    def _batch_rows(self, panel: list[str]) -> int:
        return max(1, int(_BATCH_BYTES * len(panel) ** 0.5 / self.row_bytes(panel)))

    def _opened(self) -> AbstractContextManager[pq.ParquetFile]:
        if not self.remote:
            self.source.check_unchanged()
        return _opened(self.source, _metadata(self.source))


class Streamed(RowGroups):
    """Row groups too large for memory, in pieces of `rows` that a cursor hands out."""

    def __init__(self, table: "ParquetTable", wanted: Wanted) -> None:
        super().__init__(table, wanted)
        self.groups, self.features = self.edges, frozenset(wanted.numbers)
        self.small = max(1, int(_BATCH_BYTES / self.total_row_bytes))
        self.rows = self.small * max(1, BLOCK_BYTES // _BATCH_BYTES)
        pieces = (a + regular_edges(b - a, self.rows) for a, b in pairwise(self.groups.tolist()))
        self.edges = np.unique(np.concatenate(list(pieces)))
        self.buffers += BLOCK_BYTES + 2 * WINDOW_BYTES

    def read(self, group: int, rows: slice, panels: list[list[str]]) -> Iterator[Stream]:
        stored = int(self.groups.searchsorted(self.edges[group], side="right")) - 1
        first = int(self.edges[group] - self.groups[stored])
        for panel in panels:
            once = self.features.issuperset(panel) and self.row_bytes(panel[:1]) * len(panel) > 8
            size = self.small if once else min(self.rows, _MOST_SIDE_ROWS)
            stream = partial(self.stream, stored, panel, size)
            found = cursor((self.source, stored), tuple(panel), stream, once)
            yield found.take(range(first + rows.start, first + rows.stop))


class ParquetTable(ArrowTable):
    bytes_per_job = 4 * BLOCK_BYTES + _PANEL * _COLUMN_BYTES

    def __init__(self, source: Source) -> None:
        metadata = _metadata(source)
        super().__init__(source, metadata.schema.to_arrow_schema())
        self.is_empty = not metadata.num_rows
        groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
        self.edges = np.cumsum([0, *(group.num_rows for group in groups)])
        self.longest_group = max((group.num_rows for group in groups), default=0)
        self.measured_bytes: dict[str, float] = {}
        """For each row, of the columns whose type does not say."""
        rows, nullable = max(1, metadata.num_rows), set()
        for (name, kind), leaf in zip(self.types.items(), self._leaves(), strict=False):
            if pa.types.is_floating(kind):  # a wide table has many, whose chunks would tell nothing
                continue
            if is_spark_vector(kind):
                self.measured_bytes[name] = _spark_row_bytes(groups, leaf, rows)
                continue
            chunks, element = [g.column(leaf) for g in groups], getattr(kind, "value_type", kind)
            if pa.types.is_integer(element) and any(map(_may_have_nulls, chunks)):
                nullable.add(name)
            if not (pa.types.is_integer(element) or pa.types.is_floating(element)):
                stored = sum(chunk.total_uncompressed_size for chunk in chunks)
                self.measured_bytes[name] = _PYTHON_TEXT_BYTES + stored / rows
            elif element is not kind:
                cells = sum(chunk.num_values for chunk in chunks) / rows or 1
                self.measured_bytes[name] = cells * element.byte_width
        self.nullable = frozenset(nullable)

    def examples(self, name: str) -> Sequence[float]:
        return self._extremes.get(name, ())

    @cached_property
    def _extremes(self) -> dict[str, Sequence[float]]:
        """Of each column of numbers: by the first group's statistics, or else by its first rows."""
        found: dict[str, Sequence[float]] = {}
        with self.source.explained():
            group = _metadata(self.source).row_group(0)
            for (name, kind), leaf in zip(self.types.items(), self._leaves(), strict=False):
                known = group.column(leaf).statistics if is_number(kind) else None
                if known and isinstance(low := known.min, int | float | Decimal):
                    found[name] = float(low), float(known.max)
            rest = [
                name for name, kind in self.types.items() if is_number(kind) and name not in found
            ]
            groups = RowGroups(self, Wanted(rest, []))
            for panel in groups.panels(rest):
                for batch in islice(groups.stream(0, panel, 64), 1):
                    found |= {name: examples_of(as_numbers(batch[name])) for name in panel}
        return found

    def _leaves(self) -> Iterator[int]:
        """Where each column starts among Parquet's own."""
        return accumulate(
            (_leaves(k) if k.num_fields else 1 for k in self.types.values()), initial=0
        )

    def jobs(self, wanted: Wanted, alone: bool) -> list[CopyJob]:
        """Streaming many columns side by side would take too much memory."""
        if len(wanted.numbers) <= _PANEL or not RowGroups(self, wanted).too_large:
            return []
        pieces = Streamed(self, wanted)
        self.panels = [*pieces.panels(wanted.numbers), *([name] for name in wanted.others)]
        return [
            partial(_copy, pieces, group, number, panel)
            for group in range(len(pieces.groups) - 1)
            for number, panel in enumerate(self.panels)
        ]

    def batches(self, wanted: Wanted, copy: Folder | None) -> Batches:
        groups = RowGroups(self, wanted)
        if not copy:
            return Streamed(self, wanted) if groups.too_large else groups
        done = copy.outcome
        runs = done[:: len(self.panels)]
        if any(lengths != runs[at // len(self.panels)] for at, lengths in enumerate(done)):
            raise RunError(f"Arrow cut the columns of {self.source} into unequal batches.")
        staged = Staged(self.source, copy, groups.types, self.panels, runs)
        staged.nullable = groups.nullable
        return staged


def read(source: Source, request: Request) -> Table:
    if is_skipped(source, request):
        return Skipped(source)
    try:
        return ParquetTable(source)
    except (pa.ArrowInvalid, OSError):
        source.check_start("Parquet", b"PAR1")
        raise


def _cut(stream: Stream, rows: slice) -> Stream:
    seen = 0
    for batch in stream:
        low, high = max(rows.start, seen), min(rows.stop, seen + len(batch))
        if low < high:
            yield batch.slice(low - seen, high - low)
        if (seen := seen + len(batch)) >= rows.stop:
            return
    raise EOFError("it has fewer rows than its metadata says")


def _copy(pieces: Streamed, group: int, number: int, panel: list[str], folder: Path) -> list[int]:
    # An Arrow file cannot hold a dictionary that changes from batch to batch.
    batches = (
        pa.RecordBatch.from_arrays([_plain(batch[name]) for name in panel], panel)
        for batch in pieces.stream(group, panel, pieces.rows)
    )
    return write_run(folder, group, number, batches)


@lru_cache(maxsize=4)
def _metadata(source: Source) -> pq.FileMetaData:
    """A wide file's footer takes longer to parse than a row group to read."""
    with _opened(source) as file:
        return file.metadata


@contextmanager
def _opened(source: Source, metadata: pq.FileMetaData | None = None) -> Iterator[pq.ParquetFile]:
    with arrow_file(source) as file:
        # Without a buffer size, Arrow reads a whole column chunk at once.
        options = {"buffer_size": 1 << 20, "pre_buffer": False, "page_checksum_verification": True}
        yield pq.ParquetFile(file, metadata=metadata, **options)


def _plain(values: pa.Array) -> pa.Array:
    return values.dictionary_decode() if isinstance(values, pa.DictionaryArray) else values


def _leaves(kind: pa.DataType) -> int:
    """How many of Parquet's own columns a field takes."""
    kind = getattr(kind, "storage_type", kind)
    return sum(_leaves(kind.field(at).type) for at in range(kind.num_fields)) or 1


def _spark_row_bytes(groups: list[Any], leaf: int, rows: int) -> float:
    """Sparse vectors are made dense, so their size counts as well as what is stored."""
    sizes = (group.column(leaf + 1).statistics for group in groups)
    size = max((known.max for known in sizes if known and known.has_min_max), default=0)
    return 8 * size + 12 * sum(group.column(leaf + 3).num_values for group in groups) / rows


def _may_have_nulls(chunk: Any) -> bool:
    statistics = chunk.statistics
    return bool(chunk.num_values and statistics and statistics.null_count)
