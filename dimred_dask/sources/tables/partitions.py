"""Hive partitions: a folder named `date=2027-01-03` gives its files a column of one value."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import numpy as np

from dimred_dask.engine.data.text import TextSize, entry_bytes, sizes_of
from dimred_dask.engine.execute.scratch import Folder
from dimred_dask.errors import InputError
from dimred_dask.sources.files import Source
from dimred_dask.sources.parts import Request
from dimred_dask.sources.ranges import within
from dimred_dask.sources.staging import CopyJob
from dimred_dask.sources.tables.table import Batches, Table, Wanted

_NULL = "__HIVE_DEFAULT_PARTITION__"


class Skipped(Table):
    """A file in a partition that `range` leaves out. It counts as a file with no rows."""

    is_empty = True

    def __init__(self, source: Source) -> None:
        self.source, self.types = source, {}

    def jobs(self, wanted: Wanted, alone: bool) -> list[CopyJob]:
        raise NotImplementedError

    def batches(self, wanted: Wanted, copy: Folder | None) -> Batches:
        raise NotImplementedError


@dataclass(frozen=True)
class KeyColumn:
    value: np.ndarray
    """Of length 1."""
    length: int

    @property
    def dtype(self) -> np.dtype:
        return self.value.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.value.repeat(len(range(self.length)[rows]))

    def text_size(self, rows: slice) -> TextSize:
        return TextSize(entry_bytes(sizes_of(self.value)))


def partition_keys(source: Source) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in str(source).split("/")[:-1] if "=" in folder)
    return {unquote(key): None if text in (_NULL, "") else unquote(text) for key, _, text in pairs}


def key_in_range(text: str | None, bounds: tuple[Any, Any], name: str) -> bool:
    if text is None:
        return bounds == (None, None)
    value = np.array([text], dtype=object)
    with suppress(ValueError):
        value = np.array([float(text)])
    return bool(within(value, bounds, name)[0])


def is_skipped(source: Source, request: Request) -> bool:
    # Ids or labels in a file of their own have a value for every row, so all must be counted.
    if request.options.has_rows_elsewhere:
        return False
    keys = partition_keys(source)
    for name in keys.keys() & request.ranges:
        with suppress(InputError):  # the bounds may be meant for a column of the same name
            if not key_in_range(keys[name], request.ranges[name], name):
                return True
    return False
