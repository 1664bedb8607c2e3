"""A table's ids and labels, from a column or a partition key, with one type over all files."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from dimred_dask.engine.data.dataset import Column
from dimred_dask.sources.tables.partitions import KeyColumn, partition_keys
from dimred_dask.sources.tables.table import Batches
from dimred_dask.sources.tables.values import TableColumn, column_dtype, column_values


def role_columns(
    loaded: Sequence[Batches], name: str, are_ids: bool, as_text: bool
) -> list[Column]:
    """One for each file. With `as_text`, what is written as text is not converted."""
    keys = {
        at: pa.array([partition_keys(batches.source)[name]], pa.string())
        for at, batches in enumerate(loaded)
        if name not in batches.types
    }
    forms = [batches.forms[name] for batches in loaded if name in batches.forms]
    kind = pa.string()
    if (keys or forms) and not as_text:
        # It loads Arrow's compute functions, which Parquet alone does not need.
        from dimred_dask.sources.tables.spelling import forms_of, naming_type

        forms += [forms_of(key, are_ids) for key in keys.values()]
        kind = naming_type(frozenset().union(*forms), are_ids)
    return [
        _key_column(keys[at], kind, batches)
        if at in keys
        else TableColumn(batches, name, are_ids, kind if name in batches.forms else None)
        for at, batches in enumerate(loaded)
    ]


def _key_column(key: pa.Array, kind: pa.DataType, batches: Batches) -> KeyColumn:
    dtype = column_dtype(kind, nullable=False)
    return KeyColumn(np.array(column_values(key, kind, dtype), dtype), int(batches.edges[-1]))
