"""Shortest distances along a neighbour graph."""

from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from dimred_dask.numerics.arrays import (
    spans,
    tile_rows,
)


def _both_ways(graph: csr_array) -> csr_array:
    """Each edge once in each direction, which is quicker to search. A zero stays an edge."""
    cells = graph.tocoo()
    starts, ends = np.r_[cells.row, cells.col], np.r_[cells.col, cells.row]
    once = np.unique(starts.astype(np.int64) * graph.shape[0] + ends, return_index=True)[1]
    return csr_array((np.tile(cells.data, 2)[once], (starts[once], ends[once])), graph.shape)


def geodesics(graph: csr_array, landmarks: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Points by landmarks, which are in ascending order."""
    graph, size = _both_ways(graph), graph.shape[0]
    if len(landmarks) == size:
        return _among_all(graph).astype(dtype, copy=False)
    found = np.empty((size, len(landmarks)), dtype)
    for span in spans(len(landmarks), tile_rows(size, 1 << 21)):
        found[:, span] = dijkstra(graph, indices=landmarks[span]).T
    return found


def _among_all(graph: csr_array) -> np.ndarray:
    """A point needs no search of its own if each of its neighbours has had one."""
    edges = [slice(start, stop) for start, stop in pairwise(graph.indptr.tolist())]
    searched = np.zeros(len(edges), bool)
    for point in np.argsort(np.diff(graph.indptr), kind="stable"):
        if not searched[point]:
            searched[graph.indices[edges[point]]] = True
    found = np.empty(graph.shape)
    found[searched] = dijkstra(graph, indices=np.flatnonzero(searched))
    for point in np.flatnonzero(~searched):
        ways = found[graph.indices[edges[point]]] + graph.data[edges[point], None]
        found[point] = ways.min(axis=0, initial=np.inf)
    np.fill_diagonal(found, 0)
    return found
