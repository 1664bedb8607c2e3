"""Plots of all rows: pairs of scores, and T² and Q against their limits."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from matplotlib import colormaps, dates, ticker
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm

from dimred_dask.errors import InputError
from dimred_dask.report.clouds import FEW_ROWS, FINE, Cloud, Survey, View, survey
from dimred_dask.report.colours import Colours, colours_for
from dimred_dask.report.quantities import ROW, STATISTICS, Quantity, ScoredRows, rows_in
from dimred_dask.report.steps import ResultLike, Step, step_at
from dimred_dask.report.style import BLUE, GREY, INK, RED, axes, literal, shown
from dimred_dask.store.result import Result

# Dark where rows are few, so that a lone one stands out on white.
_DENSITY = ListedColormap(colormaps["viridis"](np.linspace(0.12, 0.93, 128)))


def plot_scores(
    result: ResultLike,
    ax: Axes | None = None,
    components: Sequence[int] | None = None,
    *,
    colour: Literal["auto", "label", "density"] = "auto",
    close_up: bool = False,
    legend: bool = True,
) -> Axes:
    """Two score columns (from 0; by default the first two), or one against the row number.

    All rows are drawn, coloured by label if there are labels. `close_up` leaves out far outliers.
    """
    step = step_at(result, -1)
    result, rows = step.result, rows_in(step)
    if not rows.components:
        raise InputError(f"{result.location} holds no scores.")
    chosen = [0, 1][: rows.components] if components is None else list(components)
    if len(chosen) not in (1, 2):
        raise InputError(f"components is {components}; give one or two, such as (0, 1).")
    if colour not in ("auto", "label", "density"):
        raise InputError(f"colour is {colour!r}; it must be 'auto', 'label' or 'density'.")
    if colour == "label" and "labels" not in result:
        raise InputError(f"{result.location} holds no labels. Run its job with input.labels.")
    x: Quantity = step.checked(chosen[0]) if len(chosen) == 2 else ROW
    y = step.checked(chosen[-1])
    view = View(x, y, colour != "density" and "labels" in result, close_up)
    found, ax = _survey_of(rows, view), axes(ax)
    colours = label_colours(step, found) if view.labelled else None
    draw_cloud(ax, view, found.clouds[view], step, colours, legend)
    if colours and legend:
        colours.explain(ax, label_name(result))
    return ax


def plot_limits(
    result: ResultLike,
    ax: Axes | None = None,
    statistic: Literal["t2", "reconstruction_error", "both"] = "t2",
) -> Axes:
    """T² or Q of every row, or one against the other, with the limits if the model has them."""
    step = step_at(result, -1)
    result, rows = step.result, rows_in(step)
    if statistic not in (*STATISTICS, "both"):
        raise InputError(f"statistic is {statistic!r}; give t2, reconstruction_error or both.")
    view = View("t2", "reconstruction_error") if statistic == "both" else View(ROW, statistic)
    for name in (view.x, view.y):
        if name not in (ROW, *rows.statistics):
            raise InputError(f"{result.location} holds no {name}. Add it to output.include.")
    cloud, ax = _survey_of(rows, view).clouds[view], axes(ax)
    draw_cloud(ax, view, cloud, step)
    draw_limits(ax, view, rows.limits)
    return ax


def label_colours(step: Step, found: Survey) -> Colours:
    return colours_for(found, any("classes_" in fitted.state for fitted in step.model))


def label_name(result: Result) -> str:
    given = ((result.record.get("config") or {}).get("input") or {}).get("labels")
    return shown(given.get("variable") or "label" if isinstance(given, dict) else given or "label")


def draw_cloud(
    ax: Axes, view: View, cloud: Cloud, step: Step, colours: Colours | None = None, bar: bool = True
) -> None:
    """Few rows are dots. Many are a picture, with dots for those that a pixel would not show."""
    filled, few = cloud.counts > 0, cloud.x.cells == FINE
    reach = int(np.clip(800 / np.sqrt(cloud.counts.sum() + 1), 15, 61)) | 1
    density = _nearby(cloud.counts, reach) if few else cloud.counts
    most = int(density[filled].max(initial=10))
    scale = ScalarMappable(LogNorm(1, most), _DENSITY)
    picture = np.zeros((*filled.shape, 4))
    if colours and cloud.labels is not None:
        picture[filled] = colours(cloud.labels[filled])
    else:
        picture[filled] = scale.to_rgba(density[filled])
    if not few:
        ax.pcolormesh(cloud.x.edges, cloud.y.edges, picture, rasterized=True)
    near = _nearby(filled, 7)
    y, x = np.nonzero(filled if few else filled & (near <= 5))
    # Cells come row by row, which would put the upper dots on top everywhere.
    order = np.random.default_rng(0).permutation(len(x)) if colours else density[y, x].argsort()
    x, y = x[order], y[order]
    size = np.clip(600 / np.sqrt(len(x) + 1), 5, 22) if few else np.where(near[y, x] > 1, 4, 13)
    at = cloud.x.at(x + 0.5), cloud.y.at(y + 0.5)
    rim = 0 if few else (0.5 * (near[y, x] <= 1)).tolist()  # it may be of a pale colour
    ax.scatter(*at, s=size, c=picture[y, x], edgecolors=INK, linewidths=rim, rasterized=True)
    _name_axes(ax, view, cloud, step)
    if bar and not colours:
        strip = ax.figure.colorbar(scale, ax=ax, aspect=35, pad=0.02, format=ticker.EngFormatter())
        strip.set_label("rows nearby" if few else "rows in a pixel")
        strip.locator = ticker.LogLocator(subs=(1, 2, 5) if most < 300 else (1,))
        strip.minorticks_off()
        strip.outline.set_visible(False)


def draw_histogram(ax: Axes, view: View, cloud: Cloud, step: Step) -> None:
    """The distribution of the view's y."""
    group = cloud.y.cells // (32 if cloud.counts.sum() <= FEW_ROWS else 128)
    counts = cloud.counts.sum(axis=1).reshape(-1, group).sum(axis=1)
    ax.stairs(counts, cloud.y.edges[::group], fill=True, color=BLUE)
    ax.set(xlabel=axis_title(view.y, step), ylabel="rows")
    ax.yaxis.set_major_formatter(ticker.EngFormatter())


def draw_series(ax: Axes, times: np.ndarray, scores: np.ndarray, title: str) -> None:
    order = np.argsort(times, kind="stable")
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.plot(times[order], scores[order], color=BLUE, linewidth=0.9, rasterized=True)
    ax.set_ylabel(title)
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))


def draw_limits(ax: Axes, view: View, limits: dict[str, float]) -> None:
    for quantity, line in ((view.x, ax.axvline), (view.y, ax.axhline)):
        if quantity in STATISTICS and (limit := limits.get(str(quantity))) is not None:
            line(limit, color=RED, linestyle="--", linewidth=1.2, label=f"limit {limit:.4g}")


def _survey_of(rows: ScoredRows, view: View) -> Survey:
    if not (extents := rows.measure({view.x, view.y})):
        raise InputError("Every row of this result was dropped, so there is nothing to draw.")
    return survey(rows, extents, [view])


def _nearby(counts: np.ndarray, width: int) -> np.ndarray:
    """The sum over an odd `width` of cells each way. Importing SciPy's filter takes longer."""
    sums = np.pad(counts, (width // 2 + 1, width // 2)).cumsum(axis=0).cumsum(axis=1)
    bands = sums[width:] - sums[:-width]
    return bands[:, width:] - bands[:, :-width]


def _name_axes(ax: Axes, view: View, cloud: Cloud, step: Step) -> None:
    ax.set_xscale("linear" if cloud.x.floor is None else "log")
    ax.set_yscale("linear" if cloud.y.floor is None else "log")
    ax.set(xlim=cloud.x.edges[[0, -1]], ylim=cloud.y.edges[[0, -1]])
    for axis, quantity, scale in ((ax.xaxis, view.x, cloud.x), (ax.yaxis, view.y, cloud.y)):
        axis.set_label_text(axis_title(quantity, step), **literal())
        if scale.floor is None:
            axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5], integer=quantity == ROW))
            if quantity == ROW and scale.high >= 10_000:
                axis.set_major_formatter(ticker.EngFormatter())
            continue
        decades = (scale.high - scale.low) / np.log(10)
        steps = ticker.LogLocator(subs=(1, 2, 5) if decades < 2.5 else (1,))
        axis.set_major_locator(steps if decades > 0.7 else ticker.MaxNLocator(5))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_locator(ticker.NullLocator())


def axis_title(quantity: Quantity, step: Step) -> str:
    if isinstance(quantity, int):
        return step.component_title(quantity)
    return STATISTICS.get(quantity, quantity)
