"""Put the page together and write it."""

from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined

from dimred_dask.errors import InputError
from dimred_dask.pipeline.results.text import describe
from dimred_dask.report.facts import facts
from dimred_dask.report.row_sections import row_sections
from dimred_dask.report.sections import (
    cross_validation_sections,
    loading_sections,
    variance_sections,
)
from dimred_dask.report.steps import ResultLike, opened, steps_of
from dimred_dask.store.locations import Location, Place, locate
from dimred_dask.store.result import Result, read_result


def write_report(
    store: ResultLike, file: Place, *, storage_options: Mapping[str, Any] | None = None
) -> Location:
    """Write one self-contained HTML page about a result or a saved model, and say where.

    A page that is there already is replaced, in one step.
    """
    result = read_result(store, storage_options) if storage_options else opened(store)
    page = locate(file, storage_options)
    if not page.name.lower().endswith((".html", ".htm")):  # so a slip cannot overwrite data
        raise InputError(f"The report is a web page, so {page} must end in .html.")
    if result.location.holds(page):
        raise InputError(f"{page} lies inside the result. Write the report beside it.")
    content = _html(result).encode(errors="replace")
    try:
        page.write(content)
    except OSError as error:
        raise InputError(f"{page} cannot be written: {error.strerror}.") from error
    return page


def _html(result: Result) -> str:
    steps = steps_of(result)
    with result.guarded():
        told = facts(describe(result), steps)
    scores, statistics = row_sections(steps[-1])
    sections = [
        *scores,
        *variance_sections(steps),
        *cross_validation_sections(result),
        *loading_sections(steps),
        *statistics,
    ]
    templates = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    template = templates.from_string((files(__package__) / "page.html").read_text("utf-8"))
    return template.render(sections=sections, **told)
