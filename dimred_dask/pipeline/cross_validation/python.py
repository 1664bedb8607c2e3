"""`cross_validate`, for estimators and arrays."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from pydantic import ValidationError
from sklearn.base import is_classifier

from dimred_dask.errors import InputError, first_refusal
from dimred_dask.estimators.inputs import as_training_data, with_targets
from dimred_dask.methods.families.supervised import classes_of
from dimred_dask.models import steps_in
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
        raise InputError("cross_validate: {}: {}.".format(*first_refusal(error))) from None
    steps, data = steps_in(estimator), with_targets(as_training_data(X), y, sample_weight)
    if data.labels is None:
        raise InputError("cross_validate needs y, or a dataset that has labels.")
    if isinstance(learner, str):
        return choose_components(steps, data, options)
    name = type(learner).__name__
    if not hasattr(learner, "partial_fit"):
        raise InputError(f"The learner {name} has no partial_fit, so it cannot learn out of core.")
    classes = classes_of(data) if is_classifier(learner) else None
    return choose_components(steps, data, options, Streamed(name, classes, learner, random_state))
