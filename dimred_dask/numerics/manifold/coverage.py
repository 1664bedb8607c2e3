"""Which rows lie far from a sample, and which of those form groups that the sample lacks."""

import numpy as np

from dimred_dask.numerics.blocks.arrays import Array
from dimred_dask.numerics.blocks.tiles import stack
from dimred_dask.numerics.manifold.neighbours import (
    Found,
    NeighbourIndex,
    graph_of,
    is_a_point,
    parts_of,
)

_FAR = 3
"""A row is far beyond this multiple of the width of the sample's neighbourhoods."""
_USUAL_WIDTH = 0.9
"""Neighbourhoods count as at least as wide as this quantile of them."""
_GAP = 2
"""A group is separate if all its rows are this many radii away. A tail has rows at 1 radius."""


def radii_of(among: Found) -> np.ndarray:
    """How far from each point a row is still near it, given the points' own neighbours.

    A point whose neighbourhood is much wider than a neighbour's is isolated, and gets 0: a row
    beside it would be placed by distant points.
    """
    widths = among[0][:, -1]
    radii = _FAR * np.maximum(widths, np.quantile(widths, _USUAL_WIDTH))
    return np.where(widths > radii[among[1]].min(axis=1), 0, radii)


def are_far(found: Found, radii: np.ndarray) -> np.ndarray:
    """Which rows are outside the radius of each of their neighbours."""
    lengths, positions = found
    return (lengths > radii[positions]).all(axis=1) & ~is_a_point(lengths)


def in_separate_groups(
    points: Array, radii: np.ndarray, far: Array, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The `far` rows, and the isolated points, in groups that hold their own `count` neighbours.

    Any other far row would be tied to distant points even if it were in the sample, so it would
    be placed no better, and it could join two folds of the graph.
    """
    isolated, covering = np.flatnonzero(radii == 0), np.flatnonzero(radii)
    rows = stack([far, points[isolated]])
    if rows.shape[0] <= count:
        return isolated[:0], isolated[:0]
    gaps, nearest = (part[:, 0] for part in NeighbourIndex(points[covering]).nearest(rows, 1))
    lengths, positions = NeighbourIndex(rows).among_themselves(count)
    inner = lengths[:, -1] < gaps
    edges = graph_of(1.0 * (inner[:, None] & inner[positions]), positions)
    edges.eliminate_zeros()
    parts = parts_of(edges)
    touching = np.bincount(parts, gaps <= _GAP * radii[covering[nearest]]) > 0
    grouped = ((np.bincount(parts) > count) & ~touching)[parts]
    return np.flatnonzero(grouped[: far.shape[0]]), isolated[grouped[far.shape[0] :]]
