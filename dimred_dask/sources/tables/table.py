"""A table as its file describes it, the batches that hold its values, and their copy on scratch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from dimred_dask.engine.execute.reduce import map_each
from dimred_dask.engine.execute.scratch import Folder, check_visible
from dimred_dask.errors import InputError
from dimred_dask.sources.files import Source
from dimred_dask.sources.staging import CopyJob, room_for

Stream: TypeAlias = Iterable[pa.RecordBatch]
_PLAIN = ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")
DTYPES = {pa.from_numpy_dtype(dtype).id: dtype for dtype in map(np.dtype, _PLAIN)}
SPARK_VECTOR = ("type", "size", "indices", "values")
"""The fields of a Spark ML vector. A dense one has only a type and values."""


@dataclass(frozen=True)
class Wanted:
    """The columns to load."""

    numbers: list[str]
    others: list[str]
    """Ids, labels and the like, which keep their own type."""
    ids: str | None = None
    unasked: frozenset[str] = frozenset()
    """The columns that are features if they hold numbers, and else unused."""
    empty_rows: bool = False
    """Whether a row of empty cells above the last row of values counts as a row."""

    @property
    def names(self) -> list[str]:
        return [*self.numbers, *self.others]


class Batches(ABC):
    """Groups of rows, each of which is read whole. It holds paths, and is sent to workers."""

    source: Source
    edges: np.ndarray
    types: dict[str, pa.DataType]
    nullable: frozenset[str] = frozenset()
    """Integer columns that may have gaps."""
    buffers: int
    """Bytes that reading a group needs for a moment."""
    remote: bool = False
    estimated: bool = False
    forms: Mapping[str, frozenset[Any]] = {}
    """How the ids and labels of a text file are spelled."""
    lacks_empty_rows: bool = False
    """Rows were left out that `Wanted.empty_rows` would keep."""

    @abstractmethod
    def panels(self, names: Sequence[str]) -> list[list[str]]:
        """These columns, in the sets that are read together."""

    @abstractmethod
    def read(self, group: int, rows: slice, panels: list[list[str]]) -> Iterator[Stream]:
        """For each panel in turn, these rows of the group. They may come with further columns."""

    def locate(self, row: int) -> str:
        return f"{self.source}, row {row:,}"

    def may_count(self, name: str) -> bool:
        """Whether the column may hold whole numbers that number the rows."""
        return bool(pa.types.is_integer(self.types[name]))


class Table(ABC):
    source: Source
    types: dict[str, pa.DataType]
    """Of every column, in the file's order."""
    row_names: tuple[str, ...] = ()
    """Columns that the file marks as an index."""
    is_empty: bool
    bytes_per_job: int
    bytes_to_open: int = 0

    @abstractmethod
    def jobs(self, wanted: Wanted, alone: bool) -> list[CopyJob]:
        """What must be copied to scratch first. A table that is `alone` may use every core."""

    @abstractmethod
    def batches(self, wanted: Wanted, copy: Folder | None) -> Batches:
        """Given what the jobs wrote, or None if there are none or only a plan is wanted."""

    def converts(self, name: str) -> bool:
        """Whether a column that is not of numbers may be read as such."""
        return bool(pa.types.is_boolean(self.types[name]))

    def has_values(self, name: str) -> bool:
        return not pa.types.is_null(self.types[name])

    def examples(self, name: str) -> Sequence[float]:
        """Numbers from the start of a column, its extremes among them, if any are at hand."""
        return ()


class ArrowTable(Table):
    """A file that has a schema."""

    def __init__(self, source: Source, schema: pa.Schema) -> None:
        # Before version 22, pyarrow cannot hash a schema that has metadata, as pandas writes.
        self.source, self.types = source, _types(schema.remove_metadata())
        if len(self.types) < len(schema):
            raise InputError(f"{source} has several columns of one name. Make the names unique.")
        index = (schema.pandas_metadata or {}).get("index_columns", ())
        self.row_names = tuple(n for n in index if isinstance(n, str) and n in self.types)


class Staged(Batches):
    """Arrow files on scratch: one for each run of batches and each panel."""

    def __init__(
        self,
        source: Source,
        folder: Folder,
        types: dict[str, pa.DataType],
        panels: list[list[str]],
        runs: Sequence[Sequence[int]],
    ) -> None:
        """`runs` has the lengths of each run's batches."""
        self.source, self.folder, self.types, self.stored_panels = source, folder, types, panels
        self.edges = np.cumsum([0, *(length for run in runs for length in run)])
        self.firsts = np.cumsum([0, *map(len, runs)])
        self.buffers = 32 << 20

    def panels(self, names: Sequence[str]) -> list[list[str]]:
        found: dict[int, list[str]] = {}
        for name in names:
            found.setdefault(self._places[name][0], []).append(name)
        return list(found.values())

    def read(self, group: int, rows: slice, panels: list[list[str]]) -> Iterator[Stream]:
        check_visible(self.folder.path)
        return ([self._batch(group, panel)[rows]] for panel in panels)

    def _batch(self, group: int, panel: list[str]) -> pa.RecordBatch:
        run = int(self.firsts.searchsorted(group, side="right")) - 1
        number = self._places[panel[0]][0]
        some = len(panel) < len(self.stored_panels[number]) - 8  # else one long read is quicker
        fields = sorted(self._places[name][1] for name in panel) if some else None
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        with pa.OSFile(str(self.folder.path / f"{run}.{number}")) as file:
            return pa.ipc.open_file(file, options=options).get_batch(group - int(self.firsts[run]))

    @cached_property
    def _places(self) -> dict[str, tuple[int, int]]:
        panels = enumerate(self.stored_panels)
        return {name: (at, field) for at, panel in panels for field, name in enumerate(panel)}


def each_table(
    function: Callable[[Batches], Any], loaded: Sequence[Batches], title: str
) -> list[Any]:
    """A pass in which each task reads a few columns of its files."""
    at_once = room_for(len(loaded), loaded[0].buffers) if len(loaded) > 1 else None
    return map_each(function, loaded, title=title, at_once=at_once)


def write_run(folder: Path, run: int, panel: int, batches: Iterable[pa.RecordBatch]) -> list[int]:
    """Store one file of a `Staged`, and return its batches' lengths."""
    lengths, writer = [], None
    with pa.OSFile(str(folder / f"{run}.{panel}"), "wb") as file:
        for batch in batches:
            writer = writer or pa.ipc.new_file(file, batch.schema)
            writer.write_batch(batch)
            lengths.append(batch.num_rows)
        if writer:
            writer.close()
    return lengths


def arrow_file(source: Source) -> Any:
    location = source.location
    return location.open() if location.remote else pa.OSFile(str(location))


def is_number(kind: pa.DataType) -> bool:
    return kind.id in DTYPES or bool(pa.types.is_decimal(kind))


def is_vector(kind: pa.DataType) -> bool:
    kinds = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
    return is_spark_vector(kind) or (isinstance(kind, kinds) and is_number(kind.value_type))


def is_spark_vector(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.StructType) and tuple(field.name for field in kind) == SPARK_VECTOR


@lru_cache(maxsize=4)
def _types(schema: pa.Schema) -> dict[str, pa.DataType]:
    """Files of one schema share this, so it is pickled once for all the files of a task."""
    return {field.name: getattr(field.type, "storage_type", field.type) for field in schema}
