"""NumPy's .npy files, in C or Fortran order."""

from typing import Any

import numpy as np

from dimred_dask.errors import InputError
from dimred_dask.sources.files import Source
from dimred_dask.sources.ndarrays.arrays import read_tree
from dimred_dask.sources.ndarrays.chunked import Contiguous
from dimred_dask.sources.ndarrays.cube import Cube
from dimred_dask.sources.ndarrays.tree import Node, Tree
from dimred_dask.sources.parts import Part, Request, Side


class NpyTree(Tree):
    def __init__(self, source: Source) -> None:
        with source.location.open() as file:
            shape, fortran, dtype = read_header(file)
            offset = file.tell()
        refuse_pickles(str(source), dtype)
        if shape == (0,) and source.is_shard:  # np.array([]): a shard that got no rows
            shape = (0, 0)
        self.source, self.array = source, Contiguous(source, offset, shape, dtype, fortran)

    def node(self, name: str) -> Node | None:
        return None if name else Node({}, self.array.shape, self.array.dtype)

    def arrays(self) -> list[str]:
        return [""]

    def cube(self, name: str) -> Cube:
        return self.array


def read_header(file: Any) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether the order is Fortran's, and the dtype. The values follow in `file`."""
    npy = np.lib.format
    old = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)


def refuse_pickles(name: str, dtype: np.dtype) -> None:
    if dtype.hasobject:
        raise InputError(
            f"{name} holds pickled Python objects, which are not safe to load. "
            "Save it with a number or string dtype."
        )


def read(source: Source, request: Request) -> Part | Side:
    return read_tree(NpyTree(source), request)
