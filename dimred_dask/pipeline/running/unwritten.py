"""Rows that a Zarr was resized for, and that its writer has not filled yet."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.runtime import notice
from dimred_dask.errors import RunError, UnwrittenRowsError
from dimred_dask.pipeline.planning.ledger import Ledger
from dimred_dask.pipeline.results.text import count
from dimred_dask.pipeline.running import axes, ties
from dimred_dask.sources.files import ZARR_MARKERS, Source
from dimred_dask.sources.parts import FileRows

_WAIVER = "If they do hold that value, set input.allow: [absent_chunks]."
_WRITING_SECONDS = 600


@contextmanager
def arriving() -> Iterator[None]:
    """Last rows without a chunk are worth a retry."""
    try:
        yield
    except UnwrittenRowsError as error:
        raise RunError(f"{error} If they are still arriving, run again later.") from None


def written_rows(ledger: Ledger, data: Dataset) -> tuple[Dataset, set[str]]:
    """`data` less each store's last rows that hold only the fill value; and those stores."""
    if ledger.inputs.options.allows("absent_chunks") or data.matrix.density is not None:
        return data, set()
    files, kept, waiting, start = [], [], set(), 0
    for file in data.provenance.files:
        source, stop = ledger.inputs.sources.get(file.name), file.stop
        known = int(np.diff(ledger.places(file.name)).sum())
        is_store = source is not None and source.entry is None
        if source and is_store and (known or not source.is_shard or _is_new(source)):
            fill = _fill_value(source, ledger.inputs.array_name(data))
            stop = _end_of_values(data, min(file.start + known, file.stop), file.stop, fill)
        if source and stop < file.stop:
            text = f"{file.name} ends in {count(file.stop - stop, 'row')} of only the fill value"
            if source.is_shard and not known:
                raise RunError(f"{text}, and is new. Run again when it is written. {_WAIVER}")
            notice(f"{file.name} ends in rows of only the fill value. They wait. {_WAIVER}")
            waiting.add(file.name)
        kept.append((file.start, file.start, stop - file.start))
        line = axes.times_of(file, ties.joined(kept[-1:]))
        files.append(FileRows(file.name, start, start := start + stop - file.start, line))
    if not waiting:
        return data, waiting
    if not start:
        raise RunError(f"{min(waiting)} holds only the fill value so far. {_WAIVER}")
    samples = axes.samples_of(data, rows := ties.joined(kept))
    provenance = replace(data.provenance, files=tuple(files), samples=samples)
    return replace(ties.rows_of(data, rows), provenance=provenance), waiting


def _is_new(source: Source) -> bool:
    """A shard that is seen for the first time is taken as finished, unless it was just written."""
    if source.location.remote:
        return False
    return time.time() - max(int(one.stamp) for one in source.members) / 1e9 < _WRITING_SECONDS


def _fill_value(source: Source, array: str) -> float:
    for name in ZARR_MARKERS:
        if content := (source.location / array.strip("/") / name).read():
            fill = json.loads(content).get("fill_value") or 0
            return float(fill) if isinstance(fill, int | float) else np.nan
    return 0


def _end_of_values(data: Dataset, start: int, stop: int, fill: float) -> int:
    rows = 1  # the last row nearly always settles it
    while stop > start:
        low = max(start, stop - rows)
        values = data.matrix.read(slice(low, stop))
        if len(found := np.flatnonzero(((values != fill) & (values == values)).any(axis=1))):
            return low + int(found[-1]) + 1
        stop, rows = low, data.ideal_rows
    return start
