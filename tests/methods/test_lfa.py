"""Local feature analysis against its own identities, and on images."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

from dimred_dask import LFA, InputError
from tests.oracles import decaying

DIGITS = load_digits().data
MODES = PCA(20, svd_solver="full").fit(DIGITS)
KERNEL = MODES.components_.T / MODES.explained_variance_**0.5 @ MODES.components_
OUTPUTS = (DIGITS - MODES.mean_) @ KERNEL


def unexplained(targets, predictors):
    return targets - predictors @ np.linalg.lstsq(predictors, targets)[0]


def test_filters_are_rows_of_the_whitening_kernel():
    model = LFA(8, n_modes=20).fit(DIGITS)
    assert_allclose(model.components_, KERNEL[model.positions_], atol=1e-11)
    at_positions = MODES.components_[:, model.positions_]
    assert_allclose(np.cov(model.transform(DIGITS).T), at_positions.T @ at_positions, atol=1e-11)


def test_each_position_is_the_one_that_those_before_predict_worst():
    positions = LFA(8, n_modes=20).fit(DIGITS).positions_
    for count, position in enumerate(positions):
        assert unexplained(OUTPUTS, OUTPUTS[:, positions[:count]]).var(axis=0).argmax() == position


def test_as_many_positions_as_modes_rebuild_what_pca_does():
    model = LFA(20).fit(DIGITS)
    expected = MODES.inverse_transform(MODES.transform(DIGITS))
    assert_allclose(model.inverse_transform(model.transform(DIGITS)), expected, atol=1e-9)


def test_fewer_positions_rebuild_by_least_squares_and_say_how_well():
    model = LFA(8, n_modes=20).fit(DIGITS)
    scores = model.transform(DIGITS)
    left = unexplained(DIGITS - MODES.mean_, scores)
    assert_allclose(model.inverse_transform(scores), DIGITS - left, atol=1e-9)
    share = 1 - left.var(axis=0).sum() / DIGITS.var(axis=0).sum()
    assert model.explained_variance_ratio_.sum() == pytest.approx(share)


def test_filters_on_images_are_local():
    images = gaussian_filter(np.random.default_rng(0).normal(size=(1500, 16, 16)), (0, 1.5, 1.5))
    images = images.reshape(1500, -1)
    model, cells = LFA(12, n_modes=60).fit(images), np.indices((16, 16)).reshape(2, -1).T
    near = np.linalg.norm(cells - cells[:, None], axis=2) <= 4  # a fifth of the image at most

    energy, near = model.components_**2, near[model.positions_]
    assert ((energy * near).sum(axis=1) > energy.sum(axis=1) / 2).all()
    assert near[np.arange(12), energy.argmax(axis=1)].all()


def test_all_modes_whiten_and_ties_go_in_order():
    rows = decaying((100, 5))
    model = LFA().fit(rows)
    assert_array_equal(model.positions_, range(5))
    assert_allclose(np.cov(model.transform(rows).T), np.eye(5), atol=1e-10)


def test_modes_by_share_and_on_wide_rows(caplog):
    assert LFA(3, n_modes=0.9).fit(DIGITS).n_modes_ == 21
    assert LFA(30, n_modes=0.9).fit(DIGITS).n_components_ == 21
    assert "21 positions are kept" in caplog.text
    assert LFA(4, n_modes=10).fit_transform(decaying((20, 5000))).shape == (20, 4)


@pytest.mark.parametrize(
    ("model", "message"),
    [(LFA(9, n_modes=8), "Raise n_modes"), (LFA(2, n_modes=65), "n_modes is 65")],
)
def test_what_cannot_work_is_named(model, message):
    with pytest.raises(InputError, match=message):
        model.fit(DIGITS)
