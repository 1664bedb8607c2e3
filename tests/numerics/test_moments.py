from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from dimred_dask.numerics.summaries import moments
from dimred_dask.numerics.summaries.moments import DIAGONAL, FLOAT32, FLOAT64, QR, moments_of
from tests.oracles import centred, cuts

ROWS = np.random.default_rng(0).standard_normal((60, 5)) * [1, 1e3, 1e-3, 1, 1] + [0, 0, 0, 1e9, -7]


@given(cuts(60), st.randoms(use_true_random=False), st.data())
def test_any_blocks_and_precisions_in_any_merge_order(lengths, random, data):
    blocks = np.split(ROWS, np.cumsum(lengths)[:-1])
    parts = [
        moments_of(block, precision=data.draw(st.sampled_from([FLOAT64, QR]))) for block in blocks
    ]
    parts = [part for part in parts if part is not None]
    while len(parts) > 1:
        random.shuffle(parts)
        parts.append(parts.pop() + parts.pop())
    exact = centred(ROWS).T @ centred(ROWS)
    sizes = np.sqrt(np.outer(exact.diagonal(), exact.diagonal()))
    assert parts[0].weight == 60
    np.testing.assert_allclose(parts[0].scatter / sizes, exact / sizes, atol=1e-13)
    np.testing.assert_allclose(parts[0].mean, ROWS.mean(axis=0), rtol=1e-13)


@pytest.mark.parametrize("precision", [FLOAT32, FLOAT64, QR, DIAGONAL])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_weight_counts_a_row_that_many_times(precision, form):
    random = np.random.default_rng(1)
    rows = random.standard_normal((200, 40)) * (random.random((200, 40)) < 0.05)
    rows[:, 0] = 1e4 + random.standard_normal(200)
    weights = random.integers(0, 4, 200)
    found = moments_of(form(rows), weights.astype(float), precision)
    repeated = centred(np.repeat(rows, weights, axis=0))
    tolerance = 1e-5 if precision == FLOAT32 else 1e-12
    np.testing.assert_allclose(found.squares, (repeated**2).sum(axis=0), rtol=tolerance)
    if precision != DIAGONAL:
        np.testing.assert_allclose(found.scatter, repeated.T @ repeated, atol=300 * tolerance)


def test_billions_of_rows_merge_without_overflow():
    low, high = (replace(moments_of(np.array([[at]])), weight=4e9) for at in (0.0, 2.0))
    both = low + high
    assert (both.weight, both.mean[0], both.scatter[0, 0]) == (8e9, 1, pytest.approx(8e9))


@pytest.mark.parametrize("scale", [1e-30, 1e-22, 1e18, 1e30])
def test_float32_products_neither_overflow_nor_vanish(scale):
    rows = (np.random.default_rng(2).standard_normal((500, 3)) * [1, scale, 1]).astype(np.float32)
    exact = (centred(rows) ** 2).sum(axis=0)
    np.testing.assert_allclose(moments_of(rows, precision=FLOAT32).squares, exact, rtol=1e-5)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("rows", [4096, 3 * 4096, 70_001])
def test_tall_narrow_tiles_keep_their_float32_sums_short(rows, order):
    values = np.resize(
        np.float32([[0.1, 1.3, 0.7], [-0.7, 0.9, -0.3], [0.3, 1.1, -0.1]]), (rows, 3)
    )
    found = moments_of(values.copy(order), precision=FLOAT32)
    np.testing.assert_allclose(found.scatter, centred(values).T @ centred(values), rtol=2e-5)


@pytest.mark.parametrize("misled", ["by a period", "by every row that it looks at"])
def test_spikes_that_mislead_the_shift_cost_no_accuracy(misled):
    values = np.random.default_rng(0).standard_normal((128_000, 2)).astype(np.float32)
    looked_at = moments._spread_rows(len(values), None, FLOAT32)
    values[slice(None, None, 1000) if misled == "by a period" else looked_at] = 1000.1
    found = moments_of(values, precision=FLOAT32)
    np.testing.assert_allclose(found.scatter, centred(values).T @ centred(values), rtol=5e-6)
