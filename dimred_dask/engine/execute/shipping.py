"""What a pass sends to a cluster's workers, and how it behaves there.

Its constants travel once to each worker. Each leaf carries only its own items and files.
"""

import asyncio
import io
import math
import pickle
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from threading import Condition
from typing import Any

import cloudpickle
from distributed import get_worker

import dimred_dask
from dimred_dask.engine.cluster.workers import unfit_worker
from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.data.matrix import ALL, PerFile
from dimred_dask.engine.execute.budget import Allowance
from dimred_dask.engine.execute.graph import Node, Work
from dimred_dask.errors import RunError

_change = Condition()
_running: Counter[str] = Counter()
_ended: set[str] = set()
"""In a worker's process: the tasks of each pass that are running, and the passes that failed."""


class Shipment:
    def __init__(self, name: str, work: Work, allowance: Allowance) -> None:
        self.data = work.data
        used = work.data.files_of((ALL, ALL)) if work.data else ()
        self.files = {id(files): files for files, _ in used}
        gated = replace(work, merge=partial(_gated, name, work.merge))
        self.on_worker = _OnWorker(name, dimred_dask.__version__, gated, allowance, self.files)

    def constants(self) -> bytes:
        per_file = self.files

        class Pickler(cloudpickle.Pickler):
            def reducer_override(self, value: Any) -> Any:
                if isinstance(value, PerFile) and id(value) in per_file:
                    return _Delivered, ()
                if isinstance(value, Dataset) and value.provenance is not None:
                    return replace(value, provenance=None).__reduce_ex__(5)
                return super().reducer_override(value)

        Pickler(file := io.BytesIO()).dump(self.on_worker)
        return file.getvalue()

    def pack(self, items: Sequence[Any], leaf: range) -> bytes:
        own = items[leaf.start : leaf.stop]
        used = [one for region in own for one in self.data.files_of(region)] if self.data else []
        return cloudpickle.dumps((own, {(id(files), at): files[at] for files, at in used}))


class _Delivered(PerFile):
    """It fills as leaves bring their files, and goes on to another worker empty."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _Delivered, ()


@dataclass(frozen=True)
class _OnWorker:
    name: str
    version: str
    work: Work
    allowance: Allowance
    files: dict[int, PerFile]

    def __call__(self, packed: bytes, *inputs: Any) -> Node:
        worker = get_worker()
        if self.version != dimred_dask.__version__:
            raise unfit_worker(worker.address, self.version, f"it has {dimred_dask.__version__}")
        items, files = pickle.loads(packed)
        for (which, at), file in files.items():
            self.files[which].setdefault(at, file)
        manager = worker.memory_manager  # Dask pauses a worker that goes past this
        limit = (manager.memory_limit or math.inf) * (manager.memory_pause_fraction or 1)
        try:
            with _admitted(self.name, self.allowance.tasks_within(limit)):
                return self.work(items, *inputs)
        except RunError as error:
            raise RunError(f"On the worker at {worker.address}: {error}") from error


def _gated(name: str, merge: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    with _admitted(name, math.inf):
        return merge(left, right)


@contextmanager
def _admitted(name: str, most: float) -> Iterator[None]:
    """Dask's resources would do, but only on workers that were started with them, and unqueued."""
    with _change:
        _change.wait_for(lambda: _running[name] < most)
        if name in _ended:
            raise RunError("The pass has ended.")
        _running[name] += 1
    try:
        yield
    finally:
        with _change:
            _running.subtract([name])
            if not _running[name]:
                del _running[name]
            _change.notify_all()


async def settle(name: str) -> None:
    """Admit no more of a pass's tasks, and wait for those that run."""
    with _change:
        _ended.add(name)
    while _running[name]:
        await asyncio.sleep(0.01)
