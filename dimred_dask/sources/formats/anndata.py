"""AnnData's layout, in HDF5 or Zarr: dense, CSR and CSC matrices, and the obs and var tables."""

from dataclasses import dataclass

import numpy as np

from dimred_dask.engine.data.dataset import Column
from dimred_dask.engine.data.matrix import ALL, Matrix, as_csr
from dimred_dask.errors import InputError
from dimred_dask.numerics.blocks.arrays import Array
from dimred_dask.numerics.blocks.tiles import spans
from dimred_dask.sources.layout import Layout, some
from dimred_dask.sources.ndarrays.arrays import as_matrix, read_tree
from dimred_dask.sources.ndarrays.cube import Cube, CubeColumn, sliceable
from dimred_dask.sources.ndarrays.tree import Node, Tree, join
from dimred_dask.sources.parts import Part, Request, Side
from dimred_dask.sources.ranges import within

_SPARSE = ("csr_matrix", "csc_matrix")
_STRETCH_ROWS = 2048


class Compressed(Matrix):
    """A CSR matrix. A CSC one is the same thing transposed."""

    def __init__(self, tree: Tree, name: str, shape: tuple[int, int]) -> None:
        self.source, self.shape, self.remote = tree.source, shape, tree.source.location.remote
        cubes = [tree.cube(join(name, part)) for part in ("data", "indices", "indptr")]
        indptr = cubes[2]
        self.data, self.indices, self.indptr = cubes = [
            sliceable(cube, tree.copies) for cube in cubes
        ]
        if self.indptr.shape != (shape[0] + 1,) or self.data.dtype.kind not in "biuf":
            raise self.source.damaged(f"{name} is not a sparse matrix of numbers")
        small = self.data.dtype.kind == "b" or self.data.dtype == np.float16  # SciPy has no float16
        self.dtype = np.dtype(np.float32) if small else self.data.dtype
        self.density = _densest(indptr, shape)
        self.column_edges = np.array([0, shape[1]])
        self.read_overhead = float(self.indices.dtype.itemsize // 8)
        self.read_buffers = max(cube.buffers for cube in cubes)

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        from scipy.sparse import csr_array

        span = range(self.shape[0])[rows]
        ends = self.indptr.read((slice(span.start, span.start + len(span) + 1),)).astype(np.int64)
        if not 0 <= ends[0] <= ends[-1] <= self.data.shape[0] or (np.diff(ends) < 0).any():
            raise self.source.damaged("its indptr is out of order")
        cells = (slice(int(ends[0]), int(ends[-1])),)
        indices = self.indices.read(cells)
        if len(indices) and not 0 <= indices.min() <= indices.max() < self.shape[1]:
            raise self.source.damaged("an index lies outside the matrix")
        index = np.int32 if max(len(indices), *self.shape) < 2**31 else np.int64
        data = self.data.read(cells).astype(self.dtype, copy=False)
        arrays = data, indices.astype(index, copy=False), (ends - ends[0]).astype(index)
        values = as_csr(csr_array(arrays, shape=(len(span), self.shape[1])))
        return values if columns == ALL else values[:, columns]

    def locate(self, row: int) -> str:
        return f"{self.source}, row {row:,}"


def _densest(indptr: Cube, shape: tuple[int, int]) -> float:
    """The density of the fullest stretch of rows: batches differ, and each block must fit."""
    rows, width = shape
    stretch, most = min(_STRETCH_ROWS, max(1, rows)), 0
    for span in spans(rows, 2048 * stretch):
        ends = indptr.read((slice(span.start, span.stop + 1),)).astype(np.int64)
        most = max(most, int(np.diff(np.append(ends[::stretch], ends[-1])).max()))
    return min(1.0, most / max(1, stretch * width))


class ByColumns(Matrix):
    """A CSC matrix: any columns are cheap, and any rows cost all."""

    def __init__(self, transposed: Compressed) -> None:
        self.stored, self.shape, self.dtype = transposed, transposed.shape[::-1], transposed.dtype
        self.density, self.remote = transposed.density, transposed.remote
        self.row_edges = np.array([0, self.shape[0]])
        self.read_overhead = 1 + transposed.read_overhead
        self.read_buffers = transposed.read_buffers

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        values = self.stored.read(columns).T.tocsr()
        return values if len(range(self.shape[0])[rows]) == self.shape[0] else values[rows]

    def locate(self, row: int) -> str:
        return self.stored.locate(row)

    def transposed(self) -> Matrix:
        return self.stored


@dataclass(frozen=True)
class _Categorical:
    codes: Column
    categories: np.ndarray
    """With a gap at the end, which is where the code -1 points."""

    @property
    def dtype(self) -> np.dtype:
        return self.categories.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.categories[self.codes[rows]]


@dataclass(frozen=True)
class _Nullable:
    values: Column
    mask: Column

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype if self.values.dtype.kind == "O" else np.dtype(np.float64)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.where(self.mask[rows], _gap(self.dtype), self.values[rows]).astype(self.dtype)  # type: ignore[arg-type]


def read_anndata_or_arrays(tree: Tree, request: Request) -> Part | Side:
    if not _is_anndata(tree):
        return read_tree(tree, request)
    if request.side:
        return _side(tree, request.options.variable or "", ("obs", "var"), "variable")
    if request.options.sample_dims not in (None, [0]):
        raise InputError(f"The samples of {tree.source} are its cells. Remove input.sample_dims.")
    name = _matrix_name(tree, request)
    matrix = _matrix(tree, name)
    rows, width = matrix.shape
    var = (
        "raw/var"
        if name.startswith("raw/")
        else ""
        if name.startswith(("obsm/", "obsp/"))
        else "var"
    )

    def column(wanted: str, frame: str, key: str) -> Column:
        found, length = _side(tree, wanted, (frame,), key), rows if frame == "obs" else width
        if found.size != length:
            raise InputError(f"input.{key}: {wanted} has {found.size:,} values, not {length:,}.")
        return found.values

    per_row = {role: column(wanted, "obs", role) for role, wanted in request.roles.items()}
    if "ids" not in per_row and (cells := _index(tree, "obs")):
        per_row["ids"] = column(cells, "obs", "ids")
    genes = _index(tree, var) if var else None
    in_range = None
    for wanted, bounds in request.ranges.items():
        inside = within(column(wanted, "obs", "range")[:], bounds, wanted)
        in_range = inside if in_range is None else in_range & inside
    return Part(
        str(tree.source),
        matrix,
        Layout(
            width, column(genes, var, "columns")[:].astype(str).astype(object) if genes else None
        ),
        per_row,
        {key: column(wanted, var, key)[:] for key, wanted in request.per_feature.items()},
        in_range,
        options={"variable": name},
        copies=tree.copies,
    )


def _is_anndata(tree: Tree) -> bool:
    """Before version 0.8, AnnData marked its tables but not the root."""
    root = tree.node("") or Node()
    if root.shape is not None:
        return False
    if root.attributes.get("encoding-type") in ("anndata", *_SPARSE):
        return True
    frames = (tree.node(name) for name in ("obs", "var"))
    return all(node and node.attributes.get("encoding-type") == "dataframe" for node in frames)


def _matrix_name(tree: Tree, request: Request) -> str:
    if _is_sparse(tree.node("")):
        return ""
    name = (request.options.variable or request.fitted("variable") or "X").strip("/")
    for path in (name, f"layers/{name}", f"obsm/{name}"):
        if _is_sparse(node := tree.node(path)) or (node and len(node.shape or ()) == 2):
            return path
    arrays = (path.removesuffix("/indptr") for path in tree.arrays())
    found = [
        path
        for path in sorted(arrays)
        if path.startswith(("X", "layers/", "obsm/", "raw/X"))
        and not path.endswith(("/data", "/indices"))
    ]
    others = f"Name one of {some(found, 20)} as `variable`." if found else "It has no other."
    whose = "" if request.options.variable or name == "X" else ", which the model was fitted to"
    raise InputError(f"{tree.source} has no matrix {name!r}{whose}. {others}")


def _matrix(tree: Tree, name: str) -> Matrix:
    node = tree.node(name) or Node()
    if node.shape is not None:
        return as_matrix(tree.cube(name), [0], f"{tree.source} ({name})", tree.copies)
    rows, columns = map(int, node.attributes["shape"])
    if node.attributes["encoding-type"] == "csr_matrix":
        return Compressed(tree, name, (rows, columns))
    return ByColumns(Compressed(tree, name, (columns, rows)))


def _is_sparse(node: Node | None) -> bool:
    return node is not None and node.attributes.get("encoding-type") in _SPARSE


def _index(tree: Tree, frame: str) -> str | None:
    node = tree.node(frame)
    return f"{frame}/{node.attributes['_index']}" if node and "_index" in node.attributes else None


def _side(tree: Tree, name: str, frames: tuple[str, ...], key: str) -> Side:
    """A column of obs or var, by its name there or its whole path."""
    leaf = name.removeprefix("var/") if frames == ("raw/var",) else name
    for path in (*(join(frame, leaf) for frame in frames), name.strip("/")):
        node = tree.node(path) or Node()
        kind = str(node.attributes.get("encoding-type"))
        if node.shape is not None and len(node.shape) == 1:
            old = join(path.rpartition("/")[0], f"__categories/{path.rpartition('/')[2]}")
            if "categories" in node.attributes:  # before version 0.8
                return _categorical(tree, path, old)
            return Side(CubeColumn(tree.cube(path)), node.shape[0])
        if kind == "categorical":
            return _categorical(tree, f"{path}/codes", f"{path}/categories")
        if kind.startswith("nullable-"):
            values, mask = (tree.cube(f"{path}/{part}") for part in ("values", "mask"))
            return Side(_Nullable(CubeColumn(values), CubeColumn(mask)), values.shape[0])
    there = [
        f"{frame}/{column}"
        for frame in frames
        for column in (tree.node(frame) or Node()).attributes.get("column-order", ())
    ]
    raise InputError(
        f"input.{key}: {tree.source} has no column {name!r}. It has {some(there, 20)}."
    )


def _categorical(tree: Tree, codes: str, categories: str) -> Side:
    values, cube = _side(tree, categories, (), "labels").values[:], tree.cube(codes)
    dtype = values.dtype if values.dtype.kind == "O" else np.dtype(np.float64)
    with_gap = np.array([*values, _gap(dtype)], dtype=dtype)
    return Side(_Categorical(CubeColumn(cube), with_gap), cube.shape[0])


def _gap(dtype: np.dtype) -> float | None:
    return None if dtype.kind == "O" else np.nan
