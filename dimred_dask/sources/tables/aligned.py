"""Tables whose columns are lined up with runs of spaces."""

import re

from dimred_dask.sources.options import CsvOptions


def is_aligned(lines: list[str], given: CsvOptions) -> bool:
    """Whether the later of these lines have equally many cells, padded with spaces alone."""
    lines = [line.rstrip("\n") for line in lines[given.skip :] if line.strip()]
    if given.delimiter not in (None, " ") or not lines:
        return False
    if len({line.count(" ") for line in lines}) == 1 and "  " not in lines[0]:
        return False  # one space is the delimiter, so two enclose an empty cell
    rows = [line for line in lines if line[0] != "#"]
    rows = rows[len(rows) // 2 :]
    others = ";|\t" + "," * (given.decimal != ",")
    if given.delimiter is None and any(mark in row for row in rows for mark in others):
        return False
    is_padded = any("  " in line or line[0] in " #" for line in lines)
    return is_padded and len({len(_cells(row, given)) for row in rows}) == 1


def squeezed(line: str, given: CsvOptions) -> str:
    """A comment becomes a blank line, so that it cannot pass for a row."""
    return "\n" if line.startswith("# ") else " ".join(_cells(line, given)) + "\n"


def squeezed_start(lines: list[str], given: CsvOptions) -> list[str]:
    """A last comment that has a word for each column becomes the header, as NumPy means it."""
    first = next(at for at, line in enumerate(lines) if line.strip() and line[0] != "#")
    names = _cells(lines[first - 1].lstrip("#").replace(", ", " "), given) if first else []
    cells, above = _cells(lines[first], given), ["\n"] * first
    has_numbers = any(re.match(r"[-+.]?\d", cell) for cell in cells)
    if len(names) == len(cells) and has_numbers and given.header is not False:
        above[-1] = " ".join(names) + "\n"
    return above + [squeezed(line, given) for line in lines[first:]]


def _cells(line: str, given: CsvOptions) -> list[str]:
    quote = given.quote_mark
    if not quote or quote not in line:
        return line.split()
    return re.findall(r"(?:{0}[^{0}]*{0})+|\S+".format(re.escape(quote)), line)
