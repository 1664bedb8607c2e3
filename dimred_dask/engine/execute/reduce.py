"""`reduce`, the verb that reads data, and `collect`, which ends a chain of `Dataset.map`."""

import math
import operator
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset
from dimred_dask.engine.data.matrix import ALL
from dimred_dask.engine.execute.budget import made_ready
from dimred_dask.engine.execute.device import turn_at
from dimred_dask.engine.execute.tasks import Region, Task, Work, results
from dimred_dask.engine.runtime import Pass, current
from dimred_dask.numerics.blocks.arrays import Array
from dimred_dask.numerics.blocks.tiles import spans

Summary = TypeVar("Summary")
Merge = Callable[[Summary, Summary], Summary]

_MOST_PRODUCTS_IN_A_TASK = 1e12  # some ten seconds, so that a kill loses little
_MOST_BLOCKS_IN_A_TASK = 16


def reduce(
    data: Dataset,
    summarise: Callable[[Block], Summary | None],
    merge: Merge[Summary] = operator.add,
    *,
    title: str,
) -> Summary:
    """Summarise each block and merge the summaries in row order.

    The order is fixed by the input, so any number of workers, resumed or not, gives the same
    bytes. A block may have no rows left in it. A summary of None is skipped, and None is returned
    if there is no other. `merge` must not change its arguments. So that a checkpoint can hold it,
    a summary is made of arrays, scalars, tuples, lists, dicts and this package's dataclasses.
    """
    runtime, started = current(), time.monotonic()
    data, at_once = made_ready(data)
    tasks = _tasks(data)
    key, checkpoints = str(len(runtime.passes)), runtime.checkpoints
    state: tuple[int, Any] = (checkpoints and checkpoints.load(key)) or (0, None)
    first = saved = state[0]
    saved_at = started
    work = Work(data.matrix, partial(_summarise_next, data, summarise, merge))
    try:
        with (
            runtime.progress(title, data.shape[0]) as advance,
            closing(results(work, tasks[first:], at_once)) as summaries,
        ):
            for done, summary in enumerate(summaries, first + 1):
                state = done, _merged(merge, state[1], summary)  # one step, for a signal's sake
                del summary
                advance(tasks[done - 1][-1][0].stop)
                if checkpoints and time.monotonic() - saved_at >= runtime.checkpoint_seconds:
                    checkpoints.save(key, *state)
                    saved, saved_at = done, time.monotonic()
    finally:
        if checkpoints and state[0] > saved and _is_worth_saving(time.monotonic() - started):
            checkpoints.save(key, *state)
    runtime.passes.append(Pass(title, data.shape[0], time.monotonic() - started, first > 0))
    return state[1]


def stream(data: Dataset, each: Callable[[Block], Any], *, title: str) -> Iterator[Any]:
    """`each(block)` for every block, in order, for a caller that consumes them as they come."""
    runtime, started = current(), time.monotonic()
    data, at_once = made_ready(data)
    work = Work(data.matrix, partial(_summarise_next, data, each, operator.add))
    with (
        runtime.progress(title, data.shape[0]) as advance,
        closing(results(work, [[(span, ALL)] for span in data.spans], at_once)) as outputs,
    ):
        for span, output in zip(data.spans, outputs, strict=True):
            yield output
            advance(span.stop)
    runtime.passes.append(Pass(title, data.shape[0], time.monotonic() - started))


def collect(data: Dataset, *, title: str = "project") -> np.ndarray:
    """All of dense `data` in memory; a row that was left out is NaN."""
    whole = np.empty(data.shape, data.dtype)
    if data.matrix.in_memory:  # its tasks run here, so each copies its rows while they are in cache
        deque(stream(data, partial(_place, whole), title=title), maxlen=0)
    else:
        for span, values in stream(data, _placed, title=title):
            whole[span] = values
    return whole


def add_pairs(left: tuple[Any, Any], right: tuple[Any, Any]) -> tuple[Any, Any]:
    """The merge of summaries that have two parts."""
    return left[0] + right[0], left[1] + right[1]


def _place(whole: np.ndarray, block: Block) -> None:
    whole[block.span] = block.spread(block.values)


def _is_worth_saving(seconds: float) -> bool:
    """A pass of less than a moment is cheaper to do again than to store, until such add up."""
    runtime = current()
    moment = runtime.checkpoint_seconds / 40
    unsaved = sum(one.seconds for one in runtime.passes if one.seconds < moment)
    return seconds >= moment or unsaved >= 2 * runtime.checkpoint_seconds


def _placed(block: Block) -> tuple[slice, Array]:
    return block.span, block.spread(block.values)


def _tasks(data: Dataset) -> list[Task]:
    """A long pass folds several blocks in each task, so that fewer summaries travel."""
    regions = [(span, ALL) for span in data.spans]
    products = max(1, data.block_rows * current().footprint.summary // 8)
    size = min(_MOST_BLOCKS_IN_A_TASK, math.isqrt(len(regions)) // 3)
    size = max(1, min(size, int(_MOST_PRODUCTS_IN_A_TASK / products)))
    singly = max(0, len(regions) - 2 * size)  # so that the workers finish together
    return [regions[span] for span in spans(singly, size)] + [[one] for one in regions[singly:]]


def _summarise_next(
    data: Dataset,
    summarise: Callable[[Block], Any],
    merge: Merge[Any],
    so_far: Any,
    region: Region,
    stored: Array,
) -> Any:
    block = data.block(region[0], stored)
    with turn_at(block.values):
        return _merged(merge, so_far, summarise(block))


def _merged(merge: Merge[Any], left: Any, right: Any) -> Any:
    if left is None or right is None:
        return right if left is None else left
    return merge(left, right)
