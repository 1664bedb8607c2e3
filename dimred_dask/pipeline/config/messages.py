"""Pydantic's findings, as lines that name the key, its line in the file, and the fix."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from dimred_dask.errors import InputError, either
from dimred_dask.pipeline.config.document import Document, Keys
from dimred_dask.store.secrets import redact

Model = TypeVar("Model", bound=BaseModel)
_MOST_LINES = 6
_NO_MAPPING = ("model_type", "dict_type", "model_attributes_type")


def validated(model: type[Model], data: Any, document: Document, at: Keys) -> Model:
    """`data`, which stands at the keys `at` of `document`, as a `model`."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = error.errors()[:1000]
    # A misspelt key also makes the right one seem missing.
    problems.sort(key=lambda problem: problem["type"] != "extra_forbidden")
    found: dict[Keys, list[Any]] = {}
    for problem in problems:
        found.setdefault(_keys_in(data, problem), []).append(problem)
    # Of the forms that a value may take, the one that fitted furthest is the one that was meant.
    deepest = (keys for keys in found if not any(o != keys == o[: len(keys)] for o in found))
    lines = [
        f"{document.place((*at, *keys)) or 'The config'}: {_explain(model, keys, found[keys])}"
        for keys, _ in zip(deepest, range(_MOST_LINES), strict=False)
    ]
    raise InputError(redact("\n".join(lines)))


def suggestion(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    if close := get_close_matches(word[:100].lower(), choices, 1):
        return f"did you mean {close[0]}?"
    return f"the choices are {', '.join(choices)}."


def _keys_in(data: Any, problem: Any) -> Keys:
    """The problem's place, less the names that pydantic gives to the members of a union."""
    keys: list[str | int] = []
    for part in problem["loc"]:
        is_position = isinstance(data, list) and isinstance(part, int) and part < len(data)
        if is_position or (isinstance(data, dict) and part in data):
            keys.append(part)
            data = data[part]
    return (*keys, problem["loc"][-1]) if problem["type"] == "missing" else tuple(keys)


def _explain(model: type[BaseModel], keys: Keys, problems: list[Any]) -> str:
    first = problems[0]
    if first["type"] == "missing":
        return "this key is required."
    if first["type"] == "extra_forbidden":
        return f"unknown key; {_where_it_belongs(model, keys)}"
    reasons = either(
        "should be a mapping of keys to values"
        if problem["type"] in _NO_MAPPING
        else problem["msg"].removeprefix("Input ").rstrip(".")
        for problem in problems
    )
    value = first["input"]
    is_shown = not isinstance(value, dict | list) and "storage_options" not in keys
    shown = f" (it is {redact(repr(value))[:80]})" if is_shown else ""
    return f"{reasons}{shown}."


def _where_it_belongs(model: type[BaseModel], keys: Keys) -> str:
    word, models = str(keys[-1]), [model]
    for key in keys[:-1]:
        fields = [one.model_fields[key] for one in models if key in one.model_fields]
        models = [found for field in fields for found in _models_in(field.annotation)] or models
    names = dict.fromkeys(name for one in models for name in one.model_fields)
    for section, field in model.model_fields.items():
        if any(word in one.model_fields for one in _models_in(field.annotation)):
            return f"it belongs under {section}, indented."
    return suggestion(word, names)


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _models_in(argument)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
