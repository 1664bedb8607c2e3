"""The methods as scikit-learn estimators. Jobs use the methods directly, and start 1 s sooner."""

from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.estimators.base import (
    Estimator,
    Invertible,
    Predicting,
    Sampled,
    Weighted,
    delivered,
)
from dimred_dask.estimators.inputs import as_square
from dimred_dask.methods import (
    CLASS_NAMES,
    ica,
    isomap,
    kernel_ica,
    kernel_lda,
    kernel_pca,
    lda,
    lfa,
    lle,
    mds,
    pca,
    sparse_pca,
)
from dimred_dask.methods.solvers import covariance
from dimred_dask.numerics.summaries.moments import DIAGONAL


def estimator_class(name: str) -> type[Estimator]:
    """The estimator of a config's `method`."""
    return globals()[CLASS_NAMES[name]]


class PCA(Weighted, Invertible, pca.PCA):
    @available_if(lambda self: self.solver in ("auto", "covariance"))
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add the rows of `X` to the fit. Any batches give the model of one fit to them all."""
        if self.state:
            self.learn_more(self._with_targets(self._matched(X), y, sample_weight, None))
        else:
            self.learn_more(self._training(X, y, sample_weight))
        return self

    def score_samples(self, X: Any) -> Any:
        """The log-likelihood of each row under probabilistic PCA."""
        likelihoods = self._conformed(X).map(self.snapshot().log_likelihood, 1, np.float64)
        return delivered(likelihoods, like=X)[:, 0]

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood of the rows, by their weights if they are a dataset's."""
        likelihoods = self._conformed(X).map(self.snapshot().log_likelihood, 1, np.float64)
        found = covariance.summed(likelihoods, DIAGONAL)
        return float(found.mean[0]) if found else np.nan


class KernelPCA(Weighted, Invertible, kernel_pca.KernelPCA):
    @available_if(lambda self: self.fit_inverse_transform)
    def inverse_transform(self, X: Any) -> Any:
        """Pre-images of the scores `X`. It needs `fit_inverse_transform`."""
        return super().inverse_transform(X)


class LDA(Weighted, Predicting, lda.LDA):
    pass


class KernelLDA(Weighted, Predicting, kernel_lda.KernelLDA):
    pass


class SparsePCA(Weighted, Invertible, sparse_pca.SparsePCA):
    pass


class LFA(Weighted, Invertible, lfa.LFA):
    pass


class MDS(Estimator, mds.MDS):
    def __sklearn_tags__(self) -> Any:
        tags, table = super().__sklearn_tags__(), self.metric == "precomputed"
        tags.input_tags.pairwise = tags.input_tags.positive_only = table
        tags.input_tags.sparse = not table
        return tags

    def _training(self, X: Any, *targets: Any, **weights: Any) -> Dataset:
        table = as_square(X) if self.metric == "precomputed" else X
        return super()._training(table, *targets, **weights)


class Isomap(Sampled, isomap.Isomap):
    pass


class LLE(Sampled, lle.LLE):
    pass


class ICA(Weighted, Invertible, ica.ICA):
    pass


class KernelICA(Weighted, Invertible, kernel_ica.KernelICA):
    @available_if(lambda self: self.fit_inverse_transform)
    def inverse_transform(self, X: Any) -> Any:
        """Pre-images of the sources `X`. It needs `fit_inverse_transform`."""
        return super().inverse_transform(X)
