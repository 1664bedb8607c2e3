"""What a component is made of: bars by feature name, a curve, a map or an image."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes

from dimred_dask.errors import InputError
from dimred_dask.report.steps import ResultLike, Step, step_at
from dimred_dask.report.style import BLUE, GREY, RED, axes, literal, shown

MOST_BARS = 16
_MOST_POINTS, _MOST_PIXELS = 800, 400
_EXTREMES = np.fmin, np.fmax
_EAST, _NORTH = ("lon", "longitude", "x"), ("lat", "latitude", "y")
_SIGNED = colormaps["RdBu_r"].with_extremes(bad=GREY)


@dataclass(frozen=True)
class Axis:
    name: str
    size: int
    coordinates: np.ndarray | None

    @property
    def positions(self) -> np.ndarray | None:
        """The coordinates, if they can place cells along an axis."""
        values = self.coordinates
        if values is None or values.dtype.kind not in "iuf" or len(values) < 2:
            return None
        steps = np.diff(values := values.astype(np.float64))
        if self.name.lower() in _EAST[:2]:  # such as 350, 355, 0, 5
            steps = np.diff(
                values := np.unwrap(values, period=360) if steps.min() < -180 else values
            )
        return values if (steps > 0).all() or (steps < 0).all() else None

    def name_at(self, index: int) -> str:
        at = index if self.coordinates is None else self.coordinates[index]
        return f"{shown(self.name, 16)} = {shown(at, 20)}"


@dataclass(frozen=True)
class FeatureAxes:
    """What is known of the input of a step."""

    count: int
    names: np.ndarray | None
    preparation: Any
    grid: list[Axis]
    """The axes that are longer than 1."""

    @classmethod
    def of(cls, step: Step) -> Self:
        count, preparation = int(step.get("n_features_in")), step.get("preparation")
        if step.number:
            before = replace(step, number=step.number - 1)
            return cls(count, np.array([before.component_name(n) for n in range(count)]), None, [])
        if preparation is None:
            return cls(count, step.get("feature_names_in"), None, [])
        grid = preparation.grid
        sizes = zip(grid.dims, grid.shape, strict=True) if grid else ()
        found = [Axis(dim, size, grid.coordinates.get(dim)) for dim, size in sizes if size > 1]
        names = preparation.feature_names
        if names is None and len(found) == 1 and found[0].coordinates is not None:
            unplaced = found[0].positions is None
            names = found[0].coordinates[preparation.features] if unplaced else None
        return cls(count, names, preparation, found)

    @property
    def form(self) -> str:
        if len(self.grid) > 1:
            placed = any(axis.positions is not None for axis in self.grid)
            return "map" if placed else "image"
        placed = bool(self.grid) and self.grid[0].positions is not None
        few = self.count <= MOST_BARS and not placed
        return "bars" if self.names is not None or few else "curve"

    @property
    def has_long_names(self) -> bool:
        return self.names is not None and any(shown(n, 24) != shown(n) for n in self.names[:500])

    @property
    def is_colour(self) -> bool:
        others = [axis.size for number, axis in enumerate(self.grid) if number not in self.plane]
        return self.form == "image" and others == [3]

    @property
    def columns(self) -> np.ndarray:
        """The number of each feature in the source."""
        return np.arange(self.count) if self.preparation is None else self.preparation.features

    @property
    def plane(self) -> tuple[int, int]:
        """The vertical and horizontal axes: those so named, or else the two longest."""
        names = [axis.name.lower() for axis in self.grid]
        for north, east in zip(_NORTH, _EAST, strict=True):
            if north in names and east in names:
                return names.index(north), names.index(east)
        longest = np.argsort([axis.size for axis in self.grid], kind="stable")[-2:]
        return int(longest.min()), int(longest.max())


def plot_loadings(
    result: ResultLike, ax: Axes | None = None, component: int = 0, *, step: int = 0
) -> Axes:
    """The weight of each input feature in one component (from 0) of a step."""
    chosen = step_at(result, step)
    if not chosen.has_loadings:
        raise InputError(f"{chosen.method} has no loadings: it is not linear in its features.")
    component = chosen.checked(component)
    draw_loadings(ax := axes(ax), chosen, FeatureAxes.of(chosen), component)
    return ax


def draw_loadings(ax: Axes, step: Step, features: FeatureAxes, component: int) -> None:
    values, title = step.loadings(component), step.component_title(component)
    if features.form == "bars":
        _bars(ax, values, features)
    elif features.form == "curve":
        _curve(ax, values, features)
    else:
        title = ", ".join([title, *_picture(ax, values, features)])
    ax.set_title(title, loc="left", **literal())


def _bars(ax: Axes, values: np.ndarray, features: FeatureAxes) -> None:
    """All features in their order, or else the heaviest."""
    chosen = np.arange(len(values))
    if len(values) > MOST_BARS:
        chosen = np.argsort(-np.abs(values), kind="stable")[:MOST_BARS]
    names = features.columns[chosen] if features.names is None else features.names[chosen]
    places, colours = np.arange(len(chosen)), [RED if v > 0 else BLUE for v in values[chosen]]
    ax.barh(places, values[chosen], 0.7, color=colours)
    ax.set_yticks(places, [shown(name, 40) for name in names], **literal())
    ax.tick_params(axis="y", length=0, labelcolor=ax.xaxis.label.get_color())
    ax.axvline(0, color=GREY, linewidth=0.8)
    reach = 1.05 * float(np.abs(values).max()) or 1
    ax.set(xlabel="loading", xlim=(-reach, reach), ylim=(len(chosen) - 0.4, -0.6))
    ax.xaxis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 5]))
    ax.spines["left"].set_visible(False)


def _curve(ax: Axes, values: np.ndarray, features: FeatureAxes) -> None:
    """Draw the loadings in order. Many features are binned by minimum and maximum."""
    positions = features.grid[0].positions if features.grid else None
    x = features.columns if positions is None else positions[features.columns]
    order = np.argsort(x, kind="stable")
    starts = np.arange(0, len(x), -(-len(x) // _MOST_POINTS))
    x, low, high = x[order][starts], *(f.reduceat(values[order], starts) for f in _EXTREMES)
    ax.axhline(0, color=GREY, linewidth=0.8)
    if positions is None:  # neighbours need have nothing in common, so no line joins them
        width = float(np.clip(150 / len(x), 0.6, 3))
        ax.vlines(x, np.minimum(low, 0), np.maximum(high, 0), BLUE, lw=width, rasterized=True)
    else:
        ax.fill_between(x, low, high, color=BLUE, linewidth=1.2)
    ax.set_xlabel("feature" if positions is None else shown(features.grid[0].name, 40), **literal())
    ax.set_ylabel("loading")
    if positions is None and x[-1] >= 10_000:
        ax.xaxis.set_major_formatter(ticker.EngFormatter())
    ax.xaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5], integer=positions is None))


def _picture(ax: Axes, values: np.ndarray, features: FeatureAxes) -> list[str]:
    """Draw the grid, or its heaviest slice, and say which slice that is."""
    plane = features.plane
    others = [axis for number, axis in enumerate(features.grid) if number not in plane]
    cells = features.preparation.on_grid(values).reshape([axis.size for axis in features.grid])
    cells = np.moveaxis(cells, plane, (-2, -1))
    north, east = (features.grid[number] for number in plane)
    is_colour = features.is_colour
    weights = np.nansum(np.square(cells), axis=(-2, -1))
    at = () if is_colour else np.unravel_index(weights.argmax(), weights.shape)
    cells, edges = _coarse(cells[at], north, east)
    reach = float(np.nanmax(np.abs(cells))) or 1
    if is_colour:
        ax.pcolormesh(*edges, np.nan_to_num(cells / reach).transpose(1, 2, 0) / 2 + 0.5)
    else:
        mesh = ax.pcolormesh(*edges, cells, cmap=_SIGNED, vmin=-reach, vmax=reach)
        bar = ax.figure.colorbar(mesh, cax=ax.inset_axes((1.03, 0, 0.03, 1)))
        bar.locator = ticker.MaxNLocator(4, steps=[1, 2, 5], symmetric=True)
        bar.outline.set_visible(False)
    ax.collections[-1].set_rasterized(True)
    ax.spines[:].set_visible(True)
    ax.set_box_aspect(aspect(features))
    if north.positions is None:
        ax.invert_yaxis()
    if features.form == "image":
        ax.set(xticks=[], yticks=[])
    else:
        ax.set_xlabel(shown(east.name, 40), **literal())
        ax.set_ylabel(shown(north.name, 40), **literal())
    return [axis.name_at(int(index)) for axis, index in zip(others, at, strict=False)]


def aspect(features: FeatureAxes) -> float:
    """Height over width: of square cells, or on a map of equal degrees."""
    north, east = (features.grid[number] for number in features.plane)
    ratio = north.size / east.size
    if north.name.lower() in _NORTH and north.positions is not None and east.positions is not None:
        ratio = np.ptp(north.positions) / np.ptp(east.positions)
    return float(np.clip(ratio, 0.25, 2))


def _coarse(cells: np.ndarray, north: Axis, east: Axis) -> tuple[np.ndarray, list[np.ndarray]]:
    """At most `_MOST_PIXELS` a side, each the extreme of its cells, and the edges along x and y."""
    edges = []
    for number, axis in ((-1, east), (-2, north)):
        centres = np.arange(axis.size) if axis.positions is None else axis.positions
        padded = np.pad(centres, 1, "reflect", reflect_type="odd")
        starts = np.arange(0, axis.size, -(-axis.size // _MOST_PIXELS))
        edges.append(((padded[1:] + padded[:-1]) / 2)[np.r_[starts, axis.size]])
        low, high = (f.reduceat(cells, starts, number) for f in _EXTREMES)
        cells = np.where(high >= -low, high, low)
    return cells, edges
