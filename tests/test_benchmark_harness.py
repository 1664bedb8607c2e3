"""The benchmark harness reports what really happened."""

import time

import dask.array as da
import numpy as np
import pytest
import zarr

from benchmarks import peers
from benchmarks.harness import Bench
from benchmarks.inputs import decaying_rows, variances


def hold(output, megabytes):
    return int(np.ones(megabytes * 10**6, np.uint8).sum())


def dawdle(output):
    time.sleep(60)


def crash(output):
    raise ValueError("no luck")


def test_a_table_shows_peaks_time_limits_and_failures(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("os.sync", lambda: None)
    ballast = np.ones(400 * 10**6, np.uint8)  # a child must not inherit this as its peak
    bench = Bench(tmp_path, repeats=1)
    with bench.table("case", measure="megabytes", judge=lambda value: value / 1e6) as table:
        ours, failed = table.call("ours", hold, 150), table.call("broken", crash)
        table.bench.limit = 0.2
        stopped = table.call("slow", dawdle)
        table.faster("itself", ours, [ours, failed], at_least=1)
        table.faster("twice itself", ours, [ours], at_least=2)
        table.faster("a failure", ours, [failed], at_least=1)
        table.faster("from a standstill", stopped, [ours], at_least=0)
    assert 150e6 < ours.peak < ballast.nbytes and ours.score == 150
    assert 0 < ours.imports < ours.seconds
    assert bench.verdicts == [True, False, False, False]
    printed = capsys.readouterr().out
    assert "stopped at 0.2 s" in printed and "ValueError: no luck" in printed


@pytest.mark.parametrize("shape", [(300, 40), (40, 300)])
def test_the_reference_is_a_float64_svd(shape):
    values = decaying_rows(*shape)
    exact = values.astype(np.float64)
    expected = np.linalg.svd(exact - exact.mean(axis=0), compute_uv=False) ** 2 / (len(exact) - 1)
    np.testing.assert_allclose(variances(values)[:32], expected[:32], rtol=1e-10)


def test_dask_by_hand_gives_the_reference(tmp_path):
    values = decaying_rows(700, 40)
    scores, found = peers.pca_by_hand(da.from_array(values, (150, 25)), 3)
    peers.write(tmp_path / "scores.zarr", scores)
    written = zarr.open_array(tmp_path / "scores.zarr")
    np.testing.assert_allclose(found, variances(values)[:3], rtol=1e-5)
    np.testing.assert_allclose(np.cov(written[...].T), np.diag(found), atol=1e-5)
    assert not written.compressors
