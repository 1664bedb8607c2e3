"""Give each input row its place in a result: the one that it has already, or one at the end."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.runtime import notice
from dimred_dask.errors import InputError
from dimred_dask.pipeline.planning.ledger import Ledger, SourceRecord, covers, length
from dimred_dask.pipeline.running import ties
from dimred_dask.pipeline.running.by_content import Finder, Known, stored_runs
from dimred_dask.pipeline.running.comparing import CHANGED, IDS, OUTDATED, SCORES, SLIGHTLY
from dimred_dask.pipeline.running.id_index import IdIndex
from dimred_dask.pipeline.running.reordered import matched_rows, reordered_spans
from dimred_dask.pipeline.running.writing import Writer
from dimred_dask.sources.parts import FileRows
from dimred_dask.store.result import ID_INDEX
from dimred_dask.store.secrets import redact

MOST_RUNS = 100
"""Of a file's rows that are recorded. With more, the file is known by its ids or by a sample."""


class Placing:
    """`data` is what the writer projects, and `files` say where its rows came from."""

    def __init__(
        self, ledger: Ledger, writer: Writer, data: Dataset, files: tuple[FileRows, ...]
    ) -> None:
        self.ledger, self.writer, self.data, self.files = ledger, writer, data, files
        self.options, self.start = ledger.inputs.options, writer.rows
        self.edges = np.array([file.start for file in files])
        self.known, self.added = ties.joined([]), ties.joined([])
        """The rows that the result has already, and those that are added to it."""
        self.scattered: set[int] = set()
        """Files, by number, whose rows lie in too many runs to record."""
        self.replaced: set[int] = set()
        """Those with another id and other values in the place of some row."""
        self.unsought: set[int] = set()
        self.index: IdIndex | None = None
        self.unique_ids: bool | None = None

    def run(self, index: IdIndex | None, force: bool, new_times: set[str]) -> None:
        """Files in `new_times` hold no stored row, whatever their values are."""
        edited, rewritten = self._check_known_files(force)
        by_id = self.options.ids is not None and not self.options.allows("repeated_samples")
        if by_id and self.ledger.record.get("unique_ids") is not False:
            self.index = index or IdIndex.built(self.writer)
        self.unique_ids = self.index is not None if by_id else None
        if self.index:  # a file is an edit of itself only if each row keeps its id or its values
            kept = [at for at in edited.keys() | rewritten.keys() if at not in self.replaced]
            self._settle(ties.joined((edited | rewritten)[at] for at in kept))
            if self.writer.has_other_ids and self.writer.corrected:
                self.index = IdIndex.built(self.writer)
        if self.index:
            before = self.writer.superseded
            self._by_id(self.index)
            if self.writer.superseded is not before:
                self.writer.superseded.store(self.writer.draft)
            return
        self.writer.draft.drop(ID_INDEX)
        if by_id:
            self.unique_ids = False
            notice("The result has ids that repeat with other values, so ids may go on repeating.")
        self._settle(ties.joined(edited.values()))
        self.unsought = {at for at, file in enumerate(self.files) if file.name in new_times}
        self._by_content(rewritten)

    @property
    def record(self) -> dict[str, Any]:
        """What the result's record must say of its ids."""
        return {
            "unique_ids": self.unique_ids,
            "largest_id": self.index and self.index.largest,
            "superseded": len(self.writer.superseded.rows),
        }

    def _check_known_files(self, force: bool) -> tuple[dict[int, Any], dict[int, Any]]:
        """Compare each known file with its stored rows, by position.

        Gives the ties of the files in which under half of the rows differ, and of the others.
        """
        places, edit_rows, unread = {}, {}, []
        for at, file in enumerate(self.files):
            starts, stops = self.ledger.places(file.name).T
            sizes = stops - starts
            own = np.column_stack([file.start + np.cumsum(sizes) - sizes, starts, sizes])
            places[at] = ties.within(own, file.start, file.stop)
            edit_rows[at] = sizes.sum() / 2 if sizes.sum() <= file.stop - file.start else 0
            first = file.start + int(sizes.sum() * (0 if force else self._untouched_share(file)))
            unread.append(ties.within(places[at], file.start, first))
        everything, skipped = ties.joined(places.values()), ties.joined(unread)
        gaps = ties.untied(skipped, 0, self.data.shape[0]).tolist()
        read = ties.joined(ties.within(everything, low, low + size) for low, _, size in gaps)
        differing, doubtful = np.zeros(len(self.files), np.int64), []
        for part, with_scores in ((skipped, False), (read, True)):
            for here, there in ties.batches(part):
                flags = self.writer.differences(self.data, here, there, with_scores)
                is_lost = self.writer.is_lost(there)
                is_other = (flags & (IDS | SCORES) == IDS | SCORES) & ~is_lost
                is_doubtful = is_lost | (np.isin(there, self.writer.cut_rows) & ~is_other)
                is_doubtful |= (flags == SLIGHTLY) & self.writer.may_update
                doubtful.append(ties.from_pairs(here[is_doubtful], there[is_doubtful]))
                changed = here[(flags & CHANGED > 0) & ~is_doubtful]
                differing += np.bincount(self._file_of(changed), minlength=len(self.files))
                self.replaced.update(np.unique(self._file_of(here[is_other])).tolist())
        same = [at for at in places if not differing[at]]
        self.known, mended = ties.joined(places[at] for at in same), ties.joined(doubtful)
        mine = (ties.within(mended, self.files[at].start, self.files[at].stop) for at in same)
        for here, there in ties.batches(ties.joined(mine)):
            self.writer.settle(self.data, here, there)
        changed = {at: places[at] for at in np.flatnonzero(differing).tolist()}
        edited = {at: own for at, own in changed.items() if differing[at] < edit_rows[at]}
        return edited, {at: own for at, own in changed.items() if at not in edited}

    def _untouched_share(self, file: FileRows) -> float:
        entry, known = self.ledger.files[redact(file.name)], self.ledger.of(file.name)
        if not known or self.ledger.is_unchanged(entry):
            return 1
        return self.ledger.inputs.untouched_share(entry, known[-1])

    def _file_of(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.edges.searchsorted(rows, "right") - 1)

    def _settle(self, found: np.ndarray) -> None:
        for here, there in ties.batches(found):
            self.writer.settle(self.data, here, there)
        self.known = ties.joined([self.known, found])

    def _rest(self, known: np.ndarray, without: Collection[int] = ()) -> np.ndarray:
        files = (file for at, file in enumerate(self.files) if at not in without)
        return ties.joined(ties.untied(known, file.start, file.stop) for file in files)

    def _by_id(self, index: IdIndex) -> None:
        writer, known, added = self.writer, [self.known], []
        for here, _ in ties.batches(self._rest(self.known)):
            start = writer.rows
            keys, there, copies = index.look_up(ties.rows_at(self.data, here))
            is_new = there == np.arange(start, start + len(here))
            if not is_new.all():
                tonight = there >= start
                there[tonight] = (start - 1 + np.cumsum(is_new))[there[tonight] - start]
            if is_new.any():
                writer.add(ties.rows_at(self.data, here[is_new]))
                index.extend(keys[is_new])
                added.append(ties.from_pairs(here[is_new], there[is_new]))
            here, there = here[~is_new], there[~is_new]
            known.append(self._recordable(ties.from_pairs(here, there)))
            flags = writer.differences(self.data, here, there)
            is_old = self._is_in_a_copy(here, flags)
            counts = writer.without_outdated(flags, is_old) & ~(is_old & (flags == 0))
            writer.correct(self.data, here, there, flags, counts, copies)
        self.known, self.added = ties.joined(known), ties.joined(added)

    def _is_in_a_copy(self, here: np.ndarray, flags: np.ndarray) -> np.ndarray:
        """A file is a copy of older ones if it has rows as they are stored, and no new change.

        The rows that a known file has gained are never a copy.
        """
        owners, is_outdated = self._file_of(here), flags & OUTDATED > 0
        is_news = (flags & CHANGED > 0) & ~is_outdated
        grown = self._file_of(self.known[:, 0])
        copies = np.setdiff1d(owners[flags & CHANGED == 0], np.r_[owners[is_news], grown])
        return np.isin(owners, copies)

    def _recordable(self, found: np.ndarray) -> np.ndarray:
        owners = self._file_of(found[:, 0])
        self.scattered.update(np.flatnonzero(np.bincount(owners) > MOST_RUNS).tolist())
        is_last = np.diff(owners, append=-1) != 0  # it may run on into the next file
        return found[~np.isin(owners, [*self.scattered]) | is_last]

    def _by_content(self, rewritten: dict[int, Any]) -> None:
        parts = self._rest(self.known, self.unsought)
        # Rows without ids are all that is left to tell a copy from another sample.
        takes_copies = self.options.allows("repeated_samples") and "ids" not in self.writer.arrays
        sources, finder, found = self._sought(rewritten, takes_copies), None, ties.joined([])
        if len(parts) and (sources or (len(parts) > 1 and not takes_copies)):
            finder = Finder(self.writer, self.data, parts)
        if finder and sources:
            files = (self.files[at] for at in self._file_of(parts[:, 0]))
            own = [
                ties.stored_spans(ties.within(self.known, file.start, file.stop)) for file in files
            ]
            found = finder.stored(known := stored_runs(self.writer, sources), own)
            reordered = self._reordered(finder, known, found)
            # What is left of those files is scraps, which may equal each other by chance.
            self.unsought.update(self._file_of(reordered[:, 0]).tolist())
            found = ties.joined([found, reordered])
        self._settle(self._unless_changed(found, rewritten))
        sought, twins = self._rest(self.known, self.unsought | self.scattered), ties.joined([])
        if finder and len(sought) > 1 and not takes_copies:
            twins = finder.repeated(sought)
        self.added = ties.end_to_end(self._rest(ties.joined([self.known, twins])), self.start)
        if len(self.added):
            self.writer.add(ties.rows_of(self.data, self.added))
        self._settle(ties.joined(p for twin in twins.tolist() for p in self._stored(twins, *twin)))

    def _reordered(self, finder: Finder, known: Known, found: np.ndarray) -> np.ndarray:
        rest = self._rest(ties.joined([self.known, found]), self.unsought)
        sources, in_order = self.ledger.sources, ties.stored_spans(found)
        if not len(rest) or not len(among := reordered_spans(finder, known, sources, in_order)):
            return found[:0]
        if rest[:, 2].sum() <= ties.BATCH_ROWS:
            arrays = self.writer.arrays
            labels = (self.data, arrays["labels"]) if "labels" in arrays else None
            self._recordable(found := matched_rows(finder, known, among, rest, labels))
            return found
        if self.options.allows("repeated_samples"):
            return found[:0]
        raise InputError(
            f"The rows of {self.writer.draft.space.output} from {among[0, 0]:,} on come again in "
            f"another order, among {rest[:, 2].sum():,} rows of new files. Without input.ids, up "
            f"to {ties.BATCH_ROWS:,} can be matched. Leave those files out, or write them again "
            "in the old order."
        )

    def _sought(self, rewritten: dict[int, Any], only_moved: bool) -> list[SourceRecord]:
        """The entries whose rows may come again. One of each span is enough."""
        for source in self.ledger.sources:
            start, stop = source["rows"]
            if any(start < high and low < stop for low, high in self.writer.corrected):
                source.pop("ends", None)
        names = self.ledger.files.keys() - {redact(self.files[at].name) for at in rewritten}
        staying = {tuple(one["rows"]) for name in names for one in self.ledger.of(name)}
        spans = {tuple(one["rows"]): one for one in self.ledger.sources if length(one)}
        return [one for span, one in spans.items() if not (only_moved and span in staying)]

    def _unless_changed(self, found: np.ndarray, rewritten: dict[int, Any]) -> np.ndarray:
        """A known name may hold other rows if its old ones have moved. Else it has changed."""
        names = self.ledger.files.keys() - {redact(self.files[at].name) for at in rewritten}
        others = [one["rows"] for name in names for one in self.ledger.of(name)]
        elsewhere = np.r_[ties.stored_spans(found), np.array(others, np.int64).reshape(-1, 2)]
        kept = []
        for at, file in enumerate(self.files):
            ends = file.start, file.stop
            kept.append(own := ties.within(found, *ends))
            if own[:, 2].sum() + ties.within(self.known, *ends)[:, 2].sum() == ends[1] - ends[0]:
                continue
            old = self.ledger.places(file.name).tolist()
            if at in rewritten and not all(covers(elsewhere, *span) for span in old):
                rows = sum(stop - start for start, stop in old)
                if rows > file.stop - file.start:
                    raise InputError(
                        f"{file.name} has changed and has fewer rows than before, so its rows "
                        "cannot be told apart. Restore or remove the file. To add its rows as new "
                        "ones, give it a new name."
                    )
                kept[-1] = np.r_[rewritten[at], own[own[:, 0] >= file.start + rows]]
            if not self.ledger.of(file.name) and not self.options.allows("repeated_samples"):
                self._refuse_overlap(file, ties.stored_spans(own))
        return ties.joined(kept)

    def _refuse_overlap(self, file: FileRows, found: np.ndarray) -> None:
        for source in self.ledger.overlapping(file.name):
            if not covers(found, *source["rows"]):
                raise InputError(
                    f"input.range is {self.ledger.inputs.range}, and the result holds the rows of "
                    f"{file.name} in {source.get('range') or 'every range'}. Without input.ids, "
                    "those that are in both cannot be told. Give a range that lies apart from "
                    "that one, or that takes in all of it."
                )

    def _stored(self, twins: np.ndarray, here: int, other: int, size: int) -> Iterator[Any]:
        """Ties to the stored rows of the input's rows from `other`, which may be twins too."""
        for at, there, rows in ties.within(self.added, other, other + size).tolist():
            yield here + at - other, there, rows
        for at, further, rows in ties.within(twins, other, other + size).tolist():
            yield from self._stored(twins, here + at - other, further, rows)
