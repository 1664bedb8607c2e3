"""Runs of input rows that are runs of a result's rows: an array of (here, there, length)."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.pipeline.planning.ledger import BATCH_ROWS
from dimred_dask.sources import with_rows
from dimred_dask.sources.views import Runs


def joined(parts: Iterable[Any]) -> np.ndarray:
    """Ties, or arrays of them, as one array in the order of the input, less the empty ones."""
    ties = np.concatenate([np.asarray(part, np.int64).reshape(-1, 3) for part in ((), *parts)])
    ties = ties[ties[:, 2] > 0]
    return ties[np.argsort(ties[:, 0], kind="stable")]


def within(ties: np.ndarray, start: int, stop: int) -> np.ndarray:
    """The part of `joined` ties that is about the input's rows `start` to `stop`."""
    first = max(0, int(ties[:, 0].searchsorted(start, "right")) - 1)
    here, there, length = ties[first : ties[:, 0].searchsorted(stop)].T
    low, high = np.maximum(here, start), np.minimum(here + length, stop)
    return np.column_stack([low, there + low - here, high - low])[low < high]


def untied(ties: np.ndarray, start: int, stop: int) -> np.ndarray:
    """The runs from `start` to `stop` that `ties` leave out, each tied to itself."""
    here, _, length = within(ties, start, stop).T
    low, high = np.r_[start, here + length], np.r_[here, stop]
    return np.column_stack([low, low, high - low])[low < high]


def merged(ties: np.ndarray) -> np.ndarray:
    """With each tie that continues the one before it made a part of that one."""
    continues = (ties[1:, :2] == ties[:-1, :2] + ties[:-1, 2:]).all(axis=1)
    firsts = np.flatnonzero(np.r_[True, ~continues][: len(ties)])
    return np.column_stack([ties[firsts, :2], np.add.reduceat(ties[:, 2], firsts)])


def stored_spans(ties: np.ndarray) -> np.ndarray:
    """The stored [start, stop) of each tie."""
    return np.column_stack([ties[:, 1], ties[:, 1] + ties[:, 2]])


def from_pairs(here: np.ndarray, there: np.ndarray) -> np.ndarray:
    breaks = (np.diff(here) != 1) | (np.diff(there) != 1)
    firsts = np.flatnonzero(np.r_[True, breaks][: len(here)])
    return np.column_stack([here[firsts], there[firsts], np.diff(firsts, append=len(here))])


def end_to_end(ties: np.ndarray, start: int) -> np.ndarray:
    """The same input rows, tied to consecutive rows from `start`."""
    return np.column_stack([ties[:, 0], start + np.cumsum(ties[:, 2]) - ties[:, 2], ties[:, 2]])


def batches(ties: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rows here and there, a batch at a time."""
    numbered = end_to_end(ties, 0)[:, 1]
    for start in range(0, total := int(ties[:, 2].sum()), BATCH_ROWS):
        stop = min(total, start + BATCH_ROWS)
        counts = np.diff(np.clip(np.r_[numbered, total], start, stop))
        here, there = ((ties[:, side] - numbered).repeat(counts) for side in (0, 1))
        yield here + (rows := np.arange(start, stop)), there + rows


def expanded(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each number from a `low` up to its `high`: which pair it belongs to, and the number."""
    which = np.arange(len(low)).repeat(sizes := high - low)
    return which, (high - np.cumsum(sizes))[which] + np.arange(len(which))


def rows_of(data: Dataset, ties: np.ndarray) -> Dataset:
    """The input's rows in `ties`."""
    if ties[:, 2].sum() == data.shape[0]:
        return data
    ties = merged(end_to_end(ties, 0))
    return with_rows(data, Runs(ties[:, 0], np.r_[0, np.cumsum(ties[:, 2])]))


def rows_at(data: Dataset, rows: np.ndarray) -> Dataset:
    return data if len(rows) == data.shape[0] else rows_of(data, from_pairs(rows, rows))
