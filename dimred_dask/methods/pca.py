"""Principal component analysis, exact for any shape."""

from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from functools import reduce as fold
from operator import add
from typing import Literal, Self

import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.execute.device import offloaded
from dimred_dask.engine.runtime import notice, using
from dimred_dask.errors import InputError
from dimred_dask.methods.base import Plan, are_kept
from dimred_dask.methods.checking import ScoreCheck
from dimred_dask.methods.families.linear import ScaledMethod
from dimred_dask.methods.parameters import Components, Seed
from dimred_dask.methods.solvers import PASSES, SOLVERS, cheapest, covariance, krylov
from dimred_dask.methods.solvers.problem import Axes, Problem, needed_factors
from dimred_dask.methods.solvers.rank import above_rounding
from dimred_dask.numerics.blocks.arrays import Array, beside, is_sparse, on_gpu, score_dtype
from dimred_dask.numerics.blocks.tiles import by_tiles, spans, tile_rows
from dimred_dask.numerics.linalg.eigen import signs
from dimred_dask.numerics.summaries.centring import Centred, projected, projection_rows, rebuilt
from dimred_dask.numerics.summaries.moments import DIAGONAL, FLOAT64, QR, Moments
from dimred_dask.numerics.summaries.precision import (
    amplification,
    may_project_in_float32,
    rounding_residual,
    svd_error,
)


@dataclass(eq=False, repr=False)
class PCA(ScaledMethod):
    """Principal component analysis of data of any size, equal to a float64 SVD.

    Parameters
    ----------
    n_components : int, float or "all"
        How many components, or the share of the variance (below 1) that they must reach.
    standardize : bool
        Divide each feature by its standard deviation (with n − 1).
    whiten : bool
        Scale the scores to unit variance.
    solver : {"auto", "covariance", "gram", "krylov"}
        All give the same answer. Only a "covariance" model can be merged or updated.
    random_state : int
        Seeds the sample of the "krylov" solver.

    Attributes
    ----------
    components_ : (n_components, n_features)
    mean_, scale_, feature_weights_ : (n_features,)
    explained_variance_, explained_variance_ratio_, singular_values_ : (n_components,)
    noise_variance_, n_samples_ : float

    Examples
    --------
    >>> from dimred_dask import PCA
    >>> PCA(1).fit([[3, -3], [-3, 3], [1, 1], [-1, -1]]).explained_variance_
    array([12.])
    """

    name = "pca"
    uses = frozenset({"weights", "feature_weights"})
    offers = frozenset({"reconstruction", "reconstruction_error", "t2"})
    has_gpu_path = is_linear = True

    n_components: Components = "all"
    _: KW_ONLY
    standardize: bool = False
    whiten: bool = False
    solver: Literal["auto", "covariance", "gram", "krylov"] = "auto"
    random_state: Seed = 0

    def plan(self, data: Dataset) -> Plan:
        problem = self._problem(data)
        if isinstance(problem.n_components, int) and problem.n_components > min(data.shape):
            raise InputError(
                f"n_components is {problem.n_components}, but {data.shape[0]:,} rows of "
                f"n_features={data.shape[1]} have at most {min(data.shape)} components. "
                "Ask for fewer."
            )
        solver = cheapest(data, problem) if self.solver == "auto" else self.solver
        count = krylov.first_count(problem) if solver == "krylov" else problem.most
        estimated = {"passes"} if solver == "krylov" else set()
        estimated |= set() if isinstance(problem.n_components, int) else {"n_components"}
        footprint = SOLVERS[solver].footprint(data, problem)
        return Plan(solver, PASSES[solver], count, footprint, frozenset(estimated))

    def _learn(self, data: Dataset, plan: Plan) -> np.ndarray | None:
        axes, problem = self._solved(data, self._problem(data), plan)
        factors = self._adopt(axes, problem, plan.solver)
        if axes.scores is None:
            return None
        return (axes.scores[:, : len(factors)] * factors).astype(score_dtype(problem.dtype))

    def _solved(self, data: Dataset, problem: Problem, plan: Plan) -> tuple[Axes, Problem]:
        if plan.solver != "krylov":
            return SOLVERS[plan.solver].solve(data, problem), problem
        adopt = partial(self._adopt, problem=problem, solver=plan.solver, report_rank=False)
        return self._searched(
            data, plan.early, partial(krylov.solve, data, problem), adopt
        ), problem

    def learn_more(self, data: Dataset) -> None:
        """Add rows to the fit, exactly as if they had been there from the start."""
        self.checked_parameters()
        self.check_data(data, fewest_rows=1)
        earlier = self._summary() if self.state else None
        rows = data.shape[0] + self.state.get("n_rows_", 0)
        problem = replace(self._problem(data), shape=(rows, data.shape[1]))
        if earlier is not None:
            problem = replace(problem, feature_weights=self.feature_weights_)
        # Rows that are too few for the components so far may matter once more have come.
        exact = rows <= data.shape[1] or (earlier is not None and earlier.precision == QR)
        with using(footprint=covariance.footprint(data, problem)):
            if "components_" in self.state or not self._hold_back(data, earlier, problem):
                axes = covariance.escalate(data, problem, QR if exact else FLOAT64, earlier)
                self._adopt(axes, problem, "covariance", report_rank=rows > data.shape[1])
        vars(self).pop("limits_", None)  # they were quantiles under the earlier components
        if earlier is None:
            self.describe_input(data)

    def _hold_back(self, data: Dataset, earlier: Moments | None, problem: Problem) -> bool:
        """Keep first batches that have no variance yet, such as a single row, without a solve."""
        parts = [part for part in (earlier, covariance.summed(data, DIAGONAL)) if part]
        if not parts or (fold(add, parts).weight > 1 and fold(add, parts).squares.any()):
            return False
        self.summary_ = fold(add, [part for part in (earlier, covariance.summed(data, QR)) if part])
        self.n_rows_, self.feature_weights_ = problem.shape[0], problem.feature_weights
        return True

    @classmethod
    def merged(cls, parts: list[Self]) -> Self:
        first = parts[0]
        for part in parts[1:]:
            first.check_same_input(part)
        union = cls.restore(first.parameters, first.state)
        dtype = min((np.dtype(part.input_dtype_) for part in parts), key=_digits)
        shape = sum(part.n_rows_ for part in parts), first.n_features_in_
        wanted = first.n_components or "all"
        problem = Problem(wanted, first.standardize, first.feature_weights_, dtype, shape)
        axes = covariance.axes_of_parts([part._summary() for part in parts], problem)
        union._adopt(axes, problem, "covariance")
        return union

    def all_shares(self) -> np.ndarray:
        shape, dtype = (self.n_rows_, self.n_features_in_), np.dtype(self.input_dtype_)
        problem = Problem("all", self.standardize, self.feature_weights_, dtype, shape)
        axes = covariance.axes_of(self._summary(), problem)
        error = self.summary_.error * self.factors_**2 @ axes.vectors**2
        clear = np.logical_and.accumulate(axes.values > problem.noise(axes) + 10 * error)
        return axes.values[clear] / axes.columns.squares.sum()

    @offloaded
    def project(self, values: Array) -> Array:
        factors, dtype = needed_factors(self.factors_), self._work_dtype(values)
        axes = self.components_.T
        scores = projected(values, self.mean_, axes, dtype, self.mean_is_small_, factors)
        if self.whiten:
            scores /= beside(scores, np.sqrt(self.explained_variance_), scores.dtype)
        return scores.astype(score_dtype(values.dtype), copy=False)

    def reconstruct(self, scores: Array) -> Array:
        patterns, dtype = self.components_, score_dtype(scores.dtype)
        if self.whiten:
            scores = scores * beside(scores, np.sqrt(self.explained_variance_), dtype)
        if (factors := needed_factors(self.factors_)) is not None:
            patterns = patterns * np.divide(1, factors, where=factors != 0, out=0 * factors)
        return rebuilt(scores, patterns, self.mean_, dtype)

    @offloaded
    def outputs(self, values: Array, include: Collection[str]) -> dict[str, Array]:
        found = super().outputs(values, include)
        if "reconstruction_error" in include:
            errors = self.change_in_constants(values)
            if self.n_components_ < np.count_nonzero(self.factors_):  # else only rounding is left
                rows = projection_rows(values, self.n_components_)
                errors += by_tiles(self._residual_tile, values, rows)
            found["reconstruction_error"] = errors.astype(found["scores"].dtype)
        if "squared_length" in include:
            rows = projection_rows(values, 1)
            found["squared_length"] = by_tiles(self._squared_lengths, values, rows)
        return found

    def score_check(self) -> ScoreCheck:
        return ScoreCheck(self.score_variance, slack=svd_error(self.explained_variance_))

    @property
    def score_variance(self) -> np.ndarray:
        return np.ones(self.n_components_) if self.whiten else self.explained_variance_

    def log_likelihood(self, values: Array) -> Array:
        """Of each row, under probabilistic PCA (Tipping and Bishop, 1999), as one column."""
        found = self.outputs(values, ("t2", "reconstruction_error"))
        factors, noise = self.factors_[self.factors_ != 0], self.noise_variance_
        left = len(factors) - self.n_components_ if noise > 0 else 0
        misfit = found["t2"] + (found["reconstruction_error"] / noise if left else 0)
        volume = np.log(2 * np.pi * self.explained_variance_).sum() - np.log(factors**2).sum()
        volume += left * np.log(2 * np.pi * noise) if left else 0
        return (-(misfit.astype(np.float64) + volume) / 2)[:, None]

    def _centred(self, values: Array) -> Centred:
        factors, dtype = needed_factors(self.factors_), self._work_dtype(values)
        return Centred.of(values, self.mean_, factors, dtype, self.mean_is_small_)

    def _squared_lengths(self, values: Array) -> Array:
        return self._centred(values).squared_norms()

    def _residual_tile(self, values: Array) -> Array:
        tile = self._centred(values)
        scores = tile.times(self.components_.T)
        if is_sparse(values):
            lengths = tile.squared_norms()
            errors = lengths - (scores**2).sum(axis=1)
            cancelled = np.flatnonzero(errors < 1e-8 * lengths)  # these rows are made dense
            for span in spans(len(cancelled), tile_rows(values.shape[1], 1 << 20)):
                errors[cancelled[span]] = self._residual_tile(values[cancelled[span]].toarray())
            return errors
        left = tile.explicit()
        left -= scores @ beside(scores, self.components_, scores.dtype)
        return np.einsum("ij,ij->i", left, left)

    def _work_dtype(self, values: Array) -> np.dtype:
        narrow = self.projects_in_float32_ and not on_gpu(values)
        return np.promote_types(values.dtype, np.float32 if narrow else np.float64)

    def _problem(self, data: Dataset) -> Problem:
        wanted = self.checked_parameters().n_components
        return Problem(
            wanted,
            self.standardize,
            data.feature_weights,
            data.dtype,
            data.shape,
            self.random_state,
        )

    def _summary(self) -> Moments:
        if self.summary_.precision == DIAGONAL:
            raise InputError(
                f"This model was fitted by the {self.solver_} solver, which keeps no covariance to "
                "add to. Fit it with solver: covariance."
            )
        return self.summary_

    def _adopt(
        self, axes: Axes, problem: Problem, solver: str, report_rank: bool = True
    ) -> np.ndarray:
        """Cut what is only rounding, and set the fitted attributes.

        Return what turns a row's place along each kept axis into its score.
        """
        columns, (kept, short) = axes.columns, above_rounding(axes, problem)
        if short and report_rank:
            notice(f"The centred data has rank {kept} to within its rounding, so {are_kept(kept)}.")
        values, vectors, moments = axes.values[:kept], axes.vectors[:, :kept], columns.moments
        total, freedom = columns.squares.sum(), moments.weight - 1
        # Q is a difference too: float32 must resolve what the components leave of a row.
        is_resolved = kept == len(vectors) or total - values.sum() > 1e-7 * total
        may = may_project_in_float32(values, vectors, columns.squares)
        self.projects_in_float32_ = bool(may and is_resolved)
        held = np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)
        self.residual_rounding_ = rounding_residual(
            columns.squares / freedom, moments.mean * columns.factors, held, problem.dtype
        )
        narrow = self.projects_in_float32_ and problem.dtype.kind == "f"
        narrow = narrow and problem.dtype.itemsize <= 4
        self.components_: np.ndarray = np.array(
            vectors.T, np.float32 if narrow else np.float64, order="C"
        )
        flips = signs(self.components_)
        self.components_ *= flips[:, None]
        self.n_components_, self.solver_, self.summary_ = kept, solver, moments
        self.mean_, self.scale_, self.factors_ = moments.mean, columns.scale, columns.factors
        self.feature_weights_ = problem.feature_weights
        self.mean_is_small_ = amplification(values, self.components_.T, columns.mean_squares) <= 16
        self.explained_variance_ = values / freedom
        self.explained_variance_ratio_ = values / total
        self.singular_values_ = np.sqrt(values)
        left = 0 if short else min(problem.shape) - kept
        self.noise_variance_ = float(max(total - values.sum(), 0) / freedom / left) if left else 0.0
        self.n_samples_, self.n_rows_ = moments.weight, problem.shape[0]
        self.input_dtype_ = problem.dtype.name
        return flips / (np.sqrt(self.explained_variance_) if self.whiten else 1.0)


def _digits(dtype: np.dtype) -> int:
    return dtype.itemsize if dtype.kind == "f" else 6
