"""How much memory a column of text takes, which no metadata tells."""

import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

_STRETCH_ROWS = 1024


class TextSize(NamedTuple):
    entry: int = 0
    """The mean bytes of an entry as a Python string, in the stretch of rows where that is most."""
    buffers: int = 0
    """Bytes that reading needs besides, however few the rows."""


def text_size(column: Any, rows: slice) -> TextSize:
    """A column that has a quicker or leaner way to find it has a method of this name."""
    if hasattr(column, "text_size"):
        return column.text_size(rows)  # type: ignore[no-any-return]
    return TextSize(entry_bytes(sizes_of(column[rows])))


def largest(*sizes: TextSize) -> TextSize:
    return TextSize(*map(max, zip(TextSize(), *sizes, strict=True)))


def sizes_of(entries: Iterable[object]) -> np.ndarray:
    return np.fromiter(map(sys.getsizeof, entries), np.int64)


def entry_bytes(sizes: np.ndarray) -> int:
    starts = np.arange(0, len(sizes), _STRETCH_ROWS)
    means = np.add.reduceat(sizes, starts) // np.diff(starts, append=len(sizes))
    return int(means.max(initial=0))
