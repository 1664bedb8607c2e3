"""Plots that help to choose the number of components."""

from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from dimred_dask.errors import InputError
from dimred_dask.report.steps import ResultLike, Spectrum, opened, step_at
from dimred_dask.report.style import BLUE, GREY, RED, axes, literal, percent, shown

_MOST_BARS = 60


def plot_scree(result: ResultLike, ax: Axes | None = None, *, step: int = -1) -> Axes:
    """The share of the variance, or the eigenvalue, of each component of a step."""
    spectrum, ax = _spectrum(result, step), axes(ax)
    draw_scree(ax, spectrum)
    return ax


def plot_cumulative_variance(result: ResultLike, ax: Axes | None = None, *, step: int = -1) -> Axes:
    """The share of the variance that the first components of a step reach together."""
    spectrum = _spectrum(result, step)
    if not spectrum.are_shares:
        raise InputError("This step does not record shares of the variance. Use plot_scree.")
    draw_cumulative(ax := axes(ax), spectrum)
    return ax


def plot_cross_validation(result: ResultLike, ax: Axes | None = None) -> Axes:
    """The held-out score of each candidate for `n_components`: its mean, and each fold's."""
    result = opened(result)
    if not (record := result.record.get("cross_validation")):
        raise InputError(f"{result.location} was made without cross_validate.")
    ax, candidates, chosen = axes(ax), np.asarray(record["candidates"]), record["chosen"]
    means, folds = np.asarray(record["scores"], float), np.asarray(record["fold_scores"], float)
    each = np.broadcast_to(candidates[:, None], folds.shape)
    ax.scatter(each, folds, s=14, color=GREY, linewidths=0, label="a fold")
    ax.plot(candidates, means, "o-", color=BLUE, markersize=4, label="mean")
    ax.axvline(chosen, color=RED, linestyle="--", linewidth=1.2, label=f"chosen: k = {chosen}")
    if candidates[-1] >= 8 * candidates[0] and len(candidates) < candidates[-1] / 2:
        ax.set_xscale("log")
    ticks = candidates[:: -(-len(candidates) // 16)]
    ax.set_xticks(ticks, [str(tick) for tick in ticks])
    ax.minorticks_off()
    ax.set_xlabel("components")
    ax.set_ylabel(f"held-out {metric_name(record)}", **literal())
    ax.legend(frameon=False)
    return ax


def metric_name(record: dict[str, Any]) -> str:
    return "R²" if record["metric"] == "r2" else shown(record["metric"])


def draw_scree(ax: Axes, spectrum: Spectrum) -> None:
    values, kept = spectrum.values, spectrum.kept
    numbers = np.arange(1, len(values) + 1)
    if len(values) <= _MOST_BARS:
        ax.bar(numbers, values, 0.75, color=[BLUE if n <= kept else GREY for n in numbers])
    else:
        ax.plot(numbers[kept - 1 :], values[kept - 1 :], color=GREY)
        ax.plot(numbers[:kept], values[:kept], color=BLUE)
        ax.set_yscale("log" if values.min() > 0 else "linear")
        ax.minorticks_off()
    ax.axvline(kept + 0.5, color=RED, linestyle="--", linewidth=1.2)
    ax.set_title(f"k = {kept:,}", loc="right", color=RED)
    if spectrum.are_shares:
        ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
    _by_component(ax, len(values), "component", spectrum.title)


def draw_cumulative(ax: Axes, spectrum: Spectrum) -> None:
    sums, kept = np.cumsum(spectrum.values), spectrum.kept
    numbers, marker = np.arange(1, len(sums) + 1), "o" if len(sums) <= _MOST_BARS else ""
    ax.plot(numbers[kept - 1 :], sums[kept - 1 :], color=GREY, marker=marker, markersize=3.5)
    ax.plot(numbers[:kept], sums[:kept], color=BLUE, marker=marker, markersize=3.5)
    ax.plot(kept, sums[kept - 1], "o", color=RED)
    ax.set_title(f"{percent(sums[kept - 1])} at k = {kept:,}", loc="right", color=RED)
    ax.set_ylim(0, max(1, sums[-1]) * 1.04)
    ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    ax.grid(axis="y", color="#e6e9ed")
    _by_component(ax, len(sums), "components", "cumulative share")


def _by_component(ax: Axes, count: int, x: str, y: str) -> None:
    ax.set(xlabel=x, ylabel=y, xlim=(0.3 - count / 60, count + 0.7 + count / 60))
    ticks = ticker.MaxNLocator(10, integer=True, steps=[1, 2, 5]).tick_values(0, count)
    ax.set_xticks(sorted({1, *(int(tick) for tick in ticks if 1 <= tick <= count)}))


def _spectrum(result: ResultLike, number: int) -> Spectrum:
    step = step_at(result, number)
    if step.spectrum is None:
        raise InputError(f"{step.method} has no variance or eigenvalue for each component.")
    return step.spectrum
