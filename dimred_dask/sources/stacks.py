"""Files end to end: their matrices, and their columns of ids, labels and weights."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from dimred_dask.engine.data.dataset import Column, Dataset
from dimred_dask.engine.data.matrix import (
    ALL,
    Files,
    Matrix,
    PerFile,
    Region,
    overlaps,
    regular_edges,
)
from dimred_dask.engine.data.text import TextSize, largest, text_size
from dimred_dask.errors import InputError
from dimred_dask.numerics.blocks.arrays import Array, is_sparse
from dimred_dask.numerics.blocks.tiles import stack
from dimred_dask.store.arrays import TEXT, storable


class Stacked(Matrix):
    """Matrices of one width, none of them empty, end to end."""

    def __init__(self, parts: Sequence[Matrix]) -> None:
        self.parts = PerFile(enumerate(parts))
        self.starts = np.cumsum([0, *(part.shape[0] for part in parts)])
        self.shape = int(self.starts[-1]), parts[0].shape[1]
        self.dtype = np.result_type(*{part.dtype for part in parts})
        self.remote = any(part.remote for part in parts)
        self.decodes = any(part.decodes for part in parts)
        if densities := [part.density for part in parts if part.density is not None]:
            self.density = max(densities) if len(densities) == len(parts) else 1.0
        if any(part.row_edges is not None for part in parts):
            edges = [_row_edges(part) + at for part, at in zip(parts, self.starts, strict=False)]
            self.row_edges = np.unique(np.concatenate(edges))
        if cuts := [part.column_edges for part in parts if part.column_edges is not None]:
            self.column_edges = reduce(np.intersect1d, cuts)
        spans_files = min(part.shape[0] for part in parts) < Dataset(self).block_rows
        copies = spans_files or self.row_edges is None or len({part.dtype for part in parts}) > 1
        self.read_overhead = max(copies, *(part.read_overhead for part in parts))
        self.read_buffers = max(part.read_buffers for part in parts)

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        pieces = [self.parts[at].read(part, columns) for at, part, _ in overlaps(self.starts, rows)]
        values = stack(pieces or [self.parts[0].read(slice(0, 0), columns)])
        if self.density is not None and not is_sparse(values):
            from scipy.sparse import csr_array

            values = csr_array(values)
        return values.astype(self.dtype, copy=False)

    def files_of(self, region: Region) -> Files:
        return _files_of(self.parts, self.starts, region[0])

    def locate(self, row: int) -> str:
        at = min(int(self.starts.searchsorted(row, side="right")), len(self.starts) - 1) - 1
        return self.parts[at].locate(row - int(self.starts[at]))


class StackedColumn:
    def __init__(
        self, parts: Sequence[Column], lengths: Sequence[int], names: Sequence[str] = ()
    ) -> None:
        self.parts, self.starts = PerFile(enumerate(parts)), np.cumsum([0, *lengths])
        dtypes = {part.dtype for part in parts}
        alike = len({"f" if dtype.kind in "biu" else dtype.kind for dtype in dtypes}) == 1
        self.dtype = np.result_type(*dtypes) if alike else np.dtype(object)
        if self.dtype.kind == "f" and all(dtype.kind != "f" for dtype in dtypes):
            self.dtype = np.dtype(np.uint64)  # NumPy joins it to a signed type as float64
        self.doubtful = {
            at: names[at] if names else f"File {at + 1}"
            for at, part in enumerate(parts)
            if may_change(part.dtype, self.dtype)
        }

    def __getitem__(self, rows: slice) -> np.ndarray:
        pieces = []
        for at, part, _ in overlaps(self.starts, rows):
            pieces.append(piece := self.parts[at][part])
            if at in self.doubtful:
                pieces[-1] = exactly(piece, self.dtype, self.doubtful[at], "another file")
        if self.dtype.kind == "O":
            pieces = [piece if piece.dtype == TEXT else storable(piece, TEXT) for piece in pieces]
        return np.concatenate([np.empty(0, self.dtype), *pieces], dtype=self.dtype)

    def text_size(self, rows: slice) -> TextSize:
        parts = overlaps(self.starts, rows)
        return largest(*(text_size(self.parts[at], part) for at, part, _ in parts))

    def files_of(self, rows: slice) -> Files:
        return _files_of(self.parts, self.starts, rows)


def may_change(integers: np.dtype, dtype: np.dtype) -> bool:
    """Whether only some of these integers fit a type of numbers that is as large."""
    if integers.kind not in "iu" or dtype.kind not in "iuf" or integers.kind == dtype.kind:
        return False
    return dtype.itemsize == 8 and (integers.itemsize == 8 or dtype.kind == "u")


def exactly(integers: np.ndarray, dtype: np.dtype, here: str, there: str) -> np.ndarray:
    """Ids or labels in the type that they have elsewhere, which must change none of them."""
    limit = 2**53  # up to which float64 has every integer
    low, high = (-limit, limit) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for changed in integers[(integers < low) | (integers > high)][:1]:
        raise InputError(
            f"{here} has the id or label {changed} as {integers.dtype}, but {there} has {dtype}, "
            "which cannot hold it exactly. Write them with one type in every file, or as text."
        )
    return integers.astype(dtype)


def _files_of(parts: PerFile, starts: np.ndarray, rows: slice) -> Files:
    """The first file too, which stands for them all where no row is read."""
    return [(parts, at) for at in (0, *(at for at, _, _ in overlaps(starts, rows)))]


def _row_edges(part: Matrix) -> np.ndarray:
    if part.row_edges is not None:
        return part.row_edges
    return regular_edges(part.shape[0], Dataset(part).ideal_rows // 4)
