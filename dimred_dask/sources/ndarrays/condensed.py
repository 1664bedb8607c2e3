"""SciPy's condensed vector of distances, the upper triangle row by row, read as its square."""

from math import isqrt

import numpy as np

from dimred_dask.errors import InputError
from dimred_dask.numerics.blocks.tiles import spans
from dimred_dask.sources.ndarrays.absent import checked_count
from dimred_dask.sources.ndarrays.cube import Box, Cube, shape_of
from dimred_dask.sources.ndarrays.renamed import Renamed
from dimred_dask.sources.ndarrays.tree import Tree
from dimred_dask.sources.parts import Request

_READ_BYTES = 256 << 10
"""Rows of the triangle are read together up to this, the parts that are not wanted included."""


def side_of(length: int, name: str) -> int:
    side = (1 + isqrt(1 + 8 * length)) // 2
    if side * (side - 1) != 2 * length:
        raise InputError(
            f"{name} has {length:,} values, and a condensed table of distances has n(n − 1)/2. "
            "Give what scipy.spatial.distance.pdist returns, or the square table."
        )
    return side


def with_square(tree: Tree, name: str, request: Request) -> Tree:
    """The tree, with the square in the place of this vector."""
    renamed, vector = Renamed(tree.source, tree), tree.cube(name)
    if not request.metadata_only and not request.options.allows("absent_chunks"):
        checked_count(tree.absent(name), vector, str(tree.source))
    renamed.add(name, Square(vector.unpacked(renamed.copies)))
    return renamed


class Square(Cube):
    def __init__(self, vector: Cube) -> None:
        side = side_of(vector.shape[0], str(vector.source))
        self.vector, self.source, self.dtype = vector, vector.source, vector.dtype
        self.shape, self.grain = (side, side), (1, 1)
        self.buffers, self.copies = vector.buffers + _READ_BYTES, 1.0

    def read(self, box: Box) -> np.ndarray:
        out = np.zeros(shape_of(box), self.dtype)
        self._fill_upper(box[0], box[1], out)
        self._fill_upper(box[1], box[0], out.T)
        return out

    def _fill_upper(self, rows: slice, columns: slice, out: np.ndarray) -> None:
        side = self.shape[0]
        row = np.arange(rows.start, min(rows.stop, columns.stop - 1))
        origin = row * side - (row + 1) * (row + 2) // 2  # where the row's column 0 would be
        starts, stops = origin + np.maximum(row + 1, columns.start), origin + columns.stop
        for span in spans(len(row), max(1, _READ_BYTES // (side * self.dtype.itemsize))):
            first = int(starts[span.start])
            values = self.vector.read((slice(first, int(stops[span.stop - 1])),))
            for at in range(span.start, span.stop):
                part = values[starts[at] - first : stops[at] - first]
                out[at, out.shape[1] - len(part) :] = part
