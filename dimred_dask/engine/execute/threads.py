"""A pass on Dask's threaded scheduler."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import count
from threading import Event, Semaphore
from typing import Any

from dimred_dask.engine.execute.blas import one_blas_thread
from dimred_dask.engine.execute.graph import Graph, Node, Segment, Work

_SLOW_SECONDS, _SLOW_SHARE = 0.05, 0.1
"""Storage is slow once reads have waited this long, and for this share of a pass so far."""


def on_threads(
    work: Work,
    items: Sequence[Any],
    segments: list[Segment],
    receive: Callable[[Any], None],
    advance: Callable[[int], None],
    threads: int,
    cores: int,
) -> None:
    from dask import local, threaded

    readers = _Readers(cores, work.data is not None and work.data.matrix.remote)
    failures: dict[int, BaseException] = {}
    done = count(segments[0][0].start + 1)

    def while_wanted(leaf: range) -> Iterator[Any]:
        """Rows before a bad one are still read, so that the error names the first of all."""
        for at in leaf:
            if min(tuple(failures), default=at) < at:
                raise CancelledError
            yield items[at]

    def run(leaf: range, *inputs: Any) -> Node:
        try:
            return work(while_wanted(leaf), *inputs, reading=readers.reading, core=readers.cores)
        except Exception as error:
            failures[leaf.start] = error
            raise

    def start_in_row_order(graph: Any, state: dict[str, Any]) -> None:
        if not work.upstream:
            state["ready"].sort(reverse=True)

    def tell_progress(key: Any, *_: Any) -> None:
        for _item in graph[key].args[1] if key[0] == graph.leaf_group else ():
            advance(next(done))

    graph, last = Graph("pass", work, items, run, lambda leaf: leaf), None
    for number, segment in enumerate(segments):
        last = graph.add(("receive", number), partial(_hand, receive), graph.tree(segment), last)
    pool = ThreadPoolExecutor(threads, "dimred", initializer=readers.join)
    get = partial(threaded.get, pool=pool) if threads > 1 else local.get_sync
    callbacks = [(None, start_in_row_order, None, tell_progress, None)]
    with one_blas_thread():
        try:
            get(graph, ("receive", len(segments) - 1), callbacks=callbacks)
        except BaseException as error:
            if error not in failures.values():  # a signal, or a merge that failed
                failures[-1] = error
        finally:  # Dask leaves tasks running after a failure, and none may write from here on
            pool.shutdown(wait=False, cancel_futures=True)
            readers.storage_is_slow.set()
            pool.shutdown()
    if failures:
        raise failures[min(failures)]


def _hand(receive: Callable[[Any], None], root: Node, _: None) -> None:
    receive(root.summary)


class _Readers:
    """Threads beyond one for each core join only to read while others wait for storage."""

    def __init__(self, cores: int, is_slow: bool) -> None:
        self.cores, self.unclaimed = Semaphore(cores), Semaphore(cores)
        self.storage_is_slow = Event()
        self.count, self.started, self.waited = cores, time.monotonic(), 0.0
        if is_slow:
            self.storage_is_slow.set()

    def join(self) -> None:
        if not self.unclaimed.acquire(blocking=False):
            self.storage_is_slow.wait()

    @contextmanager
    def reading(self) -> Iterator[None]:
        idle = time.monotonic() - time.thread_time()
        yield
        now = time.monotonic()
        self.waited += now - time.thread_time() - idle
        if self.waited > _SLOW_SECONDS + _SLOW_SHARE * self.count * (now - self.started):
            self.storage_is_slow.set()
