"""How a text table is written, by DuckDB's sniffer, and guards where its guess would lose rows."""

import csv
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from dimred_dask.errors import InputError
from dimred_dask.sources.options import CsvOptions
from dimred_dask.sources.tables.numerals import looks_numeric, missing_marks, number, numbers_in

LONGEST_LINE, _USUAL_LINE = 32 << 20, 2 << 20


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str
    escape: str
    skip: int
    """Lines above the first row of values, the header's included."""
    names: list[str]
    """Empty where the header has no name."""
    longest_line: int

    def reading(self, types: list[str]) -> tuple[str, dict[str, Any]]:
        """A query for the file `$path`, whose columns are c0, c1, ..., and its other parameters."""
        options = {
            "delim": self.delimiter,
            "quote": self.quote,
            "escape": self.escape,
            "skip": self.skip,
            "allow_quoted_nulls": len(types) > 1,  # else an empty cell would pass for a blank line
            **_room(self.longest_line),
            "columns": {f"c{at}": kind for at, kind in enumerate(types)},
        }
        fixed = "auto_detect=false, header=false, hive_partitioning=false, compression='none'"
        return f"FROM read_csv($path, {fixed}, {_arguments(options)})", options


def connect(**settings: Any) -> Any:
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    connection = duckdb.connect(config={**offline, "temp_directory": "", **settings})
    connection.execute("SET enable_progress_bar = false")
    return connection


def sniff(connection: Any, lines: list[str], file: Path, given: CsvOptions, name: str) -> Dialect:
    """`lines` are the start of the text, and `file` is where the sniffer may have a copy."""
    skip, longest = given.skip or 0, max(_USUAL_LINE, 4 * max(map(len, lines)))
    quote = given.quote_mark
    if given.decimal == "," and not given.delimiter:  # the sniffer would split the numbers
        last = next(line for line in reversed(lines) if line.strip())
        given = given.model_copy(update={"delimiter": next((d for d in ";\t|" if d in last), None)})
    while True:
        file.write_text("".join(lines[skip:]), encoding="utf-8")
        delimiter, escape, skipped, header, width = _sniffed(connection, file, given, longest)
        # A spreadsheet pads a title with delimiters, so that it passes for a row.
        titles = 0 if width == 1 or given.skip is not None else _titles(lines[skip:], delimiter)
        if not 0 < titles < len(lines) - skip:
            break
        skip += titles
    skipped = 0 if given.skip is not None else skipped
    above = [_cells(line, delimiter, quote) for line in lines[skip : skip + skipped]]
    body = [at for at in range(skip + skipped, len(lines)) if lines[at].strip()]
    first, *rows = (_cells(lines[at], delimiter, quote) for at in body[:33])
    _refuse_skipped_values(above, skip, header, width, name)
    if given.header is None:
        mark = given.decimal or "."
        rows = [[cell.replace(mark, ".") for cell in row] for row in (first, *filter(any, rows))]
        header = _is_header(rows[0], rows[1:] or rows, header, name)
    if header:
        names, skip = first, body[0] + 1
    elif given.header is None and above and len(above[-1]) == width - 1 > 1:
        names, skip = ["", *above[-1]], body[0]  # R gives its row names no place in the header
    else:
        names, skip = [str(at) for at in range(width)], body[0]
        if set("".join(lines[:skip])) - {"\n"} == set(delimiter):
            skip = given.skip or 0  # with no title or header, empty rows at the top are rows too
        if not any(_cells(lines[at], delimiter, quote)[-1] for at in body):
            names[-1] = ""  # each line ends in a delimiter
    return Dialect(delimiter, quote, escape, skip, names, longest)


def _sniffed(
    connection: Any, file: Path, given: CsvOptions, longest_line: int
) -> tuple[str, str, int, bool, int]:
    known = {"delim": given.delimiter, "header": given.header, "decimal_separator": given.decimal}
    options: dict[str, Any] = {
        **{key: value for key, value in known.items() if value is not None},
        **_room(longest_line),
        "comment": "",
        "quote": given.quote_mark,
        "nullstr": [mark for mark in missing_marks(given) if number(mark) is None],
        "auto_type_candidates": ["DOUBLE", "DATE", "TIMESTAMP"],
    }
    fields = "Delimiter, Escape, SkipRows, HasHeader, len(Columns)"
    found: list[Any] = []
    # One ragged line makes it settle for a single column; and it tries spaces only if told to.
    for more in ({}, {"ignore_errors": True}, {"delim": given.delimiter or " "}):
        query = f"SELECT {fields} FROM sniff_csv($path, {_arguments(options | more)})"
        try:
            found += connection.execute(query, {"path": str(file), **options, **more}).fetchall()
        except duckdb.InvalidInputException:
            continue
        if found[-1][-1] > 1:
            break
    if not found:
        raise duckdb.InvalidInputException("its lines fit no one delimiter and quote")
    delimiter, escape, skipped, header, width = max(found, key=lambda guess: guess[-1])
    return delimiter, escape if len(escape) == 1 else given.quote_mark, skipped, header, width


def _arguments(options: dict[str, Any]) -> str:
    return ", ".join(f"{key}=${key}" for key in options)


def _room(longest_line: int) -> dict[str, int]:
    return {"max_line_size": longest_line, "buffer_size": 4 * longest_line}


def _cells(line: str, delimiter: str, quote: str) -> list[str]:
    line = line.rstrip("\n").replace(delimiter, "\0")
    (cells,) = csv.reader([line], delimiter="\0", quotechar=quote or None, skipinitialspace=True)
    return [cell.replace("\0", delimiter).strip() for cell in cells]


def _titles(lines: list[str], delimiter: str) -> int:
    """Leading lines that have nothing after their first cell, which is no number."""
    for count, line in enumerate(lines):
        first, *rest = _cells(line, delimiter, '"') or [""]
        if any(rest) or looks_numeric(first):
            return count
    return 0


def _refuse_skipped_values(
    above: list[list[str]], skip: int, header: bool, width: int, name: str
) -> None:
    for line, cells in enumerate(above, skip + 1):
        numbers = len(numbers_in(cells))
        if numbers and 2 * numbers >= len(cells) + header:
            raise InputError(
                f"{name}: line {line} has {len(cells)} cells, and line {skip + len(above) + 1} has "
                f"{width}. Make them agree, or set csv.skip to the number of lines above the table."
            )


def _is_header(first: list[str], rows: list[list[str]], sniffed: bool, name: str) -> bool:
    """The sniffer goes by types alone, so it misjudges names that are numbers, and a bad row."""
    top, below = numbers_in(first), numbers_in(rows[0])
    has_words, has_fractions = len(top) < len(first), bool((below % 1).any())
    may_be_names = _is_ordered(top) and (_is_scale(top) or not (top % 1).any())
    if sniffed:
        is_row = 2 * len(top) > len(first) and not (may_be_names and len(top) > 2)
        unsure = has_words and ((is_row and not _is_scale(top)) or all(map(looks_numeric, first)))
    elif len(top) > 1 and (top == np.arange(len(top))).all() and (has_fractions or not first[0]):
        return True  # as pandas writes columns that have no names
    else:
        unsure = _is_scale(top) and 2 * sum(_is_scale(numbers_in(row)) for row in rows) < len(rows)
        if may_be_names and len(top) + has_words > 2:
            unsure |= bool(2 * np.count_nonzero(below % 1) > len(below))
            unsure |= len(top) + has_words > 4 and not _is_ordered(below)
        unsure |= _stands_apart(first, rows)
    if unsure:
        raise InputError(
            f"{name}: the first row, {', '.join(first[:5])}..., may be names or values. "
            "Set csv.header to true or false."
        )
    return sniffed


def _is_scale(numbers: np.ndarray) -> bool:
    """Years, wavelengths and the like. A few small numbers, which chance lines up, must rise."""
    if len(numbers) < 2 or (len(numbers) < 4 and numbers[-1] <= min(numbers[0], 99)):
        return False
    evenly = (steps := np.diff(numbers))[0] != 0 and np.allclose(steps, steps[0], rtol=1e-3, atol=0)
    evenly &= len(steps) > 1 or (abs(steps[0]) == 1 and not 1 < numbers[0] < 100)
    return bool(evenly or (len(steps) > 11 and _is_ordered(numbers)))


def _is_ordered(numbers: np.ndarray) -> bool:
    return bool((np.diff(numbers) > 0).all() or (np.diff(numbers) < 0).all())


def _stands_apart(first: list[str], rows: list[list[str]]) -> bool:
    """Whether most of the first row's numbers lie far outside all that are below them."""
    apart = []
    for top, *cells in islice(zip(first, *rows, strict=False), 64):
        if (value := number(top)) is not None and len(below := numbers_in(cells)) > 2:
            apart.append(abs(value - np.median(below)) > 10 * np.ptp(below) > 0)
    return 2 * sum(apart) > len(apart)
