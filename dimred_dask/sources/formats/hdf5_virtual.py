"""Which cells of a virtual HDF5 dataset have a stored value behind them."""

import os
import re
from collections.abc import Callable, Iterator
from functools import cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from dimred_dask.errors import require
from dimred_dask.sources.files import Source
from dimred_dask.sources.ndarrays.absent import Absent, merged, runs_of
from dimred_dask.sources.ndarrays.limits import check_size
from dimred_dask.store.locations import locate

h5py = require("h5py", "hdf5", "Reading HDF5, NetCDF-4 and .h5ad files")

Spans = list[np.ndarray]
"""For each axis, the start and stop of each stretch that a selection takes."""


class Mapping(NamedTuple):
    file: str
    dataset: str
    spans: Spans
    """In the virtual dataset."""
    selection: Any
    """In the source."""


def mappings(array: Any) -> Iterator[Mapping]:
    """A name with `%b` stands for a source for each block of an unlimited selection."""
    for part in array.virtual_sources():
        names, spans = (part.file_name, part.dset_name), _spans(part.vspace, array.shape)
        if _named(names, 0) == _named(names, 1):
            yield Mapping(*_named(names, 0), spans, part.src_space)
            continue
        starts, strides, counts, blocks = part.vspace.get_regular_hyperslab()
        axis = counts.index(h5py.h5s.UNLIMITED)
        for number, start in enumerate(range(starts[axis], array.shape[axis], strides[axis])):
            block = np.array([[start, min(start + blocks[axis], array.shape[axis])]])
            own = [*spans[:axis], block, *spans[axis + 1 :]]
            yield Mapping(*_named(names, number), own, part.src_space)


def source_file(name: str, source: Source) -> str | None:
    """Where HDF5 finds a file that a virtual dataset names, by its own order of search."""
    if source.location.remote:
        return None
    if name == ".":
        return str(source.location)
    home = str(source.location.parent)
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", home).split(os.pathsep)
    folders = [*filter(None, prefixes), home, "", os.path.dirname(os.path.realpath(str(source)))]
    whole, leaf = ([name], os.path.basename(name)) if os.path.isabs(name) else ([], name)
    paths = [*whole, *(os.path.abspath(os.path.join(folder, leaf)) for folder in folders)]
    return next(filter(os.path.isfile, paths), None)


def absent_in_sources(
    array: Any, source: Source, absent_in: Callable[[Any, Source], Absent | None]
) -> Absent | None:
    """What lies in a source that is gone; or, if none is, what no source has stored."""

    @cache
    def look_at(file: str, dataset: str) -> tuple[tuple[int, ...], Absent | None] | None:
        if file == ".":
            return inside(array.file, dataset, source)
        if (path := source_file(file, source)) is None:
            return None
        with h5py.File(path, "r") as opened:
            return inside(opened, dataset, Source(locate(path)))

    def inside(file: Any, name: str, its: Source) -> tuple[tuple[int, ...], Absent | None] | None:
        if name not in file:
            return None
        absent = absent_in(file[name], its)
        return None if absent and absent.lost_file else (file[name].shape, absent)

    parts = [(part, look_at(part.file, part.dataset)) for part in mappings(array)]
    if gone := [part for part, found in parts if found is None]:
        edges, covered = _union([part.spans for part in gone], array.shape, source)
        return Absent(edges, covered, lost_file=f"{gone[0].file} ({gone[0].dataset})")
    stored = [spans for part, found in parts if found for spans in _stored(part, *found)]
    edges, covered = _union(stored, array.shape, source)
    return None if covered.all() else Absent(edges, ~covered)


def _stored(part: Mapping, shape: tuple[int, ...], absent: Absent | None) -> Iterator[Spans]:
    """Where the values that a source has lie in the virtual dataset."""
    taken = _spans(part.selection, shape)
    here, there = ([int(np.diff(own).sum()) for own in spans] for spans in (part.spans, taken))
    if not prod(there) or not prod(here):
        return
    if absent is None and prod(there) >= prod(here):
        yield part.spans
        return
    ours, theirs = list(range(len(here))), list(range(len(there)))
    if len(here) != len(there) or np.greater(there, here).any():
        ours, theirs = [a for a in ours if here[a] > 1], [a for a in theirs if there[a] > 1]
    if len(ours) != len(theirs) or np.greater(np.take(there, theirs), np.take(here, ours)).any():
        return  # a source that is reshaped on the way counts as stored only if all of it is
    whole = Absent([np.array([0, length]) for length in shape], np.zeros([1] * len(shape), bool))
    for box in _stored_boxes(absent or whole):
        ranks = [_ranks(own, ends) for own, ends in zip(taken, box, strict=True)]
        if all(low < high for low, high in ranks):
            spans = list(part.spans)
            for our, their in zip(ours, theirs, strict=True):
                spans[our] = _between_ranks(spans[our], *ranks[their])
            yield spans


def _stored_boxes(absent: Absent) -> Iterator[list[np.ndarray]]:
    """The start and stop on each axis of each run of stored chunks along the first."""
    for rest in np.ndindex(absent.flags.shape[1:]):
        across = [edges[at : at + 2] for edges, at in zip(absent.edges[1:], rest, strict=True)]
        for run in runs_of(~absent.flags[:, *rest]):
            yield [absent.edges[0][run], *across]


def _ranks(spans: np.ndarray, places: np.ndarray) -> np.ndarray:
    """How many of the selected places come before each of these."""
    return (places[:, None].clip(*spans.T) - spans[:, 0]).sum(axis=1)


def _between_ranks(spans: np.ndarray, low: int, high: int) -> np.ndarray:
    """The selected places from the `low`th to before the `high`th."""
    lengths = np.diff(spans)
    before = np.cumsum(lengths)[:, None] - lengths
    cut = spans[:, :1] + (np.array([low, high]) - before).clip(0, lengths)
    return cut[cut[:, 0] < cut[:, 1]]


def _union(
    selections: list[Spans], shape: tuple[int, ...], source: Source
) -> tuple[list[np.ndarray], np.ndarray]:
    """The edges that cut the array into boxes, and which boxes are in one of the selections."""
    edges = [
        np.unique(np.concatenate([[0, length], *(np.ravel(own[axis]) for own in selections)]))
        for axis, length in enumerate(shape)
    ]
    check_size(source, "chunks", prod(len(along) - 1 for along in edges))
    covered = np.zeros([len(along) - 1 for along in edges], bool)
    for own in selections:
        inside = (
            np.ravel(ends).searchsorted(along[:-1], side="right") % 2 == 1
            for ends, along in zip(own, edges, strict=True)
        )
        covered[np.ix_(*inside)] = True
    return edges, covered


def _named(names: tuple[str, str], block: int) -> tuple[str, str]:
    file, dataset = (
        re.sub("%[b%]", lambda m: f"{block}" if m[0] == "%b" else "%", n) for n in names
    )
    return file, dataset


def _spans(space: Any, shape: tuple[int, ...]) -> Spans:
    kind = space.get_select_type()
    if kind == h5py.h5s.SEL_NONE:
        return [np.empty((0, 2), np.int64) for _ in shape]
    if kind == h5py.h5s.SEL_ALL:
        return [np.array([[0, length]]) for length in shape]
    if not space.is_regular_hyperslab():
        blocks = space.get_select_hyper_blocklist().astype(np.int64)
        ends = (np.unique(blocks[:, :, axis], axis=0) for axis in range(len(shape)))
        return [merged(along[:, 0], np.maximum.accumulate(along[:, 1]) + 1) for along in ends]
    found = []
    for start, stride, count, block, length in zip(
        *space.get_regular_hyperslab(), shape, strict=True
    ):
        # An unlimited count or block is the largest integer.
        starts = np.arange(start, min(length, start + stride * count), stride)
        found.append(merged(starts, np.minimum(starts + min(block, length), length)))
    return found
