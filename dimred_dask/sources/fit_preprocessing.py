"""The preparation that the options ask for: columns, mask, feature weights and fill values."""

import logging
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.execute.reduce import reduce
from dimred_dask.errors import InputError
from dimred_dask.sources.apply_preprocessing import refuse_contradiction
from dimred_dask.sources.layout import Layout, cells_in, positions_of
from dimred_dask.sources.options import Elsewhere, InputOptions
from dimred_dask.sources.parts import Part, Request, Side
from dimred_dask.sources.preparation import Preparation
from dimred_dask.sources.reading import read_side
from dimred_dask.sources.stages import ever_present, means
from dimred_dask.sources.views import Columns, Masked, is_identity, with_columns

log = logging.getLogger("dimred_dask")


def choose(data: Dataset, part: Part, request: Request) -> tuple[Dataset, Preparation]:
    """A preparation for `data`, which is laid out like `part`, and the columns that it uses."""
    options, layout = request.options, part.layout
    used, features = _columns(part, request)
    data, used = _unmasked(data, layout, used, request)
    features = features[np.isin(features, used)]
    if not len(features) and data.shape[0]:
        raise InputError(f"{part.name}: no column is left. Check input.columns, exclude or range.")
    preparation = Preparation(
        layout.width,
        layout.names,
        layout.grid,
        used=None if is_identity(used, layout.width) else used,
        normalize=options.normalize,
        log1p=bool(options.log1p),
        selected=None if np.array_equal(used, features) else used.searchsorted(features),
        missing=options.missing or "error",
        feature_weights=_feature_weights(part, request, features),
        options={**part.options, **options.for_model},
        quantity=part.quantity,
    )
    if options.missing == "mean":
        unread = request.metadata_only or not data.shape[0]
        fill, gaps = (np.zeros(len(features)), None) if unread else means(data, preparation)
        preparation = replace(preparation, fill=fill, training_gaps=gaps)
    return data, preparation


def refit(model: Preparation, options: InputOptions) -> Preparation:
    """The model's preparation, once the options are seen not to contradict it."""
    given = {"normalize": options.normalize, "log1p": options.log1p, **options.for_model}
    if model.feature_names is not None:
        names = set(map(str, model.feature_names))
        if isinstance(options.columns, list) and set(map(str, options.columns)) == names:
            del given["columns"]
        if names.isdisjoint(map(str, options.exclude or ())):
            given.pop("exclude", None)
    for key, value in given.items():
        refuse_contradiction(model, key, value)
    return (
        model
        if options.missing in (None, model.missing)
        else replace(model, missing=options.missing)
    )


def _columns(part: Part, request: Request) -> tuple[np.ndarray, np.ndarray]:
    """The columns to read, and the features. `normalize` also reads what `columns` leaves out."""
    options, layout = request.options, part.layout
    allowed = part.per_feature.get("range", np.ones(layout.width, dtype=bool)).copy()
    if options.exclude is not None and not part.is_table:
        allowed[_positions(options.exclude, part, "exclude")] = False
    if options.columns is None:
        return np.flatnonzero(allowed), np.flatnonzero(allowed)
    if isinstance(options.columns, str) and "columns" not in part.per_feature:
        features = _positions([options.columns], part, "columns")
    elif isinstance(options.columns, list) and not any(type(c) is bool for c in options.columns):
        features = _positions(options.columns, part, "columns")
    else:
        flags = _per_feature("columns", part, request)
        if flags.dtype.kind not in "biuf" or not np.isin(flags, (0, 1)).all():
            raise InputError(f"input.columns: {options.columns} is not an array of true and false.")
        features = np.flatnonzero(flags)
    features = features[allowed[features]]
    return features if options.normalize is None else np.flatnonzero(allowed), features


def _positions(wanted: list[Any], part: Part, key: str) -> np.ndarray:
    names, width = part.layout.names, part.layout.width
    by_number = all(isinstance(name, int) for name in wanted)
    if names is not None and (not by_number or set(map(str, wanted)) <= set(names)):
        places = positions_of(wanted, names, part.name, f"which input.{key} names")
    elif by_number and all(-width <= place < width for place in wanted):
        places = np.array(wanted, dtype=np.intp) % max(width, 1)
    else:
        raise InputError(f"input.{key}: the columns of {part.name} are numbered 0 to {width - 1}.")
    if key == "columns" and len(np.unique(places)) < len(places):
        raise InputError("input.columns names a column twice.")
    return places


def _per_feature(key: str, part: Part, request: Request) -> np.ndarray:
    given = getattr(request.options, key)
    if key in part.per_feature:
        values = part.per_feature[key]
    elif isinstance(given, Elsewhere):
        side = read_side(given, replace(request, metadata_only=False, per_cell=True))
        values = _lined_up(side, part, f"input.{key}: {given}")
    elif isinstance(given, str):
        raise InputError(f"input.{key}: {part.name} has no array {given!r}.")
    else:
        values = np.asarray(given)
    return values if key == "feature_weights" else _of_length(values, part.layout.width, key)


def _lined_up(side: Side, part: Part, title: str) -> np.ndarray:
    """Another file's values for the columns of `part`: by position only if nothing labels them."""
    values, theirs, grid, names = side.values[:], side.grid, part.layout.grid, part.layout.names
    if theirs and names is not None and len(theirs.dims) == 1:
        named = theirs.coordinates.get(theirs.dims[0])
        if named is not None and named.dtype.kind == "U":
            return values[positions_of(names, named, title, f"which {part.name} has")]
    if not (theirs and grid):
        return values
    ours = grid
    if set(theirs.dims) <= set(grid.dims):
        labels = {name: own for name, own in grid.labels.items() if {*own[0]} <= {*theirs.dims}}
        ours = replace(grid.along(theirs.dims), coordinates=grid.coordinates, labels=labels)
    elif grid.labels.keys().isdisjoint(theirs.labels) and not (
        theirs.coordinates and grid.coordinates and len(theirs.dims) == len(grid.dims)
    ):
        return values
    places = cells_in(ours, theirs, title, part.name)
    if (places < 0).any():
        raise InputError(f"{title} is not on the grid of {part.name}.")
    return grid.spread(values[places].reshape(ours.shape), ours.dims)


def _feature_weights(part: Part, request: Request, features: np.ndarray) -> np.ndarray | None:
    if request.options.feature_weights is None:
        return None
    values = _per_feature("feature_weights", part, request)
    if len(values) == part.layout.width or len(values) != len(features):
        values = _of_length(values, part.layout.width, "feature_weights")[features]
    if values.dtype.kind not in "biuf":
        raise InputError("input.feature_weights must be numbers.")
    if not request.metadata_only:  # a plan has no mask, under which weights may be missing
        for bad in np.flatnonzero(~(np.isfinite(values) & (values >= 0)))[:1]:
            raise InputError(
                f"input.feature_weights is {values[bad]} for the column "
                f"{part.layout.describe(features[bad])!r}; weights must be 0 or more."
            )
    return values.astype(np.float64)


def _of_length(values: np.ndarray, width: int, key: str) -> np.ndarray:
    if len(values) != width:
        raise InputError(f"input.{key} has {len(values):,} values for {width:,} columns.")
    return values


def _unmasked(
    data: Dataset, layout: Layout, used: np.ndarray, request: Request
) -> tuple[Dataset, np.ndarray]:
    """The `used` columns, less the cells of a grid that are missing in every sample."""
    chosen = replace(data, matrix=with_columns(data.matrix, used))
    if layout.grid is None or data.dtype.kind != "f" or data.density or 0 in chosen.shape:
        return chosen, used
    if request.metadata_only:
        estimated = (*data.provenance.estimated, "features")
        masked = Columns(chosen.matrix, np.arange(len(used)))  # it needs memory to read through
        provenance = replace(data.provenance, estimated=estimated)
        return replace(data, matrix=masked, provenance=provenance), used
    present = ~np.isnan(chosen.matrix.read(slice(0, 1))[0])
    tolerant = request.options.missing in ("drop", "mean")
    if tolerant and not present.all():
        present = reduce(chosen, ever_present, operator.or_, title="find the mask")
    if present.all() or not present.any():
        return chosen, used
    log.info(f"{(~present).sum():,} of {len(used):,} cells are missing throughout and left out.")
    if tolerant:
        return replace(data, matrix=with_columns(data.matrix, used[present])), used[present]
    return replace(data, matrix=Masked(chosen.matrix, present, layout, used)), used[present]
