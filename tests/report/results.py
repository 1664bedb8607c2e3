"""Make small results by real jobs, and read their pages."""

from html.parser import HTMLParser

import numpy as np
import zarr
from matplotlib.figure import Figure

from dimred_dask import run
from dimred_dask.report import write_report

LIMITS = {"include": ["t2", "reconstruction_error"], "limits": 0.9}


def pca(k, **more):
    return [{"method": "pca", "n_components": k, **more}]


def normal(*shape, seed=0):
    """Columns whose deviations fall from 3 to 1."""
    return np.random.default_rng(seed).standard_normal(shape) * np.linspace(3, 1, shape[-1])


def result_of(folder, x, steps, *, output=None, options=None, job=None, **beside):
    group = zarr.open_group(folder / "input.zarr", mode="w")
    for name, values in {"x": x, **beside}.items():
        kind = str if values.dtype.kind in "OU" else values.dtype
        chunks = min(len(values), 2048), *values.shape[1:]
        group.create_array(name, shape=values.shape, chunks=chunks, dtype=kind)[:] = values
    source = {"path": str(folder / "input.zarr"), "variable": "x", **{key: key for key in beside}}
    return job_on(folder, source | (options or {}), steps, output, job)


def job_on(folder, source, steps, output=None, job=None):
    output = {"path": str(folder / "result.zarr"), **(output or {})}
    run({"input": source, "steps": steps, "output": output, **(job or {})})
    return output["path"]


def axis():
    return Figure().add_subplot()


class Page(HTMLParser):
    """The text, headings, figures and table rows of a result's report."""

    def __init__(self, result, folder, **options):
        super().__init__()
        self.path = folder / "report.html"
        write_report(result, self.path, **options)
        self.parts, self.headings, self.figures, self.rows, self.tag = [], [], [], [], None
        self.feed(self.path.read_text("utf-8"))
        self.text = " ".join(" ".join(self.parts).split())

    def handle_starttag(self, tag, attributes):
        self.tag = tag
        if tag == "svg":
            self.figures.append(dict(attributes)["aria-label"])
        elif tag == "tr":
            self.rows.append([])

    def handle_endtag(self, tag):
        self.tag = None

    def handle_data(self, data):
        if self.tag != "style":
            self.parts.append(data)
        if self.tag == "h2":
            self.headings.append(data)
        elif self.tag in ("td", "th"):
            self.rows[-1].append(data)

    def below(self, *header):
        """The table rows that follow this header."""
        return self.rows[self.rows.index(list(header)) + 1 :]
