"""The ways to read data: `reduce` it to a summary, `stream` its blocks, or `collect` it."""

import math
import operator
import re
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset
from dimred_dask.engine.data.matrix import ALL, Region
from dimred_dask.engine.execute.budget import Allowance, cores
from dimred_dask.engine.execute.device import turn_at
from dimred_dask.engine.execute.graph import Work, merged, segments_of
from dimred_dask.engine.execute.running import active_client, run_pass
from dimred_dask.engine.execute.scratch import made_ready
from dimred_dask.engine.runtime import Pass, current
from dimred_dask.numerics.blocks.arrays import Array

Summary = TypeVar("Summary")


def reduce(
    data: Dataset,
    summarise: Callable[[Block], Summary | None],
    merge: Callable[[Summary, Summary], Summary] = operator.add,
    *,
    title: str,
) -> Summary:
    """Summarise each block, and merge the summaries of neighbouring rows until one is left.

    Any number of workers, resumed or not, gives the same bytes. A block may have no rows left in
    it. A summary of None is skipped, and None is returned if there is no other. `merge` must not
    change its arguments, and it travels with each summary, so it should be small. A summary is
    made of arrays, scalars, tuples, lists, dicts and the classes in `store/records.py`, so that a
    checkpoint can hold it.
    """
    runtime, started = current(), time.monotonic()
    data, allowance = made_ready(data)
    regions, size = [(span, ALL) for span in data.spans], runtime.footprint.summary
    segments = segments_of(len(regions), data.block_rows * size // 8)
    key, checkpoints = _checkpoint_key(title), runtime.checkpoints
    state: tuple[int, Any] = (checkpoints and checkpoints.load(key)) or (0, None)
    first = saved = state[0]
    saved_at = started

    def receive(root: Any) -> None:
        nonlocal state, saved, saved_at
        state = state[0] + 1, merged(merge, state[1], root)  # one step, for a signal's sake
        if checkpoints and time.monotonic() - saved_at >= runtime.checkpoint_seconds:
            checkpoints.save(key, *state)
            saved, saved_at = state[0], time.monotonic()

    work = Work(partial(_of_block, data, summarise), merge, data, size)
    try:
        with runtime.progress(title, len(regions)) as advance:
            run_pass(work, regions, segments[first:], receive, allowance, advance)
    finally:
        if checkpoints and state[0] > saved and _is_worth_saving(time.monotonic() - started):
            checkpoints.save(key, *state)
    runtime.passes.append(Pass(title, data.shape[0], time.monotonic() - started, first > 0))
    return state[1]


def stream(
    data: Dataset,
    each: Callable[[Block], Any],
    consume: Callable[[Any], Any],
    *,
    title: str,
    spans: Sequence[slice] | None = None,
) -> None:
    """`consume(each(block))` for every block, or those `spans`, in this process and in order."""
    runtime, started = current(), time.monotonic()
    data, allowance = made_ready(data)
    regions = [(span, ALL) for span in spans or data.spans]
    rows = sum(span.stop - span.start for span, _ in regions)
    singly = [[range(at, at + 1)] for at in range(len(regions))]
    with runtime.progress(title, len(regions)) as advance:
        work = Work(partial(_of_block, data, each), data=data)
        run_pass(work, regions, singly, consume, allowance, advance)
    runtime.passes.append(Pass(title, rows, time.monotonic() - started))


def collect(data: Dataset, *, title: str = "project") -> np.ndarray:
    """All of dense `data` in memory; a row that was left out is NaN."""
    whole = np.empty(data.shape, data.dtype)

    def place(rows: tuple[slice, Array]) -> None:
        whole[rows[0]] = rows[1]

    if active_client(data) is None:  # each task copies its rows while they are in cache
        stream(data, lambda block: place(spread_rows(block)), lambda _: None, title=title)
    else:
        stream(data, spread_rows, place, title=title)
    return whole


def map_each(
    function: Callable[[Any], Any], items: Sequence[Any], *, title: str, at_once: int | None = None
) -> list[Any]:
    """`function(item)` for each item, as a pass, of which a process runs `at_once`."""
    if len(items) == 1 and at_once is None:
        return [function(items[0])]
    results: list[Any] = []
    with current().progress(title, len(items)) as advance:
        work, segments = Work(partial(_in_a_list, function)), segments_of(len(items))
        threads = at_once or cores()
        allowance = Allowance(threads, threads, most=at_once or math.inf)
        run_pass(work, items, segments, results.extend, allowance, advance)
    return results


def first_block(data: Dataset, each: Callable[[Block], Any]) -> Any:
    """`each(the first block)`, which is too little work to count as a pass."""
    data, allowance = made_ready(data)
    work, found = Work(partial(_of_block, data, each), data=data), list[Any]()
    run_pass(work, [(data.spans[0], ALL)], [[range(1)]], found.append, allowance)
    return found[0]


def add_pairs(left: tuple[Any, Any], right: tuple[Any, Any]) -> tuple[Any, Any]:
    """The merge of summaries that have two parts."""
    return left[0] + right[0], left[1] + right[1]


def spread_rows(block: Block) -> tuple[slice, Array]:
    return block.span, block.spread(block.values)


def _checkpoint_key(title: str) -> str:
    """Other kinds of pass do not count: a rerun may make its copy to scratch in a later phase."""
    earlier = sum(one.title == title for one in current().passes)
    return re.sub(r"\W+", "-", f"{title} {earlier}")


def _is_worth_saving(seconds: float) -> bool:
    """Skip the checkpoints of passes under 0.5 s, until such passes add up to 40 s."""
    runtime = current()
    short = runtime.checkpoint_seconds / 40
    unsaved = sum(one.seconds for one in runtime.passes if one.seconds < short)
    return seconds >= short or unsaved >= 2 * runtime.checkpoint_seconds


def _of_block(data: Dataset, each: Callable[[Block], Any], region: Region, stored: Array) -> Any:
    block = data.block(region[0], stored)
    with turn_at(block.values):
        return each(block)


def _in_a_list(function: Callable[[Any], Any], item: Any) -> list[Any]:
    return [function(item)]
