"""Arrow batches as a matrix and as columns."""

import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from dimred_dask.engine.data.matrix import ALL, Matrix, overlaps
from dimred_dask.engine.data.text import TextSize, entry_bytes, largest, sizes_of
from dimred_dask.errors import InputError
from dimred_dask.sources.tables.table import DTYPES, Batches, is_number, is_spark_vector

TEXT_OFFSETS = {pa.string(): np.int32, pa.large_string(): np.int64}


class _TableMatrix(Matrix):
    def __init__(self, batches: Batches, width: int, dtype: np.dtype) -> None:
        self.batches, self.row_edges, self.remote = batches, batches.edges, batches.remote
        self.shape, self.dtype = (int(batches.edges[-1]), width), dtype
        self.read_overhead, self.read_buffers = 0.0, batches.buffers

    def locate(self, row: int) -> str:
        return self.batches.locate(row)


class ScalarColumns(_TableMatrix):
    """A column for each feature."""

    def __init__(self, batches: Batches, names: list[str]) -> None:
        self.names = names
        dtypes = {_number_dtype(batches.types[name], name in batches.nullable) for name in names}
        super().__init__(batches, len(names), np.result_type(*dtypes or [np.float64]))

    def read(self, rows: slice, columns: slice = ALL) -> np.ndarray:
        places = {name: place for place, name in enumerate(self.names[columns])}
        out = np.empty((len(range(self.shape[0])[rows]), len(places)), self.dtype, order="F")
        for at, batch in pieces(self.batches, rows, list(places)):
            for name in filter(places.__contains__, batch.schema.names):
                numbers = _fitting(as_numbers(batch.column(name)), self.dtype, self.batches, name)
                out[at, places[name]] = numbers
        return out


class VectorColumn(_TableMatrix):
    """One column that holds a list of numbers in each row."""

    def __init__(self, batches: Batches, name: str, width: int, null_is_missing: bool) -> None:
        self.name, kind = name, batches.types[name]
        kind = kind.field("values").type if is_spark_vector(kind) else kind
        dtype = _number_dtype(getattr(kind, "value_type", kind), name in batches.nullable)
        self.null_is_missing = null_is_missing and dtype.kind == "f"
        self.column_edges = np.array([0, width])
        super().__init__(batches, width, dtype)

    def read(self, rows: slice, columns: slice = ALL) -> np.ndarray:
        span, width = range(self.shape[0])[rows], self.shape[1]
        out = np.empty((len(span), len(range(width)[columns])), self.dtype)
        for at, batch in pieces(self.batches, rows, [self.name]):
            lists = _storage(batch.column(self.name))
            lengths = _lengths(lists)
            null = lengths < 0
            for bad in np.flatnonzero((lengths != width) & ~(null & self.null_is_missing))[:1]:
                place = f"{self.locate(span.start + at.start + int(bad))}, column {self.name!r}"
                if null[bad]:
                    raise InputError(
                        f"{place}: the list is null. Set `missing: drop`, or fill it in."
                    )
                raise InputError(
                    f"{place}: the list has {lengths[bad]:,} values, but the first has {width:,}. "
                    "Every row needs the same number."
                )
            cells = _spark_cells(lists, width) if is_spark_vector(lists.type) else _cells(lists)
            values = _fitting(cells, self.dtype, self.batches, self.name)
            values = values.reshape(-1, width)[:, columns]
            if null.any():
                out[at][null], out[at][~null] = np.nan, values
            else:
                out[at] = values
        return out


def first_length(name: str, batches: Batches) -> int:
    """Of the lists in a column; 0 if all are null or empty."""
    for _, batch in pieces(batches, ALL, [name]):
        lengths = _lengths(_storage(batch.column(name)))
        for length in lengths[lengths > 0][:1]:
            return int(length)
    return 0


class TableColumn:
    """Numbers, dates, or text with None for a gap."""

    def __init__(
        self, batches: Batches, name: str, are_ids: bool = False, kind: pa.DataType | None = None
    ) -> None:
        """`kind` is the type to read it as, if not its own."""
        self.batches, self.name, kind = batches, name, kind or batches.types[name]
        self.kind = kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        if pa.types.is_nested(kind):
            raise InputError(
                f"{batches.source}: the column {name!r} has more than one value a row."
            )
        has_gaps = name in batches.nullable or pa.types.is_null(kind)
        # Integer ids with gaps and long decimals become text, since floats would round them.
        as_text = are_ids and (has_gaps or getattr(kind, "precision", 0) > 15)
        self.dtype = np.dtype(object) if as_text else column_dtype(kind, has_gaps)

    def __getitem__(self, rows: slice) -> np.ndarray:
        out = np.empty(len(range(self.batches.edges[-1])[rows]), self.dtype)
        for at, batch in pieces(self.batches, rows, [self.name]):
            values = column_values(self._stored(batch), self.kind, self.dtype)
            is_numbers = self.dtype.kind not in "OM"
            out[at] = (
                _fitting(values, self.dtype, self.batches, self.name) if is_numbers else values
            )
        if (
            self.dtype.kind == "f"
            and not pa.types.is_floating(self.kind)
            and (abs(out) >= 2**53).any()
        ):
            raise InputError(
                f"{self.batches.source}: the column {self.name!r} has numbers that floats cannot "
                "tell apart. Write it as text, or as integers without gaps."
            )
        return out

    def text_size(self, rows: slice) -> TextSize:
        found = TextSize()
        for _, batch in pieces(self.batches, rows, [self.name]):
            sizes, held = _text_sizes(values := self._stored(batch)), values.get_total_buffer_size()
            found = largest(found, TextSize(entry_bytes(sizes), 2 * held))
        return found

    def _stored(self, batch: pa.RecordBatch) -> pa.Array:
        return batch.column(self.name)


def column_dtype(kind: pa.DataType, nullable: bool) -> np.dtype:
    if is_number(kind) or pa.types.is_null(kind):
        return _number_dtype(kind, nullable)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return np.dtype(f"M8[{getattr(kind, 'unit', 's')}]")
    return np.dtype(object)


def column_values(values: pa.Array, kind: pa.DataType, dtype: np.dtype) -> Any:
    """`values`, read as `kind`, in a form that an array of `dtype` takes."""
    if dtype.kind == "O":
        is_text = values.type in (pa.string(), pa.large_string())
        return values.to_pylist() if is_text else [_text(value) for value in values.to_pylist()]
    values = values if values.type == kind else values.cast(kind)
    if dtype.kind != "M":
        return as_numbers(values)
    ticks = values.cast(pa.timestamp(np.datetime_data(dtype)[0])).view(pa.int64())
    times = np.frombuffer(ticks.buffers()[1], dtype, len(ticks), 8 * ticks.offset)
    return np.where(is_null(ticks), np.array("NaT", dtype), times)


def examples_of(numbers: Iterable[float]) -> tuple[float, ...]:
    """The least, the greatest, and one that is not whole if there is one."""
    finite = [float(number) for number in numbers if math.isfinite(number)]
    fraction = next((number for number in finite if number % 1), None)
    return (min(finite), max(finite), fraction or finite[0]) if finite else ()


def pieces(
    batches: Batches, rows: slice, names: Sequence[str]
) -> Iterator[tuple[slice, pa.RecordBatch]]:
    """Batches that between them hold these columns, cut to `rows`, with their places there."""
    panels = batches.panels(names)
    with batches.source.explained():
        for group, within, place in overlaps(batches.edges, rows):
            for stream in batches.read(group, within, panels):
                start = place.start
                for batch in stream:
                    yield slice(start, start := start + len(batch)), batch


def as_numbers(values: pa.Array) -> np.ndarray:
    """Gaps become NaN. Arrow's own `to_numpy` imports pandas, which takes a third of a second."""
    if (dtype := DTYPES.get(values.type.id)) is None:
        values, dtype = values.cast(pa.float64()), np.dtype(np.float64)
    if not len(values):
        return np.empty(0, dtype)
    numbers = np.frombuffer(values.buffers()[1], dtype, len(values), values.offset * dtype.itemsize)
    return np.where(is_null(values), np.nan, numbers) if values.null_count else numbers


def is_null(values: pa.Array) -> np.ndarray:
    if not values.null_count:
        return np.zeros(len(values), dtype=bool)
    valid = np.unpackbits(np.frombuffer(values.buffers()[0], np.uint8), bitorder="little")
    return valid[values.offset : values.offset + len(values)] == 0


def _fitting(numbers: np.ndarray, dtype: np.dtype, batches: Batches, name: str) -> np.ndarray:
    """Only a file without statistics can surprise us with a gap among integers."""
    if dtype.kind != "f" and numbers.dtype.kind == "f" and np.isnan(numbers).any():
        raise InputError(
            f"{batches.source}: the integer column {name!r} has a missing value that the file's "
            "statistics do not declare. Write it again with statistics, or as floats."
        )
    return numbers


def _number_dtype(kind: pa.DataType, nullable: bool) -> np.dtype:
    if pa.types.is_null(kind):
        return np.dtype(np.float32)  # so that it does not widen the other files' values
    dtype = DTYPES.get(kind.id)
    return np.dtype(np.float64) if dtype is None or (nullable and dtype.kind != "f") else dtype


def _storage(values: pa.Array) -> pa.Array:
    return values.storage if isinstance(values, pa.ExtensionArray) else values


def _lengths(lists: pa.Array) -> np.ndarray:
    """-1 for a null."""
    if pa.types.is_null(lists.type):
        return np.full(len(lists), -1)
    if is_spark_vector(lists.type):
        kinds, sizes, _, values = lists.flatten()
        return np.where(as_numbers(kinds) == 0, as_numbers(sizes), _lengths(values)).astype(int)
    fixed = getattr(lists.type, "list_size", None)
    return np.where(is_null(lists), -1, fixed or np.diff(as_numbers(lists.offsets)))


def _spark_cells(vectors: pa.Array, width: int) -> np.ndarray:
    """Of the vectors that are not null."""
    kinds, _, indices, values = (vectors.drop_null() if vectors.null_count else vectors).flatten()
    is_sparse, cells = as_numbers(kinds) == 0, _cells(values)
    if not is_sparse.any():
        return cells
    lengths = _lengths(values)
    rows = np.arange(len(lengths)).repeat(lengths)
    columns = np.arange(len(cells)) - (np.cumsum(lengths) - lengths)[rows]
    columns[is_sparse[rows]] = _cells(indices)
    dense = np.zeros((len(lengths), width), cells.dtype)
    dense[rows, columns] = cells
    return dense


def _cells(lists: pa.Array) -> np.ndarray:
    if lists.null_count == len(lists):
        return np.empty(0)
    if lists.null_count:
        return as_numbers(lists.flatten())
    if size := getattr(lists.type, "list_size", None):
        return as_numbers(lists.values.slice(lists.offset * size, len(lists) * size))
    start, stop = as_numbers(lists.offsets)[[0, -1]].tolist()
    return as_numbers(lists.values.slice(start, stop - start))


def _text_sizes(values: pa.Array) -> np.ndarray:
    """The bytes of each as a Python string. Arrow's offsets tell them without making any."""
    if isinstance(values, pa.DictionaryArray):
        codes = np.nan_to_num(as_numbers(values.indices), nan=-1).astype(np.intp)
        return np.append(_text_sizes(values.dictionary), 0)[codes]
    if not len(values) or values.type not in TEXT_OFFSETS:
        return sizes_of(map(_text, values.to_pylist()))
    ends = np.frombuffer(values.buffers()[1], TEXT_OFFSETS[values.type])[values.offset :]
    return np.diff(ends[: len(values) + 1]).astype(np.int64) + sys.getsizeof("")


def _text(value: object) -> str | None:
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value.hex()
    return None if value is None else str(value)
