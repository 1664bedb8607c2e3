"""What a job counts as it writes: rows left out, above a limit or far away, and filled cells."""

from typing import Any

import numpy as np

from dimred_dask.engine.runtime import log, notice
from dimred_dask.errors import InputError
from dimred_dask.methods.base import Method
from dimred_dask.numerics.summaries.classes import add_by_key
from dimred_dask.pipeline.planning.identity import Job
from dimred_dask.pipeline.results.text import count
from dimred_dask.pipeline.steps.limits import limits_of
from dimred_dask.pipeline.steps.projection import DROPPED, FILLED, Counts
from dimred_dask.sources.layout import some

_ROWS_TO_JUDGE_A_FEATURE = 100
_MOST_NAMED_FEATURES = 1000


def counted(steps: list[Method], counts: Counts, are_new: bool) -> dict[str, Any]:
    """The record's counts, which the log gets too. A fit has told of its own far rows."""
    record: dict[str, Any] = {"dropped_rows": counts.get(DROPPED, 0)}
    if record["dropped_rows"]:
        notice(f"Left out for missing values, with scores of NaN: {count(counts[DROPPED], 'row')}.")
    if "far" in counts:
        record["far_rows"] = counts["far"]
    if record.get("far_rows") and are_new:
        notice(
            f"Far from every row of the model's sample, so that their scores mean little: "
            f"{count(counts['far'], 'row')}. Fit again with such rows, or raise max_samples."
        )
    if (filled := counts.get(FILLED)) is not None:
        record["filled"] = _by_feature(steps, filled)
        log.info("missing: mean filled %s", count(int(filled.sum()), "cell"))
    if limits := limits_of(steps):
        record["limits"] = steps[-1].state["limits_"]
        record["exceeding"] = {name: counts.get(name, 0) for name in limits}
        for name, above in record["exceeding"].items():
            log.info("%s: %s above the limit of %.6g", name, count(above, "row"), limits[name])
    return record


def with_added(
    record: dict[str, Any],
    added: dict[str, Any],
    recounts: Counts,
    steps: list[Method],
    filled: np.ndarray | None,
) -> dict[str, Any]:
    """The totals of a record, once the rows that were `counted` as `added` have joined it."""
    totals: dict[str, Any] = {
        key: record.get(key, 0) + added[key] for key in ("dropped_rows", "far_rows") if key in added
    }
    totals["dropped_rows"] += recounts.get(DROPPED, 0)
    if "exceeding" in added:
        above = add_by_key(record["exceeding"], added["exceeding"])
        totals["exceeding"] = {name: rows + recounts.get(name, 0) for name, rows in above.items()}
    return totals if filled is None else totals | {"filled": _by_feature(steps, filled)}


def refuse_empty_features(job: Job, steps: list[Method], counts: Counts, rows: int) -> None:
    """The mean is the one value that raises no alarm, so a dead sensor would hide its own fault."""
    waived = job.inputs.options.allows("empty_features")
    if FILLED not in counts or rows < _ROWS_TO_JUDGE_A_FEATURE or waived:
        return
    if len(empty := np.flatnonzero(counts[FILLED] == rows)):
        names = some(map(steps[0].known_preparation().describe_feature, empty.tolist()))
        raise InputError(
            f"None of the {rows:,} new rows has a value in the feature{'s' * (len(empty) > 1)} "
            f"{names}, and `missing: mean` would hide that. Mend the input, or set "
            "input.allow: [empty_features]."
        )


def _by_feature(steps: list[Method], filled: np.ndarray) -> dict[str, int]:
    most = np.argsort(-filled, kind="stable")[:_MOST_NAMED_FEATURES]
    name = steps[0].known_preparation().describe_feature
    return {name(feature): int(filled[feature]) for feature in most if filled[feature]}
