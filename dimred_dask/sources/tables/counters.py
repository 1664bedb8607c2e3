"""Columns of numbers that measure nothing: those that count the rows, or hold dates."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dimred_dask.engine.data.matrix import ALL
from dimred_dask.sources.parts import Request
from dimred_dask.sources.tables.table import Batches, each_table
from dimred_dask.sources.tables.values import as_numbers, pieces

_RUN_TO_BE_A_COUNTER = {True: 3, False: 10}  # by whether it starts at 0 or 1


def counters_and_dates(loaded: Sequence[Batches], names: set[str], request: Request) -> set[str]:
    """Columns that rise by one in every row of each file, or hold dates written as 20240131."""
    names = {name for name in names if all(batches.may_count(name) for batches in loaded)}
    counters, dates, starts = _scan(names, names, request.metadata_only, loaded[0])
    if (counters or dates) and loaded[1:]:
        scan = partial(_scan, counters, dates, request.metadata_only)
        for own_counters, own_dates, _ in each_table(scan, loaded[1:], "check row numbers"):
            counters, dates = counters & own_counters, dates & own_dates
    longest = max(int(batches.edges[-1]) for batches in loaded)
    return dates | {n for n in counters if longest >= _RUN_TO_BE_A_COUNTER[starts[n] in (0, 1)]}


def _scan(
    counters: set[str], dates: set[str], briefly: bool, batches: Batches
) -> tuple[set[str], set[str], dict[str, float]]:
    """Which of these columns are such in one file, and the values that its counters start at."""
    counters, dates = set(counters), set(dates)
    starts: dict[str, float] = {}
    for panel in batches.panels(sorted(counters | dates)):
        for at, batch in pieces(batches, ALL, panel):
            for name in (counters | dates).intersection(panel):
                values = as_numbers(batch.column(name))
                offsets = values - np.arange(at.start, at.stop)
                if not (offsets == starts.setdefault(name, np.floor(offsets[0]))).all():
                    counters.discard(name)
                if name in dates and not _are_dates(values):
                    dates.discard(name)
            if briefly or (counters | dates).isdisjoint(panel):
                break
    return counters, dates, {name: starts[name] for name in counters}


def _are_dates(values: np.ndarray) -> bool:
    if not 19000101 <= float(values[0]) <= 21001231:
        return False
    year, month, day = values // 10000, values // 100 % 100, values % 100
    possible = (
        (year >= 1900) & (year <= 2100) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    )
    return bool((possible & (values % 1 == 0)).all())
