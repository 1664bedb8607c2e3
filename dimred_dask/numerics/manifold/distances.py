"""SciPy's metrics, between dense or sparse rows and a fixed set of points."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from dimred_dask.errors import RowError
from dimred_dask.numerics.blocks.arrays import Array, compact_csr, dense, is_sparse
from dimred_dask.numerics.blocks.tiles import spans, tile_rows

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
_KEEPING_SPARSE = (*_OF_COUNTS, "cosine", "cityblock", "euclidean", "sqeuclidean")
_TILE_CELLS = 1 << 20
WORKING_BYTES = 10 * 8 * _TILE_CELLS
"""The copies and products of one tile of rows and one of points."""


def distances_to(
    points: Array, metric: str, values: Array, name: Callable[[int], str] | None = None
) -> np.ndarray:
    """Rows by points, in float64. The metric is one that needs nothing but the two rows.

    An undefined distance raises a `RowError`, in which `name` names the point at a position.
    """
    sparse = is_sparse(points) and metric in _KEEPING_SPARSE
    cells = 2 * points.nnz // points.shape[0] if sparse else points.shape[1]
    form, step = compact_csr if sparse else _dense_double, tile_rows(max(cells, 1024), _TILE_CELLS)
    found = np.empty((values.shape[0], points.shape[0]))
    for these in spans(points.shape[0], step):
        right = form(points[these])
        for rows in spans(values.shape[0], step):
            with np.errstate(all="ignore"):
                found[rows, these] = _between(form(values[rows]), right, metric)
    if not np.isfinite(found).all():
        undefined = ~np.isfinite(found)
        row = int(undefined.sum(axis=1).argmax())  # a bad point spoils one distance of every row
        point = int(undefined[row].argmax())
        other = name(point) if name else "a training row"
        raise RowError(row, _why_undefined(metric, _dense_double(values[row : row + 1]), other))
    return found


def _why_undefined(metric: str, row: np.ndarray, other: str) -> str:
    if metric == "jensenshannon" and not _are_distributions(row)[0]:
        fault = "holds a negative value" if row.any() else "is all zero"
        problem = f"the row {fault}, so its jensenshannon distances are not defined"
    elif metric == "braycurtis" and np.abs(row).max() < 1e150:
        problem = f"its braycurtis distance to {other} is not defined: the two rows add up to 0"
    else:
        return f"its {metric} distance to {other} overflows float64. Rescale the data."
    return f"{problem}. Remove or correct the row, or choose another metric."


def _are_distributions(rows: np.ndarray) -> np.ndarray:
    return (rows.min(axis=1) >= 0) & rows.any(axis=1)


def _dense_double(values: Array) -> np.ndarray:
    return dense(values).astype(np.float64, copy=False)


def _between(values: Array, points: Array, metric: str) -> np.ndarray:
    if metric in _OF_COUNTS:
        return _between_sets(1.0 * (values != 0), 1.0 * (points != 0), metric)
    if metric == "cosine":
        return _cosine(values, points)
    if metric == "correlation":
        return _cosine(_less_own_mean(values), _less_own_mean(points))
    if is_sparse(points):
        from sklearn.metrics import pairwise

        if metric == "cityblock":
            return pairwise.manhattan_distances(values, points)
        return pairwise.euclidean_distances(values, points, squared=metric == "sqeuclidean")
    from scipy.spatial.distance import cdist

    found = cdist(values, points, metric)
    if metric == "braycurtis":  # 0 / 0 for two empty rows, which are equal
        found[np.ix_(~values.any(axis=1), ~points.any(axis=1))] = 0
    if metric == "jensenshannon":
        # Between proportional rows, rounding may leave SciPy the root of a negative number.
        defined = np.outer(_are_distributions(values), _are_distributions(points))
        found = np.where(defined, np.where(np.isnan(found), 0, found), np.nan)
    return found


def _products(values: Array, points: Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Dot products, and the squared lengths of the rows (as a column) and of the points."""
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
    rows = rows - rows[:, :1]  # so that a constant row becomes exactly zero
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
