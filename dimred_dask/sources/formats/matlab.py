"""MATLAB's version 7.3 files. They are HDF5, with the axes of every array in reverse."""

from dataclasses import replace
from typing import Any

import numpy as np

from dimred_dask.sources.formats.anndata import read_anndata
from dimred_dask.sources.formats.containers import read_container
from dimred_dask.sources.ndarrays.absent import Absent
from dimred_dask.sources.ndarrays.cube import Box, Cube
from dimred_dask.sources.ndarrays.renamed import Renamed
from dimred_dask.sources.ndarrays.tree import Node, Tree
from dimred_dask.sources.parts import Part, Request, Side


class Reversed(Cube):
    def __init__(self, cube: Cube) -> None:
        self.cube, self.source, self.dtype = cube, cube.source, cube.dtype
        self.shape, self.grain = cube.shape[::-1], cube.grain[::-1]
        self.decodes, self.buffers, self.copies = cube.decodes, cube.buffers, cube.copies + 1

    def read(self, box: Box) -> np.ndarray:
        return self.cube.read(box[::-1]).T

    def unpacked(self, copies: list[Any]) -> Cube:
        return Reversed(self.cube.unpacked(copies))


class Vector(Cube):
    """MATLAB has no array of one axis: it stores a row or a column."""

    def __init__(self, cube: Cube) -> None:
        self.cube, self.source, self.dtype = cube, cube.source, cube.dtype
        self.shape, self.grain, self.buffers = (max(cube.shape),), (max(cube.grain),), cube.buffers

    def read(self, box: Box) -> np.ndarray:
        return self.cube.read(
            tuple(box[0] if n > 1 else slice(0, n) for n in self.cube.shape)
        ).ravel()


class MatlabTree(Tree):
    """Arrays that have MATLAB's mark, in the shape that MATLAB shows. Others stay as they are."""

    def __init__(self, file: Tree) -> None:
        self.source, self.file = file.source, file

    def node(self, name: str) -> Node | None:
        node = self.file.node(name)
        if node is None or node.shape is None or not self._is_marked(name):
            return node
        if node.attributes["MATLAB_class"] == "char" or node.attributes.get("MATLAB_empty"):
            return None  # text is stored as numbers, and an empty array as its shape
        is_vector = len(node.shape) == 2 and 1 in node.shape
        return replace(node, shape=(max(node.shape),) if is_vector else node.shape[::-1], dims=None)

    def arrays(self) -> list[str]:
        """`#refs#` holds the contents of cell arrays."""
        return [name for name in self.file.arrays() if name[0] != "#" and self.node(name)]

    def cube(self, name: str) -> Cube:
        cube = self.file.cube(name)
        if not self._is_marked(name):
            return cube
        return Vector(cube) if len(cube.shape) == 2 and 1 in cube.shape else Reversed(cube)

    def absent(self, name: str) -> Absent | None:
        found = self.file.absent(name)
        if found and self._is_marked(name):
            return replace(found, edges=found.edges[::-1], flags=found.flags.T)
        return found

    def _is_marked(self, name: str) -> bool:
        return "MATLAB_class" in (self.file.node(name) or Node()).attributes


def read_matlab(file: Tree, request: Request) -> Part | Side:
    tree = MatlabTree(file)
    shapes = {name: (tree.node(name) or Node()).shape or () for name in tree.arrays()}
    sparse = [name.removesuffix("/jc") for name in shapes if name.endswith("/jc")]
    asked = request.options.variable or request.fitted("variable")
    if not asked and len(sparse) == 1 and all(len(shape) < 2 for shape in shapes.values()):
        asked = sparse[0]
    if request.side or asked not in sparse:
        return read_container(tree, request)
    rows = (tree.node(asked) or Node()).attributes["MATLAB_sparse"]
    renamed, shape = Renamed(tree.source, tree), (rows, shapes[f"{asked}/jc"][0] - 1)
    renamed.add_sparse(asked, "csc", shape, indices=f"{asked}/ir", indptr=f"{asked}/jc")
    options = request.options.model_copy(update={"variable": asked})
    return read_anndata(renamed, replace(request, options=options))
