"""Figures as inline SVG whose text the browser draws, in the reader's fonts."""

import base64
import io
import re
import warnings
from collections.abc import Callable

import matplotlib.style
from markupsafe import Markup, escape
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from dimred_dask.report.style import INK, axes

_STYLE = {
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.edgecolor": "#8a939e",
    "axes.linewidth": 0.6,
    "axes.formatter.limits": (-4, 6),
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor"), INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), "#5b6672"),
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize"), 8),
}
_PAGE_INCHES = 11.0
_PNG = re.compile(r'(<image [^>]*?href=")data:image/png;base64,([^"]*)')


def render(draw: Callable[[Axes], object], about: str, across: int, inches: float) -> Markup:
    """A figure `inches` high, of which `across` fill the page's width. `about` is its alt text."""
    style = {**_STYLE, "svg.hashsalt": about}  # ids are then repeatable, and differ between figures
    with matplotlib.style.context(["default", style]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure((_PAGE_INCHES / across, inches), layout="constrained")
        draw(axes(figure.add_subplot()))
        text = io.StringIO()
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", dpi=160, metadata=blank, transparent=True)
    drawing = _PNG.sub(_as_webp, text.getvalue().partition("<svg ")[2])
    drawing = re.sub(r'<g id="[^"]*"', "<g", drawing)  # these would repeat, and nothing uses them
    return Markup(f'<svg role="img" aria-label="{escape(about)}" {drawing}')


def _as_webp(image: re.Match[str]) -> str:
    """Without loss, and about a quarter of the size for pictures of so few colours."""
    packed = io.BytesIO()
    with Image.open(io.BytesIO(base64.b64decode(image[2]))) as picture:
        picture.save(packed, "webp", lossless=True, method=1, quality=30)
    return f"{image[1]}data:image/webp;base64,{base64.b64encode(packed.getvalue()).decode()}"
