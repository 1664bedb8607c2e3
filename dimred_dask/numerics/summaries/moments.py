"""The summary behind most methods: weight, mean and centred scatter, which merge exactly."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce as fold
from operator import add
from typing import Self

import numpy as np

from dimred_dask.numerics.blocks.arrays import (
    Array,
    beside,
    dense,
    is_sparse,
    namespace,
    on_gpu,
    to_host,
)
from dimred_dask.numerics.blocks.tiles import spans, tile_rows
from dimred_dask.numerics.summaries.centring import shifted, shifted_sparse
from dimred_dask.numerics.summaries.products import (
    DIAGONAL,
    FLOAT32,
    FLOAT64,
    QR,
    add_outer,
    add_products,
    factor_of,
    product_rows,
    sum_products,
    weighted_sums,
    work_dtype,
)

__all__ = ["DIAGONAL", "FLOAT32", "FLOAT64", "QR", "Moments", "combined", "moments_of"]

FeatureMap = Callable[[Array, np.dtype], Array]
"""Turns dense or CSR rows into a new dense array of the given type."""

_RELATIVE_ERROR = {FLOAT32: 3e-6, FLOAT64: 1e-15}
_ROWS_FOR_A_SHIFT = 128
_MARKS = np.arange(1, _ROWS_FOR_A_SHIFT + 1) * (5**0.5 - 1) / 2 % 1
"""Positions from 0 to 1. They are unevenly spaced, so that periodic rows cannot alias."""
DENSE_IS_FASTER = 0.15
"""The density from which sparse rows are multiplied as dense tiles."""


@dataclass(frozen=True)
class Moments:
    """The mean is held as `origin + offset`, so that a large offset costs a merge no digits."""

    weight: float
    origin: Array
    offset: Array
    products: Array
    """The centred scatter, in the form that `precision` says."""
    precision: str
    inherited_error: Array | None = None
    """The `error` of the parts, if it was `combined` from summaries that cannot be taken again."""

    @property
    def error(self) -> Array:
        """For each column, a bound on what arithmetic has added to its sum of squares."""
        own = _RELATIVE_ERROR.get(self.precision, 0.0) * self.squares
        return own if self.inherited_error is None else np.maximum(own, self.inherited_error)

    @property
    def mean(self) -> Array:
        return self.origin + self.offset

    @property
    def scatter(self) -> Array:
        return self.products.T @ self.products if self.precision == QR else self.products

    @property
    def squares(self) -> Array:
        """The scatter's diagonal."""
        if self.precision == QR:
            return (self.products**2).sum(axis=0)
        return np.maximum(
            self.products if self.precision == DIAGONAL else self.products.diagonal(), 0
        )

    @property
    def variance(self) -> Array:
        return self.squares / (self.weight - 1)

    def on_host(self) -> "Moments":
        return self.moved(to_host)

    def moved(self, move: Callable[[Array], Array]) -> "Moments":
        arrays = move(self.origin), move(self.offset), move(self.products)
        return Moments(self.weight, *arrays, self.precision, self.inherited_error)

    def __add__(self, other: Self) -> "Moments":
        """The pairwise update of Chan, Golub and LeVeque."""
        if on_gpu(other.products) and not on_gpu(self.products):  # from a checkpoint
            return self.moved(namespace(other.products).asarray) + other
        precision = next(
            r for r in (DIAGONAL, FLOAT32, QR, FLOAT64) if r in (self.precision, other.precision)
        )
        weight = self.weight + other.weight
        apart = (other.origin - self.origin) + (other.offset - self.offset)
        between = apart * (self.weight * (other.weight / weight)) ** 0.5
        products = add_products(self._as(precision), other._as(precision), precision, between)
        offset = self.offset + apart * (other.weight / weight)
        return Moments(weight, self.origin, offset, products, precision)

    def _as(self, precision: str) -> Array:
        if precision == QR:
            return self.products if self.precision == QR else factor_of(self.products)
        return self.squares if precision == DIAGONAL else self.scatter


def combined(parts: Sequence[Moments], precision: str) -> Moments:
    """The sum of finished summaries in `precision`, however coarse their own products were."""
    total = fold(
        add, (replace(part, products=part._as(precision), precision=precision) for part in parts)
    )
    return replace(total, inherited_error=sum(part.error for part in parts))


def moments_of(
    values: Array,
    weights: np.ndarray | None = None,
    precision: str = FLOAT64,
    features: FeatureMap | None = None,
) -> Moments | None:
    """The moments of dense or CSR rows, or of their `features`; None if they have no weight."""
    if weights is not None and not weights.all():
        values, weights = values[np.flatnonzero(weights)], weights[weights > 0]
    if not values.shape[0]:
        return None
    stays_sparse = is_sparse(values) and features is None and precision != QR
    if stays_sparse and (
        precision == DIAGONAL or values.nnz < DENSE_IS_FASTER * np.prod(values.shape)
    ):
        return _of_sparse(values, weights, DIAGONAL if precision == DIAGONAL else FLOAT64)
    with np.errstate(over="ignore", invalid="ignore", under="ignore"):
        moments = _of_tiles(values, weights, precision, features)
        if precision == FLOAT32 and _needs_float64(moments, tiny_matters=features is None):
            return replace(_of_tiles(values, weights, FLOAT64, features), precision=FLOAT32)
    return moments


def _of_tiles(
    values: Array, weights: np.ndarray | None, precision: str, features: FeatureMap | None
) -> Moments:
    xp, dtype, rows = namespace(values), work_dtype(precision), values.shape[0]
    read = (lambda part: dense(part)) if features is None else lambda part: features(part, dtype)
    shift = _shift(read(values[_spread_rows(rows, weights, precision)]), dtype)
    width, moved = len(shift), bool(shift.any())
    total = float(rows if weights is None else weights.sum())
    roots = None if weights is None else beside(values, np.sqrt(weights), dtype)
    sums = xp.zeros(width)
    widest = max(width, values.shape[1])
    if precision == QR or (precision == DIAGONAL and widest > 32):
        step = tile_rows(widest, max(1 << 22, 1024 * width) if precision == QR else 1 << 17, values)
    else:
        step = product_rows(widest, dtype, like=values)
    ones = xp.ones(min(rows, step), dtype)

    def tiles() -> Iterator[Array]:
        for span in spans(rows, step):
            tile = read(values[span])
            if moved or roots is not None or tile.dtype != dtype:
                tile = shifted(tile, shift, dtype, overwrite=features is not None)
            root = ones[: len(tile)] if roots is None else roots[span]
            if roots is not None:
                tile *= root[:, None]
            sums[:] += weighted_sums(root, tile)
            # Eliminating a first column of ones is what centres a QR factor.
            yield np.concatenate([root[:, None], tile], axis=1) if precision == QR else tile
            del tile  # so that the next takes its memory, which is in cache

    products = sum_products(tiles(), precision)
    offset = sums / total
    if precision == QR:
        products = products[1:, 1:]
    else:
        add_outer(products, offset, -sums)
    return Moments(total, shift.astype(np.float64), offset, products, precision)


def _spread_rows(rows: int, weights: np.ndarray | None, precision: str) -> np.ndarray | slice:
    """A few rows from all over the block, each as often as its weight makes likely."""
    # Wide blocks have few rows, and squares in float64 have digits to spare.
    count = _ROWS_FOR_A_SHIFT // 8 if precision == DIAGONAL else _ROWS_FOR_A_SHIFT
    marks = _MARKS[:count]
    if weights is None:
        return slice(None) if rows <= count else (marks * rows).astype(np.intp)
    return np.cumsum(weights).searchsorted(marks * weights.sum())


def _shift(few: Array, dtype: np.dtype) -> Array:
    """A point near the mean of these rows, or zero if the mean is near that already."""
    xp, exact = namespace(few), np.can_cast(few.dtype, dtype)
    one, two, three = (few[at].astype(np.float64) for at in (0, len(few) // 2, -1))
    usual = np.clip(one, np.minimum(two, three), np.maximum(two, three))  # their median
    few = few - usual
    mean, deviation = usual + few.mean(axis=0), few.std(axis=0)
    if (np.abs(mean) <= deviation / 2).all():
        return xp.zeros_like(mean)
    # On a coarse binary grid, counts and 0/1 data subtract and multiply without rounding.
    grid = np.exp2(np.floor(np.log2(np.where(deviation > 0, deviation, 1.0))) - 2)
    # A rare spike among these few rows moves their mean far more than it moves that of all.
    shift = np.where(np.abs(mean - usual) > deviation / 8, np.rint(mean / grid) * grid, usual)
    return shift.astype(dtype) if exact else shift


def _needs_float64(moments: Moments, tiny_matters: bool) -> bool:
    """Whether float32 squares overflowed, vanished, or were taken about a point far off centre."""
    squares = moments.squares
    if (moments.weight * moments.offset**2 > 2 * squares + 1e-28 * moments.weight).any():
        return True
    vanished = (squares < 1e-28 * moments.weight) & ((squares > 0) | (moments.offset != 0))
    tiny_scale = (np.abs(moments.origin) < 1e-7) & (moments.origin != 0) & (squares == 0)
    return bool(not np.isfinite(squares).all() or (tiny_matters and (vanished | tiny_scale).any()))


def _of_sparse(values: Array, weights: np.ndarray | None, precision: str) -> Moments:
    values, shift = shifted_sparse(values)
    weights = np.ones(values.shape[0]) if weights is None else weights
    total, sums = float(weights.sum()), values.T @ weights
    if precision == DIAGONAL:
        products = values.power(2).T @ weights
    else:
        from dimred_dask.numerics.blocks.loops import sparse_gram

        indptr, indices = values.indptr.astype(np.uint64), values.indices.astype(np.uint32)
        products = sparse_gram(indptr, indices, values.data, weights, values.shape[1])
    add_outer(products, sums / total, -sums)
    return Moments(total, shift, sums / total, products, precision)
