"""A job that is run again uses the copies that it had finished, and no others."""

import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import io, sparse

from dimred_dask import InputError, RunError, run
from dimred_dask.engine.data import blocks
from dimred_dask.engine.execute import kept
from dimred_dask.engine.execute.scratch import TITLE
from dimred_dask.engine.runtime import current, using
from dimred_dask.pipeline.steps.projection import Projection
from dimred_dask.sources.formats import parquet
from dimred_dask.sources.ndarrays import arrays
from tests import jobs

VALUES = jobs.rows(60, 20)
DAYS = np.datetime64("2024-01-01", "us") + np.arange(60).astype("m8[D]")


def write(path, values=VALUES):
    frame = pd.DataFrame(values, pd.Index(DAYS, name="day")).add_prefix("c")
    if path.suffix == ".zarr":
        chunks = (60, 2) if path.stem == "columns" else (30, 20)
        zarr.create_array(path, data=values, chunks=chunks)
    elif path.suffix == ".mtx":
        io.mmwrite(path, sparse.coo_array(values))
    else:
        getattr(frame, f"to_{path.suffix[1:]}")(path)
    return jobs.job(path, path.parent / "out", compute={"scratch": path.parent / "scratch"})


def interrupt(config, error=RunError):
    def fail(*_):
        raise error("stopped")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(error, match="stopped"):
        patch.setattr(Projection, "write", fail)
        run(config)


def copies_made(config, values=VALUES):
    """By a run that must give the right scores, and leave nothing on scratch."""
    titles, silent = [], current().progress
    with using(progress=lambda title, total: titles.append(title) or silent(title, total)):
        result = run(config)
    np.testing.assert_allclose(jobs.stored(result.path), jobs.svd_scores(values, 3), atol=1e-5)
    assert not any(config["compute"]["scratch"].iterdir())
    return titles.count(TITLE)


@pytest.mark.parametrize("name", ["x.csv", "x.parquet", "x.mtx", "columns.zarr", "large.zarr"])
def test_a_finished_copy_is_used_again(tmp_path, monkeypatch, name):
    monkeypatch.setattr(parquet, "LARGEST_GROUP", 1000)
    monkeypatch.setattr(arrays, "LARGEST_BLOCK_BYTES", 2000)
    if name == "columns.zarr":
        monkeypatch.setattr(blocks, "LARGEST_BLOCK_BYTES", 2000)
    config = write(tmp_path / name)
    interrupt(config)
    assert any((tmp_path / "scratch").iterdir())
    assert copies_made(config) == 0
    if name in ("x.csv", "x.parquet"):
        np.testing.assert_array_equal(jobs.stored(tmp_path / "out", "ids"), DAYS)


@pytest.mark.parametrize("event", ["cut", "lost", "cut record", "restart", "new values"])
def test_a_copy_that_may_be_wrong_is_made_afresh(tmp_path, monkeypatch, event):
    config, values = write(tmp_path / "x.csv"), VALUES
    monkeypatch.setattr(kept, "_boot", lambda: "first")
    interrupt(config)
    (file,) = (tmp_path / "scratch").rglob("record.json" if event == "cut record" else "0.0")
    if event.startswith("cut"):
        file.write_bytes(file.read_bytes()[:-9])
    elif event == "lost":
        file.unlink()
    elif event == "restart":
        monkeypatch.setattr(kept, "_boot", lambda: "second")
    else:
        write(tmp_path / "x.csv", values := VALUES[::-1])
    assert copies_made(config, values) == 1


def test_a_slow_copy_is_synced_and_outlives_a_restart(tmp_path, monkeypatch):
    config = write(tmp_path / "x.csv")
    with using(checkpoint_seconds=0):
        interrupt(config)
    monkeypatch.setattr(kept, "_boot", lambda: "second")
    assert copies_made(config) == 0


def test_a_job_that_cannot_succeed_keeps_no_copy(tmp_path):
    interrupt(write(tmp_path / "x.csv"), InputError)
    assert not any((tmp_path / "scratch").iterdir())
