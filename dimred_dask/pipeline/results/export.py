"""`dimred export`: a result's ids and scores as one Parquet file, written a batch at a time."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from secrets import token_hex
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dimred_dask.engine.data.dataset import BLOCK_BYTES
from dimred_dask.engine.runtime import current
from dimred_dask.errors import InputError
from dimred_dask.numerics.blocks.tiles import spans
from dimred_dask.store.disk import PARTIAL, sync
from dimred_dask.store.locations import Location, Place, locate
from dimred_dask.store.result import Result, read_result

_MARK = b"dimred.model_id"
_MOST_ROWS = 1 << 18


def export(store: Place, file: Place) -> None:
    """Write `ids` (else row numbers), any `labels`, and `scores`. Only an export is overwritten."""
    result, target = read_result(store), locate(file)
    if "scores" not in result:
        raise InputError(f"{result.location} is a model without scores, so nothing was exported.")
    _check_target(result, target)
    scores, check_same = result["scores"], result.watch()
    wanted = min(_MOST_ROWS, BLOCK_BYTES // (4 * scores.shape[1]))
    step = scores.chunk_rows * max(1, wanted // scores.chunk_rows)
    schema = _batch(result, slice(0, 0)).schema.with_metadata({_MARK: result.record["model_id"]})
    with (
        _published(target) as path,
        # Scores neither repeat nor compress.
        pq.ParquetWriter(path, schema, use_dictionary=["labels"], write_page_checksum=True) as out,
        current().progress("export", len(scores)) as advance,
    ):
        for rows in spans(len(scores), step):
            with result.guarded():
                batch = _batch(result, rows)
            out.write_batch(batch)
            advance(rows.stop)
        check_same()


def _batch(result: Result, rows: slice) -> pa.RecordBatch:
    columns = {"ids": pa.array(np.arange(rows.start, rows.stop))}
    for name in ("ids", "labels"):
        if name in result:
            values = result[name][rows]
            columns[name] = pa.array(values, pa.string() if values.dtype.kind == "O" else None)
    scores = result["scores"][rows].astype(np.float32, copy=False)
    offsets = np.arange(len(scores) + 1, dtype=np.int32) * np.int32(scores.shape[1])
    return pa.record_batch({**columns, "scores": pa.ListArray.from_arrays(offsets, scores.ravel())})


def _check_target(result: Result, target: Location) -> None:
    if not target.name.lower().endswith((".parquet", ".pq")):
        raise InputError(f"An export is a Parquet file, so the name {target} must end in .parquet.")
    if result.location.holds(target):
        raise InputError(f"{target} lies in the result. Choose a place outside it.")
    entry = target.stat()
    if entry and entry.size:
        with suppress(pa.ArrowInvalid), target.open() as file:
            if _MARK in (pq.read_schema(file).metadata or {}):
                return
    elif not target.children():
        return
    raise InputError(f"{target} exists and is not an earlier export, so it was left as it is.")


@contextmanager
def _published(target: Any) -> Iterator[str]:
    """A local path to write, which becomes `target` only when it is whole."""
    folder = (current().scratch or tempfile.gettempdir()) if target.remote else target.parent.path
    os.makedirs(folder, exist_ok=True)
    path = os.path.join(folder, f".{target.name}.{token_hex(4)}{PARTIAL}")
    try:
        yield path
        if target.remote:
            target.upload(path)
        else:
            sync(path)
            os.replace(path, target.path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(path)
