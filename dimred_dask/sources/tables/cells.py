"""The cells of a text table as numbers, ids and labels. A cell that does not fit is named."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dimred_dask.errors import InputError
from dimred_dask.sources.tables.dialect import MISSING
from dimred_dask.sources.tables.table import Wanted
from dimred_dask.sources.tables.values import as_numbers

FROM_ZERO = "(the first row of values is 0)"
_TOTAL = re.compile("total|sum|gesamt", re.IGNORECASE)
_WHOLE = r"^(0|-?[1-9]\d{0,17})$"
_DECIMAL = r"^-?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)([eE][-+]?\d+)?$"


class Converter:
    """It takes a file's batches in order. Ids and labels stay text; `types` says what they are."""

    def __init__(self, name: str, places: dict[str, int], wanted: Wanted, decimal: str) -> None:
        self.name, self.places, self.wanted, self.decimal = name, places, wanted, decimal
        self.types = dict.fromkeys(wanted.numbers, pa.float64())
        self.types |= dict.fromkeys(wanted.others, pa.int64())
        self.rows, self.total = 0, 0.0
        self.last: tuple[str, float] = "", 0.0

    def convert(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        batch = _without_blank_rows(batch)
        cells = batch.columns
        columns = [self._numbers(cells[self.places[name]], name) for name in self.wanted.numbers]
        columns += [self._other(cells[self.places[name]], name) for name in self.wanted.others]
        self.rows += batch.num_rows
        if batch.num_rows and self.wanted.numbers:
            values = np.nan_to_num(
                as_numbers(columns[len(self.wanted.numbers) - 1]), posinf=0, neginf=0
            )
            self.total += values.sum()
            self.last = str(batch[0][-1].as_py()), values[-1]
        return pa.RecordBatch.from_arrays(columns, self.wanted.names)

    def refuse_totals(self) -> None:
        """A spreadsheet's row of sums would be the outlier that decides the first component."""
        label, value = self.last
        if self.rows > 2 and _TOTAL.search(label) and np.isclose(2 * value, self.total, rtol=1e-3):
            raise InputError(
                f"{self.name}: the last row, {label!r}, is the sum of the others. Remove it."
            )

    def _numbers(self, cells: pa.Array, name: str) -> pa.Array:
        if cells.type == pa.float64():
            return cells
        cells = _trimmed(cells, MISSING)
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
        if "," in cell or self.decimal == ",":
            fix = (
                'If the decimal mark is a comma, set csv.decimal to "," and csv.delimiter; '
                f"thousands marks are not read. {fix}"
            )
        elif any(mark in cell for mark in ";|\t "):
            fix = f"Check csv.delimiter and csv.decimal. {fix}"
        raise InputError(
            f"{self.name}, row {self.rows + row:,} {FROM_ZERO}, column {name!r}: "
            f"{cell[:60]!r} is not a number. {fix}"
        )

    def _other(self, cells: pa.Array, name: str) -> pa.Array:
        are_ids = name == self.wanted.ids
        cells = _trimmed(cells, ("",) if are_ids else MISSING)
        if self.types[name] == pa.int64() and (cells.null_count or not _all(cells, _WHOLE)):
            self.types[name] = pa.string() if are_ids else pa.float64()
        if self.types[name] == pa.float64() and not _all(cells, _DECIMAL):
            self.types[name] = pa.string()
        return cells


def _trimmed(cells: pa.Array, missing: tuple[str, ...]) -> pa.Array:
    cells = pc.utf8_trim_whitespace(cells)
    gaps = pc.match_substring_regex(cells, f"^({'|'.join(missing)})$")
    return pc.if_else(gaps, pa.nulls(len(cells), cells.type), cells)


def _all(cells: pa.Array, pattern: str) -> bool:
    return not pc.match_substring_regex(cells, pattern).false_count


def _is_number(cell: pa.Scalar) -> bool:
    try:
        cell.cast(pa.float64())
    except pa.ArrowInvalid:
        return False
    return True


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Rows of nothing but delimiters, as spreadsheets save them."""
    blank = None
    for cells in map(batch.column, range(batch.num_columns)):
        empty = (cells if cells.type == pa.float64() else _trimmed(cells, ("",))).is_null()
        blank = empty if blank is None else pc.and_(blank, empty)
        if not blank.true_count:
            return batch
    return batch.filter(pc.invert(blank))
