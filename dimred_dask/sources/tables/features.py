"""Which columns of a table are features, and which name its rows."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from dimred_dask.engine.data.dataset import Column
from dimred_dask.engine.data.matrix import InMemory, between, grouped_edges
from dimred_dask.errors import InputError
from dimred_dask.sources.layout import Layout, positions_of, some
from dimred_dask.sources.parts import Part, Request, Side
from dimred_dask.sources.ranges import within
from dimred_dask.sources.staging import room_for, run_all
from dimred_dask.sources.tables.counters import counters_and_dates
from dimred_dask.sources.tables.table import (
    Batches,
    Table,
    Wanted,
    each_table,
    is_number,
    is_vector,
)
from dimred_dask.sources.tables.values import ScalarColumns, TableColumn, VectorColumn, first_length

log = logging.getLogger("dimred_dask")
_ROWS_AT_ONCE = 1 << 18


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
        return list(empty.values())
    first, roles = filled[0], request.roles
    vector = _vector(first, request)
    named, optional = ([vector], []) if vector else _numbers(first, request)
    numbers = dict.fromkeys([*optional, *named, *_listed(roles.get("weights"))])
    row_names = None if request.options.ids is not None else _row_names(filled, named, request)
    sides = dict.fromkeys([*roles.values(), *request.ranges, *_listed(row_names)])
    wanted = Wanted([*numbers], [n for n in sides if n not in numbers], roles.get("ids", row_names))
    for at, table in enumerate(filled):
        if not at or table.types is not first.types or table.row_names != first.row_names:
            _check_columns(table, first, wanted, request, by_default=bool(optional))
    loaded = _load(filled, wanted, request)
    idle = counters_and_dates(loaded, {*optional, *_listed(row_names)} - {*named}, request)
    marked = {*idle, *first.row_names, request.fitted("row_names")}
    if row_names and (row_names in marked or not is_number(first.types[row_names])):
        roles = {**roles, "ids": row_names}
    features = [name for name in dict.fromkeys([*optional, *named]) if name not in idle]
    _report(first, features, roles, request)
    made = _parts(loaded, vector, features, roles, idle, request)
    parts = {batches.source: part for batches, part in zip(loaded, made, strict=True)}
    return [parts.get(table.source) or empty[table.source] for table in tables]


def as_side(table: Table, request: Request) -> Side:
    name = request.options.variable
    if name is None and len(table.types) != 1:
        raise InputError(
            f"{table.source} has the columns {some(table.types)}. Name one as `variable`."
        )
    name = next(iter(table.types)) if name is None else name
    _require(table, [name], "which `variable` names")
    (batches,) = _load([table], Wanted([], [name]), request)
    return Side(TableColumn(batches, name), int(batches.edges[-1]))


def _vector(table: Table, request: Request) -> str | None:
    """The list column that holds the features, unless they have a column each."""
    vectors = [name for name, kind in table.types.items() if is_vector(kind)]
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
    """The columns asked for by name, and those taken unless they count the rows or hold dates."""
    options, model = request.options, request.model
    if model and model.names is not None:
        return list(map(str, model.names if model.used is None else model.names[model.used])), []
    named = [options.columns] if isinstance(options.columns, str) else options.columns
    if not isinstance(named, list) or model or any(isinstance(flag, bool) for flag in named):
        named = []
    if named and options.normalize is None:
        return list(map(str, named)), []
    excluded = list(map(str, options.exclude or ()))
    _require(table, excluded, "which input.exclude names")
    taken = {*excluded, *request.roles.values(), *table.row_names}
    optional = [name for name, kind in table.types.items() if is_number(kind) and name not in taken]
    return list(map(str, named)), optional


def _row_names(tables: Sequence[Table], named: list[str], request: Request) -> str | None:
    """The column that may hold the ids: an index, or else the first."""
    name = (*tables[0].row_names, *tables[0].types)[0]
    free = name not in {*named, *request.roles.values(), *map(str, request.options.exclude or ())}
    usable = all(name in t.types and not pa.types.is_nested(t.types[name]) for t in tables)
    return name if free and usable else None


def _check_columns(
    table: Table, first: Table, wanted: Wanted, request: Request, by_default: bool
) -> None:
    for key, name in (*request.roles.items(), *(("range", name) for name in request.ranges)):
        _require(table, [name], f"which input.{key} names")
    why = "which the model has" if request.model else "which input.columns names"
    _require(table, wanted.numbers, why if table is first else f"which {first.source} has")
    for name in wanted.numbers:
        kind, vector = table.types[name], is_vector(first.types[name])
        if vector and len(wanted.numbers) > 1 + ("weights" in request.roles):
            raise InputError(f"{table.source}: {name!r} is a list column. Name it as `variable`.")
        if not (is_vector(kind) if vector else is_number(kind) or table.converts(name)):
            raise InputError(f"{table.source}: the column {name!r} holds {kind}, not numbers.")
    known = {*wanted.names, *table.row_names, *map(str, request.options.exclude or ())}
    extra = [name for name, kind in table.types.items() if is_number(kind) and name not in known]
    if by_default and (extra := [n for n in extra if n not in first.types or table.has_values(n)]):
        raise InputError(
            f"{table.source} has numbers in {some(extra)}, and {first.source} has not. "
            "Name the features in input.columns."
        )


def _require(table: Table, names: Sequence[str], why: str) -> None:
    if any(name not in table.types for name in names):
        positions_of(names, np.array(list(table.types), dtype=object), str(table.source), why)


def _load(tables: Sequence[Table], wanted: Wanted, request: Request) -> list[Batches]:
    jobs = [table.jobs(wanted, alone=len(tables) == 1) for table in tables]
    size = max(table.bytes_per_job for table in tables)
    if request.metadata_only:
        room_for(sum(map(len, jobs)), size)
        return [table.batches(wanted, None) for table in tables]
    done = iter(run_all([job for own in jobs for job in own], size) if any(jobs) else [])
    return [
        t.batches(wanted, list(islice(done, len(own)))) for t, own in zip(tables, jobs, strict=True)
    ]


def _report(table: Table, features: list[str], roles: dict[str, str], request: Request) -> None:
    if not features:
        raise InputError(
            f"{table.source} has no column to use as a feature; it has {some(table.types)}. "
            "Name them in input.columns. In a text file, check csv.delimiter and csv.header."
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
    kept = [None] * len(loaded)
    if request.ranges and not request.metadata_only:
        kept = each_table(partial(_in_range, request.ranges), loaded, "find rows in range")
    for batches, width, keep in zip(loaded, widths, kept, strict=True):
        rows: dict[str, Column] = {
            role: TableColumn(
                batches, name, np.dtype(np.int64) if name in whole else None, role == "ids"
            )
            for role, name in roles.items()
        }
        yield Part(
            str(batches.source),
            VectorColumn(batches, vector, width, missing in ("drop", "mean"))
            if vector
            else ScalarColumns(batches, features),
            Layout(width) if vector else named,
            rows,
            in_range=keep,
            options=found,
            is_table=not vector,
            estimated=keep is None and (batches.estimated or bool(request.ranges)),
        )


def _in_range(ranges: dict[str, tuple[Any, Any]], batches: Batches) -> np.ndarray:
    keep = np.ones(batches.edges[-1], dtype=bool)
    for name, bounds in ranges.items():
        column = TableColumn(batches, name)
        for span in between(grouped_edges(batches.edges, len(keep), _ROWS_AT_ONCE)):
            keep[span] &= within(column[span], bounds, name)
    return keep


def _listed(name: str | None) -> list[str]:
    return [] if name is None else [name]
