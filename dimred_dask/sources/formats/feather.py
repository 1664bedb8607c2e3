"""Feather, which is Arrow's own file format. Each record batch is read whole, in place."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from dimred_dask.engine.execute.scratch import Folder
from dimred_dask.errors import InputError
from dimred_dask.sources.files import Source
from dimred_dask.sources.parts import Request
from dimred_dask.sources.staging import CopyJob
from dimred_dask.sources.tables.partitions import Skipped, is_skipped
from dimred_dask.sources.tables.table import (
    ArrowTable,
    Batches,
    Stream,
    Table,
    Wanted,
    arrow_file,
    is_number,
    is_vector,
)
from dimred_dask.sources.tables.values import TEXT_OFFSETS, as_numbers, examples_of


class RecordBatches(Batches):
    def __init__(self, table: "FeatherTable") -> None:
        self.source, self.remote = table.source, table.source.location.remote
        self.types, self.edges, self.nullable = table.types, table.edges, table.nullable
        self.buffers = table.bytes_to_read
        self.places = {name: place for place, name in enumerate(table.types)}

    def panels(self, names: Sequence[str]) -> list[list[str]]:
        return [list(names)] if names else []

    def read(self, group: int, rows: slice, panels: list[list[str]]) -> Iterator[Stream]:
        if not self.remote:
            self.source.check_unchanged()
        for panel in panels:
            with _opened(self.source, sorted(self.places[name] for name in panel)) as file:
                yield [file.get_batch(group)[rows]]


class FeatherTable(ArrowTable):
    bytes_per_job = bytes_to_read = 0

    def __init__(self, source: Source) -> None:
        with _opened(source) as file:
            super().__init__(source, file.schema)
            batches = map(file.get_batch, range(file.num_record_batches))
            first = next(filter(len, batches), None)
        self.is_empty = first is None
        if first is None:
            return
        self._examples = {
            name: examples_of(as_numbers(first[name][:1000]))
            for name, kind in self.types.items()
            if is_number(kind)
        }
        self._count()
        scale = 2 * np.diff(self.edges).max() / len(first)
        text = sum(cells.nbytes for cells in first.columns if cells.type in TEXT_OFFSETS)
        self.bytes_to_open = int(scale * first.nbytes)
        self.bytes_to_read = int(scale * (first.nbytes - text))  # ids and labels are measured

    def examples(self, name: str) -> Sequence[float]:
        return self._examples.get(name, ())

    def jobs(self, wanted: Wanted, alone: bool) -> list[CopyJob]:
        return []

    def batches(self, wanted: Wanted, copy: Folder | None) -> Batches:
        return RecordBatches(self)

    def _count(self) -> None:
        """The footer has no counts of rows or gaps, so read the integers, or one other column."""
        kinds = list(self.types.values())
        elements = (getattr(kind, "value_type", kind) for kind in kinds)
        integers = [at for at, kind in enumerate(elements) if pa.types.is_integer(kind)]
        narrow = min(
            range(len(kinds)), key=lambda at: (is_vector(kinds[at]), not is_number(kinds[at]))
        )
        lengths, nullable = [0], set()
        with _opened(self.source, integers or [narrow]) as file:
            for batch in map(file.get_batch, range(file.num_record_batches)):
                lengths.append(len(batch))
                for name in batch.schema.names if integers else ():
                    cells = getattr(batch[name], "storage", batch[name])
                    if cells.null_count or getattr(cells, "values", cells).null_count:
                        nullable.add(name)
        self.edges, self.nullable = np.cumsum(lengths), frozenset(nullable)


def read(source: Source, request: Request) -> Table:
    if is_skipped(source, request):
        return Skipped(source)
    if source.location.read(0, 4) == b"FEA1":
        raise InputError(f"{source} is Feather of version 1. Write it again as version 2.")
    source.check_start("Feather", b"ARROW1")
    return FeatherTable(source)


@contextmanager
def _opened(source: Source, fields: list[int] | None = None) -> Iterator[Any]:
    options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
    with arrow_file(source) as file:
        yield pa.ipc.open_file(file, options=options)
