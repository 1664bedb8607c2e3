"""ICA and kernel ICA, against known sources and scikit-learn."""

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition
from sklearn.datasets import make_moons

from dimred_dask import ICA, PCA, InputError, KernelICA, KernelPCA
from dimred_dask.engine.passes import block_cache

RANDOM = np.random.default_rng(0)
SOURCES = np.c_[
    RANDOM.laplace(size=3000), RANDOM.uniform(-1, 1, 3000), np.sign(np.sin(np.arange(3000) / 7))
]
CLEAN = SOURCES @ RANDOM.normal(size=(3, 6)) + 10
MIXED = CLEAN + 0.01 * RANDOM.normal(size=CLEAN.shape)
MOONS = make_moons(300, noise=0.05, random_state=0)[0]


def matches(found, sources):
    """For each source, its best correlation with a column that was found."""
    count = sources.shape[1]
    return np.abs(np.corrcoef(sources.T, found.T)[:count, count:]).max(axis=1)


@pytest.mark.parametrize("fun", ["logcosh", "exp", "cube"])
@pytest.mark.parametrize("seed", [0, 7])
def test_it_is_scikit_learns_fastica_down_to_order_and_sign(fun, seed):
    ours, theirs = (kind(3, fun=fun, random_state=seed) for kind in (ICA, decomposition.FastICA))
    found = ours.fit_transform(MIXED)
    assert_allclose(found, theirs.fit_transform(MIXED), atol=1e-8)
    for name in ("components_", "mixing_", "mean_", "n_iter_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-8)
    assert matches(found, SOURCES).min() > 0.995


def test_float32_far_from_the_origin():
    found = ICA(3).fit_transform((MIXED + 3000).astype(np.float32))
    assert_allclose(found, ICA(3).fit_transform(MIXED), atol=2e-3)


def test_rank_three_gives_three_sources_and_a_notice(caplog):
    rows = RANDOM.laplace(size=(2000, 3)) @ RANDOM.normal(size=(3, 4))
    model = ICA(4)
    found = model.fit_transform(rows)
    assert_allclose(np.cov(found.T, ddof=0), np.eye(3), atol=1e-9)
    assert "rank 3" in caplog.text
    assert_allclose(model.inverse_transform(found), rows, atol=1e-9)


def test_not_converging_is_reported(caplog):
    model = ICA(3, max_iter=1).fit(MIXED)
    assert (model.n_iter_, model.converged_) == (1, False)
    assert "did not converge" in caplog.text


def test_weights_count_rows_and_scale_features():
    weights, scales = np.arange(3000) % 3, np.arange(1.0, 7)
    model = ICA(3).fit(MIXED, sample_weight=weights, feature_weights=scales)
    expected = ICA(3).fit(MIXED.repeat(weights, axis=0) * scales).transform(MIXED * scales)
    assert_allclose(model.transform(MIXED), expected, atol=1e-8)
    assert_allclose((MIXED - model.mean_) @ model.components_.T, expected, atol=1e-8)
    assert_allclose(expected @ model.mixing_.T + model.mean_, model.inverse_transform(expected))


def test_the_outputs_that_do_not_depend_on_the_basis_are_pcas():
    model, names = ICA(2).fit(MIXED), {"reconstruction", "reconstruction_error", "t2"}
    found, expected = model.outputs(MIXED, names), PCA(2).fit(MIXED).outputs(MIXED, names)
    for name in names:
        assert_allclose(found[name], expected[name])
    assert_allclose(model.outputs_of_scores(found["scores"], {"t2"})["t2"], expected["t2"])


def test_the_input_is_read_twice_however_many_iterations(never_held):
    reads = []

    def read(start):
        reads.append(start)
        return MIXED[start : start + 1500]

    blocks = [da.from_delayed(dask.delayed(read)(start), (1500, 6), float) for start in (0, 1500)]
    assert ICA(3, tol=1e-10).fit(da.concatenate(blocks)).n_iter_ > 3
    assert sorted(reads) == [0, 0, 1500, 1500]


def test_whitened_rows_in_scratch_give_the_same_bytes(monkeypatch):
    in_memory = ICA(3).fit(MIXED).components_
    monkeypatch.setattr(block_cache, "room", lambda: 0)
    assert_array_equal(ICA(3).fit(MIXED).components_, in_memory)


def test_kernel_ica_is_the_same_composition_in_scikit_learn():
    principal = decomposition.KernelPCA(3, kernel="rbf", gamma=2).fit(MOONS)
    fastica = decomposition.FastICA(3, tol=1e-12, max_iter=2000, random_state=0)
    fastica.fit(principal.transform(MOONS))
    model = KernelICA(3, gamma=2, tol=1e-12, max_iter=2000).fit(MOONS)
    found = model.transform(MOONS + 0.05)
    assert matches(found, fastica.transform(principal.transform(MOONS + 0.05))).min() > 1 - 1e-6
    assert_allclose(np.cov(model.transform(MOONS).T, ddof=0), np.eye(3), atol=1e-9)


def test_a_linear_kernel_on_landmarks_finds_the_sources():
    model = KernelICA(3, kernel="linear", n_landmarks=30)
    assert matches(model.fit_transform(MIXED), SOURCES).min() > 0.995
    assert model.approximation_error_ < 1e-6


def test_kernel_ica_has_kernel_pcas_way_back():
    options = {"gamma": 2, "n_landmarks": 60, "fit_inverse_transform": True, "alpha": 0.1}
    ours, principal = KernelICA(4, **options), KernelPCA(4, **options)
    expected = principal.inverse_transform(principal.fit_transform(MOONS))
    assert_allclose(ours.inverse_transform(ours.fit_transform(MOONS)), expected, atol=1e-8)
    assert not hasattr(KernelICA(), "inverse_transform")
    with pytest.raises(InputError, match="fit_inverse_transform"):
        KernelICA().fit(MOONS).reconstruct(np.zeros((1, 2)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("units", [[1e13, 1, 1, 1], [1, 1e-13, 1e-13, 1e20], [1e5, 1, 1, 1]])
def test_every_source_is_found_whatever_the_channels_units(units, dtype):
    random = np.random.default_rng(0)
    sources = random.laplace(size=(5000, 4))
    mixed = (sources @ random.standard_normal((4, 4)) * units).astype(dtype)
    model = ICA()
    found = model.fit_transform(mixed)
    assert (np.abs(np.corrcoef(sources.T, found.T)[:4, 4:]).max(axis=1) > 0.99).all()
    np.testing.assert_allclose(model.inverse_transform(found) / units, mixed / units, atol=1e-3)
