"""Exact neighbours: by SciPy's k-d tree in few dimensions, scikit-learn's BLAS search in many."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from threadpoolctl import ThreadpoolController

from dimred_dask.numerics.blocks.arrays import Array, compact_csr, dense, is_sparse
from dimred_dask.numerics.blocks.tiles import spans, stack, tile_rows

_WIDEST_TREE = 10
_PAIRS_WORTH_THREADS = 10**7
_SAME_ROW = 1e-5
"""A point this much nearer than the last neighbour is the row itself, but for rounding."""
_MOST_BRIDGED_PARTS = 32

Found = tuple[np.ndarray, np.ndarray]
"""Distances and positions of points, rows by neighbours, the nearest first."""


@dataclass(frozen=True, eq=False)
class NeighbourIndex:
    """Dense or CSR points. The search over them is built once in each process that uses it."""

    points: Array

    def __getstate__(self) -> dict[str, Any]:
        return {"points": self.points}

    def nearest(self, values: Array, count: int, threads: int = 1) -> Found:
        values = self.alike(values)
        positions = self._search(values, count, threads).reshape(-1, count)
        # The BLAS search expands the squares, which cancel for the very points that matter.
        lengths = [
            np.sqrt(_squared_lengths(self.offsets(values[span], positions[span])))
            for span in spans(len(positions), self.tile_rows(count))
        ]
        distances = stack(lengths).reshape(-1, count)
        order = np.argsort(distances, axis=1, kind="stable")
        return np.take_along_axis(distances, order, 1), np.take_along_axis(positions, order, 1)

    def among_themselves(self, count: int, threads: int = 1) -> Found:
        """Each point's neighbours. It is never one of them, though a copy of it may be."""
        distances, positions = self.nearest(self.points, count + 1, threads)
        others = positions != np.arange(len(positions))[:, None]
        others[others.all(axis=1), -1] = False  # it was crowded out by its copies
        return distances[others].reshape(-1, count), positions[others].reshape(-1, count)

    def offsets(self, values: Array, positions: np.ndarray) -> Array:
        """In float64, from each row to each of its neighbours, one a row."""
        rows, count = positions.shape
        if is_sparse(self.points):
            own = self.alike(values)[np.repeat(np.arange(rows), count)]
            return self.points[positions.ravel()].astype(np.float64) - own
        found = self.points.take(positions, axis=0).astype(np.float64, copy=False)
        found -= dense(values)[:, None]
        return found.reshape(rows * count, -1)

    def tile_rows(self, count: int) -> int:
        """The rows whose offsets to `count` neighbours, and their products, fit in cache."""
        rows, width = self.points.shape
        cells = 1 + 2 * self.points.nnz // rows if is_sparse(self.points) else width
        return max(1, (1 << 18) // (count * max(cells, count)))

    def alike(self, values: Array) -> Array:
        """`values`, sparse if the points are and dense if not."""
        return csr_array(values) if is_sparse(self.points) else dense(values)

    @cached_property
    def _search(self) -> Callable[[Array, int, int], np.ndarray]:
        if is_sparse(self.points) or self.points.shape[1] > _WIDEST_TREE:
            return _BlasSearch(self.points)
        from scipy.spatial import KDTree

        return partial(_ask_tree, KDTree(self.points))


def _ask_tree(tree: Any, values: np.ndarray, count: int, threads: int) -> np.ndarray:
    return tree.query(values, count, workers=threads)[1]


class _BlasSearch:
    def __init__(self, points: Array) -> None:
        from sklearn.neighbors import NearestNeighbors

        # Unlike the mean, the median keeps whole numbers exact, and so their ties.
        few = points[:: max(1, points.shape[0] // 16)]
        self.centre = None if is_sparse(points) else np.median(few.astype(np.float64), axis=0)
        self.finder = NearestNeighbors(algorithm="brute").fit(self._centred(points))
        # For sparse rows it holds all of a tile's distances, and for dense ones only the nearest.
        self.step = tile_rows(points.shape[0 if is_sparse(points) else 1], 1 << 21)

    def __call__(self, values: Array, count: int, threads: int) -> np.ndarray:
        if values.shape[0] * self.finder.n_samples_fit_ < _PAIRS_WORTH_THREADS:
            threads = 1
        with _openmp().limit(limits=threads):  # it holds for the calling thread alone
            parts = [
                self.finder.kneighbors(self._centred(values[span]), count, return_distance=False)
                for span in spans(values.shape[0], self.step)
            ]
        return stack(parts)

    def _centred(self, values: Array) -> Array:
        if self.centre is None:
            return compact_csr(values)
        return np.subtract(values, self.centre, order="C")


@cache
def _openmp() -> ThreadpoolController:
    """The OpenMP runtime. Call this only after scikit-learn has loaded it."""
    return ThreadpoolController().select(user_api="openmp")


def is_a_point(distances: np.ndarray) -> np.ndarray:
    """Which rows are themselves the first of their neighbours."""
    return distances[:, 0] <= _SAME_ROW * distances[:, -1]


def graph_of(cells: np.ndarray, positions: np.ndarray) -> csr_array:
    """The square matrix with `cells` at each row's neighbours. A zero stays an edge."""
    rows, count = positions.shape
    where = positions.astype(np.int32).ravel(), np.arange(rows + 1, dtype=np.int32) * count
    return csr_array((cells.ravel(), *where), shape=(rows, rows))


def parts_of(graph: csr_array) -> np.ndarray:
    """For each point, the number of its connected part; the largest is 0."""
    from scipy.sparse.csgraph import connected_components

    parts = connected_components(graph, directed=False)[1]
    return np.argsort(np.argsort(-np.bincount(parts), kind="stable"))[parts]


def bridged(graph: csr_array, points: Array, parts: np.ndarray, threads: int = 1) -> csr_array:
    """`graph` with an edge between the closest points of each large part and each other part."""
    cells = graph.tocoo()
    edges = [(cells.data, cells.row, cells.col)]
    for part in range(min(parts.max(), _MOST_BRIDGED_PARTS)):
        inside, later = np.flatnonzero(parts == part), np.flatnonzero(parts > part)
        lengths, ends = NeighbourIndex(points[inside]).nearest(points[later], 1, threads)
        order = np.argsort(lengths[:, 0], kind="stable")
        closest = order[np.unique(parts[later[order]], return_index=True)[1]]
        edges.append((lengths[closest, 0], later[closest], inside[ends[closest, 0]]))
    lengths, *sides = map(np.concatenate, zip(*edges, strict=True))
    return csr_array((lengths, tuple(side.astype(np.int32) for side in sides)), graph.shape)


def _squared_lengths(rows: Array) -> np.ndarray:
    return rows.power(2).sum(axis=1) if is_sparse(rows) else np.einsum("ij,ij->i", rows, rows)
