"""Classical multidimensional scaling, of rows under a metric or of a table of distances."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset
from dimred_dask.engine.execute.reduce import reduce
from dimred_dask.engine.passes.distinct import distinct_bytes, varied_sample
from dimred_dask.engine.passes.sampling import rows_drawn, sample_of_two_or_more
from dimred_dask.engine.runtime import Footprint, notice
from dimred_dask.errors import RowError
from dimred_dask.methods.base import Plan, naming_rows
from dimred_dask.methods.checking import ScoreCheck
from dimred_dask.methods.families.scaling import JUDGED_POINTS, ScalingMethod, scaling_bytes
from dimred_dask.methods.pca import PCA
from dimred_dask.methods.solvers import distance_table
from dimred_dask.numerics.blocks.arrays import Array, is_sparse, score_dtype, to_host
from dimred_dask.numerics.linalg.eigen import signs
from dimred_dask.numerics.manifold.distances import WORKING_BYTES, Metric, distances_to
from dimred_dask.numerics.manifold.scaling import Triangulation, exact_scaling, landmark_scaling
from dimred_dask.numerics.summaries.centring import projected
from dimred_dask.numerics.summaries.moments import FLOAT64, Moments, moments_of
from dimred_dask.numerics.summaries.precision import EPS, svd_error

_LINEAR = ("euclidean", "minkowski", "seuclidean", "mahalanobis")
"""These are the Euclidean distance after a linear map, so their scaling is PCA."""
_SAMPLE_BYTES = 32 << 20


@dataclass(eq=False, repr=False)
class MDS(ScalingMethod):
    """Classical (Torgerson) scaling of any number of rows, by their distances to landmarks.

    Parameters
    ----------
    n_components : int
    metric : str
        One of SciPy's names, or "precomputed": the rows then hold distances to the training rows.
        "euclidean", "seuclidean" and "mahalanobis" need no landmarks, and are always exact.
    n_landmarks : int or "auto"
        With no more rows than this, the result is exact. "auto" is all of up to 2,500 rows, and
        1,024 of more.
    random_state : int

    Attributes
    ----------
    eigenvalues_, explained_variance_ : (n_components,)
    residual_variance_ : float
        1 − r² between the given distances and distances among the scores.

    Examples
    --------
    >>> from dimred_dask import MDS
    >>> table = [[0.0, 1.0, 5.0], [1.0, 0.0, 4.0], [5.0, 4.0, 0.0]]
    >>> MDS(1, metric="precomputed").fit_transform(table).round(9)
    array([[-2.],
           [-1.],
           [ 3.]])
    """

    name = "mds"
    usual_landmarks = 1024

    _: KW_ONLY
    metric: Literal[Metric, "precomputed"] = "euclidean"

    def plan(self, data: Dataset) -> Plan:
        if self.metric in _LINEAR:
            plan = self._pca(data).plan(data)
            drawn = min(data.shape[0], rows_drawn(self._checked_rows(data)))
            held = plan.footprint.held + int(4 * drawn * data.row_bytes)
            kept = min(self.n_components, plan.n_components)
            footprint = replace(plan.footprint, held=held, solve=plan.footprint.solve + (64 << 20))
            return Plan("pca", plan.passes + 1, kept, footprint, plan.estimated & {"passes"})
        if self.metric == "precomputed":
            distance_table.check_shape(data)
        count = self.landmark_count(data.shape[0])
        exact, kept = count == data.shape[0], min(self.n_components, count - 1)
        square = 8 * count**2
        drawn = 0 if self.metric == "precomputed" else min(data.shape[0], rows_drawn(count))
        drawing = int(2 * drawn * data.row_bytes)
        projecting = self.projection_footprint(data, kept)
        footprint = Footprint(
            task=projecting.task + (0 if exact else square + (64 << 20)),
            summary=0 if exact else max(square, distinct_bytes(data, count) if drawn else 0),
            held=projecting.held + (square if exact else 2 * square),
            solve=max(scaling_bytes(count, exact) + projecting.task, drawing),
        )
        estimated = frozenset(() if exact else {"passes"})
        return Plan("exact" if exact else "landmarks", 2 - exact, kept, footprint, estimated)

    def projection_footprint(self, data: Dataset, n_components: int) -> Footprint:
        if self.metric in (*_LINEAR, "precomputed"):
            return super().projection_footprint(data, n_components)
        fitted = self.landmarks_.shape[0] if "landmarks_" in self.state else 0
        count = max(fitted, self.landmark_count(data.shape[0]))
        held = count * (2 * data.row_bytes + 16 * n_components)
        return Footprint(task=WORKING_BYTES, held=int(held))

    def _learn(self, data: Dataset, plan: Plan) -> None:
        if self.metric in _LINEAR:
            return self._learn_by_pca(data)
        count, stored_as = self.landmark_count(data.shape[0]), np.dtype(float)
        if self.metric == "precomputed":
            self.landmark_columns_, among, rows = distance_table.landmarks(
                data, count, self.random_state
            )
            stored_as, weights, is_whole = data.dtype, None, len(among) == rows
            distances_of = self._distances()
        else:
            drawn = varied_sample(data, count, self.random_state).in_input_order()
            self.landmarks_, rows, is_whole = drawn.values, drawn.population, drawn.is_whole
            weights = None if len(drawn.rows) == rows else drawn.weights
            places = [data.matrix.locate(row) for row in drawn.rows.tolist()]
            distances_of = partial(self._distances(), name=places.__getitem__)
            with naming_rows(drawn.as_block(data)):
                among = distances_of(self.landmarks_)
        self.check_distances(among)
        if is_whole:
            scaling = exact_scaling(among, weights, self.n_components, stored_as)
        else:
            start = Triangulation.among(among, self.n_components)
            placed = reduce(data, partial(_summarise, start, distances_of), title="scaling")
            scaling = landmark_scaling(start, placed, self.n_components, stored_as)
        return self.adopt_scaling(scaling, among, rows)

    def project(self, values: Array) -> Array:
        if self.metric in _LINEAR:
            scores = projected(values, self.mean_, self.scalings_, np.float64)
        else:
            scores = self.triangulation_.of_rows(self._distances(), to_host(values))
        return scores.astype(score_dtype(values.dtype), copy=False)

    def score_check(self) -> ScoreCheck:
        if self.metric in _LINEAR:
            return ScoreCheck(self.explained_variance_, slack=svd_error(self.explained_variance_))
        return self.scaling_check(
            distance_table.ROUNDING if self.metric == "precomputed" else 100 * EPS
        )

    def _distances(self) -> Callable[..., np.ndarray]:
        """The row map to the distances from the landmarks."""
        if self.metric == "precomputed":
            return partial(distance_table.selected, self.landmark_columns_)
        return partial(distances_to, self.landmarks_, self.metric)

    def _pca(self, data: Dataset) -> PCA:
        if self.metric == "mahalanobis":
            return PCA("all", standardize=True, whiten=True)
        return PCA(min(self.n_components, *data.shape), standardize=self.metric == "seuclidean")

    def _checked_rows(self, data: Dataset) -> int:
        """How many rows are sampled to fix the signs and to measure the residual variance."""
        affordable = max(16, int(_SAMPLE_BYTES / data.row_bytes))
        return min(self.landmark_count(data.shape[0]), affordable)

    def _learn_by_pca(self, data: Dataset) -> None:
        pca = self._pca(data)
        pca.learn(data)
        scalings = pca.components_.T * pca.factors_[:, None]
        variances = pca.score_variance[: self.n_components]
        drawn = sample_of_two_or_more(data, self._checked_rows(data), self.random_state)
        points, rows = drawn.values[np.argsort(drawn.rows)], drawn.population
        judged = points[:: -(-points.shape[0] // JUDGED_POINTS)]
        if pca.whiten:
            scalings = scalings / np.sqrt(pca.explained_variance_)
            mapped = projected(judged, pca.mean_, scalings, np.float64)
            notice(
                "Under the mahalanobis metric every direction has the same variance, so no axis "
                "is better than another. These are the principal axes of the correlations."
            )
        else:
            mapped = judged * pca.factors_
        mapped = mapped.tocsr() if is_sparse(mapped) else mapped
        scores = projected(points, pca.mean_, scalings[:, : len(variances)], np.float64)
        self.mean_, self.scalings_ = pca.mean_, scalings[:, : len(variances)] * signs(scores.T)
        among = distances_to(mapped, "euclidean", mapped)
        judged_scores = projected(judged, self.mean_, self.scalings_, np.float64)
        self.adopt_spectrum(variances * (rows - 1), rows, among, judged_scores)


def _summarise(
    start: Triangulation, distances_of: Callable[[Array], np.ndarray], block: Block
) -> Moments | None:
    values = to_host(block.values)
    try:
        return moments_of(values, None, FLOAT64, lambda tile, _: start.of_rows(distances_of, tile))
    except RowError:  # its position is in a tile, so meet it again in the whole block
        no_axes = Triangulation(start.coefficients[:, :0], start.offsets[:0])
        with naming_rows(block):
            no_axes.of_rows(distances_of, values)
        raise
