"""CSV and TSV, compressed or not. DuckDB parses the text once, into Arrow files on scratch."""

import bz2
import csv
import glob
import gzip
import io
import lzma
import re
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from dimred_dask.engine.data.dataset import BLOCK_BYTES
from dimred_dask.engine.data.matrix import regular_edges
from dimred_dask.engine.execute.budget import BASELINE, budget, reserve
from dimred_dask.engine.execute.scratch import Folder
from dimred_dask.engine.resources import usable_cores
from dimred_dask.engine.runtime import current, using
from dimred_dask.errors import InputError
from dimred_dask.sources.files import COMPRESSIONS, Source
from dimred_dask.sources.options import CsvOptions
from dimred_dask.sources.parts import Request
from dimred_dask.sources.staging import CopyJob
from dimred_dask.sources.tables.aligned import is_aligned, squeezed, squeezed_start
from dimred_dask.sources.tables.cells import DISTINCT_CELLS, FROM_ZERO, Converter, are_numbers
from dimred_dask.sources.tables.dialect import LONGEST_LINE, connect, duckdb, sniff
from dimred_dask.sources.tables.numerals import missing_marks, number
from dimred_dask.sources.tables.partitions import Skipped, is_skipped
from dimred_dask.sources.tables.spelling import plain_type
from dimred_dask.sources.tables.table import Batches, Staged, Table, Wanted, write_run
from dimred_dask.sources.tables.values import examples_of

_SAMPLE_CHARACTERS, _SAMPLE_LINES = 1 << 18, 32
_OPEN_QUOTE = r"(^|[,;\t| ]){0}([^{0}]|{0}{0})*+$"
_BATCHES_IN_A_FILE, _BATCH_ROWS = 256, 1 << 16
_PARSED_ROWS = 2048
"""DuckDB parses this many rows at a time on each thread."""
_COLUMN_BYTES = 24_000
"""And was measured to hold this much for each column, however few the rows."""
_MOST_THREADS = 4
_FEW_WORDS = 3
"""A column that starts with no more distinct cells may be numbers after a run of gaps."""
Parsed = tuple[list[list[int]], dict[str, list[str | int]], bool]
"""The lengths of each run's batches, the forms of ids and labels, and if rows were left out."""


class TextTable(Table):
    def __init__(self, source: Source, options: CsvOptions) -> None:
        self.source, self.options = source, options
        lines = self._sample()
        self.is_empty, self.types, self.bytes_per_job = not any(map(str.strip, lines)), {}, 0
        if self.is_empty:
            return
        columns = max(map(max(lines, key=len).count, options.delimiter or ",;\t|"))
        if self.is_aligned:
            columns, options = lines[-1].count(" "), options.model_copy(update={"delimiter": " "})
        self.bytes_to_open = _COLUMN_BYTES * columns
        reserve(BASELINE + self.bytes_to_open)
        with using(needs=None, memory=None):  # even a plan takes this much of the machine
            reserve(self.bytes_to_open)
        with (
            tempfile.TemporaryDirectory() as folder,
            connect(threads=1) as connection,
            self._explained(),
        ):
            sample = Path(folder, "sample")
            self.dialect = sniff(connection, lines, sample, options, str(source))
            sample.write_text("".join(lines), encoding="utf-8")
            query, parameters = self.dialect.reading(["VARCHAR"] * len(self.dialect.names))
            rows = connection.execute(
                query, {"path": glob.escape(str(sample)), **parameters}
            ).fetchall()
        self.is_empty = not rows and self.sampled_share == 1
        self._name_and_type(list(zip(*rows, strict=True)) or [()] * len(self.dialect.names))
        in_flight = 16 * min(_PARSED_ROWS, int(len(rows) / self.sampled_share))
        self.bytes_per_thread = len(self.types) * (_COLUMN_BYTES + in_flight)
        self.bytes_per_thread += 12 * self.dialect.longest_line

    def converts(self, name: str) -> bool:
        return True  # a cell that is no number is named when it is met

    def has_values(self, name: str) -> bool:
        return name not in self.blank

    def examples(self, name: str) -> Sequence[float]:
        return self._examples.get(name, ())

    def jobs(self, wanted: Wanted, alone: bool) -> list[CopyJob]:
        cores = min(current().workers or usable_cores(), _MOST_THREADS) if alone else 1
        room = min(12 * BLOCK_BYTES, budget() - BASELINE - 4 * BLOCK_BYTES)
        threads = max(1, min(cores, room // self.bytes_per_thread))
        self.bytes_per_job = threads * self.bytes_per_thread + 4 * BLOCK_BYTES
        return [partial(self._stage, wanted, threads)]

    def batches(self, wanted: Wanted, copy: Folder | None) -> Batches:
        if (folder := copy) is None:
            folder = Folder()
            (sample := folder.path / "sample").write_text("".join(self._sample()), "utf-8")
            folder.finish([self._parse(sample, wanted, 1, folder.path)], 0)
        ((runs, seen, lacks_empty_rows),) = folder.outcome
        forms = {name: frozenset(own) for name, own in seen.items()}
        types = dict.fromkeys(wanted.numbers, pa.float64())
        types |= {name: plain_type(own, name == wanted.ids) for name, own in forms.items()}
        staged = _StagedText(self.source, folder, types, [wanted.names], runs)
        staged.forms, staged.lacks_empty_rows = forms, lacks_empty_rows
        if copy is None and self.sampled_share < 1:
            rows = int(staged.edges[-1] / self.sampled_share)
            step = min(2 * _BATCH_ROWS, self._rows_in_a_block)  # as large as a block may be
            staged.edges, staged.estimated = regular_edges(rows, step), True
        return staged

    def _sample(self) -> list[str]:
        """Whole records from the start, and the share of the file that they are."""
        lines: list[str] = []
        characters = quotes = 0
        quote = self.options.quote_mark
        with self._text() as (file, text), self._explained():
            while line := text.readline(LONGEST_LINE):
                if len(line) == LONGEST_LINE or "\0" in line:
                    raise UnicodeError("a line has NUL characters or is over 32 MB long")
                if quotes % 2 and re.search(_OPEN_QUOTE.format(re.escape(quote)), lines[-1]):
                    lines[-1] += line  # a line break inside a cell
                else:
                    lines.append(line)
                characters += len(line)
                quotes += line.count(quote) if quote else 0
                enough = characters > _SAMPLE_CHARACTERS and len(lines) > _SAMPLE_LINES + (
                    self.options.skip or 0
                )
                if enough and (quotes % 2 == 0 or characters > 16 * _SAMPLE_CHARACTERS):
                    break
            taken = file.tell() if self._compression else characters
            size = self.source.entry.size if self.source.entry else 0
            self.sampled_share = min(taken / size, 0.999) if line else 1
            tidy = not isinstance(text.newlines, tuple) and text.newlines != "\r"
        self.is_plain = tidy and not any(line.isspace() and line != "\n" for line in lines)
        self.is_plain &= self.options.encoding in (None, "utf-8") and not self._compression
        self.is_plain &= not self.source.location.remote
        self.is_aligned = is_aligned(lines, self.options)
        self.is_plain &= not self.is_aligned
        return squeezed_start(lines, self.options) if self.is_aligned else [*map(self._tidy, lines)]

    def _tidy(self, line: str) -> str:
        if self.is_aligned:
            return squeezed(line, self.options)
        return line if line.strip(" \n") else "\n"

    def _name_and_type(self, columns: list[tuple[Any, ...]]) -> None:
        """A column is of numbers if half of its first distinct cells look so. Others are errors."""
        self.places: dict[str, int] = {}
        self.blank: set[str] = set()
        self.undecided: set[str] = set()
        self._examples: dict[str, Sequence[float]] = {}
        marks = set(missing_marks(self.options))
        no_values = {None, *map(number, marks)}
        for place, (given, column) in enumerate(zip(self.dialect.names, columns, strict=True)):
            distinct = dict.fromkeys(map(str.strip, filter(None, column)))
            cells = [cell for cell in distinct if cell not in marks]
            cells = cells[:: 1 + len(cells) // DISTINCT_CELLS]
            is_index = not given and place == len(self.row_names) and bool(cells)
            name = given or ((f"level_{place}" if place else "index") if is_index else str(place))
            if name in self.places:
                raise InputError(f"{self.source} has several columns named {name!r}. Rename one.")
            self.places[name] = place
            if not cells:
                self.blank.add(name)
            if is_index:
                self.row_names += (name,)
            numeric = not is_index and (are_numbers(cells) if cells else bool(given))
            self.types[name] = pa.float64() if numeric else pa.string()
            if numeric and cells:
                numbers = (number(cell.replace(self.options.decimal or ".", ".")) for cell in cells)
                self._examples[name] = examples_of(x or 0 for x in numbers if x not in no_values)
            elif len(cells) <= _FEW_WORDS and self.sampled_share < 1:
                self.undecided.add(name)

    def _stage(self, wanted: Wanted, threads: int, folder: Path) -> Parsed:
        if self.is_plain:
            # Other line ends or a line of spaces may lie below the sample. The copy has neither.
            with (
                self._explained(),
                suppress(duckdb.InvalidInputException, duckdb.NotImplementedException),
            ):
                file = Path(str(self.source.location))
                parsed = self._numbers_first(file, wanted, threads, folder)
                self.source.check_unchanged()
                return parsed
        copy = folder / "plain"
        with (
            self._text() as (_, text),
            self._explained(),
            copy.open("w", encoding="utf-8") as plain,
        ):
            plain.writelines(map(self._tidy, text))
        parsed = self._parse(copy, wanted, threads, folder)
        copy.unlink()
        if not self.source.location.remote:
            self.source.check_unchanged()
        return parsed

    def _parse(self, file: Path, wanted: Wanted, threads: int, folder: Path) -> Parsed:
        with self._explained():
            return self._numbers_first(file, wanted, threads, folder)

    def _numbers_first(self, file: Path, wanted: Wanted, threads: int, folder: Path) -> Parsed:
        """DuckDB is quickest at plain numbers. If one is not, all are converted from text."""
        if self.options.decimal != ",":
            with suppress(duckdb.ConversionException):
                return self._write(file, wanted, threads, folder, {*wanted.numbers})
        return self._write(file, wanted, threads, folder, set())

    def _write(
        self, file: Path, wanted: Wanted, threads: int, folder: Path, parsed: set[str]
    ) -> Parsed:
        types = ["DOUBLE" if name in parsed else "VARCHAR" for name in self.places]
        query, parameters = self.dialect.reading(types)
        converter = Converter(str(self.source), self.places, wanted, self.options, self.undecided)
        rows = min(_BATCH_ROWS, self._rows_in_a_block)
        with connect(threads=threads) as connection:
            relation = connection.sql(query, params={"path": glob.escape(str(file)), **parameters})
            batches = converter.converted(_batches(relation.to_arrow_reader(rows)))
            runs: list[list[int]] = []
            for first in batches:
                run = chain([first], islice(batches, _BATCHES_IN_A_FILE - 1))
                runs.append(write_run(folder, len(runs), 0, run))
        forms = {name: [*own] for name, own in converter.forms.items()}
        return runs, forms, converter.lacks_empty_rows

    @property
    def _rows_in_a_block(self) -> int:
        return max(1, BLOCK_BYTES // (8 * len(self.places)))

    @property
    def _compression(self) -> str:
        suffix = self.source.location.name.lower().rpartition(".")[2]
        return suffix if suffix in COMPRESSIONS else ""

    @contextmanager
    def _text(self) -> Iterator[tuple[Any, io.TextIOWrapper]]:
        encoding = (
            "utf-8-sig" if self.options.encoding in (None, "utf-8") else self.options.encoding
        )
        with ExitStack() as stack:
            file = stack.enter_context(self.source.location.open())
            opener: Any = {
                "gz": gzip.open,
                "bz2": bz2.open,
                "xz": lzma.open,
                "zst": _unzstd,
                "zip": _unzip,
            }
            plain = opener[self._compression](file) if self._compression else file
            yield file, stack.enter_context(io.TextIOWrapper(plain, encoding))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        with self.source.explained():
            try:
                yield
            except (duckdb.IOException, duckdb.OutOfMemoryException):
                raise
            except (UnicodeError, csv.Error, duckdb.Error) as error:
                raise InputError(_explanation(str(self.source), error, self.options)) from None


class _StagedText(Staged):
    def may_count(self, name: str) -> bool:
        return bool(self.types[name] == pa.float64())

    def locate(self, row: int) -> str:
        return f"{self.source}, row {row:,} {FROM_ZERO}"


def read(source: Source, request: Request) -> Table:
    if is_skipped(source, request):
        return Skipped(source)
    return TextTable(source, request.options.csv or CsvOptions())


def _batches(reader: Any) -> Iterator[pa.RecordBatch]:
    """Arrow passes on DuckDB's errors as text."""
    try:
        yield from reader
    except OSError as error:
        if "Conversion Error" in str(error):
            raise duckdb.ConversionException(str(error)) from None
        if "Invalid Input Error" in str(error) or "Not implemented Error" in str(error):
            raise duckdb.InvalidInputException(str(error)) from None
        raise


def _explanation(name: str, error: Exception, options: CsvOptions) -> str:
    text = str(error)
    if isinstance(error, UnicodeError) or "Invalid unicode" in text:
        return (
            f"{name} is not {options.encoding or 'UTF-8'} text. Set csv.encoding to the encoding "
            "that it was saved in, such as cp1252 (Excel on Windows) or utf-16."
        )
    line = re.search(r"on Line: (\d+)", text)
    if cells := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", text):
        more = int(cells[2]) > int(cells[1])
        cause = f"it has {'more' if more else 'fewer'} than the table's {cells[1]} cells"
    elif "unterminated quote" in text:
        cause = "a quote is not closed"
    else:
        reasons = [row for row in text.splitlines() if not re.search("on Line|Original Line", row)]
        cause = (reasons or [text])[0].rstrip(".")[:200]
    place = f"{name}, line {line[1]}" if line else name
    keys = "csv.delimiter, csv.quote, csv.header or csv.skip"
    return f"{place}: {cause}. Correct the file, or set {keys}."


def _unzstd(file: Any) -> Any:
    return pa.CompressedInputStream(file, "zstd")


def _unzip(file: Any) -> Any:
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not name.startswith("__") and name[-1] != "/"]
    if len(names) != 1:
        raise InputError(f"A zipped table must be alone in its archive, and here are {names[:5]}.")
    return archive.open(names[0])
