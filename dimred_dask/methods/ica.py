"""Independent component analysis, by FastICA on principal components."""

from dataclasses import dataclass, replace

import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.methods.base import Plan
from dimred_dask.methods.families.unmixing import UnmixingMethod
from dimred_dask.methods.parameters import Components
from dimred_dask.methods.pca import PCA
from dimred_dask.methods.solvers.problem import Axes, Problem
from dimred_dask.numerics.blocks.arrays import Array, score_dtype
from dimred_dask.numerics.summaries.centring import rebuilt

_LOPSIDED = 1e8
"""A ratio of variances that comes from the channels' units, and hardly from the sources."""


class _Whitening(PCA):
    """PCA in the input's units, as in scikit-learn, unless those hide some of the channels."""

    def _solved(self, data: Dataset, problem: Problem, plan: Plan) -> tuple[Axes, Problem]:
        axes, problem = super()._solved(data, problem, plan)
        sizes = axes.columns.squares[axes.columns.squares > axes.columns.rounding]
        is_lost = len(axes.values) < problem.count(axes.values, axes.columns)
        is_lost = is_lost or axes.values[0] > _LOPSIDED * axes.values[-1]
        if is_lost and len(sizes) and sizes.max() > _LOPSIDED * sizes.min():
            return super()._solved(data, replace(problem, standardize=True), plan)
        return axes, problem


@dataclass(eq=False, repr=False)
class ICA(UnmixingMethod):
    """FastICA of all rows. The input is whitened once, and not read again for each iteration.

    Parameters
    ----------
    n_components : int, float or "all"
        How many sources, or the share of the variance (below 1) that they must reach.
    fun : {"logcosh", "exp", "cube"}
        The contrast that measures how far a source is from Gaussian.
    max_iter : int
    tol : float
        It stops when 1 − |cos| of each direction's last turn is below this.
    random_state : int

    Attributes
    ----------
    components_ : (n_components, n_features)
        The sources are `(X - mean_) @ components_.T`, each of variance 1.
    mixing_ : (n_features, n_components)
    mean_ : (n_features,)
    n_iter_ : int
    converged_ : bool

    Examples
    --------
    >>> import numpy as np
    >>> from dimred_dask import ICA
    >>> sources = np.random.default_rng(0).laplace(size=(1000, 2))
    >>> ICA(2).fit_transform(sources @ [[1, 1, 2], [0, 2, 1]]).var(axis=0).round(9)
    array([1., 1.])
    """

    name = "ica"
    principal_class = _Whitening
    is_linear = True

    n_components: Components = "all"

    def _learn(self, data: Dataset, plan: Plan) -> None:
        super()._learn(data, plan)
        pca = self.principal()
        dtype = pca.components_.dtype
        patterns = self.remixing_ @ pca.components_
        patterns = np.divide(patterns, pca.factors_, where=pca.factors_ != 0, out=0 * patterns)
        self.components_ = (self.unmixing_ @ pca.components_ * pca.factors_).astype(dtype)
        self.mixing_ = patterns.T.astype(dtype)

    def project(self, values: Array) -> Array:
        """The principal axes and the unmixing make one matrix, and so one product."""
        pca = self.principal()
        pca.components_ = self.unmixing_ @ pca.components_
        return pca.project(values)

    def reconstruct(self, scores: Array) -> Array:
        return rebuilt(scores, self.mixing_.T, self.mean_, score_dtype(scores.dtype))

    def _signs(self, principal: PCA) -> np.ndarray:
        """scikit-learn makes the first loading positive. We skip any that may be rounding."""
        sizes = np.abs(principal.components_)
        first = (sizes > 1e-5 * sizes.max(axis=1, keepdims=True)).argmax(axis=1)
        return np.sign(principal.components_[np.arange(len(first)), first])
