"""A sparse matrix that is stored as a list of entries in any order, sorted into CSR on scratch."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from dimred_dask.engine.data.dataset import BLOCK_BYTES
from dimred_dask.engine.data.matrix import ALL, Matrix, grouped_edges
from dimred_dask.engine.execute.scratch import Folder, check_visible
from dimred_dask.numerics.blocks.arrays import Array
from dimred_dask.sources.files import Source
from dimred_dask.sources.ndarrays.chunked import Contiguous
from dimred_dask.sources.ndarrays.limits import check_shape
from dimred_dask.sources.ndarrays.sparse import PARTS, Compressed
from dimred_dask.sources.staging import copied
from dimred_dask.store.locations import locate

Entries: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Rows, columns and values."""
PIECE_ENTRIES = 1 << 19
_BYTES_AN_ENTRY = 160  # its text, its record, the record's sorted copy, and the order


class Triplets(Matrix):
    """It can be read once it has been staged."""

    folder: Folder
    copy: Compressed
    job_count = 1

    def __init__(
        self,
        source: Source,
        shape: tuple[int, int],
        count: int,
        dtype: np.dtype,
        entries: Callable[[], Iterator[Entries]],
        copies: list[Any],
        buffers: int = 0,
    ) -> None:
        """`entries` yields the `count` entries, about `PIECE_ENTRIES` at a time."""
        check_shape(source, shape, is_sparse=True)
        self.source, self.shape, self.dtype, self.entries = source, shape, dtype, entries
        self.density = min(1.0, count / max(1, shape[0] * shape[1]))
        self.column_edges, self.read_overhead = np.array([0, shape[1]]), 0.0
        self.job_bytes = buffers + _BYTES_AN_ENTRY * min(count, PIECE_ENTRIES) + 24 * shape[0]
        # For a plan: until they are sorted, it is unknown how many entries crowd into one block.
        self.read_buffers = 2 * min(count * (dtype.itemsize + 4), 2 * BLOCK_BYTES)
        copies.append(self)

    def stage(self, name: Any) -> None:
        (self.folder,) = copied([(name, [self._sort])], self.job_bytes)
        (count,) = self.folder.outcome
        forms: Any = (count, self.dtype), (count, np.int32), (self.shape[0] + 1, np.int64)
        cubes = [
            Contiguous(Source(locate(self.folder.path / part)), 0, (length,), np.dtype(dtype))
            for part, (length, dtype) in zip(PARTS, forms, strict=True)
        ]
        self.copy = Compressed(cubes, self.shape, [])
        self.density, self.read_buffers = self.copy.density, self.copy.read_buffers

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        check_visible(self.folder.path)
        return self.copy.read(rows, columns)

    def locate(self, row: int) -> str:
        return f"{self.source}, row {row:,}"

    def _sort(self, folder: Path) -> int:
        """Count each row's entries, deal them into bands of rows, and sort each band in memory."""
        record = np.dtype([("row", np.int64), ("column", np.int32), ("value", self.dtype)])
        with self.source.explained():
            ends = self._list(folder / "listed", record)
            self.source.check_unchanged()
        ends.tofile(folder / "indptr")
        bands = grouped_edges(ends, int(ends[-1]), PIECE_ENTRIES)  # in entries
        free = bands[:-1].copy()
        with open(folder / "listed", "rb") as listed, open(folder / "dealt", "wb") as dealt:
            while len(piece := np.fromfile(listed, record, PIECE_ENTRIES)):
                piece = piece[np.argsort(piece["row"], kind="stable")]
                cuts = ends[piece["row"]].searchsorted(bands)
                for band in np.flatnonzero(np.diff(cuts)):
                    dealt.seek(free[band] * record.itemsize)
                    dealt.write(piece[cuts[band] : cuts[band + 1]].tobytes())
                free += np.diff(cuts)
        (folder / "listed").unlink()
        with (
            open(folder / "dealt", "rb") as dealt,
            open(folder / "data", "wb") as data,
            open(folder / "indices", "wb") as indices,
        ):
            for start, stop in pairwise(bands.tolist()):
                piece = np.fromfile(dealt, record, stop - start)
                order = np.argsort(piece["row"] * self.shape[1] + piece["column"], kind="stable")
                data.write(piece["value"][order].tobytes())
                indices.write(piece["column"][order].tobytes())
        (folder / "dealt").unlink()
        return int(ends[-1])

    def _list(self, path: Path, record: np.dtype) -> np.ndarray:
        """Write the entries as they come, and return CSR's `indptr`."""
        counts = np.zeros(self.shape[0] + 1, np.int64)
        with open(path, "wb") as file:
            for rows, columns, values in self.entries():
                for index, length in zip((rows, columns), self.shape, strict=True):
                    if len(index) and not 0 <= index.min() <= index.max() < length:
                        raise self.source.damaged("an index lies outside the matrix")
                piece = np.empty(len(rows), record)
                piece["row"], piece["column"], piece["value"] = rows, columns, values
                np.add.at(counts, piece["row"] + 1, 1)
                file.write(piece.tobytes())
        return np.cumsum(counts)
