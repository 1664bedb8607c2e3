"""The scikit-learn face that every method is given."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.exceptions import NotFittedError

from dimred_dask.engine.data.dataset import Dataset, is_present
from dimred_dask.engine.execute.reduce import collect
from dimred_dask.errors import InputError
from dimred_dask.estimators.inputs import (
    as_dataset,
    as_new_data,
    as_training_data,
    is_lazy,
    with_targets,
)
from dimred_dask.methods.base import Method
from dimred_dask.methods.families.supervised import Discriminant
from dimred_dask.numerics.blocks.arrays import Array, outgrows_float32, score_dtype
from dimred_dask.sources import conform


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, Method):
    """X is a NumPy, SciPy sparse, pandas, Dask or Zarr array, or a dataset: samples by features."""

    _skips_dropped_rows = False
    """Set on the later steps of a loaded pipeline whose first step gives such rows NaN."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.__doc__ = cls.__doc__ or cls.__bases__[-1].__doc__

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to `X`, reading it a block at a time."""
        self.learn(self._training(X, y))
        return self

    def fit_transform(self, X: Any, y: Any = None, **weights: Any) -> Any:
        """Fit to `X` and return its scores."""
        data = self._training(X, y, **weights)
        scores = self.learn(data)
        if is_lazy(X):
            return delivered(scores, like=X, now=data.matrix.in_memory)
        values = collect(scores)
        if check := self.score_check():
            check.verify(self.name, check.summary_of(data.with_values(values)))
        return values

    def transform(self, X: Any) -> Any:
        """The scores of `X`: a lazy Dask array for chunked input, else a NumPy array."""
        return delivered(self.scores(self._conformed(X)), like=X)

    def __sklearn_is_fitted__(self) -> bool:
        return self.is_fitted

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.required = "labels" in self.uses
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _training(
        self, X: Any, y: Any, sample_weight: Any = None, feature_weights: Any = None
    ) -> Dataset:
        return self._with_targets(as_training_data(X), y, sample_weight, feature_weights)

    def _with_targets(
        self, data: Dataset, y: Any, sample_weight: Any, feature_weights: Any
    ) -> Dataset:
        supervised = "labels" in self.uses
        if supervised and y is None and data.labels is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        return with_targets(data, y if supervised else None, sample_weight, feature_weights)

    def _conformed(self, X: Any) -> Dataset:
        self._check_fitted()
        return self._matched(X)

    def _matched(self, X: Any) -> Dataset:
        """New data, with the columns and the preprocessing of the training data."""
        names = self.state.get("feature_names_in_")
        data = as_new_data(X, self.preparation_, names)
        data = data.where(is_present) if self._skips_dropped_rows else data
        data = conform(data, self.preparation_, names)
        self.check_width(data)
        return data

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")


class Weighted(Estimator):
    """An estimator whose rows and features may have weights."""

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, feature_weights: Any = None
    ) -> Self:
        """Fit to `X`. A row of weight 2 counts twice; a feature is weighted after it is scaled."""
        self.learn(self._training(X, y, sample_weight, feature_weights))
        return self


class Invertible(Estimator):
    """An estimator that maps scores back."""

    def inverse_transform(self, X: Any) -> Any:
        """The rows that have the scores `X`, in the input's units."""
        self._check_fitted()
        scores = as_dataset(X).for_light_work() if self.is_linear else as_dataset(X)
        if scores.shape[1] != self.n_components_:
            raise InputError(
                f"X has {scores.shape[1]} columns, and the model {self.n_components_} components."
            )
        self.reconstruct(np.empty((0, self.n_components_)))  # refuse now what would fail lazily
        dtype = score_dtype(np.float64 if outgrows_float32(self.input_dtype_) else scores.dtype)
        back = partial(_in_input_units, self.snapshot().reconstruct, self.preparation_, dtype)
        return delivered(scores.map(back, self.n_features_in_, dtype), like=X)


class Sampled(Estimator):
    """An estimator that places each row by its neighbours in a sample."""

    def far_from_sample(self, X: Any) -> Any:
        """Whether each row of `X` lies so far from the sample that its scores are unreliable."""
        data = self._conformed(X)
        marks = data.map(partial(_as_column, self.snapshot().far_rows), 1, np.float32)
        return delivered(marks, like=X)[:, 0] == 1  # a row that was left out is NaN


def _as_column(mark: Callable[[Array], np.ndarray], values: Array) -> np.ndarray:
    return mark(values)[:, None].astype(np.float32)


class Predicting(ClassifierMixin, Estimator):
    """An estimator that tells a row's class. For chunked input the results are lazy Dask arrays."""

    def predict(self, X: Any) -> Any:
        """The likeliest class of each row of `X`."""
        places = self._decided(X, _class_places, 1)[:, 0]
        named = partial(_classes_at, self.classes_)
        return places.map_blocks(named, meta=self.classes_[:0]) if is_lazy(X) else named(places)

    def decision_function(self, X: Any) -> Any:
        """Each class's log posterior, up to a constant for each row: (n_samples, n_classes).

        With two classes, the log odds of the second: (n_samples,).
        """
        self._check_fitted()
        if len(self.classes_) == 2:
            return self._decided(X, _log_odds, 1)[:, 0]
        return self._decided(X, Discriminant.class_decisions)

    def predict_proba(self, X: Any) -> Any:
        """Each class's probability, in the order of `classes_`: (n_samples, n_classes)."""
        return self._decided(X, _probabilities)

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`, which stays accurate where that underflows."""
        return self._decided(X, _log_probabilities)

    def _decided(self, X: Any, decide: Callable[..., np.ndarray], width: int | None = None) -> Any:
        data, model = self._conformed(X), self.snapshot()
        scores, each = model.classifier().scores(data), partial(decide, model)
        return delivered(scores.map(each, width or len(self.classes_), np.float64), like=X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy on the rows that have labels, which a dataset may bring itself."""
        data = self._with_targets(self._conformed(X), y, sample_weight, None)
        return self.snapshot().accuracy(data)


def _class_places(model: Discriminant, scores: Array) -> np.ndarray:
    return model.class_places(scores)[:, None].astype(np.float64)


def _log_odds(model: Discriminant, scores: Array) -> np.ndarray:
    return np.diff(model.class_decisions(scores), axis=1)


def _log_probabilities(model: Discriminant, scores: Array) -> np.ndarray:
    found = model.class_decisions(scores)
    found -= found.max(axis=1, keepdims=True)
    return found - np.log(np.exp(found).sum(axis=1, keepdims=True))


def _probabilities(model: Discriminant, scores: Array) -> np.ndarray:
    return np.exp(_log_probabilities(model, scores))


def _classes_at(classes: np.ndarray, places: np.ndarray) -> np.ndarray:
    """A row that was left out gets None, or NaN among numbers."""
    absent = np.isnan(places)
    found = classes[np.where(absent, 0, places).astype(np.intp)]
    if not absent.any():
        return found
    return np.where(absent, np.array(np.nan if classes.dtype.kind in "iuf" else None), found)


def delivered(data: Dataset, like: Any, now: bool = False) -> Any:
    """A Dask input's row blocks are kept, since dask-ml pairs them with the blocks of `y`.

    With `now`, the values for such an input are computed at once, and not in its graph.
    """
    if not is_lazy(like):
        return collect(data)
    from dimred_dask.engine.passes.dask_array import from_memory, to_dask

    blocks = (getattr(like, "chunks", None) or [None])[0]
    if not isinstance(blocks, tuple) or sum(blocks) != data.shape[0]:
        return to_dask(data)
    is_plain = now and data.provenance is None
    return from_memory(collect(data), blocks) if is_plain else to_dask(data).rechunk({0: blocks})


def _in_input_units(
    reconstruct: Callable[[Array], Array], preparation: Any, dtype: np.dtype, scores: Array
) -> Array:
    rows = reconstruct(scores.astype(dtype, copy=False))
    return rows if preparation is None else preparation.restore(rows)
