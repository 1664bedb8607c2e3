"""Shortest distances along a neighbour graph."""

from itertools import accumulate, pairwise

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from dimred_dask.numerics.blocks.tiles import spans, tile_rows

_LARGEST_POCKET = 24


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
    """All pairs. Small groups of points get their distances from their searched neighbours."""
    edges = [slice(start, stop) for start, stop in pairwise(graph.indptr.tolist())]
    pockets = _pockets([graph.indices[own].tolist() for own in edges])
    inner, searched = np.concatenate(pockets), np.ones(len(edges), bool)
    searched[inner] = False
    found = np.empty(graph.shape)
    found[searched] = dijkstra(graph, indices=np.flatnonzero(searched))
    for point in inner:
        ends, lengths = graph.indices[edges[point]], graph.data[edges[point]]
        ways = found[ends[searched[ends]]]
        ways += lengths[searched[ends], None]
        found[point], found[point, point] = ways.min(axis=0, initial=np.inf), 0
    inside = dijkstra(graph[inner][:, inner])
    for pocket, start in zip(pockets, accumulate(map(len, pockets), initial=0), strict=False):
        own, ways_out = slice(start, start + len(pocket)), found[pocket]
        for point, lengths in zip(pocket, inside[own, own], strict=True):
            found[point] = (ways_out + lengths[:, None]).min(axis=0)
    return found


def _pockets(neighbours: list[list[int]]) -> list[list[int]]:
    """Small groups of points, with no edge from one group to another."""
    groups: dict[int, list[int]] = {}
    heads: dict[int, int] = {}
    for point in sorted(range(len(neighbours)), key=lambda point: len(neighbours[point])):
        touched = {heads[other] for other in neighbours[point] if other in heads}
        if sum(len(groups[head]) for head in touched) < _LARGEST_POCKET:
            groups[point] = [point, *(member for head in touched for member in groups.pop(head))]
            heads |= dict.fromkeys(groups[point], point)
    return list(groups.values())
