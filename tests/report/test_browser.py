"""The page as a colleague's browser shows it."""

import csv
import warnings

import numpy as np
import pytest

from dimred_dask.cli import main
from dimred_dask.report import style
from tests.conftest import need
from tests.report.browser import CHROMIUM, Browser
from tests.report.results import LIMITS, job_on, normal, pca

NAMES = ["<img src=a.png>", "</svg><b>bold</b>", r"$\frac{a}$ & $b", "温度 été"]
LABELS = ["<script>ran=1</script>", '"><iframe src=b.html>', "_赤霞珠 Crémant"]
ODD_ID = "<link rel=stylesheet href=c.css>"

PAINTED = """Promise.all([...document.querySelectorAll('svg image')].map(async drawn => {
    const image = new Image();
    image.src = drawn.href.baseVal;
    await image.decode();
    const context = new OffscreenCanvas(image.width, image.height).getContext('2d');
    context.drawImage(image, 0, 0);
    const pixels = context.getImageData(0, 0, image.width, image.height).data;
    return pixels.filter((value, at) => at % 4 == 3 && value).length;
}))"""
CUT_OFF = """[...document.querySelectorAll('svg text')].filter(text => {
    const [a, b] = [text, text.ownerSVGElement].map(node => node.getBoundingClientRect());
    return a.left < b.left - 1 || a.right > b.right + 1 || a.bottom > b.bottom + 2;
}).map(text => text.textContent)"""


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    need(None if CHROMIUM else "Chromium is not installed")
    folder = tmp_path_factory.mktemp("browser")
    rows, table = normal(60, 4), folder / "<i>a&b.csv"
    rows[7, 0] = 40
    ids = [ODD_ID if row == 7 else f"sample {row}" for row in range(60)]
    with table.open("w", newline="", encoding="utf-8") as file:
        lines = zip(ids, np.resize(LABELS, 60), *rows.T.tolist(), strict=True)
        csv.writer(file).writerows([["id", "<u>kind", *NAMES], *lines])
    source = {"path": str(table), "ids": "id", "labels": "<u>kind"}
    result = job_on(folder, source, pca(2), LIMITS)
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        patch.setattr(style, "_chinese_font", list)  # as on a server without such fonts
        assert main(["report", result, "--output", str(folder / "report.html")]) == 0
    with Browser(folder / "profile") as browser:
        browser.open(folder / "report.html")
        yield browser


def each(page, selector, what="node.textContent"):
    return page.evaluate(f"[...document.querySelectorAll('{selector}')].map(node => {what})")


def test_nothing_is_fetched_or_tried(page):
    urls = [event["request"]["url"] for event in page.seen("Network.requestWillBeSent")]
    assert [url for url in urls if not url.startswith("data:")] == [page.evaluate("location.href")]
    assert page.seen("Log.entryAdded") == []  # where a blocked request would be told


def test_markup_stays_text(page):
    assert each(page, "script, iframe, img, u, body link, svg b, h1 *") == []
    assert page.evaluate("document.title") == "PCA of <i>a&b.csv"
    assert set(NAMES) <= set(each(page, "svg text"))
    assert sorted(each(page, ".key bdi")) == sorted(LABELS)
    assert ODD_ID in each(page, "td")


def test_figures_are_drawn_and_their_text_fits(page):
    sizes = each(page, "svg", "[node.clientWidth, node.clientHeight]")
    assert len(sizes) >= 9 and np.min(sizes) > 100
    painted = page.evaluate(PAINTED)
    assert len(painted) >= 5 and min(painted) > 500
    assert page.evaluate(CUT_OFF) == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
