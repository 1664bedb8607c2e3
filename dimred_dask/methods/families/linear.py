"""What the methods share whose scores are the centred rows times one matrix."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from dimred_dask.methods.base import Method
from dimred_dask.methods.checking import ScoreCheck
from dimred_dask.methods.solvers.problem import factors_of_constants
from dimred_dask.numerics.blocks.arrays import Array, beside, namespace, score_dtype
from dimred_dask.numerics.blocks.tiles import by_tiles, tile_rows
from dimred_dask.numerics.summaries.centring import Centred, projected, rebuilt
from dimred_dask.numerics.summaries.precision import half_step, is_double

_FLOAT32_CANCELLATION = 1e4  # in variance, so that a score is off by about 1e-5 of its spread


@dataclass(eq=False, repr=False)
class ScaledMethod(Method):
    """It measures a row's residual in the units `(x - mean_) * factors_`."""

    def change_in_constants(self, values: Array) -> Array:
        """Each row's squared residual in the columns that were constant, and so have no factor."""
        fitted = self.state
        mean, dtype = fitted["mean_"], max(fitted["input_dtype_"], values.dtype, key=half_step)
        factors = factors_of_constants(mean, fitted["factors_"], fitted["feature_weights_"], dtype)
        if not len(still := np.flatnonzero(factors)):
            return namespace(values).zeros(values.shape[0])

        def squares(tile: Array) -> Array:
            moved = Centred.of(tile[:, still], mean[still], factors[still], np.float64)
            return np.maximum(moved.squared_norms(), 0)

        return by_tiles(squares, values, tile_rows(len(still), 1 << 20, like=values))


@dataclass(eq=False, repr=False)
class LinearMethod(Method):
    """The scores are `(x - mean_) @ scalings_`."""

    is_linear = True

    def adopt_map(
        self, mean: np.ndarray, scalings: np.ndarray, variance: np.ndarray, spread: Array
    ) -> None:
        """Set the map, given each feature's `variance` and each score's variance, `spread`."""
        self.mean_, self.scalings_, self.n_components_ = mean, scalings, scalings.shape[1]
        self.score_variance_ = np.broadcast_to(spread, self.n_components_).astype(float)
        cancels = variance @ scalings**2 > _FLOAT32_CANCELLATION * spread
        self.projects_in_float32_ = bool(not cancels.any() and np.abs(scalings).max() < 1e30)

    def score_check(self) -> ScoreCheck:
        return ScoreCheck(self.score_variance_, uncorrelated=False)

    def project(self, values: Array) -> Array:
        narrow = self.projects_in_float32_ and not is_double(values.dtype)
        scores = projected(values, self.mean_, self.scalings_, np.float32 if narrow else np.float64)
        return scores.astype(score_dtype(values.dtype), copy=False)


@dataclass(eq=False, repr=False)
class InvertibleLinearMethod(LinearMethod, ScaledMethod):
    """A row is rebuilt as `scores @ patterns_ + mean_`."""

    offers = frozenset({"reconstruction", "reconstruction_error"})

    def adopt_inverse(self, patterns: np.ndarray, factors: np.ndarray) -> None:
        """Set the inverse map, given the patterns of features that were multiplied by `factors`."""
        self.patterns_ = np.divide(patterns, factors, where=factors != 0, out=0 * patterns)
        self.factors_ = factors

    def reconstruct(self, scores: Array) -> Array:
        return rebuilt(scores, self.patterns_, self.mean_, score_dtype(scores.dtype))

    def outputs(self, values: Array, include: Collection[str]) -> dict[str, Array]:
        found = super().outputs(values, include)
        if "reconstruction_error" in include:
            errors = by_tiles(self._residual_tile, values, tile_rows(values.shape[1], 1 << 20))
            errors += self.change_in_constants(values)
            found["reconstruction_error"] = errors.astype(found["scores"].dtype)
        return found

    def _residual_tile(self, values: Array) -> Array:
        tile = Centred.of(values, self.mean_, None, np.float64)
        left = tile.explicit() - tile.times(self.scalings_) @ beside(values, self.patterns_)
        return left**2 @ beside(left, self.factors_**2)
