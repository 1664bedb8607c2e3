"""Which parts of an HDF5 dataset are stored: its chunks, or the sources of a virtual one."""

from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from dimred_dask.errors import require
from dimred_dask.sources.files import Source
from dimred_dask.sources.formats.hdf5_virtual import absent_in_sources
from dimred_dask.sources.ndarrays.absent import Absent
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
        return absent_in_sources(array, source, absent_in)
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
