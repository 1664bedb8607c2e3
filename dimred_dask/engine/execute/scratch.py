"""Copies of data in the layout that a pass needs, made piece by piece on disk."""

import shutil
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dimred_dask.engine.data.dataset import BLOCK_BYTES, LARGEST_BLOCK_BYTES, Dataset
from dimred_dask.engine.data.matrix import (
    ALL,
    Matrix,
    between,
    grouped_edges,
    overlaps,
    regular_edges,
)
from dimred_dask.engine.execute.tasks import Region, Work, results
from dimred_dask.engine.runtime import Pass, current
from dimred_dask.errors import RunError
from dimred_dask.numerics.blocks.arrays import Array, is_sparse
from dimred_dask.numerics.blocks.tiles import joined

_TITLE = "copy to scratch"


class Folder:
    """A scratch folder that is deleted with this object. Copies sent to workers delete nothing."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="dimred-", dir=current().scratch))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def check_visible(folder: Path) -> None:
    if not folder.is_dir():
        raise RunError(
            f"A worker cannot see the scratch folder {folder}. "
            "Set compute.scratch to a folder that all nodes share."
        )


class Tiles(Matrix):
    """A grid of tiles. Each file holds a run of one column's tiles, one after another."""

    read_overhead = 1.0

    def __init__(
        self,
        row_edges: np.ndarray,
        column_edges: np.ndarray,
        dtype: np.dtype,
        density: float | None,
    ) -> None:
        self.row_edges: np.ndarray = row_edges
        self.column_edges: np.ndarray = column_edges
        self.shape, self.dtype = (int(row_edges[-1]), int(column_edges[-1])), dtype
        self.density = density
        self.folder = Folder()
        # For each tile: the first tile of its file, and its offset there.
        self.places = np.zeros((len(row_edges) - 1, len(column_edges) - 1, 2), dtype=np.int64)

    def write(self, region: Region, values: Array) -> tuple[int, int, list[int]]:
        """Store the whole tiles of a region, and return what `record` needs to find them."""
        column = int(self.column_edges.searchsorted(region[1].start or 0))
        parts = list(overlaps(self.row_edges, region[0]))
        first, offsets = parts[0][0], []
        check_visible(self.folder.path)
        with (self.folder.path / f"{first}.{column}").open("wb") as file:
            for _, _, rows in parts:
                offsets.append(file.tell())
                tile = values[rows].tocsr() if is_sparse(values) else values[rows]
                for array in (tile.data, tile.indices, tile.indptr) if is_sparse(tile) else (tile,):
                    np.save(file, array if array.flags.forc else array.copy("K"))
        return first, column, offsets

    def record(self, first: int, column: int, offsets: list[int]) -> None:
        self.places[first : first + len(offsets), column] = [(first, at) for at in offsets]

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        across = list(overlaps(self.column_edges, columns))
        return joined(
            [
                [self._tile(row, column)[down, part] for column, part, _ in across]
                for row, down, _ in overlaps(self.row_edges, rows)
            ]
        )

    def _tile(self, row: int, column: int) -> Array:
        first, offset = self.places[row, column]
        with (self.folder.path / f"{first}.{column}").open("rb") as file:
            file.seek(offset)
            if self.density is None:
                return np.load(file)
            from scipy.sparse import csr_array

            shape = np.diff(self.row_edges[row : row + 2]), np.diff(self.column_edges)[column]
            arrays = np.load(file), np.load(file), np.load(file)
            return csr_array(arrays, shape=(int(shape[0][0]), int(shape[1])))


def fill(
    tiles: Tiles,
    source: Matrix,
    regions: list[Region],
    piece: Callable[[Region, Array], tuple[Region, Array]],
    at_once: int,
) -> Tiles:
    """Write each region of `source` to `tiles`; `piece` says where it goes, and as what."""
    work, started = Work(source, partial(_write_piece, tiles, piece)), time.monotonic()
    for place in copying(work, regions, at_once):
        tiles.record(*place)
    current().passes.append(Pass(_TITLE, source.shape[0], time.monotonic() - started))
    return tiles


def copying(work: Work, regions: list[Region], at_once: int) -> Iterator[Any]:
    """What `work` returns for each region as it copies that to scratch."""
    with current().progress(_TITLE, len(regions)) as advance:
        for done, result in enumerate(results(work, [[region] for region in regions], at_once), 1):
            yield result
            advance(done)


def needs_rechunk(data: Dataset) -> bool:
    """Whether row blocks are too large as stored, and chunks of fewer columns offer a way out."""
    edges = data.matrix.column_edges
    split = edges is None or len(edges) > 2
    return split and data.block_rows * data.row_bytes > LARGEST_BLOCK_BYTES


def block_bytes(data: Dataset) -> int:
    """The largest block of a pass over `data`, or over its copy if it needs one."""
    return int((data.ideal_rows if needs_rechunk(data) else data.block_rows) * data.row_bytes)


def panel_bytes(data: Dataset) -> int:
    """The most of awkward `data` that a task reads at once as it makes the copy."""
    return int(data.block_rows * np.diff(_panel_edges(data)).max() * data.matrix.cell_bytes)


def in_row_blocks(data: Dataset, at_once: int) -> Dataset:
    """`data`, from a scratch copy if it is stored by columns."""
    if not needs_rechunk(data):
        return data
    matrix = data.matrix
    if matrix.row_copy is None:
        tall = between(data.edges)
        rows = [regular_edges(s.stop - s.start, data.ideal_rows) + s.start for s in tall]
        columns = _panel_edges(data)
        tiles = Tiles(np.unique(np.concatenate(rows)), columns, matrix.dtype, matrix.density)
        regions = [(span, panel) for span in tall for panel in between(columns)]
        matrix.row_copy = fill(tiles, matrix, regions, _in_place, at_once)
    return replace(data, matrix=Copied(matrix.row_copy, matrix.locate))


class Copied(Matrix):
    """A copy whose rows are still named after the files that they came from."""

    def __init__(self, copy: Matrix, locate: Callable[[int], str]) -> None:
        self.copy, self._locate = copy, locate
        self.shape, self.dtype, self.density = copy.shape, copy.dtype, copy.density
        self.row_edges, self.column_edges = copy.row_edges, np.array([0, copy.shape[1]])

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        return self.copy.read(rows, columns)

    def locate(self, row: int) -> str:
        return self._locate(row)


def _panel_edges(data: Dataset) -> np.ndarray:
    columns = max(1, int(2 * BLOCK_BYTES / (data.block_rows * data.matrix.cell_bytes)))
    return grouped_edges(data.matrix.column_edges, data.matrix.shape[1], columns)


def _in_place(region: Region, values: Array) -> tuple[Region, Array]:
    return region, values


def _write_piece(
    tiles: Tiles, piece: Callable[..., Any], _: None, region: Region, values: Array
) -> Any:
    return tiles.write(*piece(region, values))
