"""PCA of each input format, against bare reads by its own library plus our arithmetic."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Bench
from benchmarks.inputs import decaying_rows, eigenvalue_error, variances

K, COLUMNS, BLOCK_ROWS, SHARDS = 32, 512, 5_000, 10
TEXT_BYTES_PER_CELL, SPARSE_SHARE = 12, 0.25


def run(bench: Bench) -> None:
    """Each input holds about 2 GB of values; text and CSR take 2 GB as stored."""
    for title, name, write, read in FORMATS:
        per_cell = {"x.csv": TEXT_BYTES_PER_CELL, "x.h5ad": 8 * SPARSE_SHARE}.get(name, 4)
        rows = bench.scaled(int(2e9 / per_cell / COLUMNS), BLOCK_ROWS)
        folder = bench.cached(f"format-{name}-{rows}", partial(_make, write, name, rows))
        source, reads = folder / name, 1 if name == "x.csv" else 2
        with bench.table(f"{title}, {rows:,} × {COLUMNS}, k = {K}", source) as table:
            steps = [{"method": "pca", "n_components": K}]
            ours = table.job("**dimred_dask**", {"input": {"path": source}, "steps": steps})
            bare = table.call(f"{reads} × a bare read", _read, read, source, reads)
            arithmetic = bench.call(_arithmetic, source).value or np.nan
            table.note(f"Our arithmetic, on data already in memory: {arithmetic:.2f} s")
            share = ours.seconds / (bare.seconds + arithmetic)
            table.target("Times the bare reads and the arithmetic", share, at_most=1.3)
            found = ours.value["explained_variance"] if ours.value else [np.nan]
            error = eigenvalue_error(found, np.load(folder / "variances.npy"))
            table.target("Eigenvalue error", error, at_most=1e-4)
            table.within_budget(ours)


def _make(write: Callable[[Path, np.ndarray], Any], name: str, rows: int, folder: Path) -> None:
    values = decaying_rows(rows, COLUMNS)
    write(folder / name, values)  # a writer that drops or rounds values does so in place
    np.save(folder / "variances.npy", variances(values))


def _read(_: Path, read: Callable[[Path], Any], source: Path, times: int) -> None:
    for _time in range(times):
        read(source)


def _arithmetic(_: Path, source: Path) -> float:
    from dimred_dask import open_dataset
    from dimred_dask.engine.data.dataset import Dataset
    from dimred_dask.engine.data.matrix import InMemory
    from dimred_dask.engine.execute.reduce import stream
    from dimred_dask.methods.pca import PCA

    stored = open_dataset(source).matrix
    values = stored.read(slice(None))
    data = Dataset(InMemory(values if stored.density else np.ascontiguousarray(values))).checked()
    started = time.perf_counter()
    stream(PCA(n_components=K).learn(data), id, id, title="project")
    return time.perf_counter() - started


def _on_every_core(function: Callable[[Any], Any], items: Iterable[Any]) -> None:
    from dimred_dask.engine.resources import usable_cores

    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(lambda item: function(item) is None, items))


def _in_blocks(array: Any, step: int = BLOCK_ROWS) -> None:
    _on_every_core(lambda start: array[start : start + step], range(0, array.shape[0], step))


def _write_npy(folder: Path, values: np.ndarray) -> None:
    folder.mkdir()
    for number, part in enumerate(np.array_split(values, 10 * SHARDS)):
        np.save(folder / f"part-{number}.npy", part)


def _read_npy(folder: Path) -> None:
    _on_every_core(np.load, folder.iterdir())


def _write_parquet(as_list: bool, group_rows: int | None, folder: Path, values: np.ndarray) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    folder.mkdir()
    for number, part in enumerate(np.array_split(values, SHARDS if group_rows else 1)):
        columns = _columns(part)
        if as_list:
            columns = {"embedding": pa.FixedSizeListArray.from_arrays(part.ravel(), COLUMNS)}
        pq.write_table(pa.table(columns), folder / f"part-{number}.parquet", group_rows)


def _read_parquet(folder: Path) -> None:
    import pyarrow.parquet as pq

    def read(group: tuple[Path, int]) -> None:
        file = pq.ParquetFile(group[0], buffer_size=1 << 20)
        for _ in file.iter_batches(512 if len(file.schema) == 1 else 1 << 16, [group[1]]):
            pass

    counts = {file: pq.read_metadata(file).num_row_groups for file in folder.iterdir()}
    _on_every_core(read, [(file, at) for file, count in counts.items() for at in range(count)])


def _write_hdf5(compression: str | None, file: Path, values: np.ndarray) -> None:
    import h5py

    options = {"compression": compression, "compression_opts": 1, "chunks": (500, COLUMNS)}
    with h5py.File(file, "w") as out:
        out.create_dataset("x", data=values, **options if compression else {})


def _read_hdf5(file: Path) -> None:
    import h5py

    with h5py.File(file) as opened:
        _in_blocks(opened["x"])


def _write_netcdf(kind: str, file: Path, values: np.ndarray) -> None:
    import netCDF4

    values[:, :100] = 0  # land
    with netCDF4.Dataset(file, "w", format=kind) as out:
        for dim, length in {"time": len(values), "lat": 16, "lon": COLUMNS // 16}.items():
            out.createDimension(dim, length)
        field = out.createVariable("sst", "f4", tuple(out.dimensions), fill_value=-999)
        field[:] = np.where(np.arange(COLUMNS) < 100, -999, values).reshape(field.shape)


def _read_netcdf(file: Path) -> None:
    import netCDF4

    with netCDF4.Dataset(file) as opened:  # the library is not safe for threads
        for start in range(0, len(opened["sst"]), BLOCK_ROWS):
            opened["sst"][start : start + BLOCK_ROWS]


def _write_h5ad(file: Path, values: np.ndarray) -> None:
    import anndata
    from scipy.sparse import csr_matrix, vstack

    blocks, cut = np.split(values, len(values) // BLOCK_ROWS), values[:BLOCK_ROWS]
    floor = np.quantile(cut, 1 - SPARSE_SHARE, axis=0)
    for block in blocks:
        block[:] = (block - floor).clip(0)
    anndata.AnnData(vstack([csr_matrix(block) for block in blocks])).write_h5ad(file)


def _read_h5ad(file: Path) -> None:
    import h5py

    with h5py.File(file) as opened:
        for name in ("X/data", "X/indices", "X/indptr", "obs/_index"):
            _in_blocks(opened[name], 1 << 21)


def _write_zarr(store: Path, values: np.ndarray) -> None:
    import zarr

    zarr.create_array(store, data=values)


def _read_zarr(store: Path) -> None:
    import zarr

    array = zarr.open_array(store, mode="r")
    _on_every_core(lambda index: array.blocks[index], np.ndindex(array.cdata_shape))


def _write_csv(file: Path, values: np.ndarray) -> None:
    import pyarrow as pa
    import pyarrow.csv

    pyarrow.csv.write_csv(pa.table(_columns(values)), file)


def _read_csv(file: Path) -> None:
    import duckdb

    types = {f"c{number}": "DOUBLE" for number in range(COLUMNS)}
    for _ in duckdb.read_csv(file, header=True, auto_detect=False, columns=types).to_arrow_reader(
        2048
    ):
        pass


def _columns(values: np.ndarray) -> dict[str, np.ndarray]:
    return {f"c{number}": column for number, column in enumerate(values.T)}


FORMATS: list[tuple[str, str, Callable[[Path, np.ndarray], Any], Callable[[Path], Any]]] = [
    ("100 .npy shards", "npy", _write_npy, _read_npy),
    ("Zarr, automatic chunks", "x.zarr", _write_zarr, _read_zarr),
    (
        "Parquet shards, a list column",
        "lists",
        partial(_write_parquet, True, 10_000),
        _read_parquet,
    ),
    ("Parquet, one huge row group", "group", partial(_write_parquet, True, None), _read_parquet),
    (
        "Parquet, a column per feature",
        "table",
        partial(_write_parquet, False, 20_000),
        _read_parquet,
    ),
    ("HDF5, contiguous", "x.h5", partial(_write_hdf5, None), _read_hdf5),
    ("HDF5, gzip", "gzip.h5", partial(_write_hdf5, "gzip"), _read_hdf5),
    ("NetCDF-4, masked", "x.nc", partial(_write_netcdf, "NETCDF4"), _read_netcdf),
    ("NetCDF-3, masked", "x3.nc", partial(_write_netcdf, "NETCDF3_64BIT_DATA"), _read_netcdf),
    ("AnnData .h5ad, CSR", "x.h5ad", _write_h5ad, _read_h5ad),
    ("CSV", "x.csv", _write_csv, _read_csv),
]
