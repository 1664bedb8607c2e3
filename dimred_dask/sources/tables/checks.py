"""Whether each table has the columns that are wanted, and no numbers beyond the first one's."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from dimred_dask.errors import InputError
from dimred_dask.sources.layout import positions_of, some
from dimred_dask.sources.parts import Request
from dimred_dask.sources.tables.partitions import partition_keys
from dimred_dask.sources.tables.table import (
    Table,
    Wanted,
    is_number,
    is_vector,
)


def check_tables(
    tables: Sequence[Table], wanted: Wanted, vector: str | None, keys: set[str], request: Request
) -> None:
    first = tables[0]
    for table in tables:
        for key, name in (*request.roles.items(), *(("range", name) for name in request.ranges)):
            if name not in table.types and name not in partition_keys(table.source):
                require(table, [name], f"which input.{key} names")
        if table is first or table.types is not first.types or table.row_names != first.row_names:
            _check_numbers(table, first, wanted, vector, request)
            if not wanted.unasked.isdisjoint(wanted.numbers):
                _refuse_more_numbers(table, first, wanted, keys, request)


def _check_numbers(
    table: Table, first: Table, wanted: Wanted, vector: str | None, request: Request
) -> None:
    why = "which the model has" if request.model else "which input.columns names"
    require(table, wanted.numbers, why if table is first else f"which {first.source} has")
    for name in wanted.numbers:
        kind = table.types[name]
        if name != vector and is_vector(kind):
            raise InputError(f"{table.source}: {name!r} is a list column. Name it as `variable`.")
        fits = is_vector(kind) if name == vector else is_number(kind) or table.converts(name)
        if not fits and not pa.types.is_null(kind):
            raise InputError(f"{table.source}: the column {name!r} holds {kind}, not numbers.")


def _refuse_more_numbers(
    table: Table, first: Table, wanted: Wanted, keys: set[str], request: Request
) -> None:
    known = {*wanted.names, *keys, *table.row_names, *map(str, request.options.exclude or ())}
    extra = [name for name, kind in table.types.items() if is_number(kind) and name not in known]
    if extra := [name for name in extra if name not in first.types or table.has_values(name)]:
        raise InputError(
            f"{table.source} has numbers in {some(extra)}, and {first.source} has not. Name the "
            "features in input.columns. In text, words that stand for no value go in csv.missing."
        )


def require(table: Table, names: Sequence[str], why: str) -> None:
    if any(name not in table.types for name in names):
        positions_of(names, np.array(list(table.types), dtype=object), str(table.source), why)
