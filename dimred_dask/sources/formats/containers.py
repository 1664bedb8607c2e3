"""What the arrays of an HDF5 file or a Zarr store stand for: AnnData of any age, or themselves."""

from dimred_dask.sources.formats.anndata import is_anndata, read_anndata
from dimred_dask.sources.ndarrays.arrays import read_tree
from dimred_dask.sources.ndarrays.tree import Tree
from dimred_dask.sources.parts import Part, Request, Side


def read_container(tree: Tree, request: Request) -> Part | Side:
    if is_anndata(tree):
        return read_anndata(tree, request)
    # A stored model may know such an X as a bare array, and its result then has no ids to extend.
    is_bare = request.fitted("variable") in ("X", "raw.X") and request.fitted("axes")
    if not is_bare and all(_holds_records(tree, name) for name in ("obs", "var")):
        from dimred_dask.sources.formats.old_anndata import modernised

        return read_anndata(modernised(tree), request)
    return read_tree(tree, request)


def _holds_records(tree: Tree, name: str) -> bool:
    node = tree.node(name)
    return bool(node and node.dtype is not None and node.dtype.names)
