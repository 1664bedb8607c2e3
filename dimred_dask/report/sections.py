"""The parts of the page that hold figures. A part with nothing to show is left out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from markupsafe import Markup
from matplotlib.axes import Axes

from dimred_dask.pipeline.results.text import count
from dimred_dask.report import loadings
from dimred_dask.report.colours import Key
from dimred_dask.report.model_plots import (
    draw_cumulative,
    draw_scree,
    metric_name,
    plot_cross_validation,
)
from dimred_dask.report.steps import Step
from dimred_dask.report.style import percent, shown
from dimred_dask.report.svg import render
from dimred_dask.store.result import Result

_MOST_STEPS_DRAWN = 3
_FORMS = {
    "bars": "The weight of each feature in a component.",
    "curve": "The weight of each feature in a component, in the input's order.",
    "map": "Each component on the input's grid. Grey cells were not used.",
    "image": "Each component in the shape of the input.",
}


@dataclass(frozen=True)
class Figures:
    """A row of figures, which wraps after `across`."""

    across: int
    drawings: list[Markup]
    caption: str = ""
    keys: Sequence[Key] = ()
    beside: Sequence["Table"] = ()
    """Tables that fill the rest of the row."""

    @classmethod
    def of(
        cls,
        plots: Mapping[str, Callable[[Axes], object]],
        across: int,
        inches: float,
        caption: str = "",
    ) -> "Figures":
        """`plots` are keyed by what they show."""
        return cls(
            across, [render(f, about, across, inches) for about, f in plots.items()], caption
        )


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]]
    numeric: Sequence[int] = ()
    marked: Sequence[tuple[int, int]] = ()
    """The row and column of each cell that is over a limit."""


@dataclass(frozen=True)
class Section:
    title: str
    figures: Sequence[Figures] = ()
    tables: Sequence[Table] = ()
    lead: str = ""


def variance_sections(steps: list[Step]) -> Iterator[Section]:
    for step in _drawn(steps):
        if (spectrum := step.spectrum) is None:
            continue
        of = _of(step, steps)
        plots: dict[str, Callable] = {f"Scree plot{of}": partial(draw_scree, spectrum=spectrum)}
        lead = f"The fit kept {count(step.kept, 'component')}."
        if spectrum.are_shares:
            plots[f"Cumulative variance{of}"] = partial(draw_cumulative, spectrum=spectrum)
            lead = f"The fit kept {count(step.kept, 'component')}, with {share_text(step)}."
        if len(spectrum.values) > step.kept:
            lead += " The next ones are grey."
        figures = [Figures.of(plots, 2, 2.9)] if len(spectrum.values) > 1 else []
        yield Section(
            f"Variance{of}" if spectrum.are_shares else f"Spectrum{of}", figures, (), lead
        )


def share_text(step: Step) -> str:
    """Describe the share of the variance that the kept components explain."""
    assert step.shares is not None
    whole = " between classes" if "classes" in step else ""
    if not whole and "landmarks" in step:
        whole = " in feature space" + " that the landmarks capture" * bool(
            step.get("approximation_error")
        )
    before = f" in the scores of step {step.number - 1}" if step.number and not whole else ""
    record = step.result.record
    has_new_rows = record.get("appends") or (record.get("config") or {}).get("model")
    when = ", in training" if has_new_rows else ""
    return f"{percent(step.shares.sum())} of the variance{whole}{before}{when}"


def cross_validation_sections(result: Result) -> Iterator[Section]:
    if record := result.record.get("cross_validation"):
        plots: dict[str, Callable] = {"Cross-validation": partial(plot_cross_validation, result)}
        metric, chosen = metric_name(record), record["chosen"]
        pairs = zip(record["candidates"], record["scores"], strict=True)
        rows = [
            [f"{k:,}", "" if mean is None else f"{mean:.4f}", "chosen" * (k == chosen)]
            for k, mean in pairs
        ]
        table = Table("", ["components", f"mean {metric}", ""], rows, numeric=(0, 1))
        lead = (
            f"The {shown(record['learner'])} learner's {metric} on held-out rows, over "
            f"{count(len(record['fold_scores'][0]), 'fold')}, chose {count(chosen, 'component')}."
        )
        figures = replace(Figures.of(plots, 2, 3.0), beside=[table] if len(rows) <= 16 else [])
        yield Section("Cross-validation", [figures], (), lead)


def loading_sections(steps: list[Step]) -> Iterator[Section]:
    for step in (step for step in _drawn(steps) if step.has_loadings):
        features, of = loadings.FeatureAxes.of(step), _of(step, steps)
        lead, across, most, inches = _FORMS[features.form], 3, 6, 2.3
        if features.form == "bars":
            inches = 0.85 + 0.18 * min(features.count, loadings.MOST_BARS)
            across, most = (2, 4) if features.has_long_names else (3, 6)
            if features.count > loadings.MOST_BARS:
                lead = f"The {loadings.MOST_BARS} heaviest of {features.count:,} features in each."
        elif features.form != "curve":
            aspect = loadings.aspect(features)
            across, most = (
                (4, 8) if features.form == "image" else (2, 4) if aspect < 0.8 else (3, 6)
            )
            margin = 0.65 if features.form == "image" else 1.3
            inches = aspect * (11 / across - margin) + margin / 2 + 0.15
            if features.is_colour:
                lead += " The three channels are red, green and blue, and grey is 0."
            elif len(features.grid) > 2:
                lead += " Of its other axes, the slice with the most weight is shown."
        plots: dict[str, Callable] = {
            f"Loadings of {step.component_name(number)}{of}": partial(
                loadings.draw_loadings, step=step, features=features, component=number
            )
            for number in range(min(most, step.kept))
        }
        if step.kept > most:
            lead += f" These are the first {most} of {step.kept:,}."
        if step.fitted.parameters.get("standardize"):
            lead += " The weights apply to standardized features."
        yield Section(f"Loadings{of}", [Figures.of(plots, across, inches)], (), lead)


def _drawn(steps: list[Step]) -> list[Step]:
    """The first steps and the last, so that the page's size has a bound."""
    return [*steps[:-1][: _MOST_STEPS_DRAWN - 1], steps[-1]]


def _of(step: Step, steps: list[Step]) -> str:
    return f" (step {step.number}, {step.method})" * (len(steps) > 1)
