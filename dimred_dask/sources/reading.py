"""From files to parts: which module reads which file."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from dimred_dask.engine.data.matrix import Matrix
from dimred_dask.engine.execute.reduce import map_each
from dimred_dask.errors import InputError
from dimred_dask.sources.files import COMPRESSIONS, EXAMPLE, Source, distinct, find
from dimred_dask.sources.options import Elsewhere, InputOptions, listed
from dimred_dask.sources.parts import Part, Request, Side
from dimred_dask.sources.stacks import StackedColumn
from dimred_dask.sources.staging import room_for

TEXT_SUFFIXES = ("csv", "tsv", "tab", "txt", "data", "dat")
_SUFFIXES = {
    "npy": "npy",
    "parquet": "parquet",
    "pq": "parquet",
    "npz": "npz",
    "zip": "zarr",
    "feather": "feather",
}
_SIGNATURES = {
    b"\x93NUMPY": "npy",
    b"PAR1": "parquet",
    b"CDF": "netcdf3",
    b"\x89HDF": "hdf5",
    b"ARROW1": "feather",
}
_HDF5 = ("h5", "hdf5", "he5", "h5ad", "nc", "nc4", "mat")  # a user block may precede its signature
_REMOTE_OPENS_AT_ONCE = 16


def read_parts(sources: Sequence[Source], request: Request) -> list[Part]:
    paths = listed(request.options.path)
    if examples := [path for path in paths if path.startswith(EXAMPLE)]:
        if len(paths) > 1:
            raise InputError(f"{examples[0]} cannot be joined with other input.")
        return [_module("example").read(examples[0], request)]
    opened = _read_all(sources, request)
    if tables := [found for found in opened if not isinstance(found, Part)]:
        from dimred_dask.sources.tables.features import as_parts

        parts = iter(as_parts(tables, request))
        return [found if isinstance(found, Part) else next(parts) for found in opened]
    return opened


def read_side(elsewhere: Elsewhere, request: Request) -> Side:
    """An array or column of other files, flattened."""
    variable = None if elsewhere.variable is None else str(elsewhere.variable)
    options = InputOptions(path=elsewhere.path, variable=variable, csv=request.options.csv)
    alone = replace(request, options=options, model=None, side=True)
    paths, storage = listed(elsewhere.path), request.options.storage_options
    found = (request.listed.get(path) or find(path, storage) for path in paths)
    if not (sources := distinct([source for own in found for source in own])):
        raise InputError(f"{elsewhere} is not a file.")
    opened = _read_all(sources, alone)
    if not all(isinstance(found, Side) for found in opened):
        from dimred_dask.sources.tables.features import as_side

        opened = [found if isinstance(found, Side) else as_side(found, alone) for found in opened]
    sides: list[Side] = opened
    if len(sides) == 1:
        return sides[0]
    sizes = [side.size for side in sides]
    return Side(StackedColumn([side.values for side in sides], sizes), sum(sizes))


def zarr_matrix(array: Any) -> Matrix:
    """A two-dimensional `zarr.Array` that the caller has opened."""
    return _module("zarr").matrix_of(array)


def _read_all(sources: Sequence[Source], request: Request) -> list[Any]:
    """Tasks open the files. What needs a copy on scratch is then copied from here."""
    sources = [source.fetched() for source in sources]
    bare = request.options.model_copy(update={"path": "-"})  # a task needs no other file's name
    read = partial(_read, request=replace(request, options=bare, listed={}))
    opened = [read(sources[0])]  # it shows how much memory opening one takes
    size = getattr(opened[0], "bytes_to_open", 0)
    if rest := sources[1:]:
        waiting = _REMOTE_OPENS_AT_ONCE if rest[0].location.remote else None
        at_once = room_for(len(rest), size) if size else waiting
        opened += map_each(read, rest, title="open files", at_once=at_once)
    if remote := [source for source, found in zip(sources, opened, strict=True) if found is None]:
        fetched = iter(_module("netcdf3").read_remote(remote, request))
        opened = [next(fetched) if found is None else found for found in opened]
    for source, found in zip(sources, opened, strict=True):
        _stage(getattr(found, "copies", ()), source, request)
    return opened


def _stage(copies: Sequence[Any], source: Source, request: Request) -> None:
    """It runs passes, so it is never called from a task."""
    for at, copy in enumerate(copies):
        if request.metadata_only:
            room_for(copy.job_count, copy.job_bytes)
        else:
            asked = request.options.model_dump(exclude={"path", "storage_options", "allow"})
            copy.stage((source.stamped(), asked, request.side, at, copy.shape, copy.dtype))


def _read(source: Source, request: Request) -> Any:
    """A part, a side or a table; or None if the file must be fetched before it can be opened."""
    with source.explained():
        name = _format(source)
        if name == "netcdf3" and source.location.remote:
            return None
        return _module(name).read(source, request)


def _format(source: Source) -> str:
    if source.entry is None:
        return "zarr"
    *_, inner, suffix = ["", *source.location.name.lower().split(".")]
    kind = inner if suffix in COMPRESSIONS else suffix
    if kind == "mtx" or (kind == "tsv" and _describes_a_matrix(source)):
        return "matrix_market"
    if kind in TEXT_SUFFIXES:
        return "text"
    if not source.entry.size and not source.is_shard:
        raise InputError(f"{source} is empty: it has no bytes.")
    if suffix in _SUFFIXES:
        return _SUFFIXES[suffix]
    start = (
        (source.location.read(0, min(8, source.entry.size)) or b"") if source.entry.size else b""
    )
    for signature, name in _SIGNATURES.items():
        if start.startswith(signature):
            return name
    if start == b"MATLAB 5":
        raise InputError(f"{source} is not HDF5. In MATLAB, save it with the option -v7.3.")
    if suffix in _HDF5:
        return "hdf5"
    raise InputError(
        f"{source} is in no known format. These are read: Zarr, .npy, .npz, .mtx, Parquet, HDF5, "
        "NetCDF, AnnData, Feather, and text named .csv, .tsv or .txt, compressed or not."
        + " To pass over other files in a folder, use a glob such as *.parquet."
        * source.is_shard
    )


def _describes_a_matrix(source: Source) -> bool:
    """Whether it was found in a folder as the barcodes or genes of a Matrix Market file."""
    match = re.fullmatch(r"(.*)(barcodes|features|genes)\.tsv(\.gz)?", source.location.name)
    names = (f"{match[1]}matrix.mtx{end}" for end in ("", ".gz")) if match else ()
    return source.is_shard and any((source.location.parent / name).stat() for name in names)


def _module(name: str) -> Any:
    return import_module(f"dimred_dask.sources.formats.{name}")
