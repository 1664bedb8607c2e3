"""The sample of Isomap and LLE, where rows repeat or lie far from the rest."""

import operator
from functools import reduce

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from scipy.stats import spearmanr
from sklearn.datasets import make_swiss_roll

from dimred_dask import LLE, InputError, Isomap, load, open_dataset, save
from dimred_dask.engine.data.dataset import Block
from dimred_dask.engine.passes.distinct import distinct_of
from dimred_dask.numerics.blocks.keys import row_hashes, row_keys

ROLL, ANGLE = make_swiss_roll(40_000, random_state=0)
both = pytest.mark.parametrize("kind", [Isomap, LLE])


def cluster(count, centre=100, spread=1):
    return centre + spread * np.random.default_rng(count).normal(size=(count, 3))


def wide(rows):
    return sparse.hstack([sparse.csr_array((len(rows), 300)), rows], format="csr")


@both
@pytest.mark.parametrize("copy", [ROLL[5], np.array([0, 10, 40])], ids=["on", "off"])
@pytest.mark.parametrize("different", [1500, 2500], ids=["all fit", "some fit"])
def test_a_roll_among_99_times_as_many_copies_is_unrolled(kind, different, copy):
    rows = np.r_[ROLL[:different], np.tile(copy, (99 * different, 1))]
    model = kind(max_samples=2000).fit(rows)
    scores, common = model.transform(ROLL[:different]), model.transform(copy[None])
    assert max(abs(spearmanr(column, ANGLE[:different]).statistic) for column in scores.T) > 0.98
    squares = (scores**2).sum(axis=0) + 99 * different * common[0] ** 2
    assert_allclose(squares, getattr(model, "eigenvalues_", 1), rtol=0.05)


@both
def test_the_fit_is_exact_if_the_different_rows_fit_in_the_sample(kind):
    rows = np.repeat(ROLL[:150], np.arange(150) % 30 + 1, axis=0)
    found = kind(max_samples=200).fit_transform(rows)
    assert_allclose(found, kind().fit_transform(rows), atol=1e-6 * found.std())


@pytest.mark.parametrize(("count", "spread"), [(20, 1), (60, 5), (300, 1)])
def test_lle_keeps_a_small_far_cluster_out_of_the_main_map(count, spread, caplog):
    far = cluster(count, spread=spread)
    model = LLE(max_samples=1500).fit(np.r_[ROLL, far])
    main, apart = model.transform(ROLL[:3000]), model.transform(far)
    assert cdist(apart, main).min() > 2 * np.ptp(main)
    assert_allclose((apart[:, 0] ** 2).sum(), 1, rtol=0.05)
    assert abs(spearmanr(main[:, 1], ANGLE[:3000]).statistic) > 0.98
    assert not model.far_from_sample(far).any()
    assert "2 separate parts" in caplog.text
    assert "unreliable" not in caplog.text


def test_isomap_keeps_the_shape_of_a_cluster_that_a_uniform_sample_misses():
    line = 100 + np.linspace(0, 5, 40)[:, None] * [1, 0, -1]
    scores = Isomap(3, max_samples=400).fit(np.r_[ROLL, line]).transform(line)
    assert np.corrcoef(pdist(scores), pdist(line))[0, 1] > 0.9


@both
def test_rows_too_few_to_form_a_group_are_counted_and_marked(kind, caplog):
    rows = np.r_[ROLL, cluster(4), [[-300, 0, 0]]]
    model = kind(max_samples=1000).fit(rows)
    assert "is far from 5 of the 40,005 rows" in caplog.text
    expected = np.arange(len(rows)) >= len(ROLL)
    assert_array_equal(model.far_from_sample(rows), expected)
    assert_array_equal(model.far_from_sample(da.from_array(rows[-50:])).compute(), expected[-50:])
    found = model.outputs(rows[-50:], ["far"])
    assert_array_equal(found["far"], expected[-50:], strict=True)
    assert_array_equal(found["scores"], model.transform(rows[-50:]))


def test_a_long_tail_is_reported_and_does_not_split_the_graph(caplog):
    rows = np.random.default_rng(0).lognormal(size=(60_000, 2))
    count = LLE(max_samples=1000).fit(rows).far_from_sample(rows).sum()
    assert f"is far from {count} of" in caplog.text
    assert "separate parts" not in caplog.text


@both
def test_ordinary_rows_are_not_far_and_a_stored_model_knows_it(kind, tmp_path, caplog):
    save(kind(max_samples=1000).fit(ROLL[:20_000]), tmp_path / "model.zarr")
    assert not caplog.text
    marks = load(tmp_path / "model.zarr").far_from_sample(np.r_[ROLL[20_000:], [[0, 80, 0]]])
    assert np.flatnonzero(marks).tolist() == [20_000]


@both
def test_the_sample_is_the_same_in_any_form(kind, tmp_path):
    rows = np.r_[ROLL[:9000], np.zeros((9000, 3)), cluster(20)]
    model = kind(max_samples=300)
    expected = model.fit(rows).sample_.points
    assert len(expected) == len(np.unique(expected, axis=0)) == 300
    assert (expected[:, 0] > 50).sum() == 20
    assert_array_equal(model.fit(da.from_array(rows, (777, 2))).sample_.points, expected)
    assert_array_equal(model.fit(wide(rows)).sample_.points[:, 300:].toarray(), expected)
    np.save(tmp_path / "x.npy", np.r_[rows, np.full((9000, 3), np.nan)])
    data = open_dataset(tmp_path / "x.npy", missing="drop")
    assert_array_equal(model.fit(data).sample_.points, expected)


@both
def test_more_equal_rows_than_the_sample_holds_are_refused(kind):
    with pytest.raises(InputError, match="All rows are the same"):
        kind(max_samples=50).fit(np.ones((500, 2)))


@given(st.lists(st.integers(0, 12), min_size=2, max_size=60), st.integers(1, 15), st.randoms())
def test_summaries_merge_in_any_order(numbers, size, random):
    values = np.array(numbers, float)[:, None]
    parts = [
        distinct_of(size, 0, Block(None, slice(at, at + 1), values[at : at + 1]))
        for at in range(len(values))
    ]
    in_order = reduce(operator.add, parts)
    while len(parts) > 1:
        random.shuffle(parts)
        parts.append(parts.pop() + parts.pop())
    firsts = {}
    for row in np.argsort(row_keys(np.arange(len(values)), 0)):
        firsts.setdefault(numbers[row], row)
    assert parts[0].rows.tolist() == in_order.rows.tolist() == list(firsts.values())[:size]
    assert_array_equal(parts[0].weighted().weights, in_order.weighted().weights)


def test_equal_rows_have_equal_hashes_in_any_form():
    rows = np.array([[1, 0], [0, 0], [1, -0.0], [0, 1], [-1, 0], [1, -1], [-1, 1], [0, 0]])
    hashes = row_hashes(rows)
    assert_array_equal(hashes == hashes[:, None], cdist(rows, rows) == 0)
    for form in (sparse.csr_array(rows), rows.astype(np.int8), np.asfortranarray(rows, "f4")):
        assert_array_equal(row_hashes(form), hashes)


@both
@pytest.mark.parametrize("form", [np.asarray, wide])
@pytest.mark.filterwarnings("ignore:overflow", "ignore:invalid value")
def test_distances_that_cannot_be_squared_are_refused(kind, form):
    rows, model = form(np.r_[ROLL[:900], [[0, -1e200, 0]]]), kind().fit(form(ROLL[:100]))
    for use in (kind().fit, kind(max_samples=50).fit, model.transform):
        with pytest.raises(InputError, match="row 900: its distances cannot be squared"):
            use(rows)
    with pytest.raises(InputError, match="cannot be squared"):
        kind(max_samples=50).fit(form(ROLL[:100] * 1e-200))
