"""The passes of a job and the memory that each takes, from metadata alone."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dimred_dask.engine.data.dataset import Dataset, is_present
from dimred_dask.engine.execute.budget import allowance, budget, peak_bytes, reserve
from dimred_dask.engine.passes.block_cache import worth_caching
from dimred_dask.engine.runtime import Footprint
from dimred_dask.methods.base import Plan
from dimred_dask.methods.families.supervised import is_labelled
from dimred_dask.numerics.blocks.arrays import outgrows_float32, score_dtype
from dimred_dask.pipeline.cross_validation import plan_choice
from dimred_dask.pipeline.planning.fit_rows import training_rows
from dimred_dask.pipeline.planning.identity import Job
from dimred_dask.pipeline.planning.ledger import matching_bytes
from dimred_dask.pipeline.steps.fitting import planned, with_components
from dimred_dask.pipeline.steps.limits import held_out_bytes
from dimred_dask.pipeline.steps.projection import (
    CARRIED,
    SHORT_TEXT_BYTES,
    row_array,
    stored_scores,
    text_bytes,
    writing_footprint,
)
from dimred_dask.store.arrays import TEXT, stored_dtype
from dimred_dask.store.locations import locate
from dimred_dask.store.rows import LARGEST_CHUNK, rows_at_once

_LONG_TEXT_BYTES = 4096


@dataclass(frozen=True)
class Schedule:
    plans: list[Plan | None]
    """Of each step; None for one that is already fitted."""
    widths: list[int]
    """The components of each step."""
    loads: list[tuple[Dataset, Footprint]]
    """What each kind of pass reads, and needs besides."""
    choice: Plan | None
    """Of the cross-validation."""

    @property
    def cached_bytes(self) -> int:
        """Bytes of input that are kept from pass to pass, in what the tasks leave of the budget."""
        if self.plans[0] is None:
            return 0
        passes = 1 + self.plans[0].passes + (self.choice.passes if self.choice else 0)
        return worth_caching(self.loads[0][0], passes, budget() - self._working_bytes)

    @property
    def peak(self) -> int:
        """A budget that is too small is refused."""
        return self._working_bytes + self.cached_bytes

    @property
    def tasks(self) -> int:
        return min(allowance(*load).threads for load in self.loads)

    @property
    def _working_bytes(self) -> int:
        return max(
            peak_bytes(data, needs, min(allowance(data, needs).threads, max(1, len(data.spans))))
            for data, needs in self.loads
        )


def schedule(job: Job, data: Dataset) -> Schedule:
    """Also refuse data that a step cannot take."""
    plans, widths, loads, parts, given = [], [], [], [], training_rows(job, data)
    steps, fitted, wanted, choice = job.steps, job.model_id is not None, job.wanted, None
    if fitted:
        steps[0].scores(data)
    if not fitted and (options := job.config.sections.cross_validate):
        choice = plan_choice(steps, given, options)
        steps = with_components(steps, choice.n_components)
        loads.append((given.where(is_labelled), choice.footprint))  # taking rows makes a copy
    for number, step in enumerate(steps):
        plan = None
        if not fitted:
            plan = planned(step, given, number)
            rows = given.where(is_labelled) if "labels" in step.uses else given
            loads.append((rows, plan.footprint))
            if wanted.limits:  # taking rows makes a copy, and the fitted model stays beside it
                held = (
                    plan.footprint.held
                    + plan.footprint.summary
                    + held_out_bytes(given, wanted.limits)
                )
                loads.append((rows.where(is_present), replace(plan.footprint, held=held)))
        plans.append(plan)
        widths.append(int(plan.n_components if plan else step.n_components_))
        parts.append(step.projection_footprint(given, widths[-1]))
        if plan:  # the model's summary stays until it is written
            parts[-1] = replace(parts[-1], held=parts[-1].held + plan.footprint.summary)
        else:
            parts[-1] = replace(parts[-1], held=parts[-1].held + 2 * state_bytes(step.state))
        scores = given.map(np.asarray, widths[-1], given.dtype)
        given = stored_scores(scores, row_array(scores, locate("scores"), (widths[-1],)))
    if wanted.if_exists == "append":
        parts.append(Footprint(held=matching_bytes(data.shape[0])))
    rebuilt = data.shape[1] * (1 + outgrows_float32(data.dtype))
    cells = [max(widths), *(rebuilt if name == "reconstruction" else 1 for name in wanted.include)]
    sizes = [count * score_dtype(data.dtype).itemsize for count in cells]
    carried = {name: own.dtype for name in CARRIED if (own := getattr(data, name)) is not None}
    texts = [name for name, dtype in carried.items() if stored_dtype(dtype) == TEXT]
    sizes += [dtype.itemsize for name, dtype in carried.items() if name not in texts]
    for more in _text_entries(data, texts, sizes):
        loads.append((data, writing_footprint(data, parts, sizes + more)))
        if plan and plan.solver == "krylov":  # the fit may wait for the write
            loads.append((scores, writing_footprint(scores, [plan.footprint], sizes + more)))
    reserve(max(peak_bytes(*load, 1) for load in loads))  # so that one figure does for all passes
    return Schedule(plans, widths, loads, choice)


def _text_entries(data: Dataset, names: list[str], others: list[int]) -> list[list[int]]:
    """The bytes of an id and a label. A plan reads none, so it allows for the worst lengths."""
    if data.text_sizes or not names:
        return [[text_bytes(data, name) for name in names]]
    fills_a_tile = max(SHORT_TEXT_BYTES, LARGEST_CHUNK // rows_at_once(data, others))
    return [[min(size, _LONG_TEXT_BYTES)] * len(names) for size in (fills_a_tile, _LONG_TEXT_BYTES)]


def state_bytes(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, list | tuple):
        return sum(map(state_bytes, value))
    members = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return sum(map(state_bytes, members.values()))
