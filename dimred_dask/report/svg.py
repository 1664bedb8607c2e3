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
    "figure.constrained_layout.w_pad": 0.1,
    **dict.fromkeys(("text.color", "axes.labelcolor"), INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), "#5b6672"),
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize"), 8),
}
_PAGE_INCHES = 11.0
_BYTES_A_PIXEL = 0.5  # the fullest page has under 6 million pixels, so it stays under 5 MB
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
    """WebP packs pictures of few colours far better than PNG. A noisy one is scaled down."""
    picture: Image.Image = Image.open(io.BytesIO(base64.b64decode(image[2])))
    room = 1000 + _BYTES_A_PIXEL * picture.width * picture.height
    while True:
        picture.save(packed := io.BytesIO(), "webp", lossless=True, method=1, quality=30)
        if packed.tell() <= room:
            break
        smaller = [max(1, int(0.8 * side)) for side in picture.size]
        picture = picture.resize((smaller[0], smaller[1]), Image.Resampling.NEAREST)
    return f"{image[1]}data:image/webp;base64,{base64.b64encode(packed.getvalue()).decode()}"
