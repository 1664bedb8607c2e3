"""AnnData from before version 0.7, whose tables are arrays of records, under today's names."""

from dimred_dask.sources.ndarrays.renamed import Renamed
from dimred_dask.sources.ndarrays.sparse import PARTS
from dimred_dask.sources.ndarrays.tree import Node, Tree


def modernised(old: Tree) -> Tree:
    tree = Renamed(old.source, old)
    for frame in ("obs", "var", "raw.var"):
        if fields := _fields(old, frame):
            tree.add_frame(frame.replace(".", "/"), fields[0], fields[1:])
        for field in fields:
            name, categories = f"{frame.replace('.', '/')}/{field}", f"uns/{field}_categories"
            if old.node(categories) and old.cube(frame).dtype[field].kind == "i":
                tree.nodes[name] = Node({"encoding-type": "categorical"})
                tree.links[f"{name}/categories"] = categories
                name += "/codes"
            tree.add_field(name, frame, field)
    for field in _fields(old, "obsm"):
        tree.add_field(f"obsm/{field}", "obsm", field)
    tree.links |= {"raw/X": "raw.X"} if old.node("raw.X") else {}
    for path in (name.removesuffix("/indptr") for name in old.arrays() if name.endswith("/indptr")):
        if form := (attributes := (old.node(path) or Node()).attributes).get("h5sparse_format"):
            links = {part: f"{path}/{part}" for part in PARTS}
            name = "raw/X" if path == "raw.X" else path
            tree.add_sparse(name, form, attributes["h5sparse_shape"], **links)
    return tree


def _fields(tree: Tree, name: str) -> list[str]:
    """The first of a table's is its index."""
    node = tree.node(name)
    return list(node.dtype.names or ()) if node and node.dtype is not None else []
