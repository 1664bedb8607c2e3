"""A pass over ids or labels alone that finds how long they are."""

from dataclasses import replace

import numpy as np

from dimred_dask.engine.data.dataset import BLOCK_BYTES, Block, Column, Dataset
from dimred_dask.engine.data.matrix import ALL, Matrix
from dimred_dask.engine.data.text import TextSize, largest, text_size
from dimred_dask.engine.execute.budget import BASELINE, budget, cores
from dimred_dask.engine.execute.reduce import stream
from dimred_dask.engine.runtime import Footprint, using

_TASK_BYTES = 16 * BLOCK_BYTES
"""A generous guess, since what a task needs is just what is to be found."""


class _NoColumns(Matrix):
    may_wait = False

    def __init__(self, data: Dataset) -> None:
        self.shape, self.dtype, self.row_edges = (data.shape[0], 0), data.dtype, data.edges

    def read(self, rows: slice, columns: slice = ALL) -> np.ndarray:
        return np.empty((rows.stop - rows.start, 0), self.dtype)


def without_values(data: Dataset) -> Dataset:
    """The same blocks, for a pass that reads only ids or labels."""
    return replace(data, matrix=_NoColumns(data), stages=(), provenance=None, block_bytes=1)


def with_text_sizes(data: Dataset) -> Dataset:
    """They are measured from end to end, since the first say nothing of the last."""
    columns = {"ids": data.ids, "labels": data.labels}
    found = {
        name: data.text_sizes.get(name) or _measured(data, column)
        for name, column in columns.items()
        if column is not None and column.dtype.kind in "OSUT"
    }
    return replace(data, text_sizes=found)


def _measured(data: Dataset, column: Column) -> TextSize:
    found = list[TextSize]()
    workers = max(1, min(cores(), (budget() - BASELINE) // _TASK_BYTES))
    with using(passes=[], footprint=Footprint(), workers=workers):
        stream(Dataset(_NoColumns(data), ids=column), _measure, found.append, title="measure text")
    return largest(*found)


def _measure(block: Block) -> TextSize:
    assert block.data.ids is not None
    return text_size(block.data.ids, block.span)
