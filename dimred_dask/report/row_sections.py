"""The parts of the page that come from reading every row: the scores, and T² and Q."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from matplotlib.axes import Axes

from dimred_dask.pipeline.results.text import count
from dimred_dask.report.clouds import FEW_ROWS, Survey, View, survey
from dimred_dask.report.colours import Colours
from dimred_dask.report.facts import describe_rows
from dimred_dask.report.quantities import ROW, STATISTICS, Extent, Quantity, ScoredRows
from dimred_dask.report.row_plots import (
    axis_title,
    draw_cloud,
    draw_histogram,
    draw_limits,
    draw_series,
    label_colours,
    label_name,
)
from dimred_dask.report.sections import Figures, Section, Table
from dimred_dask.report.steps import Step
from dimred_dask.report.style import percent

_PAIRS = ((0, 1), (0, 2), (1, 2), (2, 3))
_MEANINGS = {
    "t2": "T² is a row's squared distance from the centre, in standard deviations of the scores.",
    "reconstruction_error": "Q is the squared part of a row that the components miss.",
}


def row_sections(step: Step) -> tuple[list[Section], list[Section]]:
    """The sections on the scores, and the sections on T² and Q. They share two passes."""
    rows = ScoredRows.of(step)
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
    rows: ScoredRows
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
    def overviews(self) -> list[View]:
        """Where the other plots are close-ups, these show all rows."""
        return self.pairs if self.close_ups else []

    @cached_property
    def found(self) -> Survey:
        views = [*self.overviews, *(self.close_ups or self.pairs), *self.charts]
        return survey(self.rows, self.extents, views)

    @cached_property
    def colours(self) -> Colours | None:
        return label_colours(self.step, self.found) if self.pairs[0].labelled else None

    def scores(self) -> Iterator[Section]:
        if not self.pairs:
            return
        drawn = int(self.found.clouds[(self.overviews or self.pairs)[0]].counts.sum())
        lead = f"All {count(drawn, 'row')} are drawn." if drawn > 1 else "There is one row."
        if lost := self._scored - drawn:
            lead = f"All are drawn but {count(lost, 'row')} with infinite scores."
        if self.rows.count > FEW_ROWS:
            lead += " A row that lies apart gets a dot of its own."
            lead += " Where rows overlap, a random one gives the label." * bool(self.colours)
        yield Section("Scores", [*self._overview(), *self._pairs(), *self._series()], (), lead)

    def _overview(self) -> Iterator[Figures]:
        plots = {
            f"All rows, {self._about(v)}": self._plot(v, v.labelled, False) for v in self.overviews
        }
        if plots:
            caption = "Far outliers stretch these axes. The close-ups below leave them out."
            yield Figures.of(plots, max(2, len(plots)), 2.6, caption)

    def _pairs(self) -> Iterator[Figures]:
        first, *later = self.close_ups or self.pairs
        plots = {f"Density of {self._about(first)}": self._plot(first, False)}
        if self.colours:
            plots[f"{self._about(first)} by label"] = self._plot(first, True)
        else:  # the next pairs fill the row
            beside, later = (later, []) if len(later) < 3 else (later[:1], later[1:])
            plots |= {self._about(view): self._plot(view, False) for view in beside}
        if first.x == ROW:
            cloud = self.found.clouds[first]
            plots["Histogram"] = partial(draw_histogram, view=first, cloud=cloud, step=self.step)
        across = max(2, len(plots))
        large = Figures.of(plots, across, 4.3 if across == 2 else 3.1)
        if self.colours and self.colours.keys:
            caption = f"Coloured by {label_name(self.step.result)}:"
            large = replace(large, caption=caption, keys=self.colours.keys)
        yield large
        if small := {self._about(v): self._plot(v, v.labelled, False) for v in later}:
            yield Figures.of(small, max(2, len(small)), 3.3 if len(small) > 2 else 4.3)

    def _series(self) -> Iterator[Figures]:
        """Plot the scores against time, if the ids are times."""
        result = self.step.result
        if "ids" not in result or result["ids"].dtype.kind != "M" or self.rows.count > FEW_ROWS:
            return
        times, scores = result["ids"][:], result["scores"]
        first = np.concatenate([scores[rows][:, :4].copy() for rows in self.rows.data.spans])
        plots = {
            f"{(name := self.step.component_name(number))} in time": partial(
                draw_series, times=times, scores=column, title=name
            )
            for number, column in enumerate(first.T)
        }
        yield Figures.of(plots, 2, 1.7)

    @property
    def _scored(self) -> int:
        return self.rows.count - self.step.result.record["dropped_rows"]

    def _about(self, view: View) -> str:
        return f"{axis_title(view.y, self.step)} against {axis_title(view.x, self.step)}"

    def statistics(self) -> Iterator[Section]:
        limits, names = self.rows.limits, self.rows.statistics
        if not names:
            return
        lead = " ".join(_MEANINGS[name] for name in names)
        if limits:
            lead += f" Dashed lines are limits: the {limits['quantile']:g} quantile of unseen rows."
        plots = {self._about(view): self._plot(view, False, False) for view in self.charts}
        figures = Figures.of(plots, max(2, len(plots)), 3.1, self._exceeding())
        tables = [self._worst(name) for name in names]
        if len(tables) == 1:
            figures, tables = replace(figures, beside=tables), []
        yield Section("Unusual rows", [figures], tables, lead)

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
        return " ".join(
            f"{STATISTICS[name]} is above {self.rows.limits[name]:.4g} in {count(rows, 'row')} "
            f"({percent(rows / self._scored)})."
            for name in STATISTICS
            if (rows := record.get("exceeding", {}).get(name)) is not None
        )

    def _worst(self, statistic: str) -> Table:
        worst, name = self.extents[statistic].worst or [], STATISTICS[statistic]
        about = describe_rows(self.step.result, [row for _, row in worst])
        about[name] = [f"{v:,.0f}" if 1000 <= v < 1e12 else f"{v:#.4g}" for v, _ in worst]
        limit, last = self.rows.limits.get(statistic, np.inf), len(about) - 1
        marked = [(place, last) for place, (value, _) in enumerate(worst) if value > limit]
        rows = [list(cells) for cells in zip(*about.values(), strict=True)]
        return Table(f"Highest {name}", list(about), rows, (0, last), marked)
