"""Neighbour search, against all the distances."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.csgraph import floyd_warshall
from scipy.spatial.distance import cdist

from dimred_dask.numerics.manifold.geodesics import geodesics
from dimred_dask.numerics.manifold.neighbours import NeighbourIndex, graph_of

forms = st.sampled_from([np.asarray, sparse.csr_array])


@given(st.integers(0, 99), st.sampled_from([1, 3, 30]), st.integers(1, 12), forms)
def test_the_nearest_are_found_and_no_point_is_its_own(seed, width, count, form):
    points = np.random.default_rng(seed).integers(0, 3, (60, width)).astype(np.float32)
    points[:9] = points[0]
    lengths, positions = NeighbourIndex(form(points)).among_themselves(count)
    table = cdist(points, points) + np.diag(np.full(60, np.inf))
    assert_allclose(lengths, np.sort(table, axis=1)[:, :count])
    assert_allclose(np.take_along_axis(table, positions, 1), lengths)


@given(st.integers(0, 99), st.sampled_from([1, 2, 9]), st.integers(1, 6), st.sampled_from([7, 60]))
def test_geodesics_are_those_of_floyd_and_warshall(seed, width, count, landmarks):
    points = np.random.default_rng(seed).random((60, width))
    graph = graph_of(*NeighbourIndex(points).among_themselves(count))
    expected = floyd_warshall(graph, directed=False)[:, :landmarks]
    assert_allclose(geodesics(graph, np.arange(landmarks), np.dtype(float)), expected)
