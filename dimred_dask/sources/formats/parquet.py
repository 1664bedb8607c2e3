"""Parquet. A row group is read whole if it is small, and else streamed, or cut up on scratch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dimred_dask.engine.data.dataset import BLOCK_BYTES
from dimred_dask.engine.data.matrix import regular_edges
from dimred_dask.engine.execute.scratch import Folder
from dimred_dask.errors import InputError, RunError
from dimred_dask.sources.files import Source
from dimred_dask.sources.parts import Request
from dimred_dask.sources.tables.cursors import WINDOW_BYTES, cursor
from dimred_dask.sources.tables.table import Batches, Staged, Table, Wanted, write_run

LARGEST_GROUP = 4 * BLOCK_BYTES
_BATCH_BYTES = 1 << 20
_PANEL = 16
"""Columns decoded side by side."""
_COLUMN_BYTES = 3 << 20
"""What decoding one holds: a read buffer, a page and a dictionary."""
_PYTHON_TEXT_BYTES = 64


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

    def read(self, group: int, panels: list[list[str]]) -> Iterator[Iterable[pa.RecordBatch]]:
        with self._opened() as file:
            for panel in panels:
                yield file.iter_batches(self._batch_rows(panel), [group], panel, use_threads=False)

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

    def read(self, group: int, panels: list[list[str]]) -> Iterator[Iterable[pa.RecordBatch]]:
        stored = int(self.groups.searchsorted(self.edges[group], side="right")) - 1
        rows = range(*(self.edges[group : group + 2] - self.groups[stored]).tolist())
        for panel in panels:
            once = self.features.issuperset(panel) and self.row_bytes(panel[:1]) * len(panel) > 8
            stream = partial(self.stream, stored, panel, self.small if once else self.rows)
            yield cursor((self.source, stored), tuple(panel), stream, once).take(rows)


class ParquetTable(Table):
    bytes_per_job = 4 * BLOCK_BYTES + _PANEL * _COLUMN_BYTES

    def __init__(self, source: Source) -> None:
        metadata = _metadata(source)
        schema = metadata.schema.to_arrow_schema()
        self.source, self.is_empty, self.types = source, not metadata.num_rows, _types(schema)
        if len(self.types) < len(schema):
            raise InputError(f"{source} has several columns of one name. Make the names unique.")
        index = (schema.pandas_metadata or {}).get("index_columns", ())
        self.row_names = tuple(n for n in index if isinstance(n, str) and n in self.types)
        groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
        self.edges = np.cumsum([0, *(group.num_rows for group in groups)])
        self.longest_group = max((group.num_rows for group in groups), default=0)
        self.measured_bytes: dict[str, float] = {}
        """For each row, of the columns whose type does not say."""
        rows, nullable = max(1, metadata.num_rows), set()
        leaves = accumulate(map(_leaves, self.types.values()), initial=0)
        for (name, kind), leaf in zip(self.types.items(), leaves, strict=False):
            if pa.types.is_floating(kind):  # a wide table has many, whose chunks would tell nothing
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

    def jobs(self, wanted: Wanted, alone: bool) -> list[Callable[[], Any]]:
        """Streaming many columns side by side would take too much memory."""
        if len(wanted.numbers) <= _PANEL or not RowGroups(self, wanted).too_large:
            return []
        self.folder, pieces = Folder(), Streamed(self, wanted)
        self.panels = [*pieces.panels(wanted.numbers), *([name] for name in wanted.others)]
        return [
            partial(_copy, pieces, self.folder.path, group, number, panel)
            for group in range(len(pieces.groups) - 1)
            for number, panel in enumerate(self.panels)
        ]

    def batches(self, wanted: Wanted, done: list[Any] | None) -> Batches:
        groups = RowGroups(self, wanted)
        if not done:
            return Streamed(self, wanted) if groups.too_large else groups
        runs = done[:: len(self.panels)]
        if any(lengths != runs[at // len(self.panels)] for at, lengths in enumerate(done)):
            raise RunError(f"Arrow cut the columns of {self.source} into unequal batches.")
        staged = Staged(self.source, self.folder, groups.types, self.panels, runs)
        staged.nullable = groups.nullable
        return staged


def read(source: Source, request: Request) -> Table:
    return ParquetTable(source)


def _copy(pieces: Streamed, folder: Path, group: int, number: int, panel: list[str]) -> list[int]:
    # An Arrow file cannot hold a dictionary that changes from batch to batch.
    batches = (
        pa.RecordBatch.from_arrays([_plain(batch[name]) for name in panel], panel)
        for batch in pieces.stream(group, panel, pieces.rows)
    )
    return write_run(folder, group, number, batches)


@lru_cache(maxsize=4)
def _types(schema: pa.Schema) -> dict[str, pa.DataType]:
    """Files of one schema share this, so it is pickled once for all the files of a task."""
    return {field.name: getattr(field.type, "storage_type", field.type) for field in schema}


@lru_cache(maxsize=4)
def _metadata(source: Source) -> pq.FileMetaData:
    """A wide file's footer takes longer to parse than a row group to read."""
    with _opened(source) as file:
        return file.metadata


@contextmanager
def _opened(source: Source, metadata: pq.FileMetaData | None = None) -> Iterator[pq.ParquetFile]:
    location = source.location
    with location.open() if location.remote else pa.OSFile(str(location)) as file:
        # Without a buffer size, Arrow reads a whole column chunk at once.
        options = {"buffer_size": 1 << 20, "pre_buffer": False, "page_checksum_verification": True}
        yield pq.ParquetFile(file, metadata=metadata, **options)


def _plain(values: pa.Array) -> pa.Array:
    return values.dictionary_decode() if isinstance(values, pa.DictionaryArray) else values


def _leaves(kind: pa.DataType) -> int:
    """How many of Parquet's own columns a field takes."""
    kind = getattr(kind, "storage_type", kind)
    return sum(_leaves(kind.field(at).type) for at in range(kind.num_fields)) or 1


def _may_have_nulls(chunk: Any) -> bool:
    statistics = chunk.statistics
    return bool(chunk.num_values and statistics and statistics.null_count)
