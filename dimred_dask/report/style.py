"""The look that all plots share, and how users' text is put into them."""

import unicodedata
from functools import cache
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes

BLUE, RED, GREY, INK = "#2f6db3", "#d1492e", "#b9bfc7", "#1f2933"
_CHINESE_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "Source Han Sans SC",
    "PingFang SC",
    "Hiragino Sans GB",
    "Microsoft YaHei",
    "WenQuanYi Zen Hei",
    "Arial Unicode MS",
)


def axes(ax: Axes | None) -> Axes:
    """The given axis, or one in a new pyplot figure."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def shown(value: Any, width: int = 80, digits: int = 6) -> str:
    """One line of at most `width` columns. The middle goes, since names often differ at the end."""
    if isinstance(value, np.datetime64):
        value = np.datetime_as_string(value, unit="auto")
    elif isinstance(value, float | np.floating):
        value = (
            f"{value:.0f}"
            if float(value).is_integer() and abs(float(value)) < 1e15
            else f"{value:.{digits}g}"
        )
    text = str(value)
    if len(text) > 2 * width:
        text = text[:width] + text[-width:]
    text = "".join(map(_printable, text))
    columns = np.cumsum([1 + (unicodedata.east_asian_width(c) in "WF") for c in text], dtype=int)
    if not text or columns[-1] <= width:
        return text
    head, tail = columns.searchsorted([width * 0.6, columns[-1] - width * 0.4 + 1])
    return f"{text[:head]}…{text[tail + 1 :]}"


def literal() -> dict[str, Any]:
    """Properties for users' text: `$` and `\\` are no markup, and Chinese finds a font."""
    families = [*matplotlib.rcParams["font.family"], *_chinese_font()]
    return {"parse_math": False, "usetex": False, "fontfamily": families}


def percent(share: float) -> str:
    """Format a share, without rounding it to 0% or to 100%."""
    if 0.9995 <= share < 1 - 1e-6:
        return "over 99.9%"
    if abs(share - 1) <= 1e-6:
        return "100%"
    return f"{share:.1%}" if share >= 0.001 or share <= 0 else f"{100 * share:.2g}%"


@cache
def _chinese_font() -> list[str]:
    installed = set(font_manager.get_font_names())
    return [name for name in _CHINESE_FONTS if name in installed][:1]


def _printable(character: str) -> str:
    if character.isspace():
        return " "
    reorders = unicodedata.bidirectional(character) in ("RLO", "LRO", "RLE", "LRE", "RLI", "LRI")
    return "\ufffd" if reorders or unicodedata.category(character) in ("Cc", "Cs") else character
