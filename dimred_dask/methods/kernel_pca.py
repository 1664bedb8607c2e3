"""Kernel PCA on landmarks, which is exact when every row is one."""

from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.execute.device import may_use_float32, offloaded
from dimred_dask.engine.runtime import notice
from dimred_dask.errors import InputError
from dimred_dask.methods.base import Plan, are_kept
from dimred_dask.methods.checking import ScoreCheck
from dimred_dask.methods.families.kernel import PILOT_ROWS, KernelMethod
from dimred_dask.methods.parameters import Components, NonNegative
from dimred_dask.methods.solvers.kernel import KernelProblem, wanted_count
from dimred_dask.methods.solvers.preimage import automatic_alpha, fit_preimage
from dimred_dask.numerics.blocks.arrays import Array, beside, score_dtype, to_host
from dimred_dask.numerics.kernel.kernels import Kernel, KernelFeatures
from dimred_dask.numerics.kernel.nystrom import (
    CUTOFF,
    KernelAxes,
    about_the_origin,
    exact_axes,
    whitener,
)
from dimred_dask.numerics.linalg.eigen import signs
from dimred_dask.numerics.summaries.precision import EPS


@dataclass(eq=False, repr=False)
class KernelPCA(KernelMethod):
    """Kernel PCA of any number of rows, by the Nyström method.

    Parameters
    ----------
    n_components : int, float or "all"
        How many components, or a share (below 1) of the variance that the landmarks capture.
    kernel : {"rbf", "poly", "sigmoid", "laplacian", "cosine", "linear"}
        With `gamma`, `degree` and `coef0` as in scikit-learn. "auto" takes gamma from the spread.
    n_landmarks : int
        With no more rows than this, the result is exact kernel PCA.
    landmarks : {"pivoted", "uniform", "kmeans"} or array of shape (n_landmarks, n_features)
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
        wanted, count = self.checked_parameters().n_components, self.landmark_count(data)
        exact = isinstance(self.landmarks, str) and count == data.shape[0]
        if isinstance(wanted, int) and wanted > count and not exact:
            raise InputError(
                f"n_components is {wanted}, but {count} landmarks give at most {count} components. "
                "Raise n_landmarks, or ask for fewer."
            )
        kept = min(wanted, count) if isinstance(wanted, int) else count
        footprint = self.kernel_footprint(data, kept)
        if self.fit_inverse_transform:
            summary = 8 * count * (count + data.shape[1])
            task = footprint.task + summary + 16 * data.block_rows * kept
            footprint = replace(
                footprint, summary=summary, task=task, solve=footprint.solve + summary
            )
        estimated = frozenset(() if isinstance(wanted, int) else ("n_components",))
        passes = 2 - exact + self.fit_inverse_transform
        return Plan("exact" if exact else "nystrom", passes, kept, footprint, estimated)

    def _learn(self, data: Dataset, plan: Plan) -> None:
        wanted = self.checked_parameters().n_components
        count = wanted if isinstance(wanted, int) else None
        drawn = self.choose_landmarks(data)
        among, pilot = self.among_landmarks(), drawn.values[:PILOT_ROWS]
        if self.is_exact(drawn):
            weights = None if drawn.weights is None else drawn.weights[np.argsort(drawn.rows)]
            axes, self.precision_, whitening = exact_axes(among, weights, count), "exact", None
            trace = float(np.average(to_host(among.diagonal()), weights=weights)) * self.n_samples_
        else:
            whitening = whitener(among, self.kernel_.is_indefinite, at_least=count or 1)
            if not whitening.shape[1]:
                raise self.flat_kernel()
            problem = KernelProblem(self.kernel_features(), whitening, wanted)
            axes, trace, self.precision_ = problem.solve(data, pilot)
            if self.kernel_.is_indefinite:
                axes = about_the_origin(axes, among, whitening)
        anchors = self._adopt(axes, among, trace, wanted)
        self._report(axes, trace, wanted, pilot, whitening)
        self.projects_in_float32_ = False
        if may_use_float32(data) and not self.is_exact(drawn):
            error = self.float32_error(pilot)
            self.projects_in_float32_ = bool((error <= 1e-4 * self.explained_variance_**0.5).all())
        if self.fit_inverse_transform:
            self._learn_preimages(data, anchors, pilot)

    def _learn_preimages(self, data: Dataset, anchors: np.ndarray, pilot: Array) -> None:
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

    def _adopt(
        self, axes: KernelAxes, among: Array, trace: float, wanted: Components
    ) -> np.ndarray:
        """Cut what is only rounding, fix the signs, and return the landmarks' scores."""
        count = wanted_count(axes, wanted)
        noise = max(CUTOFF * axes.values[0], 16 * EPS * abs(trace))
        kept = int((axes.values[:count] > noise).sum())
        if not kept:
            raise self.flat_kernel()
        if kept < (wanted if isinstance(wanted, int) else 0):
            notice(f"The centred kernel has rank {kept} to within rounding, so {are_kept(kept)}.")
        coefficients, offsets = axes.coefficients[:, :kept], axes.offsets[:kept]
        anchors = to_host(among @ beside(among, coefficients)) - offsets
        flips = signs(anchors.T)
        self.n_components_, self.eigenvalues_ = kept, axes.values[:kept].copy()
        self.explained_variance_ = self.eigenvalues_ / (self.n_samples_ - 1)
        self.explained_variance_ratio_ = self.eigenvalues_ / axes.captured
        self.coefficients_, self.offsets_ = coefficients * flips, offsets * flips
        self.mean_coefficients_, self.mean_square_ = axes.mean_coefficients, float(axes.mean_square)
        self.cutoff_, whole = CUTOFF, self.explained_variance_.sum() + abs(self.mean_square_)
        self.residual_rounding_ = float(CUTOFF * whole)
        return anchors * flips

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
