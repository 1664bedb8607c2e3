"""The six kernels, between rows and a fixed set of points."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.typing import DTypeLike

from dimred_dask.numerics.blocks.arrays import Array, beside, dense, is_sparse, namespace, on_gpu
from dimred_dask.numerics.blocks.tiles import spans, tile_rows
from dimred_dask.numerics.summaries.centring import Centred, shifted

SHIFT_INVARIANT = ("rbf", "laplacian", "linear")  # the last, once it is centred
_IN_CACHE = 1 << 18
_LOG2_E = float(np.log2(np.e))


@dataclass(frozen=True)
class Kernel:
    """A kernel as scikit-learn defines it, of the rows `(x - centre) * factors`."""

    name: str
    gamma: float
    degree: int
    coef0: float
    centre: np.ndarray
    factors: np.ndarray

    @property
    def is_indefinite(self) -> bool:
        return is_indefinite(self.name, self.coef0)

    @cached_property
    def multipliers(self) -> np.ndarray:
        """`factors` with gamma folded in, which also keeps float32 rows in range."""
        power = {"laplacian": 1.0, "linear": 0.0, "cosine": 0.0}.get(self.name, 0.5)
        return self.factors * self.gamma**power

    def prepared(self, values: Array, dtype: DTypeLike) -> Centred:
        return Centred.of(values, self.centre, self.multipliers, dtype)

    def diagonal(self, values: Array) -> Array:
        """k(x, x) for each row, in float64."""
        if self.name in ("rbf", "laplacian"):
            return namespace(values).ones(values.shape[0])
        squares = self.prepared(values, np.float64).squared_norms()
        return (squares > 0).astype(float) if self.name == "cosine" else self.of_dots(squares)

    def trace(self, values: Array, weights: np.ndarray | None) -> float:
        """The weighted sum of k(x, x)."""
        diagonal = self.diagonal(values)
        return float((diagonal if weights is None else diagonal * beside(diagonal, weights)).sum())

    def of_dots(self, dots: Array) -> Array:
        """A kernel that depends on the dot product alone, in place."""
        if self.name in ("poly", "sigmoid"):
            dots += self.coef0
        if self.name == "sigmoid":
            return np.tanh(dots, out=dots)
        if self.name == "poly" and self.degree > 1:
            base = dots.copy() if self.degree > 2 else dots
            for _ in range(self.degree - 1):  # far quicker than a general power
                dots *= base
        return dots


class KernelFeatures:
    """The row map from x to its kernel with each of `points`."""

    def __init__(self, kernel: Kernel, points: Array) -> None:
        self.kernel, self.points = kernel, points
        self.right: Array = (
            kernel.prepared(points, np.float64) if is_sparse(points) else self._as_columns(points)
        )

    def __call__(self, values: Array, dtype: DTypeLike = np.float64) -> Array:
        return next(self.tiles(values, dtype, max(1, values.shape[0])))[1]

    def tiles(
        self, values: Array, dtype: DTypeLike, step: int | None = None
    ) -> Iterator[tuple[slice, Array]]:
        """The kernel of `step` rows at a time, which stay in cache. Each overwrites the last."""
        count, points = values.shape[0], self.points.shape[0]
        order = "C" if step or on_gpu(values) else "F"  # thin products are then a tenth quicker
        step = step or tile_rows(points, max(_IN_CACHE, 256 * points), values)
        parts = list(spans(count, step)) or [slice(0, 0)]
        if is_sparse(self.points):
            for span in parts:
                yield span, self._of_sparse(values[span]).astype(dtype, copy=False)
            return
        rows, name = self._as_rows(values, dtype), self.kernel.name
        right = beside(rows, self.right, dtype)
        if name == "laplacian":
            for span in parts:
                yield span, _exp_of_minus(_cityblock(rows[span], right))
            return
        exp: np.ufunc = np.exp
        if name == "rbf" and _exp2_is_quicker(rows, right):
            exp, right = np.exp2, beside(rows, self.right * _LOG2_E, dtype)
        reused = namespace(rows).empty((min(step, count), points), dtype, order)
        for span in parts:
            dots = np.matmul(rows[span], right, out=reused[: span.stop - span.start])
            yield span, exp(dots, out=dots) if name == "rbf" else self.kernel.of_dots(dots)

    def _as_rows(self, values: Array, dtype: DTypeLike) -> Array:
        """For RBF with two more columns, so that one product gives the whole of −|x − y|²."""
        name, (count, width) = self.kernel.name, values.shape
        rows = namespace(values).empty((count, width + 2 * (name == "rbf")), dtype)
        for span in spans(count, tile_rows(width, 1 << 16, like=values)):
            centred = self.kernel.prepared(dense(values[span]), dtype)
            tile = centred.values
            if centred.residual.any():
                tile = shifted(tile, centred.residual, dtype, overwrite=True)
            rows[span, :width] = _unit(tile) if name == "cosine" else tile
            if name == "rbf":
                rows[span, -2], rows[span, -1] = -np.einsum("ij,ij->i", tile, tile), 1
        return rows

    def _as_columns(self, points: Array) -> Array:
        rows = self._as_rows(points, np.float64)
        if self.kernel.name == "rbf":
            rows[:, :-2] *= 2
            rows[:, -2:] = rows[:, [-1, -2]]
        return rows.T.copy()

    def _of_sparse(self, values: Array) -> np.ndarray:
        """For points too wide to hold densely."""
        from scipy.sparse import csr_array

        kernel, values = self.kernel, csr_array(values)
        if kernel.name == "laplacian":
            from sklearn.metrics.pairwise import manhattan_distances

            scaled = (csr_array(one * kernel.multipliers) for one in (values, self.points))
            return _exp_of_minus(manhattan_distances(*scaled))
        rows, points = kernel.prepared(values, np.float64), self.right
        dots = (rows.values @ points.values.T).toarray() - points.values @ rows.residual
        dots -= rows.times(points.residual)[:, None]
        left, right = rows.squared_norms()[:, None], points.squared_norms()
        if kernel.name == "rbf":
            return _exp_of_minus(left + right - 2 * dots)
        if kernel.name == "cosine":
            return dots / np.sqrt(np.where(left * right > 0, left * right, np.inf))
        return kernel.of_dots(dots)


def is_indefinite(name: str, coef0: float) -> bool:
    return name == "sigmoid" or (name == "poly" and coef0 < 0)


def automatic_gamma(name: str, mean: np.ndarray, variance: np.ndarray) -> float:
    """A gamma that makes the kernel's argument of order 1 for typical rows."""
    if name == "laplacian":
        spread = np.sqrt(variance).sum()
    else:
        spread = variance.sum() + (0.0 if name == "rbf" else mean @ mean)
    return float(1 / spread) if spread > 0 else 1.0


def _exp2_is_quicker(rows: Array, right: Array) -> bool:
    """NumPy's float32 `exp2` takes half the time of `exp` with AVX-512, until it underflows."""
    if on_gpu(rows) or rows.dtype != np.float32 or len(rows) < 256 or not _has_wide_exp2():
        return False
    farthest = (-rows[:, -2].min()) ** 0.5 + (-right[-1].min()) ** 0.5
    return bool(farthest < 9)


@cache
def _has_wide_exp2() -> bool:
    from numpy.lib.introspect import opt_func_info

    loops = opt_func_info("^exp2$", "float32").get("exp2", {})
    return any(not loop["current"].startswith("baseline") for loop in loops.values())


def _unit(rows: Array) -> Array:
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
    return (rows / np.where(norms > 0, norms, 1.0)[:, None]).astype(rows.dtype, copy=False)


def _exp_of_minus(distances: Array) -> Array:
    np.negative(distances, out=distances)
    return np.exp(distances, out=distances)


def _cityblock(rows: Array, points_by_feature: Array) -> Array:
    if on_gpu(rows):
        return sum(abs(rows[:, [index]] - line) for index, line in enumerate(points_by_feature))
    from dimred_dask.numerics.blocks.loops import cityblock

    return cityblock(np.ascontiguousarray(rows), points_by_feature)
