"""Matrix Market's lists of entries: alone, or in a 10x folder beside barcodes and genes."""

import gzip
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from dimred_dask.engine.data.matrix import InMemory
from dimred_dask.errors import InputError
from dimred_dask.sources.files import Source
from dimred_dask.sources.formats.anndata import read_anndata
from dimred_dask.sources.formats.tenx import read_10x
from dimred_dask.sources.layout import Layout
from dimred_dask.sources.ndarrays.renamed import Held, Renamed
from dimred_dask.sources.ndarrays.triplets import PIECE_ENTRIES, Entries, Triplets
from dimred_dask.sources.parts import Part, Request
from dimred_dask.store.locations import Location

_BLANK_LINE = re.compile(rb"\n[ \t\r]*(?=\n)")
_SHORT_LINE_BYTES = 8


def read(source: Source, request: Request) -> Any:
    name = source.location.name.lower()
    if ".tsv" in name[-7:]:  # it is read with its matrix, and is no shard of its own
        if request.side:
            from dimred_dask.sources.formats import text

            return text.read(source, request)
        return Part(str(source), InMemory(np.empty((0, 0))), Layout(0))
    if not name.endswith((".mtx", ".mtx.gz")):
        raise InputError(f"{source}: a Matrix Market file must be plain or gzip. Unpack it.")
    with _opened(source.location) as file:
        banner, (rows, columns, count) = _header(file, source)
    barcodes, genes = _beside(source, "barcodes"), _beside(source, "features", "genes")
    is_10x = barcodes is not None or genes is not None
    tree, shape = Renamed(source), (columns, rows) if is_10x else (rows, columns)
    dtype = np.dtype(np.int64 if b"integer" in banner.lower() else np.float64)
    mirrored = count * (1 if b"general" in banner.lower() else 2)
    tree.add_sparse("X", "csr", shape)
    if not request.side:
        entries = partial(_entries, source, is_10x)
        tree.matrices["X"] = Triplets(source, shape, mirrored, dtype, entries, tree.copies)
    if not is_10x:
        return read_anndata(tree, request)
    if barcodes is None or genes is None or (len(barcodes), len(genes)) != shape:
        found = [0 if table is None else len(table) for table in (genes, barcodes)]
        raise InputError(
            f"{source} has {rows:,} genes by {columns:,} cells, but the features.tsv and "
            f"barcodes.tsv beside it list {found[0]:,} and {found[1]:,}. Copy all three again."
        )
    tree.add("obs/barcodes", Held(source, barcodes[:, 0]))
    features = dict(zip(("gene_ids", "gene_symbols", "feature_types"), genes.T, strict=False))
    return read_10x(tree, {"gene_symbols": genes[:, 0], **features}, request)


@contextmanager
def _opened(location: Location) -> Iterator[Any]:
    with location.open() as file:
        yield gzip.GzipFile(fileobj=file) if location.name.lower().endswith(".gz") else file


def _header(file: Any, source: Source) -> tuple[bytes, list[int]]:
    """The first line; and the numbers of rows, columns and entries, which then follow."""
    banner = file.readline(1024)
    kind = banner.lower().split()
    if kind[:3] != [b"%%matrixmarket", b"matrix", b"coordinate"] or b"complex" in kind:
        raise InputError(
            f"{source} starts with {banner[:60].decode(errors='replace').strip()!r}. Only Matrix "
            "Market's coordinate form with real numbers is read: save a dense array as .npy."
        )
    for line in file:
        if line.strip() and not line.lstrip().startswith(b"%"):
            return banner, list(map(int, line.split()))
    raise EOFError("it ends in its header")


def _beside(source: Source, *kinds: str) -> np.ndarray | None:
    """The cells of the table that has the same prefix as PREFIXmatrix.mtx."""
    prefix, is_matrix, _ = source.location.name.rpartition("matrix.mtx")
    for name in (f"{prefix}{kind}.tsv{end}" for kind in kinds for end in (".gz", "")):
        if is_matrix and (entry := (location := source.location.parent / name).stat()):
            with Source(location, entry, source.is_shard).explained(), _opened(location) as file:
                lines = [line.split("\t") for line in file.read().decode().splitlines() if line]
                width = min(map(len, lines), default=1)
                return np.array([line[:width] for line in lines], object).reshape(-1, width)
    return None


def _entries(source: Source, transposed: bool) -> Iterator[Entries]:
    """SciPy reads only whole files, so each run of lines is given a header of its own."""
    from scipy.io import mmread

    with _opened(source.location) as file:
        banner, (rows, columns, left) = _header(file, source)
        while text := file.read(_SHORT_LINE_BYTES * PIECE_ENTRIES):
            text = _BLANK_LINE.sub(b"", b"\n" + text + file.readline() + b"\n")
            left -= (count := text.count(b"\n") - 1)
            header = banner + f"{rows} {columns} {count}".encode()
            try:
                found = mmread(io.BytesIO(header + text), spmatrix=False)
            except ValueError as error:  # its line numbers count from this run
                raise source.damaged(re.sub(r"^Line \d+: ", "", str(error))) from error
            yield (found.col, found.row, found.data) if transposed else (*found.coords, found.data)
    if left:
        raise source.damaged(
            f"it has {abs(left):,} {'fewer' if left > 0 else 'more'} entries than it says"
        )
