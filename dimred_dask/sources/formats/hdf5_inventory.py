"""Which parts of an HDF5 dataset are stored: its chunks, or the sources of a virtual one."""

import os
from contextlib import suppress
from functools import cache
from math import prod
from typing import Any

import numpy as np

from dimred_dask.errors import require
from dimred_dask.sources.files import Source
from dimred_dask.sources.ndarrays.absent import Absent, merged
from dimred_dask.sources.ndarrays.limits import check_size

h5py = require("h5py", "hdf5", "Reading HDF5, NetCDF-4 and .h5ad files")


def lists_its_chunks(array: Any) -> bool:
    """Whether `chunk_iter` gives the right positions.

    It does not for an extensible-array index, unless the one unlimited axis is the first. h5py
    does not tell the kind of index, but a dataset with an old object header has a B-tree.
    """
    unlimited = [axis for axis, length in enumerate(array.maxshape) if length is None]
    return len(unlimited) != 1 or not unlimited[0] or h5py.h5o.get_info(array.id).hdr.version == 1


def absent_in(array: Any, source: Source) -> Absent | None:
    if not prod(array.shape) or array.external:
        return None
    if array.is_virtual:
        return _unmapped(array, source)
    if array.chunks is None:
        flag = np.full((1,) * array.ndim, not array.id.get_storage_size())
        return Absent.chunks(array.shape, array.shape, flag, may_be_fill=False)
    counts = [-(-a // b) for a, b in zip(array.shape, array.chunks, strict=True)]
    if array.id.get_num_chunks() == prod(counts):
        return None
    check_size(source, "chunks", prod(counts))
    flags = np.ones(counts, bool)

    def mark(chunk: Any) -> None:
        flags[tuple(np.floor_divide(chunk.chunk_offset, array.chunks))] = False

    if lists_its_chunks(array):
        array.id.chunk_iter(mark)
    else:
        for index in np.ndindex(*counts):
            with suppress(RuntimeError, OSError):  # it is not stored
                array.id.read_direct_chunk(tuple(np.multiply(index, array.chunks).tolist()))
                flags[index] = False
    return Absent.chunks(array.shape, array.chunks, flags, may_be_fill=False)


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


def _unmapped(array: Any, source: Source) -> Absent | None:
    """What lies in a source that is gone; or, if none is, what lies in no source."""

    @cache
    def is_there(file: str, dataset: str) -> bool:
        if file == ".":
            return dataset in array.file
        if (path := source_file(file, source)) is None:
            return False
        with h5py.File(path, "r") as opened:
            return dataset in opened

    parts = array.virtual_sources()
    if any("%b" in part.file_name + part.dset_name for part in parts):
        return None  # a pattern, which stands for as many sources as there are
    gone = [part for part in parts if not is_there(part.file_name, part.dset_name)]
    spans = [_spans(part.vspace, array.shape) for part in gone or parts]
    edges = [
        np.unique(np.concatenate([[0, length], *(np.ravel(own[axis]) for own in spans)]))
        for axis, length in enumerate(array.shape)
    ]
    check_size(source, "chunks", prod(len(along) - 1 for along in edges))
    covered = np.zeros([len(along) - 1 for along in edges], bool)
    for own in spans:
        inside = (
            np.ravel(ends).searchsorted(along[:-1], side="right") % 2 == 1
            for ends, along in zip(own, edges, strict=True)
        )
        covered[np.ix_(*inside)] = True
    if gone:
        return Absent(edges, covered, lost_file=f"{gone[0].file_name} ({gone[0].dset_name})")
    return None if covered.all() else Absent(edges, ~covered)


def _spans(space: Any, shape: tuple[int, ...]) -> list[np.ndarray]:
    """For each axis, the start and stop of each stretch that a selection takes."""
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
