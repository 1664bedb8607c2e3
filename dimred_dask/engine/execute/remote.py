"""A pass on a `distributed.Client`: the driver submits segments, and takes in their roots."""

import asyncio
import pickle
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, wait
from contextlib import contextmanager, suppress
from typing import Any

from distributed import KilledWorker
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

from dimred_dask.engine.cluster.workers import Workers, lost_scheduler, workers_of
from dimred_dask.engine.execute.budget import Allowance
from dimred_dask.engine.execute.graph import Graph, Segment, Work
from dimred_dask.engine.execute.shipping import Shipment, settle
from dimred_dask.errors import RunError

_LEAVES_PER_THREAD = 4
_MERGED_BYTES = 32 << 20
_SETTLE_SECONDS = 60.0


def on_cluster(
    client: Any,
    work: Work,
    items: Sequence[Any],
    segments: list[Segment],
    receive: Callable[[Any], None],
    advance: Callable[[int], None],
    allowance: Allowance,
) -> None:
    name, workers = uuid.uuid4().hex, workers_of(client)
    shipment, upcoming = Shipment(name, work, allowance), deque(segments)
    # Tasks cost the scheduler more than small summaries cost a worker, so one merges up to 8.
    levels = min(3, max(1, (_MERGED_BYTES // max(1, work.summary_bytes)).bit_length() - 1))
    roots: deque[tuple[Any, Segment]] = deque()

    def submit() -> None:
        """Enough segments to keep the workers busy, and always the one after the running one."""
        wanted = _LEAVES_PER_THREAD * workers.threads()
        running = [len(segment) for root, segment in roots if not root.done()]
        batch: list[Segment] = []
        # What a Dask array's chunks share would be computed again for each graph.
        while upcoming and (len(running) < 2 or sum(running) < wanted or work.upstream):
            batch.append(upcoming.popleft())
            running.append(len(batch[-1]))
        if batch:
            graph = Graph(name, work, items, constants, lambda leaf: shipment.pack(items, leaf))
            keys, order = [graph.tree(segment, levels).key for segment in batch], -batch[0][0].start
            futures = client.get(dict(graph), keys, sync=False, priority=order)
            roots.extend(zip(futures, batch, strict=True))

    with _as_run_errors(workers):
        # A task and not scattered data, so that it outlives the workers that hold it.
        constants = client.submit(pickle.loads, shipment.constants(), key=f"constants-{name}")
        try:
            while upcoming or roots:
                submit()
                receive(_fetched(client, roots[0][0], submit).summary)
                root, segment = roots.popleft()
                root.release()
                advance(segment[-1].stop)
        finally:
            for future in (*(root for root, _ in roots), constants):
                future.release()
            if roots and client.status == "running":  # so that nothing is written afterwards
                with suppress(OSError):
                    client.run(settle, name, on_error="ignore", callback_timeout=_SETTLE_SECONDS)


def _fetched(client: Any, future: Any, meanwhile: Callable[[], None]) -> Any:
    """`future.result()` would wait for ever on a cluster that has no worker."""

    async def result() -> Any:
        return await client.gather(future, asynchronous=True, direct=False)

    # It ends when `future` is released. Cancelling it would make asyncio log a traceback.
    fetch = asyncio.run_coroutine_threadsafe(result(), client.loop.asyncio_loop)
    while not wait([fetch], timeout=0.5).done:
        meanwhile()
    return fetch.result()


@contextmanager
def _as_run_errors(workers: Workers) -> Iterator[None]:
    """Convert Dask's failures to `RunError`."""
    try:
        yield
    except KilledWorker as error:
        raise RunError(
            f"Each of {error.allowed_failures + 1} workers died while it ran the same task, most "
            "likely for lack of memory. Give the workers more, or lower compute.memory."
        ) from error
    except (CancelledError, CommClosedError, ClosedClientError) as error:
        raise lost_scheduler(error) from error
    except (ImportError, AttributeError):  # as from a worker that has only just joined
        workers.check()
        raise
