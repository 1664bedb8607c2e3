"""Files as other libraries write them, and a dataset's values."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr

from dimred_dask import open_dataset
from dimred_dask.engine.execute.reduce import stream
from dimred_dask.numerics.blocks.arrays import dense
from dimred_dask.sources.files import find


def each_block(data, function):
    found = []
    stream(data, function, found.append, title="read")
    return found


def values_of(data):
    """Every row, dense; NaN for those left out."""
    return np.concatenate(each_block(data, lambda block: block.spread(dense(block.values))))


def read(path, **options):
    return values_of(open_dataset(path, **options))


def list_files(path, storage_options=None):
    return [source.stamped() for source in find(path, storage_options)]


def normal(*shape, seed=0, dtype=np.float64):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def saved(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, values)
    return path


def parquet(path, columns, **options):
    pq.write_table(pa.table(columns), path, **options)
    return path


def lists(values, fixed=False):
    cells = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    return cells if fixed else cells.cast(pa.list_(cells.type.value_type))


def ocean(steps=24, start="1980-01", seed=0):
    """Monthly fields on a 4 × 5 grid, with three cells of land."""
    values = normal(steps, 4, 5, seed=seed) * 3 + 280
    values[:, 0, :3] = np.nan
    months = (np.datetime64(start) + np.arange(steps)).astype("M8[ns]")
    coordinates = {"time": months, "lat": [75.1, 25.1, -25.1, -90], "lon": np.arange(5) * 72.0}
    return xr.Dataset({"sst": (("time", "lat", "lon"), values)}, coordinates)


def wet(field):
    flat = field["sst"].values.reshape(len(field["time"]), -1)
    return flat[:, ~np.isnan(flat).all(axis=0)]
