"""Copies of data in the layout that a pass needs, made piece by piece on disk."""

import shutil
import tempfile
import time
import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from dimred_dask.engine.data.blocks import copy_edges, needs_rechunk, panel_edges
from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.data.matrix import (
    ALL,
    Files,
    Matrix,
    Region,
    between,
    overlaps,
)
from dimred_dask.engine.execute import kept
from dimred_dask.engine.execute.budget import Allowance, allowance, budget, peak_bytes
from dimred_dask.engine.execute.graph import Work, segments_of
from dimred_dask.engine.execute.running import run_pass
from dimred_dask.engine.runtime import Pass, current
from dimred_dask.errors import RunError
from dimred_dask.numerics.blocks.arrays import Array, is_sparse
from dimred_dask.numerics.blocks.tiles import joined

TITLE = "copy to scratch"


class Folder:
    """A scratch folder that is deleted with this object. Copies sent to workers delete nothing.

    In a job, a folder that has a `name` and is finished stays until the job is done.
    """

    def __init__(self, name: Any = None) -> None:
        place = kept.place_of(name)
        self.path = place or Path(tempfile.mkdtemp(prefix="dimred-", dir=current().scratch))
        self.outcome: Any = place and kept.load(place)
        """What `finish` was given, in this run or an earlier one. None until then."""
        if place and self.outcome is None:
            shutil.rmtree(place, ignore_errors=True)
            place.mkdir(parents=True)
        if not place:
            weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)
        self.is_kept = bool(place)

    def finish(self, outcome: Any, seconds: float) -> None:
        self.outcome = outcome
        if self.is_kept:
            kept.save(self.path, outcome, seconds)

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path}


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
        name: Any = None,
    ) -> None:
        self.row_edges: np.ndarray = row_edges
        self.column_edges: np.ndarray = column_edges
        self.shape, self.dtype = (int(row_edges[-1]), int(column_edges[-1])), dtype
        self.density = density
        self.folder = Folder(name)
        # For each tile: the first tile of its file, and its offset there.
        self.places = np.zeros((len(row_edges) - 1, len(column_edges) - 1, 2), dtype=np.int64)

    def write(self, region: Region, values: Array) -> tuple[int, int, list[int]]:
        """Store the whole tiles of a region, and return their places."""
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
    data: Dataset,
    regions: list[Region],
    piece: Callable[[Region, Array], tuple[Region, Array]] | None = None,
) -> Tiles:
    """Write each region of the stored `data` to `tiles`, or the `piece` that is made of it."""
    started, is_kept = time.monotonic(), tiles.folder.outcome is not None
    if not is_kept:
        work, places = Work(partial(_write_piece, tiles, piece), data=data), list[Any]()
        allowed = allowance(data, current().footprint)
        with current().progress(TITLE, len(regions)) as advance:
            run_pass(work, regions, segments_of(len(regions)), places.extend, allowed, advance)
        tiles.folder.finish(places, time.monotonic() - started)
    for first, column, offsets in tiles.folder.outcome:
        tiles.places[first : first + len(offsets), column] = [(first, at) for at in offsets]
    current().passes.append(Pass(TITLE, data.shape[0], time.monotonic() - started, is_kept))
    return tiles


def made_ready(data: Dataset) -> tuple[Dataset, Allowance]:
    """`data` in row blocks, from a copy if it is stored by columns, and a pass's allowance."""
    footprint, matrix = current().footprint, data.matrix
    allowed = allowance(data, footprint)
    matrix.keep_at_most(budget() - peak_bytes(data, footprint, allowed.threads))
    if not needs_rechunk(data):
        return data, allowed
    if matrix.row_copy is None:
        tall, columns = data.spans, panel_edges(data)
        edges, origin = copy_edges(data), matrix.origin()
        name = origin and (origin, matrix.dtype, edges.tolist(), columns.tolist())
        tiles = Tiles(edges, columns, matrix.dtype, matrix.density, name)
        matrix.row_copy = fill(tiles, data, list(product(tall, between(columns))))
    return replace(data, matrix=Copied(matrix.row_copy, matrix)), allowed


class Copied(Matrix):
    """A copy whose rows are still named after the files that they came from."""

    def __init__(self, copy: Matrix, source: Matrix) -> None:
        self.shape, self.dtype, self.density = copy.shape, copy.dtype, copy.density
        self.row_edges, self.column_edges = copy.row_edges, np.array([0, copy.shape[1]])
        self.copy, self.source = copy, source

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        return self.copy.read(rows, columns)

    def files_of(self, region: Region) -> Files:
        return self.source.files_of(region)

    def locate(self, row: int) -> str:
        return self.source.locate(row)


def _write_piece(
    tiles: Tiles, piece: Callable[..., Any] | None, region: Region, values: Array
) -> list[Any]:
    return [tiles.write(*(piece(region, values) if piece else (region, values)))]
