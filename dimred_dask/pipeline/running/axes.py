"""The sample axes and the times of the rows that an append adds."""

from dataclasses import replace
from itertools import pairwise
from math import prod

import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.pipeline.running import ties
from dimred_dask.sources.layout import Grid
from dimred_dask.sources.parts import FileRows
from dimred_dask.sources.timelines import Named, Timeline
from dimred_dask.store.result import Result


def samples_of(data: Dataset, rows: np.ndarray) -> Grid | None:
    """The axes of the tied `rows`, if those are whole steps along the first axis."""
    grid = data.provenance.samples
    if grid is None or rows[:, 2].sum() == data.shape[0]:
        return grid
    lead, inner = grid.dims[0], prod(grid.shape[1:])
    if prod(grid.shape) != data.shape[0] or (rows[:, [0, 2]] % inner).any():
        return None
    coordinates = dict(grid.coordinates)
    if lead in coordinates:
        coordinates[lead] = coordinates[lead][_steps(rows, 0, inner)]
    return Grid(grid.dims, (int(rows[:, 2].sum()) // inner, *grid.shape[1:]), coordinates)


def times_of(file: FileRows, rows: np.ndarray) -> Timeline | None:
    """The times of those of a file's rows that are tied."""
    line, own, size = (
        file.timeline,
        ties.within(rows, file.start, file.stop),
        file.stop - file.start,
    )
    if line is None or not len(line.times) or own[:, 2].sum() == size:
        return line
    steps = _steps(own, file.start, size / len(line.times))
    return replace(line, times=line.times[steps])


def stored_times(present: Result, data: Dataset, has_own_ids: bool) -> Named:
    """The times that the result holds, if it has kept them."""
    dim = next((file.timeline.dim for file in data.provenance.files if file.timeline), None)
    if dim is None or (samples := present.provenance.samples) is None:
        return str(present.location), None
    if len(samples.dims) == 1 and not has_own_ids and "ids" in present:
        samples = Grid((dim,), samples.shape, {dim: present["ids"][:]})
    return str(present.location), Timeline.of(samples, dim) if dim in samples.coordinates else None


def with_new_times(files: tuple[FileRows, ...], stored: Timeline | None) -> set[str]:
    """The files that have times, of which the result holds none."""
    if stored is None:
        return set()
    lines = ((file.name, file.timeline) for file in files)
    return {
        name
        for name, line in lines
        if line and line.clock == stored.clock and not np.isin(line.times, stored.times).any()
    }


def are_in_order(timelines: list[Named]) -> bool:
    """Whether each starts after the one before it has ended, so that no order by time differs."""
    lines = [line for _, line in timelines if line and len(line.times)]
    return all(
        one.clock == other.clock and np.sort(one.times)[-1] < np.sort(other.times)[0]
        for one, other in pairwise(lines)
    )


def _steps(rows: np.ndarray, origin: int, rows_in_a_step: float) -> np.ndarray:
    ends = ((rows[:, :1] - origin + rows[:, 2:] * [0, 1]) / rows_in_a_step).astype(np.int64)
    return ties.expanded(*ends.T)[1]
