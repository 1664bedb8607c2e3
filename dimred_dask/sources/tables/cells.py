"""The cells of a text table as numbers, ids and labels. A cell that does not fit is named."""

import json
import re
from collections.abc import Collection, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dimred_dask.errors import InputError
from dimred_dask.sources.options import CsvOptions
from dimred_dask.sources.tables.numerals import looks_numeric, missing_marks, number, numbers_in
from dimred_dask.sources.tables.spelling import Forms, forms_of
from dimred_dask.sources.tables.table import Wanted
from dimred_dask.sources.tables.values import as_numbers, is_null

FROM_ZERO = "(the first row of values is 0)"
DISTINCT_CELLS = 64
"""So many tell whether a column is of numbers."""
_TOTAL = re.compile("total|sum|gesamt", re.IGNORECASE)


class Converter:
    """It takes a file's batches in order. Ids and labels stay text; `forms` says what they are."""

    def __init__(
        self,
        name: str,
        places: dict[str, int],
        wanted: Wanted,
        given: CsvOptions,
        undecided: set[str],
    ) -> None:
        """The start of the file does not show whether the `undecided` columns are of numbers."""
        self.name, self.places, self.wanted, self.decimal = name, places, wanted, given.decimal
        self.missing = missing_marks(given)
        self.missing_numbers = numbers_in(self.missing)
        self.forms: dict[str, Forms] = dict.fromkeys(wanted.others, frozenset())
        self.seen: dict[str, set[str]] = {name: set() for name in undecided & wanted.unasked}
        self.faults: dict[str, InputError] = {}
        """The first cell that is no number, in each undecided column."""
        self.with_numbers: set[str] = set()
        self.lacks_empty_rows = False
        self.rows, self.total = 0, 0.0
        self.last: tuple[str, float] = "", 0.0

    def converted(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        yield from map(self._convert, filter(len, self._without_padding(batches)))
        self._refuse_totals()
        for name, fault in self.faults.items():
            if name in self.with_numbers or are_numbers(self.seen[name]):
                raise fault

    def _without_padding(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Rows of nothing but delimiters, as spreadsheets save them, and pandas a row of NaN."""
        waiting: list[pa.RecordBatch] = []
        for batch in batches:
            if batch.num_columns == 1 and batch[0].null_count:
                batch = batch.drop_null()  # blank lines
            blank = _blank_rows(batch)
            if blank is None and not waiting:
                yield batch
                continue
            filled = np.arange(len(batch)) if blank is None else np.flatnonzero(~blank)
            end = int(filled[-1]) + 1 if len(filled) else 0
            if end and self.wanted.empty_rows:
                yield from (*waiting, batch[:end])
            elif end:
                self.lacks_empty_rows |= bool(waiting) or len(filled) < end
                yield batch.take(_from_numpy(filled))
            waiting = [*(() if end else waiting), *filter(len, [batch[end:]])]

    def _convert(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        cells = dict(zip(self.places, batch.columns, strict=True))
        for name, seen in self.seen.items():
            if len(seen) < DISTINCT_CELLS:
                self._watch(cells[name], name)
        columns = [self._feature(cells[name], name) for name in self.wanted.numbers]
        columns += [self._other(cells[name], name) for name in self.wanted.others]
        self.rows += batch.num_rows
        if self.wanted.numbers:
            values = np.nan_to_num(
                as_numbers(columns[len(self.wanted.numbers) - 1]), posinf=0, neginf=0
            )
            self.total += values.sum()
            self.last = str(batch[0][-1].as_py()), values[-1]
        return pa.RecordBatch.from_arrays(columns, self.wanted.names)

    def _refuse_totals(self) -> None:
        """A spreadsheet's row of sums would be the outlier that decides the first component."""
        label, value = self.last
        if self.rows > 2 and _TOTAL.search(label) and np.isclose(2 * value, self.total, rtol=1e-3):
            raise InputError(
                f"{self.name}: the last row, {label!r}, is the sum of the others. Remove it."
            )

    def _watch(self, cells: pa.Array, name: str) -> None:
        distinct = cells.unique().drop_null()[:DISTINCT_CELLS].to_pylist()
        fresh = {str(cell).strip() for cell in distinct} - {*self.missing}
        self.seen[name] |= fresh
        if name not in self.faults and any(number(cell) is None for cell in fresh):
            self._feature(cells, name)

    def _feature(self, cells: pa.Array, name: str) -> pa.Array:
        try:
            values = self._numbers(cells, name)
        except InputError as fault:
            if name not in self.seen:
                raise
            self.faults.setdefault(name, fault)
            return pa.nulls(len(cells), pa.float64())
        if name in self.seen and values.null_count < len(values):
            self.with_numbers.add(name)
        if not len(self.missing_numbers):
            return values
        numbers = as_numbers(values)
        return _from_numpy(np.where(np.isin(numbers, self.missing_numbers), np.nan, numbers))

    def _numbers(self, cells: pa.Array, name: str) -> pa.Array:
        if cells.type == pa.float64():
            return cells
        cells = _trimmed(cells, self.missing)
        text = cells
        if self.decimal == ",":  # a point is then a thousands mark or a mistake: spoil it
            text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
        for kind in (pa.float64(), pa.bool_()):
            try:
                return text.cast(kind).cast(pa.float64())
            except pa.ArrowInvalid:
                continue
        row = next(at for at in range(len(text)) if not _is_number(text[at]))
        cell = cells[row].as_py()
        fix = "Correct the cell, or leave the column out with input.exclude or input.columns."
        if not looks_numeric(cell):
            listed = json.dumps([cell[:60]], ensure_ascii=False)
            fix = f"If it stands for no value, set csv.missing to {listed}. {fix}"
        if "," in cell or (self.decimal == "," and "." in cell):
            fix = (
                'If the decimal mark is a comma, set csv.decimal to ","; '
                f"thousands marks are not read. {fix}"
            )
        elif any(mark in cell for mark in ";|\t ") and any(map(str.isdigit, cell)):
            fix = f"Check csv.delimiter and csv.decimal. {fix}"
        elif cell[0] == cell[-1] == "'":
            fix = f"""If cells are in single quotes, set csv.quote to "'". {fix}"""
        raise InputError(
            f"{self.name}, row {self.rows + row:,} {FROM_ZERO}, column {name!r}: "
            f"{cell[:60]!r} is not a number. {fix}"
        )

    def _other(self, cells: pa.Array, name: str) -> pa.Array:
        are_ids = name == self.wanted.ids
        cells = _trimmed(cells, ("",) if are_ids else self.missing)
        if "text" not in self.forms[name]:
            self.forms[name] |= forms_of(cells, are_ids)
        return cells


def are_numbers(cells: Collection[str]) -> bool:
    """Of distinct cells, so that one word for a gap counts once, however often it stands there."""
    return 0 < len(cells) <= 2 * sum(map(looks_numeric, cells))


def _trimmed(cells: pa.Array, missing: tuple[str, ...]) -> pa.Array:
    cells = pc.utf8_trim_whitespace(cells)
    gaps = pc.match_substring_regex(cells, f"^({'|'.join(map(re.escape, missing))})$")
    return pc.if_else(gaps, pa.nulls(len(cells), cells.type), cells)


def _from_numpy(numbers: np.ndarray) -> pa.Array:
    """`pa.array` would import pandas."""
    kind = pa.from_numpy_dtype(numbers.dtype)
    return pa.Array.from_buffers(kind, len(numbers), [None, pa.py_buffer(numbers)])


def _is_number(cell: pa.Scalar) -> bool:
    try:
        cell.cast(pa.float64())
    except pa.ArrowInvalid:
        return False
    return True


def _blank_rows(batch: pa.RecordBatch) -> np.ndarray | None:
    """None if there is none."""
    blank = np.ones(len(batch), dtype=bool)
    for cells in map(batch.column, range(batch.num_columns)):
        blank &= is_null(cells if cells.type == pa.float64() else _trimmed(cells, ("",)))
        if not blank.any():
            return None
    return blank
