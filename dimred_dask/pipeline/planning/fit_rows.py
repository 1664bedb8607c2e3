"""`fit_rows`: fit to a sample, and then compare its variance with that of all rows."""

from typing import Any

import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.passes.picking import picked
from dimred_dask.engine.runtime import notice
from dimred_dask.errors import InputError
from dimred_dask.methods.base import Method
from dimred_dask.methods.families.supervised import classes_of
from dimred_dask.pipeline.planning.identity import Job
from dimred_dask.pipeline.results.text import count
from dimred_dask.pipeline.steps.projection import LENGTHS, SCATTER, SPREAD, Counts, Projection

_MUCH_LESS = 0.9


def fits_a_sample(job: Job, data: Dataset) -> bool:
    return not job.model_id and (job.config.sections.fit_rows or data.shape[0]) < data.shape[0]


def training_rows(job: Job, data: Dataset) -> Dataset:
    if not fits_a_sample(job, data):
        return data
    if job.inputs.distances:
        raise InputError(
            "fit_rows cannot take rows out of a precomputed table of distances. Remove it: mds "
            "already fits to a sample, whose size is n_landmarks."
        )
    seed = job.steps[0].parameters.get("random_state", 0)
    return picked(data, job.config.sections.fit_rows or 0, seed)


def refuse_lost_classes(job: Job, sample: Dataset, data: Dataset) -> None:
    """A model never predicts a class that it has not seen. Only the labels are read."""
    if not any("labels" in step.uses for step in job.steps):
        return
    if len(lost := np.setdiff1d(classes_of(data), classes_of(sample))):
        raise InputError(
            f"The sample of fit_rows lacks {count(len(lost), 'class')} of the input, such as "
            f"{lost[0]!s:.80}. Raise fit_rows, or remove it."
        )


def compared(step: Method, sample: Dataset, counts: Counts) -> tuple[dict[str, Any], Any]:
    """The record of a fit to `sample`, given the `counts` of all rows; and its scores' scatter."""
    rows, expected = int(sample.shape[0]), step.score_check()
    own = Projection([step], 0, (), expected=expected, measures=True).totals(sample)
    record: dict[str, Any] = {"rows": rows}
    for name, totals in {"sample": own, "all": counts}.items():
        if (spread := totals.get(SPREAD)) is not None and spread.weight > 1:
            record[name] = {"variance": spread.variance.tolist()}
            if totals.get(LENGTHS) and step.name == "pca":
                squares = spread.squares + spread.weight * spread.mean**2
                units = step.state["explained_variance_"] / step.score_variance  # of whitening
                record[name]["share"] = float(np.dot(squares, units) / totals[LENGTHS])
    shares = [record.get(name, {}).get("share", 0.0) for name in ("sample", "all")]
    if 0 < shares[1] < _MUCH_LESS * shares[0]:
        notice(
            f"The components hold {shares[0]:.1%} of the variance of the {rows:,} rows that they "
            f"were fitted to, but only {shares[1]:.1%} over all rows. Raise fit_rows, or remove it."
        )
    return record, own.get(SCATTER)
