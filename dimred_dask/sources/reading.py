"""From files to parts: which module reads which file."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from importlib import import_module
from typing import Any

from dimred_dask.engine.data.matrix import Matrix
from dimred_dask.errors import InputError, RunError
from dimred_dask.sources.files import EXAMPLE, Source, find
from dimred_dask.sources.options import Elsewhere, InputOptions
from dimred_dask.sources.parts import Part, Request, Side
from dimred_dask.sources.stacks import StackedColumn

COMPRESSIONS = ("gz", "zst", "bz2", "xz", "zip")
_TEXT = ("csv", "tsv", "tab", "txt", "data", "dat")
_SUFFIXES = {"npy": "npy", "parquet": "parquet", "pq": "parquet"}
_SIGNATURES = {b"\x93NUMPY": "npy", b"PAR1": "parquet", b"CDF": "netcdf3", b"\x89HDF": "hdf5"}
_HDF5 = ("h5", "hdf5", "he5", "h5ad", "nc", "nc4")  # a user block may precede its signature
_REMOTE_OPENS_AT_ONCE = 16


def read_parts(request: Request, only: Sequence[str] | None = None) -> list[Part]:
    path = request.options.path
    if isinstance(path, list) and len(path) == 1:
        path = path[0]
    if isinstance(path, str) and path.startswith(EXAMPLE):
        return [_module("example").read(path, request)]
    sources = find(path, request.options.storage_options)
    if only is not None:
        by_name = {str(source): source for source in sources}
        if gone := [name for name in only if name not in by_name]:
            raise RunError(f"{gone[0]} vanished while the input was being opened. Run again.")
        sources = [by_name[name] for name in only]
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
    opened = _read_all(find(elsewhere.path, request.options.storage_options), alone)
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
    def read(source: Source) -> Any:
        with source.explained():
            return _module(_format(source)).read(source, request)

    if len(sources) == 1 or not all(s.location.remote and s.entry for s in sources):
        return [read(source) for source in sources]
    with ThreadPoolExecutor(_REMOTE_OPENS_AT_ONCE) as pool:
        opening = [pool.submit(copy_context().run, read, source) for source in sources]
        return [future.result() for future in opening]


def _format(source: Source) -> str:
    if source.entry is None:
        return "zarr"
    *_, inner, suffix = ["", *source.location.name.lower().split(".")]
    if (inner if suffix in COMPRESSIONS else suffix) in _TEXT:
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
    if suffix in _HDF5:
        return "hdf5"
    raise InputError(
        f"{source} is in no known format. These are read: Zarr, .npy, Parquet, HDF5, NetCDF, "
        "AnnData, and text named .csv, .tsv or .txt, compressed or not."
        + " To pass over other files in a folder, use a glob such as *.parquet."
        * source.is_shard
    )


def _module(name: str) -> Any:
    return import_module(f"dimred_dask.sources.formats.{name}")
