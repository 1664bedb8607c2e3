"""Kernel PCA on landmarks, which is exact when every row is one."""

from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.execute.budget import peak_bytes
from dimred_dask.engine.execute.device import may_use_float32, offloaded, to_device
from dimred_dask.engine.passes.sampling import Sample, sample
from dimred_dask.engine.runtime import Footprint, notice, using
from dimred_dask.errors import InputError
from dimred_dask.methods.base import Plan, are_kept
from dimred_dask.methods.checking import ScoreCheck
from dimred_dask.methods.families.kernel import (
    PILOT_ROWS,
    USUAL_LANDMARKS,
)
from dimred_dask.methods.families.nystrom import NystromMethod
from dimred_dask.methods.parameters import Components, NonNegative
from dimred_dask.methods.solvers import krylov
from dimred_dask.methods.solvers.covariance import scatter_footprint
from dimred_dask.methods.solvers.kernel import KernelProblem, wanted_count
from dimred_dask.methods.solvers.operators.kernel import KernelOperator, block_size
from dimred_dask.methods.solvers.preimage import automatic_alpha, fit_preimage
from dimred_dask.numerics.blocks.arrays import Array, beside, score_dtype, to_host
from dimred_dask.numerics.kernel.kernels import Kernel, KernelFeatures
from dimred_dask.numerics.kernel.nystrom import (
    CUTOFF,
    KernelAxes,
    about_the_origin,
    exact_axes,
    noise_floor,
)
from dimred_dask.numerics.linalg.eigen import signs
from dimred_dask.numerics.summaries.precision import EPS

_PILOT_CELLS = 1 << 21


@dataclass(eq=False, repr=False)
class KernelPCA(NystromMethod):
    """Kernel PCA of any number of rows, by the Nyström method.

    Parameters
    ----------
    n_components : int, float or "all"
        How many components, or a share (below 1) of the variance that the landmarks capture.
    kernel : {"rbf", "poly", "sigmoid", "laplacian", "cosine", "linear"}
        With `gamma`, `degree` and `coef0` as in scikit-learn. "auto" takes gamma from the spread.
    n_landmarks : int or "auto"
        With no more rows than this, the result is exact kernel PCA. "auto" takes 1,024. For a
        whole `n_components` it adds more, up to 4,096, until `eigenvalue_error_` is 1% or less.
    landmarks : {"pivoted", "uniform", "kmeans"} or array of shape (n_landmarks, n_features)
    solver : {"auto", "covariance", "krylov"}
        Sum the whole scatter among the landmarks, or only its products with a few vectors.
    standardize : bool
    fit_inverse_transform : bool
        Spend one more pass on learning pre-images, with ridge penalty `alpha`.
    alpha : float or "auto"
        "auto" smooths as much as the data is noisy.
    random_state : int

    Attributes
    ----------
    explained_variance_, explained_variance_ratio_, eigenvalues_ : (n_components,)
    landmarks_ : (n_landmarks, n_features), in the input's units
    gamma_ : float
    approximation_error_ : float
        The share of the kernel's trace that the landmarks miss. For an indefinite kernel, the
        share that is left out, its negative part included.
    eigenvalue_error_ : float or None
        The largest share by which a kept eigenvalue falls short of exact kernel PCA's, estimated
        on held-out rows. None where `n_landmarks` had no choice to make.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from dimred_dask import KernelPCA
    >>> KernelPCA(2, gamma=15).fit_transform(make_moons(100)[0]).shape
    (100, 2)
    """

    name = "kernel_pca"
    uses = frozenset({"weights", "feature_weights"})
    offers = frozenset({"reconstruction", "reconstruction_error", "t2"})
    has_gpu_path = True

    n_components: Components = "all"
    _: KW_ONLY
    fit_inverse_transform: bool = False
    alpha: NonNegative | Literal["auto"] = "auto"

    def plan(self, data: Dataset) -> Plan:
        wanted, counts = self.checked_parameters().n_components, self.landmark_counts(data)
        count = counts[-1]
        exact = isinstance(self.landmarks, str) and counts[0] == data.shape[0]
        is_every_row = isinstance(self.landmarks, str) and count == data.shape[0]
        if isinstance(wanted, int) and wanted > count and not is_every_row:
            raise InputError(
                f"n_components is {wanted}, but {count} landmarks give at most {count} components. "
                "Raise n_landmarks, or ask for fewer."
            )
        if self.solver == "krylov" and not self.is_thin(count):
            raise InputError(
                "kernel_pca's krylov solver needs a whole number for n_components, and a kernel "
                "that is not indefinite. Set solver to auto."
            )
        kept = min(wanted, count) if isinstance(wanted, int) else count
        footprints = [self._footprint(data, one, min(kept, one)) for one in counts]
        footprint = max(footprints, key=lambda one: peak_bytes(data, one, 1))
        estimated = frozenset(() if isinstance(wanted, int) else ("n_components",))
        solver = "exact" if exact else "krylov" if self.is_thin(count) else "nystrom"
        estimated |= {"passes"} if solver == "krylov" else set()
        return Plan(solver, 2 - exact + self.fit_inverse_transform, kept, footprint, estimated)

    def _footprint(self, data: Dataset, count: int, kept: int) -> Footprint:
        footprint = self.solving_footprint(data, count, kept)
        if not self.fit_inverse_transform:
            return footprint
        anchors = min(count, USUAL_LANDMARKS) if self.n_landmarks == "auto" else count
        summing, summary = scatter_footprint(anchors, data.block_rows, kept), 8 * anchors
        summary *= anchors + data.shape[1]
        task = max(footprint.task, summing.task) + summary + 16 * data.block_rows * kept
        solve = max(footprint.solve, summing.solve + 2 * summing.summary) + summary
        return replace(footprint, summary=summary, task=task, solve=solve)

    def _learn(self, data: Dataset, plan: Plan) -> None:
        wanted = self.checked_parameters().n_components
        drawn = self.adopt_sample(data, sample(data, self.sample_size(data), self.random_state))
        whitening, chosen = self.enough_landmarks(data, drawn)
        pilot = drawn.values[:PILOT_ROWS]
        if whitening is None:
            among, count = self.among_landmarks(), wanted if isinstance(wanted, int) else None
            weights = None if drawn.weights is None else drawn.weights[np.argsort(drawn.rows)]
            axes, self.precision_ = exact_axes(among, weights, count), "exact"
            trace = float(np.average(to_host(among.diagonal()), weights=weights)) * self.n_samples_
        elif self.is_thin(len(whitening)):  # as planned: the scatter is large at any rank
            with using(footprint=self._footprint(data, len(whitening), plan.n_components)):
                axes, trace = self._by_thin_passes(data, plan, drawn, whitening, chosen)
        else:
            problem = KernelProblem(self.kernel_features(), whitening, wanted)
            axes, trace, self.precision_ = problem.solve(data, pilot)
            if self.kernel_.is_indefinite:
                axes = about_the_origin(axes, self.among_landmarks(), whitening)
        self._adopt(axes, trace, wanted)
        if self.n_components_ < (wanted if isinstance(wanted, int) else 0):
            kept = self.n_components_
            notice(f"The centred kernel has rank {kept} to within rounding, so {are_kept(kept)}.")
        self._report(axes, trace, wanted, pilot, whitening)
        if may_use_float32(data) and whitening is not None:
            error = self.float32_error(pilot[: _PILOT_CELLS // self.landmarks_.shape[0]])
            self.projects_in_float32_ = bool((error <= 1e-4 * self.explained_variance_**0.5).all())
        if self.fit_inverse_transform:
            self._learn_preimages(data, pilot)

    def _by_thin_passes(
        self, data: Dataset, plan: Plan, drawn: Sample, whitening: Array, chosen: np.ndarray
    ) -> tuple[KernelAxes, float]:
        missed = self.missed_trace(drawn, whitening, chosen)
        size, random = whitening.shape[1], np.random.default_rng(self.random_state)
        count = min(int(self.n_components), size)
        start = random.standard_normal((size, min(size, block_size(count, size))))
        operator = KernelOperator(
            data, self.kernel_features(), whitening, drawn, start, count, missed
        )
        search = partial(krylov.search, operator, count, random)
        adopt = partial(self._adopt, trace=operator.trace, wanted=count)
        axes = self._searched(data, plan.early, search, adopt)
        self.precision_ = operator.precision
        return axes, operator.trace

    def _learn_preimages(self, data: Dataset, pilot: Array) -> None:
        step = -(-self.landmarks_.shape[0] // USUAL_LANDMARKS) if self.n_landmarks == "auto" else 1
        anchors = to_host(self._scores(self.landmarks_[::step], np.float64))
        automatic = isinstance(self.alpha, str)
        self.alpha_ = automatic_alpha(pilot, self.n_samples_) if automatic else float(self.alpha)
        name, ones = "linear" if self.kernel == "linear" else "rbf", np.ones(self.n_components_)
        kernel = Kernel(name, float(1 / self.explained_variance_.sum()), 1, 0.0, 0 * ones, ones)
        features, project = KernelFeatures(kernel, anchors), self.snapshot().project
        self.preimage_ = fit_preimage(data, project, features, self.mean_, self.alpha_)

    def reconstruct(self, scores: Array) -> Array:
        if "preimage_" not in self.state:
            raise InputError(
                "This kernel_pca model has no way back to the input. "
                "Fit it with fit_inverse_transform set to true."
            )
        return self.preimage_(scores)

    @offloaded
    def outputs(self, values: Array, include: Collection[str]) -> dict[str, Array]:
        if "reconstruction_error" not in include:
            return super().outputs(values, include)
        # The kernel is evaluated once, in float64, for the scores and for the distance to the mean.
        both = self.through_kernel(
            values, np.c_[self.coefficients_, self.mean_coefficients_], np.float64
        )
        scores = both[:, :-1] - beside(both, self.offsets_)
        centred = self.kernel_.diagonal(values) - 2 * both[:, -1] + self.mean_square_
        error, dtype = np.maximum(centred - (scores**2).sum(axis=1), 0), score_dtype(values.dtype)
        found = self.outputs_of_scores(scores.astype(dtype), include)
        return {**found, "reconstruction_error": error.astype(dtype)}

    def score_check(self) -> ScoreCheck:
        variance = self.explained_variance_
        return ScoreCheck(
            variance, slack=100 * EPS * (variance[0] + abs(self.mean_square_)) / variance
        )

    def _adopt(self, axes: KernelAxes, trace: float, wanted: Components) -> np.ndarray:
        """Cut what is only rounding, set the fitted attributes, and return the scores' signs."""
        count = wanted_count(axes, wanted)
        kept = int((axes.values[:count] > noise_floor(axes.values[0], trace)).sum())
        if not kept:
            raise self.flat_kernel()
        self.adopt_scores(axes.coefficients[:, :kept], axes.offsets[:kept])
        flips = signs(to_host(self._scores(to_device(self.landmarks_), np.float64)).T)
        self.adopt_scores(self.coefficients_ * flips, self.offsets_ * flips)
        self.n_components_, self.eigenvalues_ = kept, axes.values[:kept].copy()
        self.explained_variance_ = self.eigenvalues_ / (self.n_samples_ - 1)
        self.explained_variance_ratio_ = self.eigenvalues_ / axes.captured
        self.mean_coefficients_, self.mean_square_ = axes.mean_coefficients, float(axes.mean_square)
        self.cutoff_, whole = CUTOFF, self.explained_variance_.sum() + abs(self.mean_square_)
        self.residual_rounding_ = float(CUTOFF * whole)
        return flips

    def _report(
        self, axes: KernelAxes, trace: float, wanted: Components, pilot: Array, whitening: Array
    ) -> None:
        """An exact fit has no `whitening`."""
        if self.kernel_.is_indefinite:
            missed = self.left_out_of_indefinite(pilot, whitening)
            captured_share = 1 - missed
        else:
            exact = whitening is None
            missed = 0.0 if exact else self.missed_share(axes.captured, self.mean_square_, trace)
            captured_share = axes.captured / (axes.captured + missed * trace)
        self.report_kernel(missed, self.eigenvalues_[0], axes.captured)
        if isinstance(wanted, float):
            whole = self.explained_variance_ratio_.sum() * captured_share
            notice(
                f"{self.n_components_} components reach {wanted:.1%} of the variance that the "
                f"landmarks capture, which is about {whole:.1%} of all variance in feature space."
            )
