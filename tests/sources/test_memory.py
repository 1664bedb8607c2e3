"""The memory that a refusal names is enough, and long ids stay within it."""

import re
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr

from dimred_dask import InputError, open_dataset, run
from dimred_dask.engine.passes.text_sizes import with_text_sizes
from dimred_dask.pipeline.planning.plan import plan_job
from dimred_dask.sources.formats import parquet
from dimred_dask.sources.ndarrays import arrays, chunked
from dimred_dask.store import rows
from tests import jobs

FRAME = pd.DataFrame(jobs.rows(300, 20)).add_prefix("c")


def figure(function, config):
    with pytest.raises(InputError, match=r"Raise compute\.memory") as refusal:
        function(config, ["compute.memory=100MB"])
    return re.search(r"to (\d+MB)", str(refusal.value))[1]


@pytest.mark.parametrize(
    ("name", "mode"), [("x.h5", "replace"), ("x.parquet", "replace"), ("x.csv", "append")]
)
def test_plan_and_run_name_one_figure_that_is_enough(tmp_path, monkeypatch, name, mode):
    monkeypatch.setattr(parquet, "LARGEST_GROUP", 1000)
    monkeypatch.setattr(parquet.ParquetTable, "bytes_per_job", 1000)  # less than a pass needs
    monkeypatch.setattr(arrays, "LARGEST_BLOCK_BYTES", 1000)
    monkeypatch.setattr(chunked, "BLOCK_BYTES", 1000)  # and this copy needs more than a pass

    def add(day, frame):
        if name == "x.h5":
            with h5py.File(tmp_path / f"{day}{name}", "w") as file:
                file.create_dataset("x", data=frame, chunks=frame.shape, compression="gzip")
        else:
            getattr(frame, f"to_{name[2:]}")(tmp_path / f"{day}{name}", index=False)

    source = {"path": tmp_path / f"*{name}", "range": {"c0": [0, None]} if "csv" in name else None}
    config = jobs.job(source, tmp_path / "out", if_exists=mode)
    add(1, FRAME)
    if mode == "append":
        run(config)
        add(2, FRAME + 1)
    named = figure(run, config)
    assert mode == "append" or figure(plan_job, config) == named
    assert run(config, [f"compute.memory={named}"]).action != "nothing"


def with_late_long_ids(path, count, length):
    ids = [str(row).zfill(1 if row < count // 2 else length) for row in range(count)]
    frame = pd.DataFrame(jobs.rows(count, 3), columns=[*"abc"]).assign(name=ids)
    if path.suffix == ".zarr":
        group = zarr.open_group(path)
        group["x"] = frame[[*"abc"]].to_numpy()
        group.create_array("name", shape=count, dtype=str, chunks=500)[:] = np.array(ids, object)
    else:
        frame = frame.astype({"name": "category"}) if path.stem == "coded" else frame
        getattr(frame, f"to_{path.suffix[1:]}")(path)
    return ids


@pytest.mark.parametrize("name", ["x.csv", "x.parquet", "coded.feather", "x.zarr"])
def test_ids_are_measured_where_they_are_longest(tmp_path, name):
    for shard, length in enumerate((10, 300)):
        (tmp_path / str(shard)).mkdir()
        with_late_long_ids(tmp_path / str(shard) / name, 4000, length)
    data = with_text_sizes(open_dataset(tmp_path, ids="name"))
    assert 300 < data.text_sizes["ids"].entry < 400


def test_long_ids_after_short_ones_are_written_a_few_at_a_time(tmp_path, monkeypatch):
    ids = with_late_long_ids(path := tmp_path / "x.parquet", 4000, 3000)
    config = jobs.job({"path": path, "ids": "name"}, tmp_path / "out", compute={"workers": 1})
    run(config, [f"output.path={tmp_path / 'imports'}"])
    monkeypatch.setattr(rows, "LARGEST_CHUNK", 400_000)
    monkeypatch.setattr(rows, "USUAL_CHUNK", 50_000)
    tracemalloc.start()
    try:
        run(config)
        assert tracemalloc.get_traced_memory()[1] < 4_000_000  # the ids take 6 MB
    finally:
        tracemalloc.stop()
    assert jobs.stored(tmp_path / "out", "ids").tolist() == ids
