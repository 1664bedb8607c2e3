"""The two passes over the rows, against NumPy on the whole array."""

from collections import Counter

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from dimred_dask.engine.runtime import using
from dimred_dask.report import clouds
from dimred_dask.report.clouds import View, survey
from dimred_dask.report.colours import colours_for
from dimred_dask.report.quantities import ROW, Scale, ScoredRows
from dimred_dask.report.steps import step_at
from tests.report.results import normal, pca, result_of

ROWS = 20_000
PAIR, CHART = View(0, 1, labelled=True), View(ROW, "t2")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """Two classes that overlap wholly, sorted; one whole block of rows is dropped."""
    x = normal(ROWS, 3)
    x[2000:4200, 1] = np.nan
    labels = np.where(np.arange(ROWS) < 15_000, "early", "late")
    folder, options = tmp_path_factory.mktemp("clouds"), {"missing": "drop"}
    return result_of(folder, x, pca(2), options=options, labels=labels)


def surveyed(path):
    rows = ScoredRows.of(step_at(path, -1))
    assert len(rows.data.spans) > 4
    extents = rows.measure([0, 1, "t2"])
    return extents, survey(rows, extents, [PAIR, CHART])


def test_every_row_is_counted_where_numpy_counts_it(path):
    scores = zarr.open_group(path)["scores"][:]
    present, found = ~np.isnan(scores[:, 0]), surveyed(path)[1]
    cloud = found.clouds[PAIR]
    expected = np.histogram2d(*scores[present].T, [cloud.x.edges, cloud.y.edges])[0]
    np.testing.assert_array_equal(cloud.counts, expected.T)
    assert cloud.counts.sum() == found.clouds[CHART].counts.sum() == ROWS - 2200
    assert found.tally == {"early": 12_800, "late": 5000}


def test_the_worst_rows_are_those_of_the_highest_t2(path):
    scores = zarr.open_group(path)["scores"][:]
    t2 = np.nan_to_num((scores**2 / np.nanvar(scores, axis=0, ddof=1)).sum(axis=1))
    values, rows = zip(*surveyed(path)[0]["t2"].worst, strict=True)
    np.testing.assert_array_equal(rows, np.argsort(-t2)[:10])
    np.testing.assert_allclose(values, t2[list(rows)])


def test_a_class_does_not_cover_another_by_coming_later(path):
    cloud = surveyed(path)[1].clouds[PAIR]
    assert (cloud.labels[cloud.counts > 2] == "late").mean() == pytest.approx(5 / 17.8, abs=0.04)


def test_worker_processes_give_the_same_picture(path, client):
    here = surveyed(path)[1].clouds[PAIR]
    with using(client=client):
        there = surveyed(path)[1].clouds[PAIR]
    np.testing.assert_array_equal(there.counts, here.counts)
    np.testing.assert_array_equal(there.labels, here.labels)


def test_labels_past_the_limit_are_not_kept_or_miscounted(path, monkeypatch):
    monkeypatch.setattr(clouds, "MOST_LABELS", 1)
    found = surveyed(path)[1]
    assert found.tally is None
    assert Counter(key.rows for key in colours_for(found, False).keys) == {None: 3}


@given(st.lists(st.floats(-(2.0**100), 2.0**100, width=32), min_size=1, max_size=20))
def test_no_value_falls_off_its_scale(values):
    values = np.array(values, np.float32)
    cells = Scale.around(float(values.min()), float(values.max()), 256).locate(values)
    assert cells.min() >= 1 and cells.max() <= 256
