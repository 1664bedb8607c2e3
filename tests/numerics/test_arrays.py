"""The quick forms of casts and of row-wise sums give what the plain forms give."""

import numpy as np
import pytest

from dimred_dask.numerics.blocks.arrays import converted
from dimred_dask.numerics.blocks.tiles import joined
from dimred_dask.numerics.summaries.centring import rebuilt, shifted

HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_float16_is_converted_to_the_bit(dtype):
    for values in (HALVES, HALVES[np.isfinite(HALVES)].reshape(-1, 64).T[:, ::3]):
        assert converted(values, dtype).tobytes() == values.astype(dtype).tobytes()


def test_each_float16_that_is_not_finite_stays_so():
    for value in HALVES[~np.isfinite(HALVES)][:, None]:
        assert not np.isfinite(converted(value, np.float32))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(3001, 7), (1024, 8), (5, 3), (0, 3), (300, 100)])
def test_a_shift_reaches_every_row(shape, order):
    values = np.random.default_rng(0).random(shape).copy(order)
    shift = np.arange(shape[1]) / 7
    expected = values - shift
    np.testing.assert_array_equal(shifted(values, shift, float), expected)
    np.testing.assert_array_equal(shifted(values, shift, float, overwrite=True), expected)


@pytest.mark.parametrize("rows", [2, 500])
def test_rebuilt_rows_are_rounded_once_whatever_their_mean(rows):
    random = np.random.default_rng(0)
    scores, patterns = random.random((rows, 3), np.float32), random.random((3, 400), np.float32)
    mean = 1e4 + random.random(400)
    found = rebuilt(scores, patterns, mean, np.float32)
    error = np.abs(found - (scores.astype(float) @ patterns + mean)) / np.spacing(found)
    assert found.dtype == np.float32 and error.max() < 0.51


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["u1", "f2", "f8"])
def test_tiles_are_joined_as_numpy_joins_them(order, dtype):
    whole = np.arange(9 * 50).reshape(9, 50).astype(dtype, order)
    grid = [np.hsplit(line, [1, 4]) for line in np.vsplit(whole, [1, 7])]
    np.testing.assert_array_equal(joined(grid), np.block(grid), strict=True)
