"""Which columns of a table are features, and which name its rows."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from dimred_dask.engine.data.dataset import Column
from dimred_dask.engine.data.matrix import InMemory
from dimred_dask.errors import InputError
from dimred_dask.sources.layout import Layout, some
from dimred_dask.sources.parts import Part, Request, Side
from dimred_dask.sources.staging import copied, room_for
from dimred_dask.sources.tables.checks import check_tables, require
from dimred_dask.sources.tables.counters import counters_and_dates
from dimred_dask.sources.tables.in_range import rows_in_range
from dimred_dask.sources.tables.naming import role_columns
from dimred_dask.sources.tables.partitions import Skipped
from dimred_dask.sources.tables.table import (
    Batches,
    Table,
    Wanted,
    each_table,
    is_number,
    is_vector,
)
from dimred_dask.sources.tables.unused import empty_columns, is_key, refuse_likely_keys
from dimred_dask.sources.tables.values import (
    ScalarColumns,
    TableColumn,
    VectorColumn,
    first_length,
)

log = logging.getLogger("dimred_dask")


def as_parts(tables: Sequence[Table], request: Request) -> list[Part]:
    """The first table that has rows decides what the columns are, and the others must agree."""
    if request.options.sample_dims not in (None, [0]):
        raise InputError(
            f"{tables[0].source} is a table, whose samples are its rows. Remove sample_dims."
        )
    filled = [table for table in tables if not table.is_empty]
    nothing = InMemory(np.empty((0, 0)))
    empty = {t.source: Part(str(t.source), nothing, Layout(0)) for t in tables if t.is_empty}
    if not filled:
        if request.model is None and any(isinstance(table, Skipped) for table in tables):
            raise InputError(f"No partition lies in input.range, {request.options.range}.")
        return list(empty.values())
    parts = dict(zip((t.source for t in filled), _filled_parts(filled, request), strict=True))
    return [parts.get(table.source) or empty[table.source] for table in tables]


def _filled_parts(tables: Sequence[Table], request: Request) -> Iterator[Part]:
    first, roles = tables[0], request.roles
    vector = _vector(tables, request)
    named, unasked = ([vector], []) if vector else _numbers(first, request)
    row_names = None if request.options.ids is not None else _row_names(tables, named, request)
    # A model has settled which columns are its features and its ids.
    keys = {n for n in {*unasked, *_listed(row_names)} if not request.model and is_key(first, n)}
    optional = [name for name in unasked if name not in keys and _has_numbers(tables, name)]
    numbers = dict.fromkeys([*optional, *named, *_listed(roles.get("weights"))])
    sides = dict.fromkeys([*roles.values(), *request.ranges, *_listed(row_names)])
    others = [name for name in sides if name not in numbers]
    wanted = Wanted([*numbers], others, roles.get("ids", row_names), frozenset(unasked) - {*named})
    check_tables(tables, wanted, vector, keys, request)
    loaded = _load(tables, wanted, request)
    idle = counters_and_dates(loaded, {*optional, *_listed(row_names)} - {*named}, request)
    marked = {*idle, *keys, *first.row_names, request.fitted("row_names")}
    if row_names and (row_names in marked or _is_text(first, row_names)):
        roles = {**roles, "ids": row_names}
    if "ids" not in roles:  # the rows are known by their position, so none may be left out
        loaded = _with_empty_rows(tables, loaded, wanted, request)
    unseen = {name for name in optional if not first.examples(name)} - {*named}
    unused = idle | empty_columns(loaded, unseen)
    features = [name for name in dict.fromkeys([*optional, *named]) if name not in unused]
    if not named and not request.model:
        refuse_likely_keys(first, loaded[0], features)
    _report(first, features, roles, request)
    return _parts(loaded, vector, features, roles, idle, request)


def as_side(table: Table, request: Request) -> Side:
    name = request.options.variable
    if name is None and len(table.types) != 1:
        raise InputError(
            f"{table.source} has the columns {some(table.types)}. Name one as `variable`."
        )
    name = next(iter(table.types)) if name is None else name
    require(table, [name], "which `variable` names")
    (batches,) = _load([table], Wanted([], [name], empty_rows=True), request)
    (column,) = role_columns([batches], name, are_ids=False, as_text=False)
    return Side(column, int(batches.edges[-1]))


def _vector(tables: Sequence[Table], request: Request) -> str | None:
    """The list column that holds the features, unless they have a column each."""
    table = tables[0]
    vectors = [name for name in table.types if is_vector(_type(tables, name))]
    asked, columns, model = request.options.variable, request.options.columns, request.model
    if asked is not None:
        if asked not in vectors:
            raise InputError(
                f"{table.source} has no list column {asked!r}. Its list columns: {some(vectors)}. "
                "Columns of single numbers are chosen with `columns`."
            )
        return asked
    if request.fitted("variable") in vectors:
        return str(request.fitted("variable"))
    by_name = (
        [columns] if isinstance(columns, str) else columns if isinstance(columns, list) else []
    )
    if (model and model.names is not None) or any(isinstance(name, str) for name in by_name):
        return None
    if len(vectors) > 1:
        raise InputError(
            f"{table.source} has several list columns, {some(vectors)}. Name one as `variable`."
        )
    return vectors[0] if vectors else None


def _numbers(table: Table, request: Request) -> tuple[list[str], list[str]]:
    """The columns asked for by name, and those taken if they hold measurements."""
    options, model = request.options, request.model
    if model and model.names is not None:
        return list(map(str, model.names if model.used is None else model.names[model.used])), []
    named = [options.columns] if isinstance(options.columns, str) else options.columns
    if not isinstance(named, list) or model or any(isinstance(flag, bool) for flag in named):
        named = []
    if named and options.normalize is None:
        return list(map(str, named)), []
    excluded = list(map(str, options.exclude or ()))
    require(table, excluded, "which input.exclude names")
    taken = {*excluded, *request.roles.values(), *table.row_names}
    return list(map(str, named)), [name for name in table.types if name not in taken]


def _type(tables: Sequence[Table], name: str) -> pa.DataType:
    """By the first file that has values in the column."""
    for table in tables:
        if name in table.types and table.has_values(name):
            return table.types[name]
    return tables[0].types[name]


def _has_numbers(tables: Sequence[Table], name: str) -> bool:
    return is_number(_type(tables, name)) and not _is_text(tables[0], name)


def _is_text(table: Table, name: str) -> bool:
    return not is_number(table.types[name]) and not pa.types.is_null(table.types[name])


def _row_names(tables: Sequence[Table], named: list[str], request: Request) -> str | None:
    """The column that may hold the ids: an index, or else the first."""
    name = (*tables[0].row_names, *tables[0].types)[0]
    free = name not in {*named, *request.roles.values(), *map(str, request.options.exclude or ())}
    usable = all(name in t.types and not pa.types.is_nested(t.types[name]) for t in tables)
    return name if free and usable else None


def _load(tables: Sequence[Table], wanted: Wanted, request: Request) -> list[Batches]:
    # What a file lacks is a partition key, which is not read.
    asked = [
        (t, replace(wanted, others=[n for n in wanted.others if n in t.types])) for t in tables
    ]
    jobs = [table.jobs(own, alone=len(tables) == 1) for table, own in asked]
    size = max(table.bytes_per_job for table in tables)
    if request.metadata_only:
        room_for(sum(map(len, jobs)), size)
        return [table.batches(own, None) for table, own in asked]
    named = [
        ((table.source.stamped(), replace(own, unasked=frozenset()), sorted(own.unasked)), its)
        for (table, own), its in zip(asked, jobs, strict=True)
        if its
    ]
    copies = iter(copied(named, size))
    return [
        table.batches(own, next(copies) if its else None)
        for (table, own), its in zip(asked, jobs, strict=True)
    ]


def _with_empty_rows(
    tables: Sequence[Table], loaded: list[Batches], wanted: Wanted, request: Request
) -> list[Batches]:
    """Whether a table has ids shows only once it is loaded, so files with such rows load twice."""
    again = [t for t, batches in zip(tables, loaded, strict=True) if batches.lacks_empty_rows]
    fuller = iter(_load(again, replace(wanted, empty_rows=True), request) if again else ())
    return [next(fuller) if batches.lacks_empty_rows else batches for batches in loaded]


def _report(table: Table, features: list[str], roles: dict[str, str], request: Request) -> None:
    if not features:
        raise InputError(
            f"{table.source} has no column to use as a feature; it has {some(table.types)}. "
            "Name them in input.columns. In a text file, check csv.delimiter, csv.quote, "
            "csv.header and csv.missing."
        )
    if request.model is None and request.options.columns is None:
        used = {*features, *roles.values()}
        left = [name for name in table.types if name not in used]
        log.info(f"Features: {some(features, 30)}." + f" Not used: {some(left, 30)}." * bool(left))


def _parts(
    loaded: Sequence[Batches],
    vector: str | None,
    features: list[str],
    roles: dict[str, str],
    whole: set[str],
    request: Request,
) -> Iterator[Part]:
    found = {"variable": vector, "row_names": None if request.options.ids else roles.get("ids")}
    missing = request.options.missing or (request.model and request.model.missing)
    named = Layout(len(features), np.array(features, dtype=object))
    widths: list[Any] = [
        vector and getattr(batches.types[vector], "list_size", 0) for batches in loaded
    ]
    if vector and not all(widths):
        widths = each_table(partial(first_length, vector), loaded, "measure lists")
        if not (usual := next(filter(None, widths), 0)):
            raise InputError(f"{loaded[0].source}: every list in {vector!r} is null or empty.")
        widths = [width or usual for width in widths]
    kept = [None] * len(loaded)
    if request.ranges and not request.metadata_only:
        kept = each_table(partial(rows_in_range, request.ranges), loaded, "find rows in range")
    columns: dict[str, Sequence[Column]] = {
        role: [TableColumn(batches, name, kind=pa.int64()) for batches in loaded]
        if name in whole and not any(name in batches.forms for batches in loaded)
        else role_columns(loaded, name, role == "ids", role in request.stored_as_text)
        for role, name in roles.items()
    }
    for at, (batches, width, keep) in enumerate(zip(loaded, widths, kept, strict=True)):
        yield Part(
            str(batches.source),
            VectorColumn(batches, vector, width, missing in ("drop", "mean"))
            if vector
            else ScalarColumns(batches, features),
            Layout(width) if vector else named,
            {role: own[at] for role, own in columns.items()},
            in_range=keep,
            options=found,
            is_table=not vector,
            estimated=keep is None and (batches.estimated or bool(request.ranges)),
        )


def _listed(name: str | None) -> list[str]:
    return [] if name is None else [name]
