"""Known runs that come again in another order, or with a few rows changed, and without ids."""

from typing import Any

import numpy as np

from dimred_dask.numerics.blocks.tiles import spans
from dimred_dask.pipeline.planning.ledger import SourceRecord
from dimred_dask.pipeline.running import ties
from dimred_dask.pipeline.running.by_content import TELLING_ROWS, Finder, Known, listed_marks
from dimred_dask.pipeline.running.writing import Writer

_SAMPLED, _SHARE = 32, 0.9
_NEIGHBOURS, _ROWS_AT_ONCE = 64, 1 << 16


def reordered_spans(finder: Finder, known: Known, sources: list[SourceRecord]) -> np.ndarray:
    """The stored [start, stop) whose rows may lie anywhere in the input.

    The sign is that nearly all of a sample of a known file come just once. Of readings that merely
    repeat, at most 37% do.
    """
    runs = sorted(finder.suspects)
    suspects = np.column_stack([known.starts, known.starts + known.lengths])[runs]
    samples = []
    for start, stop in suspects[np.diff(suspects)[:, 0] >= TELLING_ROWS].tolist():
        first = known.marks(slice(start, min(stop, start + _ROWS_AT_ONCE)))
        samples.append(first[:: max(1, len(first) // _SAMPLED)].copy())
    among = [suspects[:0]] * len(samples)
    for mixed in (one["mixed"] for one in sources if "mixed" in one):
        samples.append(np.array(mixed["sample"], np.float64))
        among.append(np.array([mixed["among"]]))
    if not samples:
        return suspects[:0]
    counts = finder.hits(np.concatenate(samples))[0]
    each = np.split(counts == 1, np.cumsum(list(map(len, samples)))[:-1])
    found = [own for own, is_once in zip(among, each, strict=True) if is_once.mean() >= _SHARE]
    return np.unique(np.concatenate([suspects, *found]), axis=0) if found else suspects[:0]


def mixed_file(writer: Writer, own: np.ndarray) -> dict[str, Any]:
    """What a file is known by, if its ties are too many to record."""
    rows = own[:: max(1, len(own) // _SAMPLED), 1]
    among = [int(own[:, 1].min()), int((own[:, 1] + own[:, 2]).max())]
    return {"sample": listed_marks(writer, rows), "among": among}


def matched_rows(finder: Finder, known: Known, among: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """Ties from rows in `rest`, which is at most a batch, to the stored rows in these spans."""
    [(here, own)] = ties.batches(finder.numbers_of(rest))
    parts = ((span, own[(span.start <= own) & (own < span.stop)]) for span in finder.data.spans)
    marks = np.concatenate(
        [finder.data.matrix.read(s)[rows - s.start] for s, rows in parts if len(rows)]
    )
    order, there = np.argsort(marks[:, 1]), np.full(len(here), -1)
    firsts = marks[order, 1]
    done, stops = np.r_[0, np.maximum.accumulate(among[:, 1])[:-1]], among[:, 1]
    for start, stop in zip(np.maximum(among[:, 0], done).tolist(), stops.tolist(), strict=True):
        for span in spans(max(0, stop - start), _ROWS_AT_ONCE):
            rows = start + np.arange(span.start, span.stop)
            old = known.marks(slice(rows[0], rows[-1] + 1))
            left, near = np.arange(len(rows)), firsts.searchsorted(old[:, 1])
            for step in range(_NEIGHBOURS):  # outwards from the nearest first score
                offset = ~(step // 2) if step % 2 else step // 2
                tried = order.take(near[left] + offset, mode="clip")
                fits = (there[tried] < 0) & finder.tolerance.marks_alike(marks[tried], old[left])
                there[tried[fits]] = rows[left[fits]]
                if not len(left := left[there[tried] != rows[left]]):
                    break
    return ties.from_pairs(here[there >= 0], there[there >= 0])
