"""A pass as a Dask graph: leaves that summarise blocks, and for each segment a tree that merges.

The graph's shape follows from the input alone, so any number of workers gives the same bytes.
"""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.data.matrix import GraphMatrix
from dimred_dask.engine.execute.blas import one_blas_thread

Merge = Callable[[Any, Any], Any]
Segment = list[range]
"""Its leaves, each of which is some consecutive items of the pass."""

_MOST_PRODUCTS_IN_A_LEAF = 1e12  # some ten seconds
_MOST_LEAVES = 1 << 17  # a few minutes of a scheduler's time


def segments_of(items: int, products_each: int = 1) -> list[Segment]:
    """Leaves grow slowly with the input, so that there are enough of them for a large cluster.

    Segments grow with its square root: the driver gets few summaries, and a kill loses little.
    """
    size = min(int(items**0.25), int(_MOST_PRODUCTS_IN_A_LEAF / max(products_each, 1)))
    size = max(size, math.ceil(items / _MOST_LEAVES), 1)
    tail = items - items // 8  # its leaves are smaller, so that the workers finish together
    starts = [*range(0, tail, size), *range(tail, items, max(1, size // 4))]
    leaves = [range(*ends) for ends in pairwise([*starts, items])]
    length = _segment_length(len(leaves))
    return [leaves[start : start + length] for start in range(0, len(leaves), length)]


def waiting_summaries(items: int) -> int:
    """The total so far, and one for each level of a segment's tree that has no partner yet."""
    return max(3, _segment_length(1.5 * items**0.75).bit_length())


def _segment_length(leaves: float) -> int:
    return max(1, math.ceil(1.5 * math.sqrt(leaves)))


@dataclass(frozen=True)
class Node:
    """The result of a task. It brings its own merge, so a merging task needs nothing else."""

    summary: Any
    merge: Merge
    size: int

    def __add__(self, other: "Node") -> "Node":
        with one_blas_thread():
            return replace(self, summary=merged(self.merge, self.summary, other.summary))

    def __sizeof__(self) -> int:
        """What Dask weighs when it chooses where to merge."""
        return self.size


@dataclass(frozen=True)
class Work:
    """`summarise(item)` for each item, or `summarise(region, values)` for regions of `data`."""

    summarise: Callable[..., Any]
    merge: Merge = operator.add
    data: Dataset | None = None
    summary_bytes: int = 0

    def __call__(
        self,
        items: Iterable[Any],
        earlier: Node | None = None,
        *chunks: Any,
        reading: Callable[[], AbstractContextManager[Any]] = nullcontext,
        core: AbstractContextManager[Any] = nullcontext(),  # noqa: B008
    ) -> Node:
        """One leaf. A Dask array's `chunks` come from the graph; other data is read here."""
        summary = earlier and earlier.summary
        for item in items:
            with reading():
                values = () if self.data is None else (self.data.matrix.values_of(item, chunks),)
            with core, one_blas_thread():
                summary = merged(self.merge, summary, self.summarise(item, *values))
            del values
        return Node(summary, self.merge, self.summary_bytes)

    @property
    def upstream(self) -> GraphMatrix | None:
        """The Dask array that is read, if it is one."""
        matrix = self.data and self.data.matrix
        return matrix if isinstance(matrix, GraphMatrix) else None


def merged(merge: Merge, left: Any, right: Any) -> Any:
    """None stands for a block that had nothing to summarise."""
    if left is None or right is None:
        return right if left is None else left
    return merge(left, right)


class Graph(dict):
    """The tasks of some segments. Each leaf calls `run(pack(its range), ...)`.

    They name only standard functions, so a scheduler needs no copy of this package.
    """

    def __init__(
        self, name: str, work: Work, items: Sequence[Any], run: Any, pack: Callable[[range], Any]
    ) -> None:
        super().__init__(work.upstream.graph if work.upstream else {})
        self.name, self.work, self.pass_items, self.run, self.pack = name, work, items, run, pack
        self.leaf_group = f"summarise-{name}"

    def add(self, key: tuple[Any, ...], function: Any, *arguments: Any, **options: Any) -> Any:
        from dask.task_spec import Task

        task = self[key] = Task(key, function, *arguments, **options)
        return task.ref()

    def tree(self, leaves: Segment, levels: int = 1) -> Any:
        """Add a segment, and return a reference to its root.

        Each merging task does so many `levels` of the tree, which changes no sum.
        """
        if len(leaves) == 1:
            return self._leaf(leaves[0])
        own = ((len(leaves) - 1).bit_length() - 1) % levels + 1  # lower tasks are the full ones
        key = f"merge-{self.name}", leaves[0].start, leaves[-1].stop
        return self.add(key, operator.add, *self._merge(leaves, own, levels).args)

    def _merge(self, part: Segment, levels_left: int, levels: int) -> Any:
        from dask.task_spec import Task

        if len(part) == 1 or not levels_left:
            return self.tree(part, levels)
        half = 1 << (len(part) - 1).bit_length() - 1
        halves = (self._merge(one, levels_left - 1, levels) for one in (part[:half], part[half:]))
        return Task(None, operator.add, *halves)

    def _leaf(self, leaf: range) -> Any:
        from dask.task_spec import TaskRef

        group, call, node = self.leaf_group, (operator.call, self.run), None
        if not self.work.upstream:  # as a producer of data, it is queued until a worker is free
            return self.add((group, leaf.start), *call, self.pack(leaf), _data_producer=True)
        for at in leaf:  # a task for each block, which lets go of its chunks
            chunks = map(TaskRef, self.work.upstream.chunk_keys(self.pass_items[at]))
            node = self.add((group, at), *call, self.pack(range(at, at + 1)), node, *chunks)
        return node
