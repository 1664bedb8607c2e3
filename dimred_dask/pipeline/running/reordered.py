"""Known runs that come again in another order, or with a few rows changed, and without ids."""

from typing import Any

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset
from dimred_dask.numerics.blocks.tiles import spans
from dimred_dask.pipeline.planning.ledger import SourceRecord, covers
from dimred_dask.pipeline.running import ties
from dimred_dask.pipeline.running.by_content import TELLING_ROWS, Finder, Known, listed_marks
from dimred_dask.pipeline.running.comparing import column_of
from dimred_dask.pipeline.running.writing import Writer
from dimred_dask.store.arrays import StoredArray
from dimred_dask.store.id_keys import id_keys

_SAMPLED, _SHARE = 32, 0.9
_NEIGHBOURS, _ROWS_AT_ONCE = 64, 1 << 16


def reordered_spans(
    finder: Finder, known: Known, sources: list[SourceRecord], in_order: np.ndarray
) -> np.ndarray:
    """The stored [start, stop) whose rows may lie anywhere in the input, less those `in_order`.

    The sign is that nearly all of a sample of a known file come just once. Of readings that merely
    repeat, at most 37% do.
    """
    ends = np.column_stack([known.starts, known.starts + known.lengths])
    suspects = ends[[run for run in sorted(finder.suspects) if not covers(in_order, *ends[run])]]
    telling = suspects[np.diff(suspects)[:, 0] >= TELLING_ROWS].tolist()
    samples = [_sample_of(known, start, stop) for start, stop in telling]
    among = [suspects[:0]] * len(samples)
    for mixed in (one["mixed"] for one in sources if "mixed" in one):
        if not covers(in_order, *mixed["among"]):
            sample = np.array(mixed["sample"], np.float64)
            samples.append(sample[~_is_blank(sample)])
            among.append(np.array([mixed["among"]]))
    if not sum(map(len, samples)):
        return suspects[:0]
    counts = finder.hits(np.concatenate(samples))[0]
    each = np.split(counts == 1, np.cumsum(list(map(len, samples)))[:-1])
    found = [
        own
        for own, is_once in zip(among, each, strict=True)
        if is_once.sum() >= max(_SHARE * len(is_once), TELLING_ROWS // 2)
    ]
    return np.unique(np.concatenate([suspects, *found]), axis=0) if found else suspects[:0]


def mixed_file(writer: Writer, own: np.ndarray) -> dict[str, Any]:
    """What a file is known by, if its ties are too many to record."""
    rows, scores = own[:: max(1, len(own) // _SAMPLED), 1], writer.arrays["scores"]
    if scores.shape[1] == 1:
        rows = own[_extremes(scores.take(own[:, 1])[:, 0]), 1]
    among = [int(own[:, 1].min()), int((own[:, 1] + own[:, 2]).max())]
    return {"sample": listed_marks(writer, rows), "among": among}


def matched_rows(
    finder: Finder,
    known: Known,
    among: np.ndarray,
    rest: np.ndarray,
    labels: tuple[Dataset, StoredArray] | None,
) -> np.ndarray:
    """Ties from rows in `rest`, which is at most a batch, to the stored rows in these spans.

    Rows that were left out have no scores, so only the `labels`, new and stored, tell them apart.
    """
    [(here, own)] = ties.batches(finder.numbers_of(rest))
    parts = ((span, own[(span.start <= own) & (own < span.stop)]) for span in finder.data.spans)
    marks = np.concatenate(
        [finder.data.matrix.read(s)[rows - s.start] for s, rows in parts if len(rows)]
    )
    if labels and (is_blank := _is_blank(marks)).any():
        new = ties.rows_at(labels[0], here[is_blank])
        names = (column_of(Block(new, span, None), "labels", labels[1].dtype) for span in new.spans)
        marks[is_blank, 1:] = id_keys(np.concatenate(list(names)))[:, None]
    order, there = np.argsort(marks[:, 1]), np.full(len(here), -1)
    firsts, sought = marks[order, 1], np.zeros(len(here) + 1, np.intp)
    done, stops = np.r_[0, np.maximum.accumulate(among[:, 1])[:-1]], among[:, 1]
    for start, stop in zip(np.maximum(among[:, 0], done).tolist(), stops.tolist(), strict=True):
        for span in spans(max(0, stop - start), _ROWS_AT_ONCE):
            rows = start + np.arange(span.start, span.stop)
            old = known.marks(slice(rows[0], rows[-1] + 1))
            if labels and (is_blank := _is_blank(old)).any():
                old[is_blank, 1:] = id_keys(labels[1].take(rows[is_blank]))[:, None]
            left, near = np.arange(len(rows)), _spread(firsts.searchsorted(old[:, 1]), sought)
            for step in range(_NEIGHBOURS):  # outwards from the nearest first score
                offset = ~(step // 2) if step % 2 else step // 2
                tried = order.take(near[left] + offset, mode="clip")
                fits = (there[tried] < 0) & finder.tolerance.marks_alike(marks[tried], old[left])
                there[tried[fits]] = rows[left[fits]]
                if not len(left := left[there[tried] != rows[left]]):
                    break
    return ties.from_pairs(here[there >= 0], there[there >= 0])


def _spread(places: np.ndarray, sought: np.ndarray) -> np.ndarray:
    """Equal rows each start from a place of their own. `sought` counts those of earlier calls."""
    order, ranks = np.argsort(places, kind="stable"), np.empty_like(places)
    ranks[order] = np.arange(len(places)) - places[order].searchsorted(places[order])
    ranks += sought[places]
    np.add.at(sought, places, 1)
    return np.asarray(places + ranks)


def _sample_of(known: Known, start: int, stop: int) -> np.ndarray:
    """The marks of some stored rows. With one score, only the lowest and highest stand out."""
    kept = known.ends[:0, 0]
    for span in spans(stop - start, _ROWS_AT_ONCE):
        marks = known.marks(slice(start + span.start, start + span.stop))
        kept = np.concatenate([kept, marks[~_is_blank(marks)]])
        if kept.shape[1] > 2:
            return kept[:: max(1, len(kept) // _SAMPLED)].copy()
        kept = kept[_extremes(kept[:, 1])]
    return kept


def _extremes(scores: np.ndarray) -> np.ndarray:
    places, half = np.flatnonzero(~np.isnan(scores)), _SAMPLED // 2
    if len(places) <= _SAMPLED:
        return places
    return places[np.roll(np.argpartition(scores[places], [half, -half]), half)[:_SAMPLED]]


def _is_blank(marks: np.ndarray) -> np.ndarray:
    return np.asarray(np.isnan(marks[:, 1]))
