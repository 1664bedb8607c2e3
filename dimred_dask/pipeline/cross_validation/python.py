"""`cross_validate`, for estimators and arrays."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import ValidationError
from sklearn.base import is_classifier

from dimred_dask.engine.dataset import Dataset
from dimred_dask.errors import InputError
from dimred_dask.estimators.inputs import as_training_data, one_for_each
from dimred_dask.methods.base import Method
from dimred_dask.methods.supervised import classes_of
from dimred_dask.pipeline.cross_validation.choice import CrossValidateOptions, choose_components
from dimred_dask.pipeline.cross_validation.incremental import Streamed


def cross_validate(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    candidates: Iterable[int],
    folds: int = 5,
    learner: Any = "lda",
    sample_weight: Any = None,
    random_state: int = 0,
) -> dict[str, Any]:
    """Choose `n_components` by a learner's score on held-out rows, out of core.

    Parameters
    ----------
    estimator
        One of this package's, or a `Pipeline` or list of them. The last one's `n_components` is
        chosen. They are left as they are.
    X, y
        As for `fit`. A dataset may bring its own labels.
    candidates : ints
    folds : int
    learner : "lda", "ridge", or a scikit-learn estimator with `partial_fit`
        A classifier is scored by its accuracy, anything else by R².

    Returns
    -------
    dict
        `chosen`, `candidates`, their mean `scores`, their `fold_scores`, `learner` and `metric`.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from dimred_dask import PCA, cross_validate
    >>> cross_validate(PCA(), *load_digits(return_X_y=True), candidates=[2, 8, 32])["chosen"]
    32
    """
    given = {"candidates": np.ravel([*candidates]).tolist(), "folds": folds}
    given |= {"learner": learner} if isinstance(learner, str) else {}
    try:
        options = CrossValidateOptions.model_validate(given | {"random_state": random_state})
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"cross_validate: {problem['loc'][0]}: {problem['msg']}.") from None
    steps, data = _steps(estimator), _labelled(X, y, sample_weight)
    if isinstance(learner, str):
        return choose_components(steps, data, options)
    name = type(learner).__name__
    if not hasattr(learner, "partial_fit"):
        raise InputError(f"The learner {name} has no partial_fit, so it cannot learn out of core.")
    classes = classes_of(data) if is_classifier(learner) else None
    return choose_components(steps, data, options, Streamed(name, classes, learner, random_state))


def _steps(estimator: Any) -> list[Method]:
    steps = [step for _, step in estimator.steps] if hasattr(estimator, "steps") else estimator
    steps = list(steps) if isinstance(steps, list | tuple) and steps else [steps]
    for step in steps:
        if not isinstance(step, Method):
            raise InputError(
                f"{type(step).__name__} is not an estimator of dimred_dask. To scale features set "
                "standardize=True, and give a learner as `learner`."
            )
    return steps


def _labelled(X: Any, y: Any, sample_weight: Any) -> Dataset:
    data = as_training_data(X)
    if y is not None:
        data = replace(data, labels=one_for_each(y, data.shape[0], "y"))
    if data.labels is None:
        raise InputError("cross_validate needs y, or a dataset that has labels.")
    if sample_weight is not None:
        data = replace(data, weights=one_for_each(sample_weight, data.shape[0], "sample_weight"))
    return data
