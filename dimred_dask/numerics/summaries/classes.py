"""The summary of labelled rows: a mean for each class, and one pooled scatter for them all."""

from dataclasses import dataclass, replace
from functools import reduce as fold
from operator import add
from typing import Self

import numpy as np

from dimred_dask.numerics.blocks.arrays import Array, converted, dense, is_sparse, to_host
from dimred_dask.numerics.blocks.labels import encode
from dimred_dask.numerics.blocks.tiles import spans, tile_rows
from dimred_dask.numerics.summaries.centring import shifted_sparse
from dimred_dask.numerics.summaries.moments import FLOAT64, FeatureMap, Moments, moments_of
from dimred_dask.numerics.summaries.products import gram, work_dtype

_FEW_CLASSES = 128
_SPARSE_IS_FASTER = 0.1


@dataclass(frozen=True)
class ClassMoments:
    """The means are held as `origin + offsets`, so that a large offset costs a merge no digits."""

    classes: np.ndarray
    weights: np.ndarray
    origin: np.ndarray
    offsets: np.ndarray
    within: np.ndarray
    """The scatter of the rows about their own class's mean."""

    @property
    def weight(self) -> float:
        return float(self.weights.sum())

    @property
    def offset(self) -> np.ndarray:
        return self.weights @ self.offsets / self.weight

    @property
    def mean(self) -> np.ndarray:
        return self.origin + self.offset

    @property
    def deviations(self) -> np.ndarray:
        """Each class's mean less the mean of all."""
        return self.offsets - self.offset

    @property
    def between_factor(self) -> np.ndarray:
        """F, such that FᵀF is the scatter between the classes."""
        return self.deviations * np.sqrt(self.weights)[:, None]

    @property
    def squares(self) -> np.ndarray:
        """The diagonal of the total scatter."""
        return self.within.diagonal() + self.weights @ self.deviations**2

    def total(self) -> Moments:
        """The moments of the same rows without their labels."""
        scatter = self.within + gram(self.between_factor)
        return Moments(self.weight, self.origin, self.offset, scatter, FLOAT64)

    def through(self, matrix: np.ndarray) -> "ClassMoments":
        """The summary of the rows times `matrix`."""
        mapped = self.origin @ matrix, self.offsets @ matrix, matrix.T @ (self.within @ matrix)
        return ClassMoments(self.classes, self.weights, *mapped)

    def __add__(self, other: Self) -> "ClassMoments":
        """The pairwise update of Chan, Golub and LeVeque, for each class that both have."""
        classes, places = encode(np.concatenate([self.classes, other.classes]))
        mine, theirs = np.split(places, [len(self.classes)])
        weights, offsets = np.zeros(len(classes)), np.zeros((len(classes), len(self.origin)))
        weights[mine], offsets[mine] = self.weights, self.offsets
        before = weights[theirs]
        weights[theirs] += other.weights
        share = other.weights / weights[theirs]
        apart = other.offsets + (other.origin - self.origin) - offsets[theirs]
        offsets[theirs] += apart * share[:, None]
        shared = np.flatnonzero(before)
        within = gram(apart[shared] * np.sqrt(before * share)[shared, None])
        within += self.within
        within += other.within
        return ClassMoments(classes, weights, self.origin, offsets, within)


@dataclass(frozen=True)
class Grouped:
    """A summary for each group of rows, by the group's key."""

    parts: dict

    def __add__(self, other: Self) -> "Grouped":
        return Grouped(add_by_key(self.parts, other.parts))


def add_by_key(left: dict, right: dict) -> dict:
    return left | right | {key: left[key] + right[key] for key in left.keys() & right.keys()}


def class_moments_of(
    values: Array,
    labels: np.ndarray,
    weights: np.ndarray | None = None,
    precision: str = FLOAT64,
    features: FeatureMap | None = None,
) -> ClassMoments | None:
    """The summary of dense or CSR rows, or of their `features`; None if they have no weight."""
    if weights is not None and not weights.all():
        kept = np.flatnonzero(weights)
        values, labels, weights = values[kept], labels[kept], weights[kept]
    if not len(labels):
        return None
    classes, codes = encode(labels)
    found = None
    with np.errstate(over="ignore", invalid="ignore"):
        if features is None and is_sparse(values):
            found = _of_sparse(values, codes, weights)
        found = found or _of_tiles(values, codes, weights, work_dtype(precision), features)
    return replace(found, classes=classes)


def _of_tiles(
    values: Array,
    codes: np.ndarray,
    weights: np.ndarray | None,
    dtype: np.dtype,
    features: FeatureMap | None,
) -> ClassMoments:
    """Rows are taken in the order of their classes, so that two tiles share one class at most."""
    read = features or (lambda rows, dtype: converted(dense(rows), dtype))
    width = max(values.shape[1], read(values[:1], dtype).shape[1])
    order = np.argsort(codes, kind="stable")
    parts = (order[span] for span in spans(len(order), tile_rows(width, max(1 << 19, width << 10))))
    tiles = (
        _of_tile(
            to_host(read(values[rows], dtype)),
            codes[rows],
            None if weights is None else weights[rows],
        )
        for rows in parts
    )
    return fold(add, tiles)


def _of_tile(tile: np.ndarray, codes: np.ndarray, weights: np.ndarray | None) -> ClassMoments:
    """Centre `tile` in place, first on a row of each class to remove any large offset."""
    classes, starts, counts = np.unique(codes, return_index=True, return_counts=True)
    each = np.ones(len(tile)) if weights is None else weights
    totals = np.add.reduceat(each, starts)
    shares = (each / totals.repeat(counts)).astype(tile.dtype)
    firsts = tile[starts]
    if len(classes) <= _FEW_CLASSES:
        means = np.empty_like(firsts)
        for number, rows in enumerate(map(slice, starts, starts + counts)):
            tile[rows] -= firsts[number]
            means[number] = np.dot(shares[rows], tile[rows])
            tile[rows] -= means[number]
    else:
        tile -= firsts.repeat(counts, axis=0)
        means = _membership(np.arange(len(classes)).repeat(counts), shares) @ tile
        tile -= means.repeat(counts, axis=0)
    if weights is not None:
        tile *= np.sqrt(weights).astype(tile.dtype)[:, None]
    origin, within = firsts[0].astype(np.float64), gram(tile).astype(np.float64, copy=False)
    return ClassMoments(classes, totals, origin, firsts - origin + means, within)


def _of_sparse(values: Array, codes: np.ndarray, weights: np.ndarray | None) -> ClassMoments | None:
    """The total scatter less that between classes; None if that would be slow or lose digits."""
    if values.nnz >= _SPARSE_IS_FASTER * np.prod(values.shape):
        return None
    whole = moments_of(values, weights)
    assert whole is not None
    each = np.ones(len(codes)) if weights is None else weights
    totals = np.bincount(codes, each)
    shifted, origin = shifted_sparse(values)
    offsets = (_membership(codes, each / totals[codes]) @ shifted).toarray()
    found = ClassMoments(np.arange(len(totals)), totals, origin, offsets, whole.products)
    within = whole.products - gram(found.between_factor)
    spread = within.diagonal() > 1e-13 * whole.squares
    if (spread & (within.diagonal() < 1e-6 * whole.squares)).any():
        return None
    within[~spread] = within[:, ~spread] = 0
    return replace(found, within=within)


def _membership(codes: np.ndarray, shares: np.ndarray) -> Array:
    """The sparse matrix that turns rows into their classes' means."""
    from scipy.sparse import csr_array

    return csr_array((shares, (codes, np.arange(len(codes)))))
