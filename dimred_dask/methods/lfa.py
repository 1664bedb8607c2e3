"""Penev and Atick's local feature analysis."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.runtime import notice
from dimred_dask.errors import InputError
from dimred_dask.methods.base import Plan, are_kept
from dimred_dask.methods.families.linear import InvertibleLinearMethod
from dimred_dask.methods.parameters import Components, Count, Seed
from dimred_dask.methods.pca import PCA
from dimred_dask.numerics.linalg.greedy import greedy_columns
from dimred_dask.numerics.summaries.precision import rounding_residual


@dataclass(eq=False, repr=False)
class LFA(InvertibleLinearMethod):
    """Local feature analysis: whitening filters, each centred on one feature, thinned to a few.

    Parameters
    ----------
    n_components : int or "all"
        How many positions to keep, up to `n_modes`.
    n_modes : int, float, "all" or None
        The principal components that the filters are built from, given as for PCA. More of them
        make the filters more local. None: as many as `n_components`.
    standardize : bool
    random_state : int
        As for PCA.

    Attributes
    ----------
    components_ : (n_components, n_features)
        The filters.
    positions_ : (n_components,)
        The feature that each is centred on, in the order that they were chosen.
    explained_variance_, explained_variance_ratio_ : (n_components,)
        What each position adds to the variance of the input that can be rebuilt.
    mean_, scale_ : (n_features,)
    n_modes_ : int

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from dimred_dask import LFA
    >>> LFA(8, n_modes=20).fit_transform(load_digits().data).shape
    (1797, 8)
    """

    name = "lfa"
    uses = frozenset({"weights", "feature_weights"})

    n_components: Count | Literal["all"] | None = "all"
    _: KW_ONLY
    n_modes: Components | None = None
    standardize: bool = False
    random_state: Seed = 0

    def plan(self, data: Dataset) -> Plan:
        given = self.checked_parameters()
        wanted, modes = given.n_components, given.n_modes
        if isinstance(modes, int) and modes > min(data.shape):
            raise InputError(
                f"n_modes is {modes}, but {data.shape[0]:,} rows of n_features={data.shape[1]} "
                f"have at most {min(data.shape)}. Ask for fewer."
            )
        plan = self._pca().plan(data)
        solve = max(plan.footprint.solve, 7 * 8 * plan.n_components * data.shape[1])
        plan = replace(plan, footprint=replace(plan.footprint, solve=solve))
        if not isinstance(wanted, int):
            return plan
        if wanted > (most := modes if isinstance(modes, int) else min(data.shape)):
            raise InputError(
                f"n_components is {wanted}, but {most} modes are fully described by {most} "
                "positions. Raise n_modes, or ask for fewer."
            )
        return replace(plan, n_components=wanted, estimated=plan.estimated - {"n_components"})

    def _learn(self, data: Dataset, plan: Plan) -> None:
        pca = self._pca()
        pca.learn(data)
        modes, variances = pca.components_.astype(np.float64), pca.explained_variance_
        feature_variance, deviations = pca.summary_.variance, np.sqrt(variances)
        wanted = self.n_components if isinstance(self.n_components, int) else len(modes)
        if wanted > len(modes):
            notice(f"There are {len(modes)} mode(s), so {are_kept(len(modes), 'position')}.")
        # The outputs' covariance is modesᵀ·modes, so the position that the chosen ones predict
        # worst is the column of `modes` that is farthest from their span.
        self.positions_, basis = greedy_columns(modes, min(wanted, len(modes)))
        chosen = modes[:, self.positions_]
        self.components_ = (chosen.T / deviations) @ modes
        self.explained_variance_ = basis**2 @ variances
        scaled_variance = feature_variance * pca.factors_**2
        self.explained_variance_ratio_ = self.explained_variance_ / scaled_variance.sum()
        scalings = (self.components_ * pca.factors_).T
        self.adopt_map(pca.mean_, scalings, feature_variance, (chosen**2).sum(axis=0))
        self.adopt_inverse((np.linalg.pinv(chosen) * deviations) @ modes, pca.factors_)
        self.scale_, self.n_samples_, self.n_modes_ = pca.scale_, pca.n_samples_, len(modes)
        held = np.einsum("ij,ji->i", scalings, self.patterns_)
        self.residual_rounding_ = rounding_residual(
            scaled_variance, pca.mean_ * pca.factors_, held, data.dtype
        )

    def _pca(self) -> PCA:
        given = self.checked_parameters()
        modes = given.n_modes or given.n_components
        return PCA(modes, standardize=self.standardize, random_state=self.random_state)
