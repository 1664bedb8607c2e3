"""The kernel Fisher discriminant: LDA on the Nyström features."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from dimred_dask.engine.data.dataset import Block, Dataset
from dimred_dask.engine.execute.reduce import add_pairs, reduce
from dimred_dask.engine.runtime import Footprint, using
from dimred_dask.errors import InputError
from dimred_dask.methods.base import Plan
from dimred_dask.methods.families.kernel import KernelMethod
from dimred_dask.methods.families.supervised import LIKELY_CLASSES, Discriminant, is_labelled
from dimred_dask.methods.parameters import Components, Positive
from dimred_dask.methods.solvers.discriminant import check_classes, summarise_classes
from dimred_dask.numerics.blocks.arrays import Array, to_host
from dimred_dask.numerics.kernel.kernels import Kernel, KernelFeatures
from dimred_dask.numerics.kernel.nystrom import Whitened, inverse_cholesky, whitener
from dimred_dask.numerics.linalg.discriminants import fisher_through, held_out_covariance
from dimred_dask.numerics.linalg.eigen import signs, top_eigenpairs
from dimred_dask.numerics.summaries.classes import ClassMoments
from dimred_dask.numerics.summaries.moments import FeatureMap
from dimred_dask.numerics.summaries.precision import EPS, is_double

_PILOT_ROWS = 256
_WORTH_FLOAT32 = 128  # features; with fewer, the kernel is cheap beside its scatter
_FLOAT32_ERROR = 1e-3  # of a score, whose deviation within a class is about 1


@dataclass(eq=False, repr=False)
class KernelLDA(Discriminant, KernelMethod):
    """Kernel discriminant analysis of any number of rows, by the Nyström method.

    Parameters
    ----------
    n_components : int, float or "all"
        How many directions (at most the classes less one), or the share (below 1) of the
        separation that they must reach.
    regularization : float
        The ridge on the scatter within classes, in units of a row's mean squared distance from
        the centre in feature space. Raise it if held-out rows fare worse than training rows.
    priors : list of float or None
        As for `LDA`.
    kernel, gamma, degree, coef0, n_landmarks, landmarks, standardize, random_state
        As for `KernelPCA`. With no more rows than `n_landmarks`, the result is exact.

    Attributes
    ----------
    classes_, priors_ : (n_classes,)
    centroids_ : (n_classes, n_components)
    eigenvalues_, explained_variance_ratio_ : (n_components,)
        The scatter between classes over that within, and its shares.
    score_variance_ : (n_components,)
        The variance of each score over the labelled training rows.
    landmarks_ : (n_landmarks, n_features), in the input's units
    gamma_ : float
    approximation_error_ : float
        As for `KernelPCA`.

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> from dimred_dask import KernelLDA
    >>> X, y = make_circles(200, noise=0.05, factor=0.3, random_state=0)
    >>> KernelLDA().fit(X, y).score(X, y)
    1.0
    """

    name = "kernel_lda"

    n_components: Components = "all"
    _: KW_ONLY
    regularization: Positive = 0.1

    def plan(self, data: Dataset) -> Plan:
        wanted, count = self.checked_parameters().n_components, self.landmark_count(data)
        self.check_count(count, f"{count} landmarks")
        kept = wanted if isinstance(wanted, int) else count
        exact = isinstance(self.landmarks, str) and count == data.shape[0]
        estimated = frozenset(() if isinstance(wanted, int) else ("n_components",))
        footprint = self._footprint(data, LIKELY_CLASSES)
        return Plan("exact" if exact else "nystrom", 2, kept, footprint, estimated)

    def _learn(self, data: Dataset, plan: Plan) -> None:
        classes, data = self.count_classes(data), data.where(is_labelled)
        with using(footprint=self._footprint(data, classes)):
            drawn = self.choose_landmarks(data)
            pilot, exact = (
                drawn.values[-_PILOT_ROWS:],
                self.is_exact(drawn, self.landmark_count(data)),
            )
            rows = max(drawn.population, self.n_samples_)
            del drawn
            whitening = to_host(whitener(self.among_landmarks(), self.kernel_.is_indefinite, 1))
            kernel = self.kernel_features()(pilot)
            found = None
            if not self._must_whiten_first(kernel, whitening, data.dtype):
                found = self._learn_unwhitened(data, whitening, pilot, rows)
            if found is None:
                whitened = Whitened(self.kernel_features(), whitening)
                found = self._summed(data, whitened, "kernel (whitened)")
                self._adopt(found[0], whitening, rows)
        summary, trace = found
        captured, mean = float(summary.squares.sum()), summary.mean
        if self.kernel_.is_indefinite:
            missed = self.left_out_of_indefinite(pilot, whitening)
        else:
            missed = 0.0 if exact else self.missed_share(captured, mean @ mean, trace)
        [largest], _ = top_eigenpairs(summary.total().products, 1, residual=0.01)
        self.report_kernel(missed, largest, captured)

    def _learn_unwhitened(
        self, data: Dataset, whitening: np.ndarray, pilot: Array, rows: float
    ) -> tuple[ClassMoments, float] | None:
        """None if the answer shows that each tile must be whitened before it is multiplied.

        The scatter is always summed in float64; the kernel itself may not need that.
        """
        routes: dict[str, FeatureMap] = {"float64": self.kernel_features()}
        narrow, many = not is_double(data.dtype), data.shape[0] > 8 * len(whitening)
        if many and narrow and data.shape[1] >= _WORTH_FLOAT32:
            routes = {"float32": partial(_in_float32, self.kernel_features())} | routes
        for precision, features in routes.items():
            raw, trace = self._summed(data, features, f"kernel ({precision})")
            if precision == "float32" and not np.isfinite(raw.within).all():
                continue
            self._adopt(summary := raw.through(whitening), whitening, rows)
            # Unlike the pilot, these sums have seen every row, an outlier too.
            growth = raw.squares @ self.coefficients_**2 / (self.score_variance_ * raw.weight)
            suffices = narrow and growth.max() <= 1e7 and self._float32_suffices(pilot)
            if suffices or (precision == "float64" and growth.max() <= 1e10):
                self.projects_in_float32_ = bool(suffices)
                return summary, trace
        return None

    def _summed(
        self, data: Dataset, features: FeatureMap, title: str
    ) -> tuple[ClassMoments, float]:
        """In one pass, the summary of the rows' `features` and the sum of k(x, x)."""
        each = partial(_summarise, self.kernel_, features)
        summary, trace = reduce(data, each, add_pairs, title=title)
        check_classes(len(summary.classes))
        return summary, trace

    def _must_whiten_first(
        self, kernel: np.ndarray, whitening: np.ndarray, dtype: DTypeLike
    ) -> bool:
        """Whether whitening the summed scatter would amplify its rounding to near the ridge."""
        rounding = EPS * self.n_samples_ * kernel.var(axis=0) @ (whitening**2).sum(axis=1)
        ridge = self.regularization * (kernel @ whitening).var(axis=0).sum()
        return bool(rounding > (1e-6 if is_double(dtype) else 1e-4) * ridge)

    def _adopt(self, summary: ClassMoments, whitening: np.ndarray, rows: float) -> None:
        """Solve, given the summary of the Nyström features of `rows` rows."""
        spread = summary.squares.sum() / summary.weight
        if not spread > 1e-14 * (summary.mean @ summary.mean):
            raise self.flat_kernel()
        ridge, width = self.regularization * spread, len(summary.within)
        try:
            inverse = inverse_cholesky(summary.within + ridge * np.eye(width))
            found = fisher_through(summary, inverse.T)
        except np.linalg.LinAlgError:
            raise InputError(
                f"regularization is {self.regularization:g}, which is lost in rounding. Raise it."
            ) from None
        count = self.kept_directions(found).shape[1]
        every = found.directions * signs((summary.deviations @ found.directions).T)
        kept, scatter = every[:, :count], every.T @ (summary.within @ every)
        self.adopt_classes(summary, found, kept, np.maximum(scatter.diagonal(), 0))
        self.adopt_scores(whitening @ kept, summary.mean @ kept)
        # The scores have variance 1 only with the ridge, so the priors need the real spread.
        centres, parameters = summary.deviations @ every, width - ridge * (inverse**2).sum()
        leverage = parameters / max(rows - len(centres), 1)
        covariance = held_out_covariance(scatter, centres, summary.weights, leverage)
        if count < len(scatter):
            whole = {"coefficients_": whitening @ every, "offsets_": summary.mean @ every}
            self.adopt_rule(centres, covariance, **whole)
        else:
            self.adopt_rule(centres, covariance)

    def _float32_suffices(self, rows: Array) -> bool:
        return bool((self.classifier().float32_error(rows) <= _FLOAT32_ERROR).all())

    def _footprint(self, data: Dataset, classes: int) -> Footprint:
        count = self.landmark_count(data)
        one, means = self.scatter_footprint(data, count, count), 8 * classes * count
        task = one.task + one.summary + 32 * count * min(classes, data.block_rows)
        return replace(one, task=task, summary=one.summary + means, solve=one.solve + 5 * means)


def _summarise(
    kernel: Kernel, features: FeatureMap, block: Block
) -> tuple[ClassMoments, float] | None:
    if (summary := summarise_classes(block, features)) is None:
        return None
    diagonal = kernel.diagonal(block.values)
    return summary, float(diagonal.sum() if block.weights is None else diagonal @ block.weights)


def _in_float32(features: KernelFeatures, values: Array, dtype: DTypeLike) -> Array:
    return features(values, np.float32).astype(dtype)
