import numpy as np
import pytest

from dimred_dask.numerics.linalg.eigen import signs, top_eigenpairs


@pytest.mark.parametrize(
    "spectrum",
    [
        1 / np.arange(1, 1501),
        np.r_[[5.0] * 6, np.linspace(1, 0.9, 1494)],
        np.r_[3, 2, 1, [0] * 1497],
    ],
    ids=["decaying", "repeated then flat", "low rank"],
)
def test_top_of_a_large_matrix(spectrum):
    mirror = np.random.default_rng(0).standard_normal(1500)
    rotation = np.eye(1500) - 2 * np.outer(mirror, mirror) / (mirror @ mirror)
    matrix = (rotation * spectrum) @ rotation
    values, vectors = top_eigenpairs(matrix, 8)
    np.testing.assert_allclose(values, spectrum[:8], atol=1e-13)
    np.testing.assert_allclose(matrix @ vectors, vectors * values, atol=1e-9)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(8), atol=1e-12)


def test_the_first_of_tied_loadings_is_positive():
    assert signs(np.array([[-0.70710, 0.70711], [0.1, -0.9], [0.9, -0.1]])).tolist() == [-1, -1, 1]
