"""Sparse PCA, solved on the covariance alone."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.runtime import notice
from dimred_dask.methods.base import Plan
from dimred_dask.methods.families.linear import InvertibleLinearMethod
from dimred_dask.methods.parameters import Count, NonNegative
from dimred_dask.methods.pca import PCA
from dimred_dask.methods.solvers.spectrum import Eigenbasis, spectrum_of, spectrum_plan
from dimred_dask.numerics.linalg.eigen import signs
from dimred_dask.numerics.linalg.greedy import greedy_columns
from dimred_dask.numerics.linalg.sparse_loadings import sparse_loadings


@dataclass(eq=False, repr=False)
class SparsePCA(InvertibleLinearMethod):
    """Components with few loadings other than zero, by scikit-learn's objective, from one pass.

    Parameters
    ----------
    n_components : int or "all"
    alpha : float
        The L1 penalty. It stands against a sum over rows, so to keep the same sparsity it must
        grow with the square root of their number.
    ridge_alpha : float
        The ridge penalty of the least squares that give a row's scores.
    standardize : bool
    max_iter : int
    tol : float
        Stop when a step lowers the objective by less than this share.

    Attributes
    ----------
    components_ : (n_components, n_features)
        Of unit length, in the order of their explained variance.
    explained_variance_, explained_variance_ratio_ : (n_components,)
        Adjusted: what each component adds to those before it.
    mean_, scale_ : (n_features,)
    objective_ : float
    n_iter_ : int

    Examples
    --------
    >>> from dimred_dask import SparsePCA
    >>> SparsePCA(1).fit([[4, 0.1], [-4, 0.1], [2, 0.1], [-2, -0.3]]).components_
    array([[1., 0.]])
    """

    name = "sparse_pca"
    uses = frozenset({"weights", "feature_weights"})

    n_components: Count | Literal["all"] | None = "all"
    _: KW_ONLY
    alpha: NonNegative = 1.0
    ridge_alpha: NonNegative = 0.01
    standardize: bool = False
    max_iter: Count = 1000
    tol: NonNegative = 1e-8

    def plan(self, data: Dataset) -> Plan:
        count = PCA(self.checked_parameters().n_components).plan(data).n_components
        copies = 3 + -(-10 * count // min(data.shape))
        return replace(spectrum_plan(data, copies), n_components=count)

    def _learn(self, data: Dataset, plan: Plan) -> None:
        spectrum = spectrum_of(data, self.standardize, exact=plan.n_components)
        factor = spectrum.axes * np.sqrt(spectrum.values)[:, None]
        count = self.n_components if isinstance(self.n_components, int) else len(factor)
        fit = sparse_loadings(factor, count, self.alpha, self.max_iter, self.tol)
        self.objective_, self.n_iter_ = fit.objective, fit.iterations
        lengths = np.linalg.norm(fit.loadings, axis=1)
        self._report(factor, int((lengths == 0).sum()), fit.converged)
        components = fit.loadings / np.where(lengths > 0, lengths, 1)[:, None]
        self._adopt(components * signs(components)[:, None] + 0.0, factor, spectrum)

    def _report(self, factor: np.ndarray, empty: int, converged: bool) -> None:
        if empty:
            notice(
                f"With alpha {self.alpha:g}, {empty} component(s) have no loading, and score "
                f"zero. Lower alpha (from {np.linalg.norm(factor, axis=0).max():.3g} up, every "
                "loading is zero), standardize, or ask for fewer."
            )
        if not converged:
            notice(f"sparse_pca was still improving after {self.max_iter} steps. Raise max_iter.")

    def _adopt(self, components: np.ndarray, factor: np.ndarray, spectrum: Eigenbasis) -> None:
        """Order the components by the adjusted variance of Zou, Hastie and Tibshirani."""
        scores, freedom = factor @ components.T, spectrum.weight - 1
        adding, basis = greedy_columns(scores, len(components))
        rest = np.setdiff1d(np.arange(len(components)), adding)
        rest = rest[np.argsort(~components[rest].any(axis=1), kind="stable")]
        self.components_ = components = components[np.r_[adding, rest]]
        added = np.einsum("ij,ji->i", basis, scores[:, adding]) ** 2
        self.explained_variance_ = np.r_[added, np.zeros(len(rest))] / freedom
        total_variance = float(spectrum.variance @ spectrum.factors**2)
        self.explained_variance_ratio_ = self.explained_variance_ / total_variance
        overlaps = components @ components.T + self.ridge_alpha * np.eye(len(components))
        solved = components.T @ np.linalg.pinv(overlaps, hermitian=True)
        spread = ((factor @ solved) ** 2).sum(axis=0) / freedom
        self.adopt_map(spectrum.mean, solved * spectrum.factors[:, None], spectrum.variance, spread)
        self.adopt_inverse(components, spectrum.factors)
        self.scale_, self.n_samples_ = spectrum.scale, spectrum.weight
