"""AnnData's layout, in HDF5 or Zarr: dense, CSR and CSC matrices, and the obs and var tables."""

from dataclasses import dataclass

import numpy as np

from dimred_dask.engine.data.dataset import LARGEST_BLOCK_BYTES, Column
from dimred_dask.engine.data.matrix import Matrix
from dimred_dask.errors import InputError
from dimred_dask.sources.layout import Layout, some
from dimred_dask.sources.ndarrays.absent import WAIVE, checked_count, in_use, named
from dimred_dask.sources.ndarrays.arrays import as_matrix
from dimred_dask.sources.ndarrays.cube import CubeColumn
from dimred_dask.sources.ndarrays.renamed import Renamed
from dimred_dask.sources.ndarrays.sparse import PARTS, ByColumns, Compressed, rows_lost
from dimred_dask.sources.ndarrays.tree import Node, Tree, join
from dimred_dask.sources.parts import Part, Request, Side
from dimred_dask.sources.preparation import logged_twice
from dimred_dask.sources.ranges import within

_SPARSE = ("csr_matrix", "csc_matrix")
_LARGEST_LOG = 20
"""Above the logarithm of a million, even to base 2."""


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


def read_anndata(tree: Tree, request: Request) -> Part | Side:
    if request.side:
        return _side(tree, request.options.variable or "", ("obs", "var"), "variable")
    if request.options.sample_dims not in (None, [0]):
        raise InputError(f"The samples of {tree.source} are its cells. Remove input.sample_dims.")
    name = _matrix_name(tree, request)
    matrix = _matrix(tree, name)
    rows, width = matrix.shape
    is_logged = _is_logged(tree, name)
    if is_logged and (request.model.log1p if request.model else request.options.log1p):
        raise logged_twice(f"{tree.source} ({name})", request.model is not None)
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
        options={"variable": name, **({"logged": True} if is_logged else {})},
        absent_chunks=0 if request.metadata_only else _absent(tree, name, in_range, request),
        copies=tree.copies,
    )


def is_anndata(tree: Tree) -> bool:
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
    if isinstance(tree, Renamed) and name in tree.matrices:
        return tree.matrices[name]
    node = tree.node(name) or Node()
    if node.shape is not None:
        return as_matrix(tree.cube(name), [0], f"{tree.source} ({name})", tree.copies)
    rows, columns = map(int, node.attributes["shape"])
    cubes = [tree.cube(join(name, part)) for part in PARTS]
    if node.attributes["encoding-type"] == "csr_matrix":
        return Compressed(cubes, (rows, columns), tree.copies)
    return ByColumns(Compressed(cubes, (columns, rows), tree.copies))


def _absent(tree: Tree, name: str, in_range: np.ndarray | None, request: Request) -> int:
    """How many of the matrix's chunks are absent, if it can do without them."""
    node, title = tree.node(name) or Node(), f"{tree.source} ({name})"
    remedy = None if request.options.allows("absent_chunks") else WAIVE
    if isinstance(tree, Renamed) and name in tree.matrices:
        return 0
    if node.shape is not None:
        found = tree.absent(name)
        return checked_count(found, tree.cube(name), title, [0], in_range, remedy) if found else 0
    absent = [tree.absent(join(name, part)) for part in PARTS]
    if any(absent) and remedy:
        by_rows = node.attributes["encoding-type"] == "csr_matrix"
        cubes = [tree.cube(join(name, part)) for part in PARTS]
        lost = rows_lost(absent, cubes, int(node.attributes["shape"][int(by_rows)]))
        if len(lost := in_use(lost, in_range if by_rows else None)):
            parts = " and ".join(part for part, found in zip(PARTS, absent, strict=True) if found)
            raise InputError(
                f"{title}: {'rows' if by_rows else 'columns'} {named(lost)} lack a chunk of "
                f"{parts}. Finish writing or copying it. If that chunk holds only zeros, {remedy}."
            )
    return sum(found.count for found in absent if found)


def _is_logged(tree: Tree, name: str) -> bool:
    """scanpy's `uns/log1p` does not say which matrix it logged, so the first values must.

    Logarithms are not whole numbers. Those in `X` may have been scaled since, and be large.
    """
    if not name.startswith(("X", "layers/", "raw/")) or tree.node("uns/log1p") is None:
        return False
    cube = tree.cube(join(name, "data") if _is_sparse(tree.node(name)) else name)
    if cube.dtype.kind != "f":
        return False
    if cube.buffers > LARGEST_BLOCK_BYTES:
        return name == "X"
    corner = (1 << 16,) if len(cube.shape) == 1 else (64, 1024)
    values = cube.read(tuple(slice(0, min(n)) for n in zip(corner, cube.shape, strict=True)))
    values = values[np.isfinite(values) & (values != 0)]
    if not len(values):
        return name == "X"
    return bool((values % 1).any() and (name == "X" or values.max() <= _LARGEST_LOG))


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
