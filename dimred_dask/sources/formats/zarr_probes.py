"""Which rows of a large Zarr array on a web server have no chunk. Each look is a request."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from dimred_dask.sources.formats.zarr_inventory import chunk_counts, exists
from dimred_dask.sources.ndarrays.absent import Absent

_LOOKS_AT_ONCE = 32


@dataclass(frozen=True)
class Unprobed(Absent):
    """Nothing is known to be absent until it is said which axes hold the rows."""

    array: Any = None

    @classmethod
    def of(cls, array: Any) -> "Unprobed":
        return cls((), np.zeros(0, bool), array=array)

    def probed(self, axes: Sequence[int], in_range: np.ndarray | None) -> Absent | None:
        """A row in range needs one chunk to be there, so a whole array takes one look for each."""
        array, counts = self.array, chunk_counts(self.array)
        steps, others = (
            array.shards or array.chunks,
            [a for a in range(array.ndim) if a not in axes],
        )
        wanted = np.ones([counts[axis] for axis in axes], bool)
        if in_range is not None:
            wanted = in_range.reshape([array.shape[axis] for axis in axes])
            for at, axis in enumerate(axes):
                wanted = np.logical_or.reduceat(
                    wanted, range(0, array.shape[axis], steps[axis]), at
                )
        order, flags = np.argsort([*axes, *others]), np.zeros(counts, bool)
        by_rows = flags.transpose(*axes, *others)

        def look(row: tuple[int, ...]) -> None:
            across = ((*row, *rest) for rest in np.ndindex(by_rows.shape[len(axes) :]))
            keys = (
                array.metadata.encode_chunk_key(tuple(one[at] for at in order)) for one in across
            )
            by_rows[row] = not any(exists(array, key) for key in keys)

        with ThreadPoolExecutor(_LOOKS_AT_ONCE) as pool:
            list(pool.map(look, map(tuple, np.argwhere(wanted).tolist())))
        return Absent.chunks(array.shape, steps, flags, may_be_fill=True)
