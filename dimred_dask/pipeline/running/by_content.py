"""Find the rows of known files in the input, where rows have no ids that tell them apart.

Equal rows prove nothing, since readings repeat. A known run of rows must come again whole and in
order. Its first row shows where it may be, and all its rows are then compared.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset, Stage
from dimred_dask.engine.execute.reduce import reduce
from dimred_dask.engine.passes.block_cache import materialize
from dimred_dask.engine.runtime import using
from dimred_dask.numerics.blocks.tiles import spans
from dimred_dask.pipeline.planning.ledger import SourceRecord
from dimred_dask.pipeline.running import ties
from dimred_dask.pipeline.running.comparing import MARKED_SCORES, Tolerance, column_of, marks_of
from dimred_dask.pipeline.running.writing import Writer
from dimred_dask.pipeline.steps.projection import Projection

_MOST_HITS, _MOST_LONE_HITS = 32, 4
"""A first row that comes more often is common, and is looked for only where a run must start."""
TELLING_ROWS = 16
"""A run of fewer rows, or of equal rows, may come again by chance."""
_ROWS_AT_ONCE, _HEADS_AT_ONCE, _WIDEST_WINDOW = 1 << 16, 256, 512

Marks = Callable[[slice], np.ndarray]
"""For each of some rows, a number for its id and its first scores."""


@dataclass(frozen=True)
class Known:
    """Runs of rows to look for."""

    marks: Marks
    starts: np.ndarray
    lengths: np.ndarray
    ends: np.ndarray
    """The marks of each run's first and last row."""
    spares: np.ndarray
    """1 where a row follows that was read from half a line, and so may differ."""


@dataclass(frozen=True)
class Hits:
    """Where the first rows of known runs come in the input."""

    rows: np.ndarray
    runs: dict[int, list[int]]
    common: np.ndarray


def listed_marks(writer: Writer, rows: np.ndarray) -> list[list[float | None]]:
    """The marks of stored rows, as JSON."""
    ids = writer.arrays["ids"].take(rows) if "ids" in writer.arrays else None
    marks = marks_of(writer.arrays["scores"].take(rows), ids).tolist()
    return [[None if np.isnan(number) else number for number in row] for row in marks]


def stored_runs(writer: Writer, sources: list[SourceRecord]) -> Known:
    """Each source keeps its `ends`, so that later appends read none of its chunks."""
    starts, stops = np.array([one["rows"] for one in sources], np.int64).reshape(-1, 2).T
    spares = np.array([one.get("open_line") == one["rows"][1] - 1 for one in sources], np.int64)
    spares &= stops - starts > 1
    lengths, scores, ids = (
        stops - starts - spares,
        writer.arrays["scores"],
        writer.arrays.get("ids"),
    )
    lacking = [at for at, one in enumerate(sources) if "ends" not in one]
    found = listed_marks(writer, np.column_stack([starts, starts + lengths - 1])[lacking].ravel())
    for number, at in enumerate(lacking):
        sources[at]["ends"] = found[2 * number : 2 * number + 2]
    ends = np.array([one["ends"] for one in sources], np.float64)

    def marks(rows: slice) -> np.ndarray:
        return marks_of(scores[rows], None if ids is None else ids[rows])

    return Known(marks, starts, lengths, ends, spares)


class Finder:
    """Of the input's rows in `parts`, none of which spans two files."""

    def __init__(self, writer: Writer, data: Dataset, parts: np.ndarray) -> None:
        self.numbered = ties.end_to_end(parts, 0)
        self.suspects: set[int] = set()
        """Runs whose first row was met without the others, or is common and so tells nothing."""
        rows, scores, ids = ties.rows_of(data, parts), writer.arrays["scores"], "ids"
        dtype = writer.arrays[ids].dtype if ids in writer.arrays else None
        each, width = (
            partial(_marked, writer.scoring(), dtype),
            1 + min(MARKED_SCORES, scores.shape[1]),
        )
        with using(footprint=writer.footprint(rows, 0)):
            self.data = materialize(rows.mapped(Stage(each, width, np.dtype(np.float64))))
        first = self.data.matrix.read(self.data.spans[0])[:, 1:]
        self.tolerance = writer.tolerance() if writer.rows else Tolerance.of(first, scores.dtype)

    def stored(self, known: Known, own: list[np.ndarray]) -> np.ndarray:
        """Ties to stored rows. A part never repeats `own`, the spans that its file has already."""
        found, start, total = [], 0, self.data.shape[0]
        hits = self._starts(known)
        if len(common := hits.common[known.lengths[hits.common] >= TELLING_ROWS]):
            lasts = known.ends[common, 1]
            may_be_there = (self.hits(lasts)[0] == 1) | np.isnan(lasts[:, 1])
            may_be_there |= lasts.shape[1] == 2  # by one score alone, most rows are common
            self.suspects.update(common[may_be_there].tolist())
        for (_, first, size), mine in zip(self.numbered.tolist(), own, strict=True):
            is_free = np.asarray(
                ((known.starts < mine[:, :1]) | (known.starts >= mine[:, 1:])).all(0)
            )
            found += self._walk(known, hits, is_free, max(first, start), first + size, total)
            start = found[-1][0] + found[-1][2] if found else 0
        return self._in_input(ties.joined(found))

    def repeated(self, rest: np.ndarray) -> np.ndarray:
        """Ties within the input, from each of the runs `rest` to shorter or earlier ones in it."""
        starts = self.numbers_of(rest)[:, 1]
        lengths, read = rest[:, 2], self.data.matrix.read
        edges = np.column_stack([starts, starts + lengths - 1]).tolist()
        ends = np.array([[read(slice(row, row + 1))[0] for row in own] for own in edges])
        known = Known(read, starts, lengths, ends, np.zeros_like(starts))
        found, hits = [], self._starts(known)
        for start, size in zip(starts.tolist(), lengths.tolist(), strict=True):
            is_free = (lengths < size) | ((lengths == size) & (starts < start))
            found += self._walk(known, hits, is_free, start, start + size, start + size, False)
        twins = self._in_input(ties.joined(found))
        twins[:, 1] = _mapped(self.numbered[:, [1, 0]], twins[:, 1])
        return twins

    def numbers_of(self, rest: np.ndarray) -> np.ndarray:
        """Runs within the parts, tied to their rows in `data`."""
        return np.column_stack([rest[:, 0], _mapped(self.numbered, rest[:, 0]), rest[:, 2]])

    def _in_input(self, found: np.ndarray) -> np.ndarray:
        parts = self.numbered.tolist()
        return ties.joined(
            ties.within(found, at, at + n) + np.r_[here - at, 0, 0] for here, at, n in parts
        )

    def hits(self, heads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How often each of `heads` comes, and pairs of a row and a head that is not common."""
        each = partial(_hits_in, self.tolerance, heads)
        with using(checkpoints=None):
            return reduce(self.data, each, _joined_hits, title="look for known rows")

    def _starts(self, known: Known) -> Hits:
        """A short run counts as common if its first row also comes where no known run starts."""
        counts, pairs = self.hits(known.ends[:, 0])
        is_common = counts > np.where(known.lengths > 1, _MOST_HITS, _MOST_LONE_HITS)
        sizes, runs = np.minimum(known.lengths, TELLING_ROWS), defaultdict(list)
        for row, run in pairs.tolist():
            runs[row].append(run)
        for row, own in runs.items():
            short = [run for run in own if sizes[run] < TELLING_ROWS]
            fitting = (run for run in own if row + sizes[run] <= self.data.shape[0])
            if short and not any(self._agrees(known, r, row, sizes[r], False) for r in fitting):
                is_common[short] = True
                self.suspects.update(run for run in short if counts[run] == 1)
        rare = {row: [run for run in own if not is_common[run]] for row, own in runs.items()}
        return Hits(np.array(sorted(rare), np.int64), rare, np.flatnonzero(is_common))

    def _walk(
        self,
        known: Known,
        hits: Hits,
        is_free: np.ndarray,
        start: int,
        stop: int,
        limit: int,
        may_be_part: bool = True,
    ) -> list[tuple[int, int, int]]:
        """The runs that start from `start` to `stop`, and end by `limit`."""
        found: list[tuple[int, int, int]] = []
        at, is_anchor = start, True
        while at < stop:
            rare = [run for run in hits.runs.get(at, ()) if is_free[run]]
            runs = hits.common[is_free[hits.common]] if is_anchor else hits.common[:0]
            tries = []
            for size, run in [
                *zip(known.lengths[rare].tolist(), rare, strict=True),
                *self._common(known, runs, at, limit),
            ]:
                is_whole_file = (at, at + size + known.spares[run]) == (start, stop)
                is_rare = run in rare and size < TELLING_ROWS
                tries.append((size, run, not is_whole_file and not is_rare))
            tries.sort(key=lambda one: -one[0])
            if is_anchor and may_be_part:  # an earlier copy of a file that has grown since
                tries += [(stop - at, run, True) for run in rare if known.lengths[run] > stop - at]
            for size, run, is_doubtful in tries:
                if at + size <= limit and self._agrees(known, run, at, size, is_doubtful):
                    size += int(known.spares[run]) * (size == known.lengths[run] < limit - at)
                    found.append((at, int(known.starts[run]), size))
                    at, is_anchor = at + size, True
                    break
            else:
                self.suspects.update(rare)
                later = hits.rows[hits.rows.searchsorted(at, "right") :]
                at, is_anchor = int(later[0]) if len(later) else stop, False
        return found

    def _common(
        self, known: Known, runs: np.ndarray, at: int, limit: int
    ) -> Iterator[tuple[int, int]]:
        """Those of `runs` whose first and last rows fit the rows from `at`, with their lengths."""

        def fitting(runs: np.ndarray, row: int, end: int) -> np.ndarray:
            marks = self.data.matrix.read(slice(row, row + 1))
            return runs[self.tolerance.marks_alike(marks, known.ends[runs, end])]

        runs = runs[known.lengths[runs] <= limit - at]
        runs = fitting(runs, at, 0) if len(runs) else runs
        for size in set(known.lengths[runs].tolist()):
            for run in fitting(runs[known.lengths[runs] == size], at + size - 1, 1).tolist():
                yield size, run

    def _agrees(self, known: Known, run: int, at: int, size: int, is_doubtful: bool) -> bool:
        varies, start = False, int(known.starts[run])
        for span in spans(size, _ROWS_AT_ONCE):
            new = self.data.matrix.read(slice(at + span.start, at + span.stop))
            old = known.marks(slice(start + span.start, start + span.stop))
            if not self.tolerance.marks_alike(new, old).all():
                return False
            varies = varies or not self.tolerance.marks_alike(new, known.ends[run, 0]).all()
        return not is_doubtful or (varies and size >= TELLING_ROWS)


def _mapped(runs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Rows in the first column's numbering, in the second's."""
    own = runs[runs[:, 0].searchsorted(rows, "right") - 1]
    return np.asarray(rows + own[:, 1] - own[:, 0])


def _marked(projection: Projection, dtype: np.dtype | None, block: Block) -> Block:
    scores = projection(block, slice(0, block.span.stop - block.span.start))[0]["scores"]
    ids = None if dtype is None else column_of(block, "ids", dtype)
    return replace(block, values=marks_of(scores, ids), kept=None)


def _hits_in(
    tolerance: Tolerance, heads: np.ndarray, block: Block
) -> tuple[np.ndarray, np.ndarray]:
    marks, slack = block.values, tolerance.slack(heads[:, 1:])[:, 0]
    order = np.argsort(marks[:, 1])
    low = marks[order, 1].searchsorted(heads[:, 1] - slack)
    widths = marks[order, 1].searchsorted(heads[:, 1] + slack, "right") - low
    counts, pairs = np.where(widths > _WIDEST_WINDOW, _MOST_HITS + 1, 0), []
    widths[counts > 0] = 0
    for span in spans(len(heads), _HEADS_AT_ONCE):
        runs, places = ties.expanded(low[span], low[span] + widths[span])
        runs, rows = span.start + runs, order[places]
        is_hit = tolerance.marks_alike(marks[rows], heads[runs])
        counts += np.bincount(runs[is_hit], minlength=len(heads))
        pairs.append(np.column_stack([block.span.start + rows, runs])[is_hit])
    return _joined_hits((counts, np.concatenate(pairs)), (np.zeros_like(counts), pairs[0][:0]))


def _joined_hits(
    left: tuple[np.ndarray, np.ndarray], right: tuple[np.ndarray, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    counts, pairs = left[0] + right[0], np.concatenate([left[1], right[1]])
    return counts, pairs[counts[pairs[:, 1]] <= _MOST_HITS]
