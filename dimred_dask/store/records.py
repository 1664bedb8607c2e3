"""The classes that a store may hold. A tag never changes; its class may be renamed or moved."""

from dataclasses import Field, fields
from importlib import import_module
from typing import Any

from dimred_dask.errors import NewerFormatError

RECORDS = {
    # In results, and so part of the format.
    "ClassMoments": "numerics.summaries.classes:ClassMoments",
    "Grid": "sources.layout:Grid",
    "Grouped": "numerics.summaries.classes:Grouped",
    "Kernel": "numerics.kernel.kernels:Kernel",
    "Moments": "numerics.summaries.moments:Moments",
    "NeighbourIndex": "numerics.manifold.neighbours:NeighbourIndex",
    "PreImage": "methods.solvers.preimage:PreImage",
    "Preparation": "sources.preparation:Preparation",
    "Provenance": "sources.parts:Provenance",
    "Triangulation": "numerics.manifold.scaling:Triangulation",
    # In checkpoints alone, which only the version that wrote them reads.
    "DistinctRows": "engine.passes.distinct:DistinctRows",
    "Draws": "engine.passes.sampling:Draws",
    "Pass": "engine.runtime:Pass",
    "Tally": "pipeline.cross_validation.folds:Tally",
    "Written": "store.rows:Written",
}
STORED_NAMES = {("Moments", "precision"): "rung"}
"""Fields that were renamed, and the names that they keep in a store."""
_PACKAGE = __name__.partition(".")[0]


def tag_of(kind: type) -> str | None:
    place = f"{kind.__module__}:{kind.__qualname__}"
    return next((tag for tag, home in RECORDS.items() if place == f"{_PACKAGE}.{home}"), None)


def stored_fields(tag: str) -> dict[str, Field]:
    """The fields of a tag's class, by their names in a store."""
    return {STORED_NAMES.get((tag, one.name), one.name): one for one in fields(class_of(tag))}


def class_of(tag: str) -> Any:
    """It is imported only now, so that a job pays only for the methods that it uses."""
    if tag not in RECORDS:
        raise NewerFormatError(f"The stored record {tag[:80]!r}")
    module, _, name = RECORDS[tag].partition(":")
    return getattr(import_module(f"{_PACKAGE}.{module}"), name)
