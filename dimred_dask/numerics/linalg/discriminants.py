"""Fisher's directions from a summary of classes, and the likeliest class of a row."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from dimred_dask.numerics.blocks.arrays import Array, to_host
from dimred_dask.numerics.blocks.tiles import by_tiles, tile_rows
from dimred_dask.numerics.linalg.eigen import top_eigenpairs
from dimred_dask.numerics.summaries.classes import ClassMoments
from dimred_dask.numerics.summaries.precision import EPS, rounding_squares

LEAST_SPREAD = 1e-6
"""The variance within classes, against a feature's own, that a direction with none is given."""


@dataclass(frozen=True)
class Discriminants:
    ratios: np.ndarray
    """For each direction, the scatter between classes over the scatter within."""
    directions: np.ndarray
    """Features by directions, along each of which the variance within classes is 1."""
    regularised: int = 0
    """How many dimensions tell classes apart and have no spread inside them."""


def fisher(
    summary: ClassMoments, dtype: DTypeLike = np.float64, evened: bool = False
) -> Discriminants:
    """Every direction that tells the classes apart, best first, for input of `dtype`.

    `evened`: the features are orthonormal mixtures of ones whose scatter within classes is 1.
    """
    whitener, regularised = _whitener(summary.within, summary, dtype, evened=evened)
    found = fisher_through(summary, whitener)
    noise = _rounding(summary, dtype) @ found.directions**2 / freedom(summary)
    kept = found.ratios > noise
    return Discriminants(found.ratios[kept], found.directions[:, kept], regularised)


def fisher_through(summary: ClassMoments, whitener: np.ndarray) -> Discriminants:
    """The same, given a matrix that turns the scatter within classes into the identity."""
    between = summary.between_factor @ whitener
    if not between.any():
        return Discriminants(np.empty(0), whitener[:, :0])
    if len(between) > 2 * between.shape[1]:
        between = np.linalg.qr(between, mode="r")
    _, singular, rows = np.linalg.svd(between, full_matrices=False)
    count = min(len(summary.classes) - 1, int((singular > 1e3 * EPS * singular[0]).sum()))
    return Discriminants(singular[:count] ** 2, whitener @ rows[:count].T * freedom(summary) ** 0.5)


def against_own_scatter(
    summary: ClassMoments, scatters: Iterable[np.ndarray], dtype: DTypeLike
) -> Discriminants:
    """For each class, the direction from the mean of all to its mean, given its own scatter."""
    ratios, directions, regularised = [], [], 0
    for scatter, weight, apart in zip(scatters, summary.weights, summary.deviations, strict=True):
        whitener, flat = _whitener(scatter, summary, dtype, weight / summary.weight)
        whitened = apart @ whitener
        length = np.linalg.norm(whitened)
        ratios.append(weight * length**2)
        unit_variance = (weight - 1 if weight > 1 else weight) ** 0.5
        directions.append(whitener @ whitened * (unit_variance / length if length else 0))
        regularised = max(regularised, flat)
    return Discriminants(np.array(ratios), np.array(directions).T, regularised)


def freedom(summary: ClassMoments) -> float:
    """What the pooled scatter is divided by: the rows less the classes, if that leaves any."""
    left = summary.weight - len(summary.classes)
    return left if left > 0 else summary.weight


def shrunk(scatter: np.ndarray, amount: float | str | None, rows: float) -> np.ndarray:
    """A scatter with `rows` degrees of freedom, moved towards a sphere or towards its diagonal."""
    if not amount:
        return scatter
    if isinstance(amount, str):
        target = scatter.diagonal()
        scale = np.where(target > 0, target, np.inf) ** -0.5
        squares = float(((scatter * scale * scale[:, None]) ** 2).sum())
        amount = oracle_amount(squares, int((target > 0).sum()), rows)
    else:
        target = np.trace(scatter) / len(scatter)
    moved = (1 - amount) * scatter
    moved[np.diag_indices_from(moved)] += amount * target
    return moved


def within_squares(summary: ClassMoments, directions: np.ndarray) -> np.ndarray:
    """The scatter within classes along each direction."""
    return np.maximum(np.einsum("ij,ij->j", summary.within @ directions, directions), 0)


def held_out_covariance(
    scatter: np.ndarray, centres: np.ndarray, weights: np.ndarray, leverage: float
) -> np.ndarray:
    """The covariance within classes that new rows' scores will have, from the fitted rows' scatter.

    `leverage` is the share of the degrees of freedom that the fit used up. It draws its own rows
    towards their centres by that share, as generalised cross-validation assumes, and the shape of
    their scatter is trusted that much less.
    """
    leverage = float(np.clip(leverage, 0, 0.999))  # beyond that, the scatter is rounding error
    covariance = shrunk(scatter, leverage, weights.sum()) / (1 - leverage) ** 2
    return (covariance + np.diag(LEAST_SPREAD * weights @ centres**2)) / weights.sum()


def bayes_rule(
    centres: np.ndarray, covariance: np.ndarray, priors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Slopes and intercepts of the log posteriors of Gaussian classes that share a covariance.

    They leave out a term that is the same for all classes, and the same one as scikit-learn does.
    """
    middle = priors @ centres
    slopes = np.linalg.solve(covariance, (centres - middle).T).T
    with np.errstate(divide="ignore"):  # a prior may be 0
        return slopes, np.log(priors) - (slopes * (centres + middle)).sum(axis=1) / 2


def decisions(scores: Array, slopes: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
    """Rows by classes, in float64."""
    found = to_host(scores).astype(np.float64, copy=False) @ slopes.T
    found += intercepts
    return found


def likeliest(scores: Array, slopes: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
    """For each row, the place of its largest decision."""

    def best(tile: np.ndarray) -> np.ndarray:
        return decisions(tile, slopes, intercepts).argmax(axis=1)

    return by_tiles(best, to_host(scores), tile_rows(len(slopes), 1 << 18))


def nearest(scores: Array, centres: np.ndarray, bonus: np.ndarray) -> np.ndarray:
    """For each row, the centre for which half its squared distance, less `bonus`, is least."""
    return likeliest(scores, centres, bonus - (centres**2).sum(axis=1) / 2)


def oracle_amount(squares: float, width: int, rows: float) -> float:
    """The oracle approximating shrinkage (OAS) of correlations whose squares sum to `squares`.

    Unlike Ledoit and Wolf's it needs no fourth moments, so one pass and a merge can give it.
    """
    off_diagonal = (rows + 1) * (squares - width)
    return min(1.0, (squares + width**2) / off_diagonal) if off_diagonal > 0 else 1.0


def _rounding(summary: ClassMoments, dtype: DTypeLike) -> np.ndarray:
    return rounding_squares(summary.squares, summary.mean, summary.weight, dtype)


def _whitener(
    scatter: np.ndarray,
    summary: ClassMoments,
    dtype: DTypeLike,
    share: float = 1.0,
    evened: bool = False,
) -> tuple[np.ndarray, int]:
    """W with Wᵀ·scatter·W = I, and how many of its columns rest on `LEAST_SPREAD`.

    `scatter` is that of a `share` of the summary's rows. A dimension with no spread in it is left
    out if the class means agree there too; if they do not, it separates them perfectly.
    """
    rounding, squares = share * _rounding(summary, dtype), share * summary.squares
    live = np.flatnonzero(squares > rounding)
    own, rounding = scatter.diagonal()[live], rounding[live]
    scale = np.where(own > rounding, own, squares[live]) ** (0 if evened else -0.5)
    values, vectors = top_eigenpairs(scatter[np.ix_(live, live)] * scale * scale[:, None])
    vectors *= scale[:, None]
    arithmetic = 16 * EPS * max(1.0, values.max(initial=0)) * len(live) ** 0.5
    spread = values > arithmetic + rounding @ vectors**2
    flat = vectors[:, ~spread]
    _, apart, turns = np.linalg.svd(summary.between_factor[:, live] @ flat, full_matrices=False)
    flat = flat @ turns.T
    flat = flat[:, share * apart**2 > max(arithmetic, 1e-12) + 4 * rounding @ flat**2]
    whitener = np.zeros((len(scatter), spread.sum() + flat.shape[1]))
    whitener[live] = np.c_[vectors[:, spread] / values[spread] ** 0.5, flat / LEAST_SPREAD**0.5]
    return whitener, flat.shape[1]
