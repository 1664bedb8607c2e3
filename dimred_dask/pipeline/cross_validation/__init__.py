"""Choose the last step's `n_components` by a learner's score on rows that no fit has seen."""

from dimred_dask.pipeline.cross_validation.choice import (
    CrossValidateOptions,
    choose_components,
    plan_choice,
)

__all__ = ["CrossValidateOptions", "choose_components", "plan_choice"]
