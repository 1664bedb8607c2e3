"""The classes that a store may hold. A tag never changes; its class may be renamed or moved."""

from importlib import import_module
from typing import Any

from dimred_dask.errors import NewerFormatError

RECORDS = {
    # In results, and so part of the format.
    "ClassMoments": "numerics.classes:ClassMoments",
    "Grid": "sources.layout:Grid",
    "Grouped": "numerics.classes:Grouped",
    "Kernel": "numerics.kernels:Kernel",
    "Moments": "numerics.moments:Moments",
    "NeighbourIndex": "numerics.neighbours:NeighbourIndex",
    "PreImage": "methods.solvers.preimage:PreImage",
    "Preparation": "sources.preparation:Preparation",
    "Provenance": "sources.parts:Provenance",
    "Triangulation": "numerics.scaling:Triangulation",
    # In checkpoints alone, which only the version that wrote them reads.
    "DistinctRows": "engine.distinct:DistinctRows",
    "Draws": "engine.sampling:Draws",
    "Pass": "engine.runtime:Pass",
    "Tally": "pipeline.cross_validation.folds:Tally",
    "Written": "store.rows:Written",
}
_PACKAGE = __name__.partition(".")[0]


def tag_of(kind: type) -> str | None:
    place = f"{kind.__module__}:{kind.__qualname__}"
    return next((tag for tag, home in RECORDS.items() if place == f"{_PACKAGE}.{home}"), None)


def class_of(tag: str) -> Any:
    """It is imported only now, so that a job pays only for the methods that it uses."""
    if tag not in RECORDS:
        raise NewerFormatError(f"The stored record {tag[:80]!r}")
    module, _, name = RECORDS[tag].partition(":")
    return getattr(import_module(f"{_PACKAGE}.{module}"), name)
