"""How a text table is written, by DuckDB's sniffer, and guards where its guess would lose rows."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from dimred_dask.errors import InputError
from dimred_dask.sources.options import CsvOptions

MISSING = ("", "NA", "N/A", "n/a", "na", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>")
LONGEST_LINE = 32 << 20
_USUAL_LINE = 2 << 20
_DIGITS_AND_SIGNS = re.compile(
    r"[-+−–(<>]?[\s$€£]*[-−]?[.,]?\d([\d.,;|'\u2019\s]|[;|\t,][-+]|[eE][-+]?\d)*[%$€£)-]?"
)
_DATE = re.compile(r"\d\d?\.\s?\d\d?\.\s?\d{2,4}|\d{4}\.\d\d?\.\d\d?")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str
    escape: str
    decimal: str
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
    while True:
        file.write_text("".join(lines[skip:]), encoding="utf-8")
        delimiter, quote, escape, skipped, header, width = _sniffed(
            connection, file, given, longest
        )
        # A spreadsheet pads a title with delimiters, so that it passes for a row.
        titles = 0 if width == 1 or given.skip is not None else _titles(lines[skip:], delimiter)
        if not 0 < titles < len(lines) - skip:
            break
        skip += titles
    skipped = 0 if given.skip is not None else skipped
    above = [_cells(line, delimiter, quote) for line in lines[skip : skip + skipped]]
    body = [at for at in range(skip + skipped, len(lines)) if lines[at].strip()]
    first, second = (_cells(lines[at], delimiter, quote) for at in (body + body)[:2])
    _refuse_skipped_values(above, skip, header, width, name)
    if given.header is None:
        header = _is_header(first, second, header, name)
    if header:
        names, skip = first, body[0] + 1
    elif given.header is None and above and len(above[-1]) == width - 1 > 1:
        names, skip = ["", *above[-1]], body[0]  # R gives its row names no place in the header
    else:
        names, skip = [str(at) for at in range(width)], body[0]
        if not any(_cells(lines[at], delimiter, quote)[-1] for at in body):
            names[-1] = ""  # each line ends in a delimiter
    return Dialect(delimiter, quote, escape, given.decimal or ".", skip, names, longest)


def looks_numeric(cell: str) -> bool:
    """Also for numbers misspelled or in a local form, which must be reported and not dropped."""
    return _number(cell) is not None or bool(
        _DIGITS_AND_SIGNS.fullmatch(cell) and not _DATE.fullmatch(cell)
    )


def _sniffed(
    connection: Any, file: Path, given: CsvOptions, longest_line: int
) -> tuple[str, str, str, int, bool, int]:
    known = {"delim": given.delimiter, "header": given.header, "decimal_separator": given.decimal}
    options: dict[str, Any] = {key: value for key, value in known.items() if value is not None}
    options |= {
        **_room(longest_line),
        "comment": "",
        "nullstr": list(MISSING),
        "auto_type_candidates": ["DOUBLE", "DATE", "TIMESTAMP"],
    }
    fields = "Delimiter, Quote, Escape, SkipRows, HasHeader, len(Columns)"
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
    delimiter, quote, escape, skipped, header, width = max(found, key=lambda guess: guess[-1])
    quote = quote if len(quote) == 1 else '"'
    return delimiter, quote, escape if len(escape) == 1 else quote, skipped, header, width


def _arguments(options: dict[str, Any]) -> str:
    return ", ".join(f"{key}=${key}" for key in options)


def _room(longest_line: int) -> dict[str, int]:
    return {"max_line_size": longest_line, "buffer_size": 4 * longest_line}


def _cells(line: str, delimiter: str, quote: str) -> list[str]:
    line = line.rstrip("\n").replace(delimiter, "\0")
    (cells,) = csv.reader([line], delimiter="\0", quotechar=quote, skipinitialspace=True)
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
        numbers = len(_numbers_in(cells))
        if numbers and 2 * numbers >= len(cells) + header:
            raise InputError(
                f"{name}: line {line} has {len(cells)} cells, and line {skip + len(above) + 1} has "
                f"{width}. Make them agree, or set csv.skip to the number of lines above the table."
            )


def _is_header(first: list[str], second: list[str], sniffed: bool, name: str) -> bool:
    """The sniffer goes by types alone, so it misjudges names that are numbers, and a bad row."""
    top, below = _numbers_in(first), _numbers_in(second)
    has_words, has_fractions = len(top) < len(first), bool((below % 1).any())
    if sniffed:
        ordered = (np.diff(top) > 0).all() or (np.diff(top) < 0).all()
        may_be_names = ordered and (_is_scale(top) or not (top % 1).any())
        mostly_numbers = 2 * len(top) > len(first) and not may_be_names
        unsure = has_words and (mostly_numbers or all(map(looks_numeric, first)))
    elif len(top) > 1 and (top == np.arange(len(top))).all() and (has_fractions or not first[0]):
        return True  # as pandas writes columns that have no names
    else:
        unsure = _is_scale(top) and not _is_scale(below)
        unsure &= has_words or has_fractions or len(top) > 4
    if unsure:
        raise InputError(
            f"{name}: the first row, {', '.join(first[:5])}..., may be names or values. "
            "Set csv.header to true or false."
        )
    return sniffed


def _is_scale(numbers: np.ndarray) -> bool:
    """Years, wavelengths and the like."""
    steps = np.diff(numbers)
    evenly = len(steps) > 1 and steps[0] != 0 and np.allclose(steps, steps[0], rtol=1e-3, atol=0)
    return bool(evenly or (len(steps) > 11 and ((steps > 0).all() or (steps < 0).all())))


def _numbers_in(cells: list[str]) -> np.ndarray:
    return np.array([number for number in map(_number, cells) if number is not None])


def _number(cell: str) -> float | None:
    try:
        number = float(cell)
    except ValueError:
        return None
    return number if np.isfinite(number) and "_" not in cell else None
