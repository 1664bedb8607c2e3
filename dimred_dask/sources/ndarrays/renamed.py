"""A file's arrays under further names, so that one reader serves several layouts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dimred_dask.engine.data.matrix import Matrix
from dimred_dask.sources.files import Source
from dimred_dask.sources.ndarrays.absent import Absent
from dimred_dask.sources.ndarrays.cube import Box, Cube, plain, plain_dtype
from dimred_dask.sources.ndarrays.tree import Node, Tree, join


class Renamed(Tree):
    """The names that are added hide those of the tree below, if there is one."""

    def __init__(self, source: Source, below: Tree | None = None) -> None:
        self.source, self.below = source, below
        self.nodes: dict[str, Node] = {}
        self.links: dict[str, str] = {}
        self.cubes: dict[str, Callable[[], Cube]] = {}
        self.matrices: dict[str, Matrix] = {}
        """Sparse matrices that are not stored as CSR or CSC."""

    def add(self, name: str, cube: Cube) -> None:
        self.nodes[name], self.cubes[name] = Node({}, cube.shape, cube.dtype), lambda: cube

    def add_field(self, name: str, records: str, field: str) -> None:
        """A field of the array of records that has this name below."""
        below: Any = self.below
        node = below.node(records)
        dtype = node.dtype[field]
        self.nodes[name] = Node({}, node.shape + dtype.shape, dtype.base)
        self.cubes[name] = lambda: Field(below.cube(records), field)

    def add_sparse(self, name: str, form: str, shape: Any, **links: str) -> None:
        """As AnnData stores one. `form` is csr or csc."""
        self.nodes[name] = Node({"encoding-type": f"{form}_matrix", "shape": shape})
        self.links |= {join(name, part): path for part, path in links.items()}

    def add_frame(self, name: str, index: str, columns: list[str]) -> None:
        attributes = {"encoding-type": "dataframe", "_index": index, "column-order": columns}
        self.nodes[name] = Node(attributes)

    def node(self, name: str) -> Node | None:
        return self.nodes.get(name) or (self._below("node", name)() if self.below else None)

    def arrays(self) -> list[str]:
        own = [*self.cubes, *self.links, *self.matrices]
        return list(dict.fromkeys(own + (self.below.arrays() if self.below else [])))

    def cube(self, name: str) -> Cube:
        return (self.cubes.get(name) or self._below("cube", name))()

    def absent(self, name: str) -> Absent | None:
        return None if name in self.cubes else self._below("absent", name)()

    def _below(self, method: str, name: str) -> Callable[[], Any]:
        return partial(getattr(self.below, method), self.links.get(name, name))


class Held(Cube):
    """Values that were read while the file was opened, such as names."""

    def __init__(self, source: Source, values: np.ndarray) -> None:
        self.source, self.values, self.grain = source, values, (1,) * values.ndim
        self.shape, self.dtype = values.shape, values.dtype

    def read(self, box: Box) -> np.ndarray:
        return self.values[box]


class Field(Cube):
    """A field of an array of records. The field's own axes come last."""

    def __init__(self, records: Cube, name: str) -> None:
        field = records.dtype[name]
        self.source, self.records, self.name = records.source, records, name
        self.shape, self.grain = records.shape + field.shape, records.grain + field.shape
        self.dtype, self.buffers = plain_dtype(field.base), records.buffers
        self.copies = (1 + records.copies) * records.dtype.itemsize / field.itemsize

    def read(self, box: Box) -> np.ndarray:
        split = len(self.records.shape)
        values: Any = self.records.read(box[:split])[self.name]
        return plain(values[(..., *box[split:])].copy())
