"""What opening an input costs, and what it leaves behind."""

import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import zarr

from dimred_dask import open_dataset, run
from dimred_dask.engine.runtime import using
from dimred_dask.pipeline.config.document import parse
from dimred_dask.sources.ndarrays import arrays
from tests.sources.helpers import lists, normal, ocean, parquet, read, saved, values_of

VALUES = normal(24, 3)


@pytest.mark.parametrize("path", ["in/0.zarr", "in/*.zarr", "in"])
def test_a_job_lists_its_input_once_to_plan_and_once_to_confirm(tmp_path, monkeypatch, path):
    for number in range(2):
        zarr.create_array(tmp_path / f"in/{number}.zarr", name="x", data=VALUES, chunks=(8, 3))
    saved(tmp_path / "labels/0.npy", np.arange(24 if path == "in/0.zarr" else 48))
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: listed.append(str(folder)) or scandir(folder))
    outcome = run(
        {
            "input": {"path": str(tmp_path / path), "labels": {"path": str(tmp_path / "labels")}},
            "steps": [{"method": "pca", "n_components": 1}],
            "output": {"path": str(tmp_path / "out.zarr")},
        }
    )
    for folder in ("in/0.zarr", "in/0.zarr/x/c", "labels"):
        assert listed.count(str(tmp_path / folder)) == 2
    assert outcome.record["sources"][0]["settled"]["before"] == 2


@pytest.mark.parametrize("kind", ["lists", "columns", "csv"])
def test_workers_open_all_files_but_the_first(tmp_path, client, monkeypatch, kind):
    for number, rows in enumerate(np.split(np.arange(24), 4)):
        table = pd.DataFrame({"row": rows, **dict(zip("abc", VALUES[rows].T, strict=True))})
        if kind == "csv":
            table.to_csv(tmp_path / f"{number}.csv", index=False)
        else:
            columns = {"row": rows, "v": lists(VALUES[rows])} if kind == "lists" else table
            parquet(tmp_path / f"{number}.parquet", columns)
    opened, file = [], pq.ParquetFile
    monkeypatch.setattr(pq, "ParquetFile", lambda *a, **k: opened.append(1) or file(*a, **k))
    with using(client=client):
        data = open_dataset(tmp_path, range={"row": [2, 20]})
        assert len(opened) <= 2  # its footer, and its row numbers
        np.testing.assert_array_equal(values_of(data), VALUES[2:21])
    np.testing.assert_array_equal(data.ids[:], np.arange(2, 21))


def test_several_files_that_need_copies_on_scratch(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "LARGEST_BLOCK_BYTES", 10)
    for number, part in enumerate(np.split(VALUES, 3)):
        zarr.create_array(tmp_path / f"in/{number}.zarr", data=part, chunks=(5, 2))
    with using(scratch=tmp_path):
        data = open_dataset(tmp_path / "in")
    assert len(list(tmp_path.glob("dimred-*"))) == 3
    np.testing.assert_array_equal(values_of(data), VALUES)


def test_opening_from_threads_changes_no_global_setting_and_warns_of_nothing(tmp_path):
    ocean().to_zarr(path := tmp_path / "x.zarr", consolidated=False)
    (path / "notes.txt").write_text("no part of the hierarchy")
    (path / ".zgroup").write_text('{"zarr_format": 2}')
    read(path)  # libraries add filters of their own as they are imported
    with warnings.catch_warnings(action="error"), ThreadPoolExecutor(4) as pool:
        before = list(warnings.filters), repr(zarr.config.config)
        list(pool.map(read, [path] * 12))
        assert parse("%YAML 1.1\n---\n[&a 1e4, &a .inf]", "job.yaml")[0] == [10_000, "inf"]
        assert (warnings.filters, repr(zarr.config.config)) == before


@pytest.mark.filterwarnings("ignore")
def test_the_command_keeps_zarrs_advice_to_itself(tmp_path):
    zarr.create_array(
        tmp_path / "x.zarr", data=VALUES, compressors={"name": "numcodecs.lz4", "configuration": {}}
    )
    job = "{input: {path: x.zarr}, steps: [{method: pca}], output: {path: out.zarr}}"
    (tmp_path / "job.yaml").write_text(job)
    command = [sys.executable, "-m", "dimred_dask", "plan", tmp_path / "job.yaml"]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
