"""The sizes of a dataset's blocks, and whether they force a copy in another layout."""

import numpy as np

from dimred_dask.engine.data.dataset import BLOCK_BYTES, LARGEST_BLOCK_BYTES, Dataset
from dimred_dask.engine.data.matrix import grouped_edges, regular_edges


def needs_rechunk(data: Dataset) -> bool:
    """Whether row blocks are too large as stored, and chunks of fewer columns offer a way out."""
    edges = data.matrix.column_edges
    split = edges is None or len(edges) > 2
    return split and data.block_rows * data.row_bytes > LARGEST_BLOCK_BYTES


def block_bytes(data: Dataset) -> int:
    """The largest block of a pass over `data`, or over its copy if it needs one."""
    return int((data.ideal_rows if needs_rechunk(data) else data.block_rows) * data.row_bytes)


def copy_edges(data: Dataset) -> np.ndarray:
    """Where the rows of that copy are cut."""
    rows = [regular_edges(s.stop - s.start, data.ideal_rows) + s.start for s in data.spans]
    return np.unique(np.concatenate(rows))


def panel_edges(data: Dataset) -> np.ndarray:
    """Where the columns are cut while that copy is made."""
    columns = max(1, int(2 * BLOCK_BYTES / (data.block_rows * data.matrix.cell_bytes)))
    return grouped_edges(data.matrix.column_edges, data.matrix.shape[1], columns)


def panel_bytes(data: Dataset) -> int:
    return int(data.block_rows * np.diff(panel_edges(data)).max() * data.matrix.cell_bytes)
