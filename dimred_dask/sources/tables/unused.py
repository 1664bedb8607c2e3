"""Columns of numbers that would spoil a fit: ids, epoch times, and those that hold nothing.

A column is left out if its name and its values agree on what it is. If only its values suggest
it, the input is refused.
"""

import re
from collections.abc import Sequence
from functools import partial

import numpy as np

from dimred_dask.engine.data.matrix import ALL
from dimred_dask.errors import InputError
from dimred_dask.sources.layout import some
from dimred_dask.sources.tables.table import Batches, Table, each_table
from dimred_dask.sources.tables.values import ScalarColumns, as_numbers, pieces

_ID = re.compile(r"(?i:(.*[ _.-])?id|index|level_\d+|unnamed: \d+(\.\d+)?)|.*[a-z]I[dD]")
_TIME = re.compile(r"time|date|epoch|stamp|unix|^ts?$|_(ts|at)$", re.IGNORECASE)
_DATE = re.compile(r"(.*[ _])?date|day", re.IGNORECASE)
_SERIAL = 20_000, 60_000
"""Days as spreadsheets count them, from 1954 to 2064."""
_EPOCH = 6e8, 2.6e9
"""Seconds, from 1989 to 2052."""
_ROWS_TO_RISE = 10
_FIX = "Name the features in input.columns, or leave {0} out with input.exclude or input.ids."


def is_key(table: Table, name: str) -> bool:
    """Whole numbers under a name like `id`, or times under one like `date` or `timestamp`."""
    if _ID.fullmatch(name) and (examples := table.examples(name)):
        return all(value % 1 == 0 for value in examples)
    if (
        _DATE.fullmatch(name)
        and (days := table.examples(name))
        and _SERIAL[0] < min(days) <= max(days) < _SERIAL[1]
    ):
        return True
    return bool(_TIME.search(name)) and _are_epochs(table.examples(name))


def refuse_likely_keys(table: Table, batches: Batches, features: list[str]) -> None:
    examples = {name: table.examples(name) for name in features}
    for kind, is_such in (("times since 1970", _are_epochs), ("hashes or ids", _are_hashes)):
        if keys := {name: max(map(abs, own)) for name, own in examples.items() if is_such(own)}:
            others = [abs(x) for name, own in examples.items() if name not in keys for x in own]
            if others and 100 * max(others) < min(keys.values()):
                raise InputError(
                    f"{table.source}: {some(keys)} may be {kind}, which would swamp the "
                    f"other features. {_FIX.format('them')}"
                )
    first = next(iter(table.types))
    if features[1:] and features[0] == first and all(x % 1 == 0 for x in examples[first]):
        _, start = next(pieces(batches, slice(0, 1000), [first]))
        values = as_numbers(start.column(first))[:, None]
        if len(values) < _ROWS_TO_RISE or (values % 1).any() or not _rising(values):
            return
        if _rising(ScalarColumns(batches, features).read(slice(0, _ROWS_TO_RISE))) == 1:
            raise InputError(
                f"{table.source}: the first column, {first!r}, rises in whole numbers, so it may "
                f"hold ids. {_FIX.format('it')}"
            )


def empty_columns(loaded: Sequence[Batches], names: set[str]) -> set[str]:
    """Those of `names` that have no value in any file."""
    names = _empty(names, loaded[0])
    if names and loaded[1:]:
        return names.intersection(*each_table(partial(_empty, names), loaded[1:], "find values"))
    return names


def _empty(names: set[str], batches: Batches) -> set[str]:
    names = set(names)
    for panel in batches.panels(sorted(names)):
        for _, batch in pieces(batches, ALL, panel):
            left = names.intersection(panel)
            names -= {name for name in left if not np.isnan(as_numbers(batch.column(name))).all()}
            if batches.estimated or names.isdisjoint(panel):
                break
    return names


def _are_epochs(values: Sequence[float]) -> bool:
    """In seconds, milliseconds, microseconds or nanoseconds."""
    if not values or values[0] < _EPOCH[0]:
        return False
    low, high = min(values), max(values)
    return any(_EPOCH[0] * unit <= low and high < _EPOCH[1] * unit for unit in (1, 1e3, 1e6, 1e9))


def _are_hashes(values: Sequence[float]) -> bool:
    """Beyond the whole numbers that a float holds, and within 64 bits."""
    return 2**53 < max(map(abs, values), default=0) <= 2**64 and not any(x % 1 for x in values)


def _rising(values: np.ndarray) -> int:
    """How many columns rise in every row."""
    return int((values[1:] > values[:-1]).all(axis=0).sum())
