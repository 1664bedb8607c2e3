"""The parts of the page that come from reading every row: the scores, and T² and Q."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

from matplotlib.axes import Axes

from dimred_dask.pipeline.text import count
from dimred_dask.report.clouds import FEW_ROWS, Survey, View, survey
from dimred_dask.report.colours import Colours
from dimred_dask.report.quantities import ROW, STATISTICS, Extent, Quantity, Rows
from dimred_dask.report.row_plots import (
    draw_cloud,
    draw_histogram,
    draw_limits,
    label_colours,
    label_name,
)
from dimred_dask.report.sections import Figures, Section, Table
from dimred_dask.report.steps import Step
from dimred_dask.report.style import percent, shown

_PAIRS = ((0, 1), (0, 2), (1, 2), (2, 3))
_MEANINGS = {
    "t2": "T² is a row's squared distance from the centre along the components, in deviations.",
    "reconstruction_error": "Q is the squared part of a row that the components miss.",
}


def row_sections(step: Step) -> tuple[list[Section], list[Section]]:
    """Those on the scores, and those on T² and Q, from two passes in all."""
    rows = Rows.of(step.result)
    if rows is None:
        return [], []
    extents = rows.measure([*range(min(rows.components, 4)), *rows.statistics])
    if not extents:
        return [Section("Scores", lead="Every row was dropped, so there is nothing to draw.")], []
    drawer = _Drawer(step, rows, extents)
    return list(drawer.scores()), list(drawer.statistics())


@dataclass(frozen=True)
class _Drawer:
    step: Step
    rows: Rows
    extents: dict[Quantity, Extent]

    @cached_property
    def pairs(self) -> list[View]:
        labelled, components = "labels" in self.step.result, self.rows.components
        pairs = [View(x, y, labelled) for x, y in _PAIRS if y < components]
        return [View(ROW, 0, labelled)] if components == 1 else pairs

    @cached_property
    def close_ups(self) -> list[View]:
        """One for each pair, if outliers squeeze any of them into a corner."""
        stretched = any(e.is_stretched for name, e in self.extents.items() if isinstance(name, int))
        return [replace(view, close_up=True) for view in self.pairs if stretched]

    @cached_property
    def charts(self) -> list[View]:
        names = self.rows.statistics
        return [View(ROW, name) for name in names] + [View(names[0], y) for y in names[1:]]

    @cached_property
    def found(self) -> Survey:
        views = [*self.pairs[:1], *(self.close_ups or self.pairs), *self.charts]
        return survey(self.rows, self.extents, list(dict.fromkeys(views)))

    @cached_property
    def colours(self) -> Colours | None:
        return label_colours(self.step.result, self.found) if self.pairs[0].labelled else None

    def scores(self) -> Iterator[Section]:
        if not self.pairs:
            return
        whole, (first, *later) = self.pairs[0], self.close_ups or self.pairs
        drawn = int(self.found.clouds[whole].counts.sum())
        lead = f"All {count(drawn, 'row')} are drawn." if drawn > 1 else "There is one row."
        if self.rows.count > FEW_ROWS:
            lead += " A row that lies apart gets a dot of its own."
            lead += " Where rows overlap, a random one gives the label." * whole.labelled
        groups = []
        if first != whole:
            plots = {"All rows": self._plot(whole, False), "Close-up": self._plot(first, False)}
            outside = drawn - int(self.found.clouds[first].counts.sum())
            caption = (
                "Far outliers stretch the axes, so all plots but the first are close-ups. "
                f"The second leaves out {count(outside, 'row')}."
            )
            groups.append(Figures.of(plots, 2, 4.3, caption))
        plots = {} if groups else {"Density of the first scores": self._plot(first, False)}
        if self.colours:
            plots["The first scores by label"] = self._plot(first, True)
        if first.x == ROW:
            cloud = self.found.clouds[first]
            plots["Histogram"] = partial(draw_histogram, view=first, cloud=cloud, step=self.step)
        small = {f"Scores {v.x} and {v.y}": self._plot(v, v.labelled, False) for v in later}
        if len(plots) == 1 and later:  # the next pair fills the row
            plots[next(iter(small))] = self._plot(later[0], first.labelled)
            small = dict(list(small.items())[1:])
        across = max(2, len(plots))
        groups += [Figures.of(plots, across, 4.3 if across == 2 else 3.1)] if plots else []
        groups += [Figures.of(small, max(2, len(small)), 3.3)] if small else []
        if self.colours and self.colours.keys:
            at = int(first != whole)
            title = f"Coloured by {label_name(self.step.result)}:"
            groups[at] = replace(groups[at], caption=title, keys=self.colours.keys)
        yield Section("Scores", groups, (), lead)

    def statistics(self) -> Iterator[Section]:
        limits, names = self.rows.limits, self.rows.statistics
        if not names:
            return
        lead = " ".join(_MEANINGS[name] for name in names)
        if limits:
            lead += f" Dashed lines are limits: the {limits['quantile']:g} quantile in training."
        plots = {f"{view.y} by {view.x}": self._plot(view, False, False) for view in self.charts}
        figures = Figures.of(plots, len(plots), 2.6 if len(plots) == 1 else 3.0, self._exceeding())
        yield Section("Unusual rows", [figures], [self._worst(name) for name in names], lead)

    def _plot(self, view: View, by_label: bool, key: bool = True) -> Callable[[Axes], None]:
        def draw(ax: Axes) -> None:
            colours = self.colours if by_label else None
            draw_cloud(ax, view, self.found.clouds[view], self.step, colours, key)
            draw_limits(ax, view, self.rows.limits)
            if colours and key and not colours.keys:  # the page itself sets a legend of classes
                colours.explain(ax, label_name(self.step.result))

        return draw

    def _exceeding(self) -> str:
        record = self.step.result.record
        scored = max(1, record["rows"] - record.get("dropped_rows", 0))
        return " ".join(
            f"{STATISTICS[name]} is above {self.rows.limits[name]:.4g} in {count(rows, 'row')} "
            f"({percent(rows / scored)})."
            for name in STATISTICS
            if (rows := record.get("exceeding", {}).get(name)) is not None
        )

    def _worst(self, statistic: str) -> Table:
        result, worst = self.step.result, self.extents[statistic].worst or []
        carried = {name[:-1]: result[name] for name in ("ids", "labels") if name in result}
        rows = [
            [
                f"{row:,}",
                *(shown(array[row : row + 1][0], 48) for array in carried.values()),
                f"{value:,.0f}" if 1000 <= value < 1e12 else f"{value:#.4g}",
            ]
            for value, row in worst
        ]
        limit, last = self.rows.limits.get(statistic, float("inf")), len(carried) + 1
        marked = [(place, last) for place, (value, _) in enumerate(worst) if value > limit]
        name = STATISTICS[statistic]
        return Table(f"Highest {name}", ["row", *carried, name], rows, (0, last), marked)
