"""Chunks that were never written. They read as the fill value, which must not pass for a row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dimred_dask.engine.data.matrix import regular_edges
from dimred_dask.engine.runtime import notice
from dimred_dask.errors import InputError, UnwrittenRowsError
from dimred_dask.sources.ndarrays.cube import Cube

WAIVE = "set input.allow: [absent_chunks]"
_RUNS_NAMED = 4


@dataclass(frozen=True)
class Absent:
    """An array cut into boxes at `edges`, and a flag for each box that holds nothing."""

    edges: Sequence[np.ndarray]
    flags: np.ndarray
    may_be_fill: bool = False
    """The writer leaves out a chunk that holds only the fill value, as Zarr does."""
    lost_file: str | None = None
    """The flagged boxes lay in other files that are gone. This is one of them."""

    @classmethod
    def chunks(
        cls, shape: Sequence[int], chunks: Sequence[int], flags: np.ndarray, may_be_fill: bool
    ) -> "Absent | None":
        edges = list(map(regular_edges, shape, chunks))
        return cls(edges, flags, may_be_fill) if flags.any() else None

    @property
    def count(self) -> int:
        return int(self.flags.sum())

    def probed(self, axes: Sequence[int], in_range: np.ndarray | None) -> "Absent | None":
        """Where chunks cannot be listed, this looks for those of the rows in range."""
        return self

    def runs(self, axes: Sequence[int] = (0,)) -> np.ndarray:
        """The start and stop of each run of rows that have no chunk, or have lost one."""
        others = tuple(axis for axis in range(self.flags.ndim) if axis not in axes)
        empty: Any = (self.flags.any if self.lost_file else self.flags.all)(axis=others)
        if not empty.any():
            return np.empty((0, 2), np.int64)
        *outer, last = (self.edges[axis] for axis in axes)
        empty = empty.transpose(np.argsort(np.argsort(axes)))
        for at, edges in enumerate(outer):
            empty = empty.repeat(np.diff(edges), axis=at)
        turns = np.diff(empty.reshape(-1, len(last) - 1), prepend=False, append=False)
        line, box = np.nonzero(turns)
        return merged(*(line * last[-1] + last[box]).reshape(-1, 2).T)


def checked_count(
    absent: Absent | None,
    cube: Cube,
    name: str,
    axes: Sequence[int] = (0,),
    in_range: np.ndarray | None = None,
    remedy: str | None = WAIVE,
) -> int:
    """How many chunks are absent. Rows that have none are refused, unless `remedy` is None."""
    if absent and remedy:
        absent = absent.probed(axes, in_range)
    if absent is None:
        return 0
    runs = in_use(absent.runs(axes), in_range) if remedy else np.empty((0, 2))
    if len(runs) and absent.lost_file:
        raise InputError(
            f"{name}: the values of rows {named(runs)} lie in {absent.lost_file}, which cannot be "
            f"found. Put it back, or {remedy} to read the fill value in its place."
        )
    if len(runs) and not _reads_as_missing(absent, cube):
        is_end = runs[0, 1] == np.prod([absent.edges[axis][-1] for axis in axes])
        raise (UnwrittenRowsError if is_end else InputError)(
            f"{name}: no chunk is stored for rows {named(runs)}, so they would be read as the fill "
            f"value. Finish writing or copying it. If the rows do hold that value, {remedy}."
        )
    return absent.count


def announce(count: int) -> None:
    if count:
        notice(f"{count:,} chunk(s) of the input are absent, and are read as its fill value.")


def merged(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Ascending spans as runs, joining those that touch."""
    apart = starts[1:] > stops[:-1]
    return np.column_stack(
        [np.r_[starts[:1], starts[1:][apart]], np.r_[stops[:-1][apart], stops[-1:]]]
    )


def runs_of(flags: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def in_use(runs: np.ndarray, in_range: np.ndarray | None) -> np.ndarray:
    if in_range is None or not len(runs):
        return runs
    flags = np.zeros(len(in_range), bool)
    for start, stop in runs.tolist():
        flags[start:stop] = in_range[start:stop]
    return runs_of(flags)


def named(runs: np.ndarray) -> str:
    first = runs[:_RUNS_NAMED].tolist()
    text = ", ".join(f"{a:,}" if b == a + 1 else f"{a:,} to {b - 1:,}" for a, b in first)
    more = int(np.diff(runs[_RUNS_NAMED:]).sum())
    return text + f" and {more:,} more" * bool(more)


def _reads_as_missing(absent: Absent, cube: Cube) -> bool:
    """Then `input.missing` decides what becomes of the rows."""
    box = np.unravel_index(absent.flags.argmax(), absent.flags.shape)
    corner = (int(edges[at]) for edges, at in zip(absent.edges, box, strict=True))
    return bool(np.isnan(cube.read(tuple(slice(at, at + 1) for at in corner))).all())
