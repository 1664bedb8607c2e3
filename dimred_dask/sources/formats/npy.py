"""NumPy's .npy files, in C or Fortran order."""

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
        npy = np.lib.format
        with source.location.open() as file:
            old = npy.read_magic(file) == (1, 0)
            header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            shape, fortran, dtype = header(file)
            offset = file.tell()
        if dtype.hasobject:
            raise InputError(
                f"{source} holds pickled Python objects, which are not safe to load. "
                "Save it with a number or string dtype."
            )
        if shape == (0,) and source.is_shard:  # np.array([]): a shard that got no rows
            shape = (0, 0)
        self.source, self.array = source, Contiguous(source, offset, shape, dtype, fortran)

    def node(self, name: str) -> Node | None:
        return None if name else Node({}, self.array.shape, self.array.dtype)

    def arrays(self) -> list[str]:
        return [""]

    def cube(self, name: str) -> Cube:
        return self.array


def read(source: Source, request: Request) -> Part | Side:
    return read_tree(NpyTree(source), request)
