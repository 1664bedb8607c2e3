"""SciPy's metrics, between dense or sparse rows and a fixed set of points."""

from typing import Literal

import numpy as np

from dimred_dask.errors import InputError
from dimred_dask.numerics.arrays import Array, compact_csr, dense, is_sparse, spans, tile_rows

Metric = Literal[
    "braycurtis",
    "canberra",
    "chebyshev",
    "cityblock",
    "correlation",
    "cosine",
    "dice",
    "euclidean",
    "hamming",
    "jaccard",
    "jensenshannon",
    "mahalanobis",
    "minkowski",
    "rogerstanimoto",
    "russellrao",
    "seuclidean",
    "sokalsneath",
    "sqeuclidean",
    "yule",
]
_OF_COUNTS = ("dice", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule")


def distances_to(points: Array, metric: str, values: Array) -> np.ndarray:
    """Rows by points, in float64. The metric is one that needs nothing but the two rows."""
    with np.errstate(all="ignore"):
        if metric in _OF_COUNTS:
            found = _between_sets(values != 0, points != 0, metric)
        elif metric == "cosine":
            found = _cosine(values, points)
        elif metric == "correlation" and not is_sparse(points):
            found = _cosine(_less_own_mean(dense(values)), _less_own_mean(points))
        elif is_sparse(points) and metric in ("cityblock", "euclidean", "sqeuclidean"):
            found = _between_sparse(values, points, metric)
        else:
            found = _by_scipy(values, points, metric)
    if not np.isfinite(found).all():
        raise InputError(
            f"The {metric} distance is not defined between some rows, such as rows that are all "
            "zero, constant or negative. Remove them, or choose another metric."
        )
    return found


def _by_scipy(values: Array, points: Array, metric: str) -> np.ndarray:
    from scipy.spatial.distance import cdist

    found, step = np.empty((values.shape[0], points.shape[0])), tile_rows(points.shape[1], 1 << 19)
    for these in spans(points.shape[0], step):
        right = dense(points[these]).astype(np.float64)
        for rows in spans(values.shape[0], step):
            found[rows, these] = cdist(dense(values[rows]).astype(np.float64), right, metric)
    return found


def _between_sparse(values: Array, points: Array, metric: str) -> np.ndarray:
    from sklearn.metrics.pairwise import euclidean_distances, manhattan_distances

    rows, points = compact_csr(values), compact_csr(points)
    if metric == "cityblock":
        return manhattan_distances(rows, points)
    return euclidean_distances(rows, points, squared=metric == "sqeuclidean")


def _products(values: Array, points: Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Dot products, and the squared lengths of the rows (as a column) and of the points."""
    values, points = values.astype(np.float64), points.astype(np.float64)
    left, right = ((rows * rows).sum(axis=1) for rows in (values, points))
    return dense(values @ points.T), left[:, None], right


def _cosine(values: Array, points: Array) -> np.ndarray:
    """A row of zeros has no direction: it is put at 1 from all rows but its like."""
    found, left, right = _products(values, points)
    found /= np.sqrt(np.where(left > 0, left, 1))
    found /= np.sqrt(np.where(right > 0, right, 1))
    found[np.ix_(left[:, 0] == 0, right == 0)] = 1
    return np.clip(1 - found, 0, 2, out=found)


def _less_own_mean(rows: np.ndarray) -> np.ndarray:
    rows = rows - rows[:, :1].astype(np.float64)  # so that a constant row becomes exactly zero
    return rows - rows.mean(axis=1, keepdims=True)


def _between_sets(values: Array, points: Array, metric: str) -> np.ndarray:
    """The Boolean metrics, from one matrix product. Equal rows are at 0, even empty ones."""
    both, left, right = _products(values, points)
    width, unlike = points.shape[1], left + right - 2 * both
    if metric == "yule":
        crossed = (left - both) * (right - both)
        return np.where(crossed, 2 * crossed / (both * (width - both - unlike) + crossed), 0)
    if metric == "russellrao":
        return np.where(unlike, 1 - both / width, 0)
    if metric == "rogerstanimoto":
        return 2 * unlike / (width + unlike)
    worth = {"jaccard": 1.0, "dice": 2.0, "sokalsneath": 0.5}[metric]
    return np.where(unlike, unlike / (unlike + worth * both), 0)
