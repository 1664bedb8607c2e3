"""Enter the files of an append in the ledger, once their rows have their places."""

import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.pipeline.running import ties
from dimred_dask.pipeline.running.placing import MOST_RUNS, Placing
from dimred_dask.pipeline.running.reordered import mixed_file
from dimred_dask.store.secrets import redact


def record_files(placing: Placing, data: Dataset, waiting: set[str]) -> None:
    """The files in `waiting` have further rows that are not written yet."""
    inputs, placed = placing.ledger.inputs, ties.joined([placing.known, placing.added])
    end = placing.start
    for at, file in enumerate(placing.files):
        entry = placing.ledger.files[redact(file.name)]
        own = ties.merged(ties.within(placed, file.start, file.stop))
        spans, added = (
            ties.stored_spans(own),
            ties.stored_spans(ties.within(placing.added, file.start, file.stop)),
        )
        start, end = end, int(added[-1, 1]) if len(added) else end
        old = placing.ledger.places(file.name)
        if len(own) and np.diff(old).sum() > own[:, 2].sum() and _starts_with(old, spans):
            placing.ledger.restamp(entry)
            continue
        shared = inputs.record(entry, start, end, data)
        if at in placing.scattered or (placing.index and len(own) > MOST_RUNS):
            mixed = {} if placing.index else {"mixed": mixed_file(placing.writer, own)}
            entries = [shared | {"scattered": True} | mixed]
        else:
            firsts = (own[:, 0] - file.start).tolist()
            entries = [
                shared | {"rows": span} | ({"first": first} if first else {})
                for span, first in zip(spans.tolist(), firsts, strict=True)
            ] or [shared]
        if len(own) and (is_open := inputs.is_mid_line(entry, entry.size)) is not None:
            entries[-1]["open_line"] = int(spans[-1, 1]) - 1 if is_open else None
        if file.name in waiting:
            entries[-1]["waiting"] = True
        placing.ledger.enter(entries)
    placing.ledger.forget_moved()


def _starts_with(old: np.ndarray, spans: np.ndarray) -> bool:
    same = old[: len(spans)]
    return len(same) == len(spans) and (same.ravel()[:-1] == spans.ravel()[:-1]).all()
