"""`open_dataset`: files become parts, and the parts one prepared dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dimred_dask.engine.data.dataset import Column, Dataset
from dimred_dask.engine.runtime import notice
from dimred_dask.errors import EmptyRangeError, InputError
from dimred_dask.sources.agreement import matched
from dimred_dask.sources.files import Source, find
from dimred_dask.sources.fit_preprocessing import choose, refit
from dimred_dask.sources.layout import joined_grids, some
from dimred_dask.sources.ndarrays.absent import announce
from dimred_dask.sources.options import Elsewhere, InputOptions, listed
from dimred_dask.sources.parts import ROLES, FileRows, Part, Provenance, Request
from dimred_dask.sources.preparation import Preparation
from dimred_dask.sources.reading import read_parts, read_side
from dimred_dask.sources.stacks import Stacked, StackedColumn
from dimred_dask.sources.stages import prepared
from dimred_dask.sources.timelines import time_order
from dimred_dask.sources.views import RowsOfColumn, RowsView, Runs


class OpenedDataset(Dataset):
    @property
    def array(self) -> Any:
        """The values as a lazy Dask array; a row that was left out is NaN."""
        from dimred_dask.engine.passes.dask_array import to_dask

        return to_dask(self)


def open_dataset(
    path: Any,
    *,
    storage_options: Mapping[str, Any] | None = None,
    preparation: Preparation | None = None,
    metadata_only: bool = False,
    **options: Any,
) -> Dataset:
    """Open a file, folder, glob, URL, a list of these, or `example:NAME`, as samples by features.

    The options are the keys of a config's `input`. With a fitted model's `preparation_`, the data
    is matched to that model. With `metadata_only`, the dataset is for planning and cannot be read.

    >>> open_dataset("example:iris").shape
    (150, 4)
    """
    given = InputOptions.parse({"path": path, "storage_options": storage_options, **options})
    request = Request(given, preparation, metadata_only)
    return open_requested(request, find(given.path, given.storage_options))


def open_requested(request: Request, sources: Sequence[Source]) -> Dataset:
    """`open_dataset`, for files that have been listed."""
    given = request.options
    model = refit(request.model, given) if request.model else None
    parts = _in_order(read_parts(sources, request), given)
    filled = [part for part in parts if part.matrix.shape[0]] or parts[:1]
    matrices, quantity = matched(filled, model, given)
    data: Dataset = OpenedDataset(
        matrices[0] if len(matrices) == 1 else Stacked(matrices),
        ids=_column("ids", filled, request),
        labels=_column("labels", filled, request),
        weights=_column("weights", filled, request),
        unlabelled=given.unlabelled,
        provenance=_provenance(parts, filled),
    )
    if data.weights is not None and data.weights.dtype.kind not in "biuf":
        raise InputError(f"{filled[0].name}: input.weights must be numbers, and these are not.")
    if any(part.in_range is not None for part in filled):
        keep = np.concatenate([_in_range(part) for part in filled])
        if not keep.any():
            raise EmptyRangeError(f"No row of {filled[0].name} lies in input.range, {given.range}.")
        data = with_rows(data, Runs.where(keep))
    elif given.range and data.provenance.estimated:  # a plan allows for picking several runs
        data = with_rows(data, Runs(np.array([0, 0]), np.array([0, 0, data.shape[0]])))
    announce(data.provenance.absent_chunks)
    first = replace(filled[0], quantity=quantity)
    return prepared(*((data, model) if model else choose(data, first, request)))


def _in_order(parts: list[Part], options: InputOptions) -> list[Part]:
    """A folder or glob goes by its times, unless ids or the like line up with its names."""
    if len(listed(options.path)) > 1 or options.has_rows_elsewhere:
        return parts
    return [parts[at] for at in time_order([(part.name, part.timeline) for part in parts])]


def _column(role: str, parts: Sequence[Part], request: Request) -> Column | None:
    lengths = [part.matrix.shape[0] for part in parts]
    if isinstance(elsewhere := getattr(request.options, role), Elsewhere):
        side = read_side(elsewhere, request)
        if side.size != sum(lengths) and not request.metadata_only:
            raise InputError(
                f"input.{role}: {elsewhere} has {side.size:,} values, "
                f"but the input has {sum(lengths):,} rows."
            )
        return side.values
    if lacking := [part.name for part in parts if role not in part.rows]:
        if len(lacking) < len(parts):
            notice(f"The {role} that other files bring are not kept: {some(lacking)} has none.")
        return None
    columns = [part.rows[role] for part in parts]
    names = [part.name for part in parts]
    return columns[0] if len(columns) == 1 else StackedColumn(columns, lengths, names)


def _in_range(part: Part) -> np.ndarray:
    return np.ones(part.matrix.shape[0], dtype=bool) if part.in_range is None else part.in_range


def with_rows(data: Dataset, runs: Runs) -> Dataset:
    """Some of the rows, numbered from 0. The provenance stays that of them all."""
    rows = RowsView(data.matrix, runs)
    columns: dict[str, Any] = {
        role: RowsOfColumn(column, runs, rows.bands)
        for role in ROLES
        if (column := getattr(data, role)) is not None
    }
    return replace(data, matrix=rows, **columns)


def _provenance(parts: Sequence[Part], filled: Sequence[Part]) -> Provenance:
    files, start = [], 0
    for part in parts:
        rows = part.matrix.shape[0] if part.in_range is None else int(part.in_range.sum())
        files.append(FileRows(part.name, start, start := start + rows, part.timeline))
    return Provenance(
        tuple(files),
        joined_grids([part.samples for part in filled]),
        sum(part.absent_chunks for part in parts),
        ("rows",) * any(part.estimated for part in parts),
    )
