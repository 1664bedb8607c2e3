"""Cell Ranger's counts, stored as features by cells, and read as cells by genes like scanpy."""

from collections import Counter
from dataclasses import replace

import numpy as np

from dimred_dask.errors import InputError
from dimred_dask.sources.formats.anndata import read_anndata
from dimred_dask.sources.layout import Layout, some
from dimred_dask.sources.ndarrays.renamed import Held, Renamed
from dimred_dask.sources.ndarrays.sparse import PARTS
from dimred_dask.sources.ndarrays.tree import Tree
from dimred_dask.sources.parts import Part, Request, Side
from dimred_dask.sources.views import with_columns

_GENES = "Gene Expression"
_COLUMNS = {
    "gene_symbols": ("features/name", "gene_names"),
    "gene_ids": ("features/id", "genes"),
    "feature_types": ("features/feature_type",),
    "genome": ("features/genome",),
}
"""Where each is stored since Cell Ranger 3, and before."""


def read_10x_groups(file: Tree, groups: list[str], request: Request) -> Part | Side:
    """Before version 3, an HDF5 file has a group for each genome."""
    asked = request.options.variable or request.fitted("variable")
    if len(groups) > 1 and asked not in groups:
        raise InputError(f"{file.source} holds the genomes {some(groups)}. Name one as `variable`.")
    group = asked if asked in groups else groups[0]
    tree = Renamed(file.source, file)
    shape = file.cube(f"{group}/shape").whole()[::-1]
    tree.add_sparse("X", "csr", shape, **{part: f"{group}/{part}" for part in PARTS})
    tree.links["obs/barcodes"] = f"{group}/barcodes"
    features = {
        column: file.cube(f"{group}/{path}").whole()
        for column, paths in _COLUMNS.items()
        for path in paths
        if file.node(f"{group}/{path}")
    }
    return read_10x(tree, features, request, group)


def read_10x(
    tree: Renamed, features: dict[str, np.ndarray], request: Request, group: str = "X"
) -> Part | Side:
    """`tree` has `X` and `obs/barcodes`. Antibodies and the like are left out unless asked for."""
    tree.add_frame("obs", "barcodes", ["barcodes"])
    tree.add_frame("var", "names", list(features))
    for name, values in {"names": _unique(features["gene_symbols"]), **features}.items():
        tree.add(f"var/{name}", Held(tree.source, values))
    if request.side:
        return read_anndata(tree, request)
    types = features.get("feature_types", np.full(len(features["gene_symbols"]), _GENES))
    kinds = list(dict.fromkeys(types.tolist()))
    asked = request.options.variable or request.fitted("variable") or "X"
    kind = asked if asked not in ("X", group) else _GENES if len(kinds) != 1 else kinds[0]
    if kind not in kinds:
        raise InputError(
            f"{tree.source} has no features of the type {kind!r}. "
            f"Name one of {some(kinds)} as `variable`."
        )
    options = request.options.model_copy(update={"variable": "X"})
    part = read_anndata(tree, replace(request, options=options))
    assert isinstance(part, Part) and part.layout.names is not None
    kept = np.flatnonzero(types == kind)
    return replace(
        part,
        matrix=with_columns(part.matrix, kept),
        layout=Layout(len(kept), part.layout.names[kept]),
        per_feature={key: values[kept] for key, values in part.per_feature.items()},
        options={**part.options, "variable": asked},
    )


def _unique(symbols: np.ndarray) -> np.ndarray:
    """Repeats get -1, -2 and so on, as from AnnData's `var_names_make_unique`."""
    names, taken, repeats = symbols.astype(object), set(symbols.tolist()), Counter[str]()
    for at, symbol in enumerate(symbols.tolist()):
        while symbol in repeats and names[at] in taken:
            repeats[symbol] += 1
            names[at] = f"{symbol}-{repeats[symbol]}"
        taken.add(names[at])
        repeats[symbol] += 0
    return names
