"""The rows of a table that lie in `input.range`."""

from typing import Any

import numpy as np
import pyarrow as pa

from dimred_dask.engine.data.matrix import between, grouped_edges
from dimred_dask.errors import InputError
from dimred_dask.sources.ranges import within
from dimred_dask.sources.tables.partitions import key_in_range, partition_keys
from dimred_dask.sources.tables.table import (
    Batches,
)
from dimred_dask.sources.tables.values import (
    TableColumn,
)

_ROWS_AT_ONCE = 1 << 18


class _LocalColumn(TableColumn):
    """Times that have a zone come as its clocks show them, and not in UTC."""

    def _stored(self, batch: pa.RecordBatch) -> pa.Array:
        values = batch.column(self.name)
        if not getattr(values.type, "tz", None):
            return values
        import pyarrow.compute as pc

        try:
            return pc.local_timestamp(values)
        except pa.ArrowInvalid as error:
            raise InputError(
                f"{self.batches.source}: input.range needs the time zone of {self.name!r}, "
                f"which this machine does not know ({error}). Install tzdata."
            ) from None


def rows_in_range(ranges: dict[str, tuple[Any, Any]], batches: Batches) -> np.ndarray:
    keep = np.ones(batches.edges[-1], dtype=bool)
    for name, bounds in ranges.items():
        if name not in batches.types:
            keep &= key_in_range(partition_keys(batches.source)[name], bounds, name)
            continue
        if _is_empty(batches, name):
            keep &= bounds == (None, None)
            continue
        column = _LocalColumn(batches, name)
        for span in between(grouped_edges(batches.edges, len(keep), _ROWS_AT_ONCE)):
            keep[span] &= within(column[span], bounds, name)
    return keep


def _is_empty(batches: Batches, name: str) -> bool:
    return bool(pa.types.is_null(batches.types[name]) or batches.forms.get(name) == {"gap"})
