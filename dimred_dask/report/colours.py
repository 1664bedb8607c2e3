"""A colour for each label: classes get a palette, and numbers and dates a scale."""

import re
import zlib
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps, dates
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_hex, to_rgba, to_rgba_array
from matplotlib.lines import Line2D

from dimred_dask.pipeline.results.text import count
from dimred_dask.report.clouds import MOST_LABELS, Survey
from dimred_dask.report.style import GREY, literal, shown

_TWENTY = [to_hex(colour) for colour in colormaps["tab20"](np.arange(20))]
_STRONG, _PALE = _TWENTY[::2], _TWENTY[1::2]
_UNLABELLED = "#d5d9de"


@dataclass(frozen=True)
class Key:
    """A line of the legend."""

    colour: str
    text: str
    rows: int | None


@dataclass(frozen=True)
class Classes:
    """The commonest labels are named. Others share the pale colours, so their clusters show too."""

    named: dict[Any, str]
    keys: list[Key]

    def __call__(self, labels: np.ndarray) -> np.ndarray:
        items = ["" if label != label else label for label in labels.tolist()]
        colours = {label: to_rgba(self.named.get(label) or _pale(label)) for label in set(items)}
        return to_rgba_array([colours[label] for label in items])

    def explain(self, ax: Axes, title: str) -> None:
        dots = [Line2D([], [], linestyle="", marker="o", color=key.colour) for key in self.keys]
        place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
        # Matplotlib hides an entry that starts with an underscore, so the texts are set afterwards.
        legend = ax.legend(dots, ["label"] * len(dots), fontsize="small", **place)
        for text, key in zip(legend.get_texts(), self.keys, strict=True):
            text.set(text=key.text, **literal())
        legend.set_title(title)
        legend.get_title().set(**literal())


@dataclass(frozen=True)
class Gradient:
    scale: ScalarMappable
    is_dates: bool
    keys = ()

    def __call__(self, labels: np.ndarray) -> np.ndarray:
        return self.scale.to_rgba(np.ma.masked_invalid(_numbers(labels)))

    def explain(self, ax: Axes, title: str) -> None:
        bar = ax.figure.colorbar(self.scale, ax=ax, aspect=35, pad=0.02)
        bar.set_label(title, **literal())
        bar.outline.set_visible(False)
        if self.is_dates:
            bar.locator = dates.AutoDateLocator()
            bar.formatter = dates.ConciseDateFormatter(bar.locator)


Colours = Classes | Gradient


def colours_for(survey: Survey, are_classes: bool) -> Colours:
    """Numbers are classes if the model took them so, or if they are few and whole."""
    clouds = [cloud for cloud in survey.clouds.values() if cloud.labels is not None]
    drawn = np.concatenate([np.asarray(cloud.labels)[cloud.counts > 0] for cloud in clouds])
    tally = survey.tally
    if drawn.dtype.kind in "mM":
        return _gradient(drawn)
    if drawn.dtype.kind in "iuf" and not are_classes:
        few = tally is not None and len(tally) <= len(_TWENTY)
        if not few or not all(label == "" or label % 1 == 0 for label in tally or ()):
            return _gradient(drawn)
    return _classes(Counter(drawn.tolist()) if tally is None else tally, exact=tally is not None)


def _classes(tally: Counter, exact: bool) -> Classes:
    labels = sorted((label for label in tally if label != ""), key=tally.__getitem__, reverse=True)
    palette = _STRONG + _PALE if len(labels) <= len(_TWENTY) else _STRONG
    named = dict(zip(sorted(labels[: len(palette)], key=_natural), palette, strict=False))
    keys = [Key(c, shown(label, 40), tally[label] if exact else None) for label, c in named.items()]
    others = labels[len(palette) :]
    if not exact:
        keys.append(Key(GREY, f"others of over {MOST_LABELS:,} labels, in pale colours", None))
    elif others:
        text = f"{count(len(others), 'other label')}, in pale colours"
        keys.append(Key(GREY, text, sum(tally[label] for label in others)))
    if "" in tally:
        keys.append(Key(_UNLABELLED, "no label", tally[""] if exact else None))
    return Classes({**named, "": _UNLABELLED}, keys)


def _gradient(drawn: np.ndarray) -> Gradient:
    values = _numbers(drawn)
    values = values[np.isfinite(values)]
    low, high = np.quantile(values, [0.005, 0.995]) if len(values) else (0, 1)
    if low == high and len(values):
        low, high = values.min(), values.max()
    colours = colormaps["plasma"].with_extremes(bad=_UNLABELLED)
    return Gradient(ScalarMappable(Normalize(low, high), colours), drawn.dtype.kind == "M")


def _numbers(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind == "m":
        return np.where(np.isnat(labels), np.nan, labels.astype(np.float64))
    return dates.date2num(labels) if labels.dtype.kind == "M" else labels.astype(np.float64)


def _pale(label: Any) -> str:
    return _PALE[zlib.crc32(ascii(label).encode()) % len(_PALE)]


def _natural(label: Any) -> Any:
    """Class 2 comes before class 10."""
    if not isinstance(label, str):
        return label
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), label.casefold()), label
