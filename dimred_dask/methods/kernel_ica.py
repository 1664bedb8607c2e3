"""Kernel ICA: FastICA on whitened kernel principal components."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.methods.base import Plan
from dimred_dask.methods.families.nystrom import NystromMethod
from dimred_dask.methods.families.unmixing import UnmixingMethod
from dimred_dask.methods.kernel_pca import KernelPCA
from dimred_dask.methods.parameters import Components, NonNegative


@dataclass(eq=False, repr=False)
class KernelICA(UnmixingMethod, NystromMethod):
    """`KernelPCA` followed by `ICA`. It is not Bach and Jordan's contrast of the same name.

    Parameters
    ----------
    n_components : int, float or "all"
        How many kernel principal components are turned into as many sources.
    kernel, gamma, degree, coef0, n_landmarks, landmarks, standardize, solver
        As for `KernelPCA`.
    fit_inverse_transform, alpha
        As for `KernelPCA`.
    fun, max_iter, tol
        As for `ICA`.
    random_state : int

    Attributes
    ----------
    n_iter_ : int
    converged_ : bool
    landmarks_, gamma_, approximation_error_, eigenvalue_error_
        As for `KernelPCA`.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from dimred_dask import KernelICA
    >>> KernelICA(2, gamma=15).fit_transform(make_moons(100, random_state=0)[0]).shape
    (100, 2)
    """

    name = "kernel_ica"
    principal_class = KernelPCA

    n_components: Components = 2
    _: KW_ONLY
    fit_inverse_transform: bool = False
    alpha: NonNegative | Literal["auto"] = "auto"

    def _learn(self, data: Dataset, plan: Plan) -> None:
        super()._learn(data, plan)
        for name in ("landmarks_", "gamma_", "approximation_error_", "eigenvalue_error_"):
            setattr(self, name, self.principal_[name])
