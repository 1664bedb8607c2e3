"""Plans and results in words, for `dimred plan` and `dimred inspect`."""

import math
from collections.abc import Iterable
from itertools import islice
from typing import Any

from dimred_dask.engine.execute.budget import in_units
from dimred_dask.pipeline.progress import duration
from dimred_dask.store.result import Result

_MOST_LISTED = 3


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def share_key(fitted: Iterable[str]) -> str:
    """What a step's `explained_variance_ratio_` adds up to, given the names of its attributes."""
    return "separation_share" if {"classes", "classes_"} & set(fitted) else "variance_share"


def step_text(step: dict[str, Any]) -> str:
    shares = [key for key in ("variance", "separation") if f"{key}_share" in step]
    kept = "".join(f", {step[f'{key}_share']:.1%} of the {key}" for key in shares)
    return f"{step['method']}: {_components(step)}{kept}"


def sample_text(sampled: dict[str, Any]) -> str:
    text = f"a sample of {count(sampled['rows'], 'row')}"
    if "share" in sampled.get("all", {}):
        shares = sampled["sample"]["share"], sampled["all"]["share"]
        text += "; the components hold {:.1%} of its variance, and {:.1%} over all rows".format(
            *shares
        )
    return text


def describe(result: Result) -> dict[str, Any]:
    """The result's record, with its steps and the shape of each array. No rows are read."""
    steps = []
    for number in range(len(result.record["methods"])):
        parameters = result.attributes(f"model/{number}")
        method, fitted = parameters.pop("method"), parameters.pop("fitted")
        scalars = {name: _scalar(value) for name, value in fitted.items()}
        step = {"method": method, "parameters": parameters}
        step |= {name: value for name, value in scalars.items() if value is not None}
        if (shares := f"model/{number}/explained_variance_ratio") in result:
            step[share_key(fitted)] = float(result[shares][:].sum())
        if (error := result.record.get("score_errors", {number: None})[number]) is not None:
            step["score_error"] = error
        steps.append(step)
    arrays = {name: result[name] for name in result.record["arrays"]}
    shapes = {
        name: {"shape": list(array.shape), "dtype": array.metadata["data_type"]}
        for name, array in arrays.items()
    }
    return {"path": str(result.location), **result.record, "steps": steps, "arrays": shapes}


def result_text(described: dict[str, Any]) -> str:
    made = f"{described['created']} by dimred {described['versions']['dimred_dask']}"
    if "seconds" in described:
        made += f", in {duration(described['seconds'])}"
    rows = [("Result", described["path"]), ("Made", made), ("Model", described["model_id"])]
    if sources := list(dict.fromkeys(source["name"] for source in described["sources"])):
        left_out = f" ({described['dropped_rows']:,} left out)" * bool(described["dropped_rows"])
        shape = f"{count(described['rows'], 'row')}{left_out} × {described['features']:,} features"
        rows.append(("Input", f"{shape}, from {count(len(sources), 'file')}"))
        rows += [("", name) for name in sources[:_MOST_LISTED]]
        rows += [("", "...")] * (len(sources) > _MOST_LISTED)
    rows += [("Merged", part["name"]) for part in described.get("merged", [])]
    for number, step in enumerate(described["steps"]):
        rows.append((f"Step {number}", step_text(step)))
        given = {k: "(array)" if isinstance(v, dict) else v for k, v in step["parameters"].items()}
        rows.append(("", ", ".join(f"{name}={value}" for name, value in given.items())))
        if "score_error" in step:
            rows.append(("", f"checked: the scores match the model to {step['score_error']:.0e}"))
    if sampled := described.get("fit_rows"):
        rows.append(("Fitted to", sample_text(sampled)))
    if choice := described.get("cross_validation"):
        tried = zip(choice["candidates"], choice["scores"], strict=True)
        scores = ", ".join(f"{k}: {score:.4f}" for k, score in tried)
        rows.append(("Choice", f"{choice['chosen']}, by held-out {choice['metric']} ({scores})"))
    for name, array in described["arrays"].items():
        kind = array["dtype"]["name"] if isinstance(array["dtype"], dict) else array["dtype"]
        rows.append(("Array", f"{name}: {' × '.join(f'{n:,}' for n in array['shape'])}, {kind}"))
    for name, above in described.get("exceeding", {}).items():
        limits = described["limits"]
        limit = f"{limits[name]:.6g} (quantile {limits['quantile']})"
        rows.append(("Limit", f"{name}: {count(above, 'row')} above {limit}"))
    if far := described.get("far_rows"):
        rows.append(("Far", f"{count(far, 'row')} far from the model's sample"))
    if filled := described.get("filled"):
        listed = [f"{name}: {cells:,}" for name, cells in islice(filled.items(), _MOST_LISTED)]
        rows.append(("Filled", ", ".join(listed + ["..."] * (len(filled) > _MOST_LISTED))))
    for one in described["passes"]:
        resumed = " (resumed)" * one["resumed"]
        rows.append(("Pass", f"{one['title']}: {duration(one['seconds'])}{resumed}"))
    if appends := described.get("appends"):
        rows.append(
            ("Appended", f"{count(len(appends), 'time')}, last on {appends[-1]['created']}")
        )
    return _table([*rows, *(("Notice", text) for text in described["notices"])])


def plan_text(plan: dict[str, Any]) -> str:
    def about(key: str, within: dict[str, Any] = plan) -> str:
        return "~" * (key in within["estimated"])

    shape = f"{plan['shape'][0]:,} rows × {plan['shape'][1]:,} features, {plan['dtype']}"
    blocks = f"{count(plan['files'], 'file')}, {count(plan['blocks'], 'block')}"
    rows = [("Input", f"{shape} ({in_units(plan['input_bytes'])}; {blocks})")]
    if "fit_rows" in plan:
        rows.append(("Fitted to", sample_text({"rows": plan["fit_rows"]})))
    for number, step in enumerate(plan["steps"]):
        how = "already fitted"
        if step["solver"]:
            how = f"solver {step['solver']}, {about('passes', step)}{count(step['passes'], 'pass')}"
        kept = about("n_components", step) + _components(step)
        rows.append((f"Step {number}", f"{step['method']}: {kept}; {how}"))
    budget = f"{in_units(plan['memory_budget_bytes'])}, with {count(plan['tasks'], 'task')} at once"
    rows += [
        ("Passes", f"{about('passes')}{plan['passes']} over the data, the writing included"),
        ("Output", f"{about('output_bytes')}{in_units(plan['output_bytes'])} at {plan['output']}"),
        ("Memory", f"at most {in_units(plan['peak_memory_bytes'])} of {budget}"),
        ("Action", plan["action"]),
    ]
    marked = bool(plan["estimated"])
    return _table(rows) + "\n\n~ marks an estimate: it depends on the values." * marked


def _components(step: dict[str, Any]) -> str:
    return count(step["n_components"], "component")


def _scalar(node: Any) -> Any:
    value = node["value"] if isinstance(node, dict) and node.get("$") == "scalar" else node
    is_number = isinstance(value, int | float) and math.isfinite(value)
    return value if is_number or isinstance(value, str) else None


def _table(rows: list[tuple[str, str]]) -> str:
    """A heading that repeats is written once."""
    headings = [head for head, _ in rows]
    shown = ["" if n and head == headings[n - 1] else head for n, head in enumerate(headings)]
    return "\n".join(f"{head:<10}{text}" for head, (_, text) in zip(shown, rows, strict=True))
