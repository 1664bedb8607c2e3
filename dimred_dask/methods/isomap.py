"""Isomap: classical scaling of the distances along a neighbour graph."""

from dataclasses import dataclass, replace

import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.passes.distinct import WeightedRows
from dimred_dask.engine.resources import usable_cores
from dimred_dask.engine.runtime import Footprint
from dimred_dask.methods.base import Plan
from dimred_dask.methods.checking import ScoreCheck
from dimred_dask.methods.families.neighbour import NeighbourMethod
from dimred_dask.methods.families.scaling import ScalingMethod, scaling_bytes
from dimred_dask.numerics.blocks.arrays import Array, score_dtype
from dimred_dask.numerics.blocks.tiles import spans, stack, tile_rows
from dimred_dask.numerics.manifold.geodesics import geodesics
from dimred_dask.numerics.manifold.neighbours import Found, bridged, graph_of, is_a_point, parts_of
from dimred_dask.numerics.manifold.scaling import (
    Scaling,
    Triangulation,
    exact_scaling,
    landmark_scaling,
)
from dimred_dask.numerics.summaries.moments import FLOAT64, moments_of
from dimred_dask.numerics.summaries.precision import half_step


@dataclass(eq=False, repr=False)
class Isomap(NeighbourMethod, ScalingMethod):
    """Isomap of any number of rows, from a graph on a sample and geodesics from landmarks.

    Parameters
    ----------
    n_components : int
    n_neighbors : int or "auto"
        "auto" is 6 for up to 1,000 rows, and rises to 10 at 2,500.
    n_landmarks : int or "auto"
        With no more rows than this, the result is exact Isomap. "auto" is all of up to 2,500
        rows, and 256 of more.
    max_samples : int or "auto"
        The most rows in the graph. "auto" is 20,000, or fewer if the rows are wide.
    random_state : int

    Attributes
    ----------
    eigenvalues_, explained_variance_ : (n_components,)
    residual_variance_ : float
        1 − r² between geodesic distances and distances among the scores.
    n_neighbors_ : int

    Examples
    --------
    >>> from sklearn.datasets import make_swiss_roll
    >>> from dimred_dask import Isomap
    >>> Isomap(2).fit(make_swiss_roll(1000, random_state=0)[0]).residual_variance_ < 0.01
    True
    """

    name = "isomap"
    usual_neighbours, usual_samples, usual_landmarks = (6, 10), 20_000, 256

    def plan(self, data: Dataset) -> Plan:
        size = self.sample_size(data)
        count = self.landmark_count(size)
        kept = min(self.n_components, size - 1)
        solver = "exact" if count == data.shape[0] else "landmarks"
        return self.graph_plan(data, solver, kept, scaling_bytes(count, count == size) + (64 << 20))

    def projection_footprint(self, data: Dataset, n_components: int) -> Footprint:
        footprint, size = super().projection_footprint(data, n_components), self.sample_size(data)
        cells = max(size * self.landmark_count(size), np.size(self.state.get("geodesics_", ())))
        return replace(footprint, held=footprint.held + 8 * cells)

    def keeps_copies(self, points: int, most_copies: int) -> bool:
        """Copies that are all of each other's neighbours would cut the graph."""
        return most_copies <= self.neighbour_count(points)

    def _learn(self, data: Dataset, plan: Plan) -> None:
        points, found = self.linked_sample(data)
        size, graph = len(points.rows), self._graph(points, found)
        count = min(self.landmark_count(min(self.sample_size(data), points.population)), size)
        chosen = np.sort(np.random.default_rng(self.random_state).permutation(size)[:count])
        dtype = np.dtype(float) if count == size else score_dtype(data.dtype)
        self.geodesics_ = geodesics(graph, chosen, dtype)
        among = self.geodesics_ if count == size else self.geodesics_[chosen]
        self.check_distances(among)
        self.adopt_scaling(self._scaling(among, points.weights), among, points.population)

    def score_check(self) -> ScoreCheck | None:
        """Rows outside the sample are only placed, and need not vary as it does."""
        rounding = 100 * half_step(self.geodesics_.dtype)
        return self.scaling_check(rounding) if self.holds_all_rows_ else None

    def _graph(self, points: WeightedRows, found: Found) -> Array:
        graph = graph_of(*found)
        if not (parts := parts_of(graph)).any():
            return graph
        outcome = "They are bridged at their closest rows, so distances between them are rough."
        self.report_parts(parts, points, outcome)
        return bridged(graph, points.values, parts, usable_cores())

    def _scaling(self, among: np.ndarray, weights: np.ndarray) -> Scaling:
        if among is self.geodesics_:
            return exact_scaling(among, weights, self.n_components)
        start = Triangulation.among(among, self.n_components)
        placed = moments_of(self.geodesics_, weights, FLOAT64, lambda tile, _: start(tile))
        assert placed is not None
        return landmark_scaling(start, placed, self.n_components, among.dtype)

    def _placed(self, values: Array, found: Found) -> np.ndarray:
        lengths, positions = found
        lengths = lengths.astype(self.geodesics_.dtype)
        lengths[is_a_point(lengths)] = np.r_[0, np.full(self.n_neighbors_ - 1, np.inf)]
        tiles = spans(len(lengths), tile_rows(self.geodesics_.shape[1], 1 << 16))
        return stack([self.triangulation_(self._through(lengths[t], positions[t])) for t in tiles])

    def _through(self, lengths: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """The shortest way from each row to each landmark, through one of its neighbours."""
        shortest = np.full((len(lengths), self.geodesics_.shape[1]), np.inf, lengths.dtype)
        for first_step, neighbours in zip(lengths.T, positions.T, strict=True):
            way = self.geodesics_.take(neighbours, axis=0)
            way += first_step[:, None]
            np.minimum(shortest, way, out=shortest)
        return shortest
