"""Control limits: quantiles of T² and Q among rows that the fit has not seen.

A model suits its own rows better than new ones, so limits from those would raise false alarms.
Instead the steps are fitted again without a few of the rows, which are then scored.
"""

import time
from functools import partial
from typing import Any

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset
from dimred_dask.engine.execute.reduce import reduce
from dimred_dask.engine.runtime import Pass, current, notice, quietly, using
from dimred_dask.errors import InputError
from dimred_dask.methods.base import Method
from dimred_dask.methods.families.kernel import USUAL_LANDMARKS
from dimred_dask.numerics.blocks.keys import row_keys
from dimred_dask.sources import refilled

MONITORED = ("t2", "reconstruction_error")
_ROWS_BEYOND = 100  # so the share of false alarms is right to about a tenth of itself
_FEWEST_ROWS, _MOST_ROWS = 10_000, 1_000_000
_OWN_STREAM = 3 << 64
_TITLE = "limits"


def limits_of(steps: list[Method]) -> dict[str, float]:
    limits = steps[-1].state.get("limits_", {})
    return {name: limits[name] for name in MONITORED if name in limits}


def limit_folds(rows: int, quantile: float) -> tuple[int, float]:
    """How many times the steps are fitted again, and the share of the rows held out each time."""
    wanted = min(max(_ROWS_BEYOND / max(1 - quantile, 1e-9), _FEWEST_ROWS), _MOST_ROWS)
    parts = 20 if rows < 2000 else 10  # a fit to few rows misses each of them more
    count = min(parts, -(-round(wanted) * parts // max(rows, 1)))
    return count, 1 / parts if count > 1 else min(1 / parts, 2 * wanted / max(rows, 1))


def held_out_bytes(data: Dataset, quantile: float) -> int:
    count, share = limit_folds(data.shape[0], quantile)
    return int(80 * count * share * data.shape[0])


def control_limits(steps: list[Method], data: Dataset, quantile: float) -> dict[str, float]:
    """The `limits_` of `steps`, which were fitted to `data`."""
    names = [name for name in MONITORED if name in steps[-1].offers]
    (count, share), started = limit_folds(data.shape[0], quantile), time.monotonic()
    parts: list[np.ndarray] = []
    refusal = "The rows are too few."
    with current().progress(_TITLE, count) as advance, quietly(), using(passes=[]):
        for fold in range(count):
            try:
                parts += _held_out(steps, data, names, (fold * share, (fold + 1) * share))
            except InputError as error:  # a few rows may hold all of the variance
                refusal = str(error)
            advance(fold + 1)
    current().passes.append(Pass(_TITLE, data.shape[0], time.monotonic() - started))
    if not parts:
        raise InputError(f"output.limits needs a fit that holds some rows out. {refusal}")
    *values, weights = np.concatenate(parts, axis=1)
    if (len(weights) + 1) * (1 - quantile) < 1 - 1e-9 and quantile < 1:
        notice(
            f"{len(weights):,} rows are too few for limits of {quantile:g}: about 1 new row in "
            f"{len(weights) + 1:,} will exceed each. Fit to more rows."
        )
    limits = {
        name: _quantile(one, weights, quantile) for name, one in zip(names, values, strict=True)
    }
    if "reconstruction_error" in limits:  # components that span the rows leave only rounding
        noise = steps[-1].state.get("residual_rounding_", 0.0)
        limits["reconstruction_error"] = max(limits["reconstruction_error"], noise)
    return {"quantile": quantile, **limits}


def _held_out(
    steps: list[Method], data: Dataset, names: list[str], keys: tuple[float, float]
) -> list[np.ndarray]:
    """Each statistic, and the weights, of the rows whose keys lie in a range."""
    keep = partial(_has_key, keys, False)
    rows = refilled(data, keep)
    training, held_out = rows.where(keep), rows.where(partial(_has_key, keys, True))
    *earlier, model = (step.restore(step.parameters | _as_fitted(step), {}) for step in steps)
    for step in earlier:
        training, held_out = step.learn(training), step.scores(held_out)
    model.learn(training)
    with using(footprint=model.projection_footprint(held_out, model.n_components_)):
        return reduce(held_out, partial(_statistics, model.snapshot(), names), title=_TITLE) or []


def _as_fitted(step: Method) -> dict[str, Any]:
    pre_images = (
        {"fit_inverse_transform": False} if "fit_inverse_transform" in step.parameters else {}
    )
    fixed = {"n_components": int(step.n_components_), **pre_images}
    if "kernel" in step.parameters and step.parameters["n_landmarks"] == "auto":
        fixed["n_landmarks"] = max(USUAL_LANDMARKS, step.state["landmarks_"].shape[0])
    return fixed


def _has_key(keys: tuple[float, float], inside: bool, block: Block) -> np.ndarray:
    own = row_keys(block.rows, _OWN_STREAM)
    return ((keys[0] <= own) & (own < keys[1])) == inside


def _statistics(model: Method, names: list[str], block: Block) -> list[np.ndarray] | None:
    block = block if block.weights is None else block.where(block.weights > 0)
    if not (rows := block.values.shape[0]):
        return None
    with np.errstate(over="ignore"):
        found = model.outputs(block.values, names)
    weights = np.ones(rows) if block.weights is None else block.weights
    return [np.array([*(found[name] for name in names), weights], np.float64)]


def _quantile(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    """A new row is above the ith smallest of n with a chance of 1 − i / (n + 1)."""
    order = np.argsort(values, kind="stable")
    below, usual = np.cumsum(weights[order]), weights.mean()
    places = (below - weights[order] / 2 + usual / 2) / (below[-1] + usual)
    return float(np.interp(share, places, np.minimum(values[order], np.finfo(float).max)))
