"""What ran on what, in words and tables."""

import json
from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from dimred_dask.engine.execute.budget import in_units
from dimred_dask.methods import CLASS_NAMES
from dimred_dask.pipeline.progress import duration
from dimred_dask.pipeline.results.text import count
from dimred_dask.report.loadings import Axis
from dimred_dask.report.quantities import STATISTICS
from dimred_dask.report.sections import Table, share_text
from dimred_dask.report.steps import Step
from dimred_dask.report.style import percent, shown
from dimred_dask.sources.layout import Grid
from dimred_dask.store.result import Result

_MOST_LISTED, _MOST_NOTICES, _LONGEST_CONFIG = 12, 200, 20_000
_MEASURES = {
    "solver": "solver",
    "gamma": "gamma",
    "approximation_error": "share of the kernel that the landmarks miss",
    "eigenvalue_error": "estimated shortfall of its eigenvalues",
    "residual_variance": "residual variance",
    "reconstruction_error": "reconstruction error",
    "n_iter": "iterations",
    "score_error": "error found in the scores",
}


def facts(described: dict[str, Any], steps: list[Step]) -> dict[str, Any]:
    """The template's values for the head and the foot of the page."""
    notices = [shown(text, 1000) for text in described["notices"]]
    config = json.dumps(described.get("config") or {}, indent=2, ensure_ascii=False)
    versions = ", ".join(f"{name} {number}" for name, number in described["versions"].items())
    return {
        "title": _title(described),
        "path": shown(described["path"], 300),
        "created": _moment(described["created"]),
        "headlines": list(_headlines(described, steps[-1])),
        "notices": notices[:_MOST_NOTICES] + _more(len(notices) - _MOST_NOTICES),
        "steps": _steps(described, steps),
        "history": [table for table in _history(described) if table.rows],
        "config": config[:_LONGEST_CONFIG] + "\n…" * (len(config) > _LONGEST_CONFIG),
        "has_config": bool(described.get("config")),
        "model_id": described["model_id"],
        "versions": versions,
    }


def describe_rows(result: Result, rows: list[int]) -> dict[str, list[str]]:
    """The columns of a table by which a reader can find these rows in the input."""
    columns, total = {"row": [f"{row:,}" for row in rows]}, result.record["rows"]
    if "ids" in result:
        ids = [result["ids"][row : row + 1][0] for row in rows]
        columns["id"] = [shown(one, 48, digits=15) for one in ids]
    elif (grid := result.provenance.samples) and prod(grid.shape) == total:
        columns["sample"] = [_in_grid(grid, row) for row in rows]
    elif len(sources := result.record["sources"]) > 1:
        columns["in file"] = [_in_file(sources, row) for row in rows]
    if "labels" in result:
        columns["label"] = [shown(result["labels"][row : row + 1][0], 32) for row in rows]
    return columns


def _in_grid(grid: Grid, row: int) -> str:
    places = zip(grid.dims, grid.shape, np.unravel_index(row, grid.shape), strict=True)
    return ", ".join(
        Axis(dim, n, grid.coordinates.get(dim)).name_at(int(at)) for dim, n, at in places
    )


def _in_file(sources: list[dict[str, Any]], row: int) -> str:
    for source in sources:
        start, stop = source.get("rows") or (0, 0)
        if start <= row < stop:
            return f"{shown(source['name'].rpartition('/')[2], 36)}, row {row - start:,}"
    return ""


def _title(described: dict[str, Any]) -> str:
    names = [CLASS_NAMES.get(name, name) for name in described["methods"]]
    methods = " → ".join(
        name.replace("Kernel", "Kernel ").replace("Sparse", "Sparse ") for name in names
    )
    config, sources = described.get("config") or {}, described["sources"]
    if not sources:
        return f"{methods} model"
    given = config.get("input")
    given = given.get("path") if isinstance(given, dict) else given
    if not isinstance(given, str) or "$" in given:
        given = sources[0]["name"] if len(sources) == 1 else count(len(sources), "file")
    *folders, name = given.rstrip("/").removeprefix("example:").split("/")
    if folders and "*" in name:
        name = f"{folders[-1]}/{name}"
    return f"{methods} {'applied to' if config.get('model') else 'of'} {shown(name, 60)}"


def _headlines(described: dict[str, Any], last: Step) -> Iterator[tuple[str, str]]:
    if described["rows"]:
        dropped = described.get("dropped_rows", 0)
        yield f"{described['rows']:,}", f"rows, {dropped:,} dropped" if dropped else "rows"
    yield f"{described['features']:,} → {last.kept:,}", "features → components"
    if last.shares is not None:
        share, _, whole = share_text(last).partition(" of ")
        yield share.replace("over ", ">"), f"of {whole}"
    for name, rows in described.get("exceeding", {}).items():
        yield f"{rows:,}", f"over the limit of {STATISTICS.get(name, name)}"
    if "seconds" in described:
        yield duration(described["seconds"]), "to run"


def _steps(described: dict[str, Any], steps: list[Step]) -> Table:
    rows = []
    for step, told in zip(steps, described["steps"], strict=True):
        given = [f"{name}: {_setting(value)}" for name, value in told["parameters"].items()]
        found = [
            f"{text}: {percent(told[name]) if 'share' in text else shown(told[name])}"
            for name, text in _MEASURES.items()
            if name in told
        ]
        shape = f"{told['n_features_in']:,} → {step.kept:,}"
        rows.append([f"{step.number}", step.method, shape, ", ".join(given), ", ".join(found)])
    return Table("", ["step", "method", "width", "parameters", "fit"], rows)


def _history(described: dict[str, Any]) -> Iterator[Table]:
    files = [
        [
            shown(source["name"], 70),
            in_units(source["size"]) if source["size"] else "",
            _span(source.get("rows")),
        ]
        for source in described["sources"]
    ]
    yield _shortened(Table("Input", ["file", "size", "rows"], files, (1, 2)))
    passes = [
        [one["title"] + " (resumed)" * one["resumed"], duration(one["seconds"])]
        for one in described["passes"]
    ]
    yield _shortened(Table("Passes over the data", ["pass", "time"], passes, (1,)))
    added = [[_moment(one["created"]), _span(one["rows"])] for one in described.get("appends", [])]
    yield _shortened(Table("Appended", ["when", "rows"], added, (1,)))
    parts = [[shown(one["name"], 70)] for one in described.get("merged", [])]
    yield _shortened(Table("Merged from", ["model"], parts))


def _shortened(table: Table) -> Table:
    """A long table keeps its first and last rows."""
    if (hidden := len(table.rows) - _MOST_LISTED) > 1:
        gap = [f"… {hidden:,} more", *[""] * (len(table.columns) - 1)]
        table.rows[_MOST_LISTED // 2 : -(_MOST_LISTED // 2)] = [gap]
    return table


def _more(hidden: int) -> list[str]:
    return [f"… and {hidden:,} more, which dimred inspect lists."] if hidden > 0 else []


def _setting(value: Any) -> str:
    if isinstance(value, dict) and "value" in value:
        value = value["value"]
    if isinstance(value, dict | list):
        return "(given)"
    return json.dumps(value) if value is None or isinstance(value, bool) else shown(value)


def _span(rows: list[int] | None) -> str:
    return f"{rows[0]:,} to {rows[1] - 1:,}" if rows and rows[1] > rows[0] else "none"


def _moment(stamp: str) -> str:
    return f"{stamp[:10]} {stamp[11:16]} UTC"
