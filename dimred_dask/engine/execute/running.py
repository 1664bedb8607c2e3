"""Run a pass's graph on threads or on a cluster."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.execute.budget import Allowance
from dimred_dask.engine.execute.graph import Segment, Work
from dimred_dask.engine.execute.threads import on_threads
from dimred_dask.engine.runtime import current


def run_pass(
    work: Work,
    items: Sequence[Any],
    segments: list[Segment],
    receive: Callable[[Any], None],
    allowance: Allowance,
    advance: Callable[[int], None] = lambda done: None,
) -> None:
    """Give `receive` each segment's summary, in order, and `advance` the number of items done."""
    if not segments:
        return
    if (client := active_client(work.data)) is not None:
        from dimred_dask.engine.execute.remote import on_cluster

        on_cluster(client, work, items, segments, receive, advance, allowance)
    elif len(items) == 1 and not work.upstream:  # a small job is spared the import of Dask
        receive(work(items).summary)
        advance(1)
    else:
        on_threads(work, items, segments, receive, advance, allowance.threads, allowance.cores)


def active_client(data: Dataset | None = None) -> Any:
    """The cluster in use, unless `data` is in this process's memory."""
    if data is not None and data.matrix.in_memory:
        return None
    if current().client != "active":
        return current().client
    distributed = sys.modules.get("distributed")
    try:
        return distributed.default_client() if distributed else None
    except ValueError:
        return None
