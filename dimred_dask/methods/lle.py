"""Locally linear embedding (Roweis and Saul, 2000), on a sample."""

from dataclasses import dataclass

import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.execute.budget import BASELINE, reserve
from dimred_dask.engine.runtime import log, notice
from dimred_dask.methods.base import Plan, are_kept
from dimred_dask.methods.checking import ScoreCheck
from dimred_dask.methods.families.neighbour import NeighbourMethod
from dimred_dask.numerics.blocks.arrays import Array
from dimred_dask.numerics.linalg.eigen import basis_capacity, signs
from dimred_dask.numerics.manifold.barycentric import barycentric_weights, best_kept
from dimred_dask.numerics.manifold.neighbours import Found, graph_of, is_a_point, parts_of


@dataclass(eq=False, repr=False)
class LLE(NeighbourMethod):
    """Locally linear embedding of a sample; any other row is a blend of its neighbours in it.

    Parameters
    ----------
    n_components : int
    n_neighbors : int or "auto"
        "auto" is 8 for up to 1,000 rows, and rises to 14 at 2,500.
    max_samples : int or "auto"
        With no more rows than this, the result is exact. "auto" is 5,000, or fewer if the rows
        are wide.
    random_state : int

    Attributes
    ----------
    reconstruction_error_ : float
        How badly each row's neighbours rebuild its scores: the sum of the kept eigenvalues.
    n_neighbors_ : int

    Examples
    --------
    >>> from sklearn.datasets import make_swiss_roll
    >>> from dimred_dask import LLE
    >>> LLE(2).fit_transform(make_swiss_roll(1000, random_state=0)[0]).shape
    (1000, 2)
    """

    name = "lle"
    usual_neighbours, usual_samples = (8, 14), 5000

    def plan(self, data: Dataset) -> Plan:
        size = self.sample_size(data)
        kept = min(self.n_components, size - 1)
        # Room for any band of the usual sample, or else for that of a surface. A graph that
        # turns out to need more is held to the budget once it is known.
        band = 8 * max(min(size, self.usual_samples) ** 2, int(4 * size**1.5))
        solver = "exact" if size == data.shape[0] else "sample"
        return self.graph_plan(data, solver, kept, band + self._beside_the_band(size))

    def _beside_the_band(self, size: int) -> int:
        """The sparse matrix, whose rows join neighbours of neighbours, and the Krylov basis."""
        cells = min(size, self.neighbour_count(size) ** 2)
        return size * (32 * cells + 24 * min(size, basis_capacity(self.n_components + 2)))

    def _learn(self, data: Dataset, plan: Plan) -> None:
        # Copies would rebuild each other perfectly, and so be free of the rest: they count as one.
        points, (_, positions) = self.linked_sample(data)
        size = len(points.rows)
        weights = graph_of(barycentric_weights(self.sample_, points.values, positions), positions)
        if (parts := parts_of(weights)).any():
            outcome = f"The first {parts.max():,} component(s) only tell these parts apart."
            self.report_parts(parts, points, outcome)
        self.n_components_ = kept = min(self.n_components, size - 1)
        if kept < self.n_components:
            notice(f"There are only {size} different rows, so {are_kept(kept)}.")
        others = BASELINE + plan.footprint.held + self._beside_the_band(size)
        scores, errors = best_kept(
            weights, points.weights, kept, lambda band: reserve(others + band)
        )
        self.sample_scores_ = scores * signs(scores.T)
        self.reconstruction_error_ = float(errors.sum())
        log.info("lle leaves a reconstruction error of %.3g", self.reconstruction_error_)

    def score_check(self) -> ScoreCheck | None:
        """Rows outside the sample are only placed, and need not vary as it does."""
        variance = np.full(self.n_components_, 1 / (self.n_samples_ - 1))
        return ScoreCheck(variance) if self.holds_all_rows_ else None

    def _placed(self, values: Array, found: Found) -> np.ndarray:
        lengths, positions = found
        weights = barycentric_weights(self.sample_, values, positions)
        weights[is_a_point(lengths)] = np.arange(self.n_neighbors_) == 0
        return np.einsum("ij,ijk->ik", weights, self.sample_scores_.take(positions, axis=0))
