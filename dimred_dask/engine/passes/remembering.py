"""Keep blocks of the input from pass to pass, so that they are decoded only once."""

from collections.abc import Hashable
from dataclasses import replace
from threading import Lock

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.data.matrix import ALL, Matrix
from dimred_dask.engine.execute.tasks import active_client
from dimred_dask.engine.passes.holding import room
from dimred_dask.engine.runtime import current
from dimred_dask.numerics.blocks.arrays import Array, is_sparse

_MANY_PASSES = 4


class _Shelf:
    """Blocks that are kept for as long as there is room. The first to come stay."""

    def __init__(self, room: int) -> None:
        self.room, self.taken, self.lock = room, 0, Lock()
        self.blocks: dict[Hashable, Array] = {}

    def offer(self, key: Hashable, values: Array) -> None:
        with self.lock:
            if self.taken + (size := _bytes_of(values)) <= self.room:
                self.taken, self.blocks[key] = self.taken + size, values

    def shrink(self, room: int) -> None:
        """A fit may find that it needs more than its plan said, as for many classes."""
        self.room = min(self.room, room)
        while self.blocks and self.taken > self.room:
            self.taken -= _bytes_of(self.blocks.popitem()[1])


def _bytes_of(values: Array) -> int:
    arrays = (values.data, values.indices, values.indptr) if is_sparse(values) else (values,)
    return sum(getattr(array.base, "nbytes", array.nbytes) for array in arrays)


class _Remembered(Matrix):
    """A matrix that keeps the row blocks it has read."""

    def __init__(self, source: Matrix, shelf: _Shelf, turned: bool = False) -> None:
        vars(self).update({name: getattr(source, name) for name in Matrix.__annotations__})
        self.source, self.shelf, self.turned = source, shelf, turned

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        if columns != ALL:
            return self.source.read(rows, columns)
        key = self.turned, rows.start, rows.stop
        if (values := self.shelf.blocks.get(key)) is None:
            self.shelf.offer(key, values := self.source.read(rows))
        return values

    def locate(self, row: int) -> str:
        return self.source.locate(row)

    def keep_at_most(self, size: int) -> None:
        self.shelf.shrink(size)

    def transposed(self) -> Matrix:
        return _Remembered(self.source.transposed(), self.shelf, not self.turned)


def worth_remembering(data: Dataset, passes: int, spare: int) -> int:
    """How many bytes of the input to keep between its `passes`, if the budget has `spare`."""
    matrix = data.matrix
    if matrix.in_memory or not matrix.decodes or active_client():
        return 0
    size = int(matrix.shape[0] * matrix.shape[1] * matrix.cell_bytes)
    if passes < _MANY_PASSES:  # fresh memory can cost as much as the one decoding that it saves
        return size if size <= min(spare, room()) else 0
    return min(size, spare if current().memory else min(spare, room()))


def remembering(data: Dataset, size: int) -> Dataset:
    """`data`, of which `size` bytes are decoded only once."""
    return replace(data, matrix=_Remembered(data.matrix, _Shelf(size))) if size else data
