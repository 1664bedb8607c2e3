"""The methods as scikit-learn estimators. Jobs use the methods directly, and start 1 s sooner."""

from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from dimred_dask.estimators.base import Estimator, Invertible, Weighted, delivered
from dimred_dask.methods import CLASS_NAMES, kernel_pca, pca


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
        """The mean log-likelihood of the rows."""
        return float(np.nanmean(self.score_samples(X)))


class KernelPCA(Weighted, Invertible, kernel_pca.KernelPCA):
    @available_if(lambda self: self.fit_inverse_transform)
    def inverse_transform(self, X: Any) -> Any:
        """Pre-images of the scores `X`. It needs `fit_inverse_transform`."""
        return super().inverse_transform(X)
