"""Parquet. Row groups are read where they are; those too large for memory go through scratch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dimred_dask.engine.dataset import BLOCK_BYTES
from dimred_dask.engine.matrix import regular_edges
from dimred_dask.engine.scratch import Folder
from dimred_dask.errors import InputError, RunError
from dimred_dask.sources.files import Source
from dimred_dask.sources.parts import Request
from dimred_dask.sources.tables.table import Batches, Staged, Table, Wanted, write_run

LARGEST_GROUP = 8 * BLOCK_BYTES
_BATCH_BYTES = 1 << 20
_PANEL = 16
"""Columns decoded side by side. Each holds a page and a dictionary, of a megabyte or so each."""
_PYTHON_TEXT_BYTES = 80


class RowGroups(Batches):
    def __init__(self, table: "ParquetTable", wanted: Wanted) -> None:
        self.source, self.remote = table.source, table.source.location.remote
        self.types = {name: table.types[name] for name in wanted.names}
        metadata = _metadata(self.source)
        groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
        self.edges = np.cumsum([0, *(group.num_rows for group in groups)])
        self.row_bytes, nullable = {}, set()
        for name, kind in self.types.items():
            leaf, element = table.leaves[name], getattr(kind, "value_type", kind)
            chunks = [group.column(leaf) for group in groups] if _needs_chunks(kind) else []
            if pa.types.is_integer(element) and any(map(_may_have_nulls, chunks)):
                nullable.add(name)
            cells = sum(chunk.num_values for chunk in chunks) / max(1, metadata.num_rows) or 1
            plain = pa.types.is_integer(element) or pa.types.is_floating(element)
            self.row_bytes[name] = cells * (element.byte_width if plain else _PYTHON_TEXT_BYTES)
        self.nullable = frozenset(nullable)
        self.buffers = 8 * _BATCH_BYTES + min(len(self.types), _PANEL) * (3 << 20)

    def panels(self, names: Sequence[str]) -> list[list[str]]:
        return [list(names[at : at + _PANEL]) for at in range(0, len(names), _PANEL)]

    def read(self, group: int, panel: list[str], rows: int = 0) -> Iterator[pa.RecordBatch]:
        rows = rows or max(1, int(_BATCH_BYTES / sum(self.row_bytes[name] for name in panel)))
        if not self.remote:
            self.source.check_unchanged()
        with _opened(self.source, _metadata(self.source)) as file:
            yield from file.iter_batches(rows, [group], panel, use_threads=False)

    def copy(self, group: int, rows: int, folder: Any, number: int, panel: list[str]) -> list[int]:
        def batches() -> Iterator[pa.RecordBatch]:
            with self.source.explained():
                for batch in self.read(group, panel, rows):
                    # An Arrow file cannot hold a dictionary that changes from batch to batch.
                    yield pa.RecordBatch.from_arrays([_plain(batch[n]) for n in panel], panel)

        return write_run(folder, group, number, batches())


class ParquetTable(Table):
    bytes_per_job = 4 * BLOCK_BYTES + _PANEL * (3 << 20)

    def __init__(self, source: Source) -> None:
        metadata = _metadata(source)
        schema = metadata.schema.to_arrow_schema()
        self.source, self.is_empty = source, not metadata.num_rows
        self.types = {
            field.name: getattr(field.type, "storage_type", field.type) for field in schema
        }
        if len(self.types) < len(schema):
            raise InputError(f"{source} has several columns of one name. Make the names unique.")
        self.leaves = dict(
            zip(
                self.types,
                np.cumsum([0, *map(_leaves, self.types.values())]).tolist(),
                strict=False,
            )
        )
        index = (schema.pandas_metadata or {}).get("index_columns", ())
        self.row_names = tuple(
            name for name in index if isinstance(name, str) and name in self.types
        )

    def jobs(self, wanted: Wanted, alone: bool) -> list[Callable[[], Any]]:
        groups = RowGroups(self, wanted)
        if not (rows := _staged_rows(groups)):
            return []
        self.folder = Folder()
        return [
            partial(groups.copy, group, rows, self.folder.path, number, panel)
            for group in range(len(groups.edges) - 1)
            for number, panel in enumerate(_staged_panels(groups, wanted))
        ]

    def batches(self, wanted: Wanted, done: list[Any] | None) -> Batches:
        groups = RowGroups(self, wanted)
        if not (rows := _staged_rows(groups)):
            return groups
        if done is None:
            return _Unstaged(self, wanted, rows)
        panels = _staged_panels(groups, wanted)
        runs = done[:: len(panels)]
        if any(lengths != runs[at // len(panels)] for at, lengths in enumerate(done)):
            raise RunError(
                f"Arrow cut the columns of {self.source} into batches that do not line up."
            )
        staged = Staged(self.source, self.folder, groups.types, panels, runs)
        staged.nullable = groups.nullable
        return staged


class _Unstaged(RowGroups):
    """For a plan: the edges that staging would give, and the first rows alone."""

    def __init__(self, table: ParquetTable, wanted: Wanted, rows: int) -> None:
        super().__init__(table, wanted)
        self.first, self.rows = int(np.flatnonzero(np.diff(self.edges))[0]), rows
        self.edges = regular_edges(int(self.edges[-1]), rows)

    def read(self, group: int, panel: list[str], rows: int = 0) -> Iterator[pa.RecordBatch]:
        return super().read(self.first, panel, self.rows)


def read(source: Source, request: Request) -> Table:
    return ParquetTable(source)


def _staged_rows(groups: RowGroups) -> int:
    """The rows of a batch on scratch, or 0 if the row groups can be read as they are."""
    row_bytes = sum(groups.row_bytes.values())
    too_large = np.diff(groups.edges).max(initial=0) * row_bytes > LARGEST_GROUP
    return max(1, int(BLOCK_BYTES / 2 / row_bytes)) if too_large else 0


def _staged_panels(groups: RowGroups, wanted: Wanted) -> list[list[str]]:
    return [*groups.panels(wanted.numbers), *([name] for name in wanted.others)]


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


def _needs_chunks(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_nested(kind) or pa.types.is_dictionary(kind)
    )


def _may_have_nulls(chunk: Any) -> bool:
    statistics = chunk.statistics
    return bool(chunk.num_values and statistics and statistics.null_count)
