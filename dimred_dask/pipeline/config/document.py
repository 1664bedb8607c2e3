"""A config as plain data: YAML 1.2 within limits, `--set`, and `${NAME}`."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dimred_dask.errors import InputError
from dimred_dask.store.secrets import hide_url, hide_variable

MOST_BYTES = 250_000
MOST_LEVELS = 20
MOST_VALUES = 100_000
"""With each alias counted as all that it stands for."""

Keys = tuple[str | int, ...]
_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}")
_ALWAYS_TEXT = {"path", "model", "scratch", "storage_options", "variable"}


@dataclass
class Document:
    data: dict[str, Any]
    folder: Path
    """What its paths are relative to."""
    name: str = ""
    lines: dict[Keys, int] = field(default_factory=dict)
    overridden: list[Keys] = field(default_factory=list)

    def set(self, assignment: str) -> None:
        """Apply `--set KEY=VALUE`."""
        key, equals, text = assignment.partition("=")
        keys: list[Any] = key.strip().split(".")
        if not equals or not all(keys) or len(keys) > MOST_LEVELS:
            raise InputError(f"--set {key[:80]}: write KEY=VALUE, as in steps.0.n_components=8.")
        is_list_or_mapping = text.lstrip().startswith(("[", "{"))
        value = parse(text, f"--set {key}")[0] if is_list_or_mapping else typed(text, keys)
        parent: Any = self.data
        for depth, part in enumerate(keys):
            if isinstance(parent, list):
                if not part.isdecimal() or len(part) > 9 or int(part) > len(parent):
                    listed = ".".join(map(str, keys[:depth]))
                    raise InputError(
                        f"--set {key}: {listed} is a list of {len(parent)}, so a position from 0 "
                        f"must follow it, as in {listed}.0."
                    )
                keys[depth] = part = int(part)
                parent.extend([None] * (part == len(parent)))
            if depth == len(keys) - 1:
                parent[part] = value
                break
            child = parent[part] if isinstance(parent, list) else parent.get(part)
            if not isinstance(child, dict | list):
                parent[part] = child = [] if keys[depth + 1] == "0" else {}
            parent = child
        self.overridden.append(tuple(keys))

    def is_overridden(self, keys: Keys) -> bool:
        return any(keys[: len(prefix)] == prefix for prefix in self.overridden)

    def folder_of(self, keys: Keys) -> Path:
        return Path.cwd() if self.is_overridden(keys) else self.folder

    def place(self, keys: Keys) -> str:
        """A key as a message names it, such as `job.yaml, line 7: steps.0.gamma`."""
        dotted = ".".join(map(str, keys))[:200]
        if self.is_overridden(keys):
            return f"--set {dotted}"
        known = (keys[:depth] for depth in range(len(keys), 0, -1) if keys[:depth] in self.lines)
        line = next((f", line {self.lines[prefix]}" for prefix in known), "")
        return ": ".join(filter(None, (self.name + line, dotted)))

    def expanded(self) -> dict[str, Any]:
        """The data with each `${NAME}` replaced. `$${NAME}` is the text `${NAME}`."""
        return self._expand(self.data, ())

    def _expand(self, value: Any, keys: Keys) -> Any:
        if isinstance(value, dict):
            return {key: self._expand(item, (*keys, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self._expand(item, (*keys, index)) for index, item in enumerate(value)]
        if not isinstance(value, str):
            return value
        hide_url(value)
        if "${" not in value:
            return value

        def replacement(match: re.Match[str]) -> str:
            escaped, name = match.groups()
            if escaped:
                return match[0][1:]
            if not os.environ.get(name):
                state = "is empty" if name in os.environ else "is not set"
                raise InputError(f"{self.place(keys)}: the environment variable {name} {state}.")
            hide_variable(name, in_path=_is_path(keys))
            return os.environ[name]

        hide_url(text := _VARIABLE.sub(replacement, value))
        return typed(text, keys) if _VARIABLE.fullmatch(value) else text


def _is_path(keys: Keys) -> bool:
    names = [key for key in keys if isinstance(key, str)]
    is_short_form = names in (["input"], ["model"], ["output"])
    return is_short_form or (names[-1] in ("path", "scratch") and "storage_options" not in names)


def read_document(source: str | os.PathLike[str] | Mapping[str, Any]) -> Document:
    if isinstance(source, Mapping):
        return Document(_plain(source, "the config"), Path.cwd())
    path = Path(source).expanduser()
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"The config {path} cannot be read: {error.strerror}.") from None
    data, lines = parse(content, str(path))
    if not isinstance(data, dict):
        raise InputError(f"{path} is not a config: it needs the keys input, steps and output.")
    return Document(data, path.parent.resolve(), str(path), lines)


def parse(content: str | bytes, name: str) -> tuple[Any, dict[Keys, int]]:
    """Plain data, and the line of each key."""
    from ruamel.yaml import YAML, YAMLError
    from ruamel.yaml.constructor import SafeConstructor

    class Constructor(SafeConstructor):
        """YAML 1.2 has no timestamps: a date is text."""

        def construct_yaml_float(self, node: Any) -> float:
            # Under a `%YAML 1.1` line, the library warns of 1e4, which lacks a point.
            with suppress(ValueError):
                return float(node.value)
            return float(super().construct_yaml_float(node))

    Constructor.add_constructor("tag:yaml.org,2002:float", Constructor.construct_yaml_float)
    Constructor.add_constructor("tag:yaml.org,2002:timestamp", Constructor.construct_yaml_str)
    if len(content) > MOST_BYTES:
        raise InputError(f"{name} is larger than the {MOST_BYTES:,} bytes that a config may be.")
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor, yaml.max_depth = Constructor, MOST_LEVELS
    yaml.composer.warn_double_anchors = False  # YAML lets an anchor be defined again
    lines: dict[Keys, int] = {}
    try:
        if (node := yaml.compose(content)) is None:
            return None, lines
        _survey(node, (), lines, name)
        return _plain(yaml.constructor.construct_document(node), name), lines
    except InputError:
        raise
    except (YAMLError, ValueError, TypeError, LookupError, AssertionError, RecursionError) as error:
        raise InputError(_syntax_message(error, name)) from None


def _survey(node: Any, keys: Keys, lines: dict[Keys, int], name: str) -> None:
    """Note each key's line. A key given twice is refused, as are aliases that multiply."""
    _check_size(len(keys), len(lines), name)
    if node.id == "sequence":
        for index, child in enumerate(node.value):
            lines[(*keys, index)] = child.start_mark.line + 1
            _survey(child, (*keys, index), lines, name)
    elif node.id == "mapping":
        for key, child in node.value:
            line, below = key.start_mark.line + 1, (*keys, key.value)
            if key.id != "scalar":
                raise InputError(f"{name}, line {line}: a key must be a plain name.")
            if below in lines:
                raise InputError(
                    f"{name}, line {line}: the key {key.value} is given twice (a duplicate of line "
                    f"{lines[below]}). Keep one."
                )
            lines[below] = line
            _survey(child, below, lines, name)


def _check_size(levels: int, values: int, name: str) -> None:
    if levels > MOST_LEVELS:
        raise InputError(f"{name} is nested more than {MOST_LEVELS} levels deep.")
    if values > MOST_VALUES:
        raise InputError(f"{name} holds more than {MOST_VALUES:,} values, counting its aliases.")


def _plain(data: Any, name: str) -> Any:
    """A copy made of JSON's types, but for a `credential_provider`."""
    seen = 0

    def copy(value: Any, level: int) -> Any:
        nonlocal seen
        _check_size(level, seen := seen + 1, name)
        if isinstance(value, Mapping):
            return {
                str(key): item if _is_provider(key, item) else copy(item, level + 1)
                for key, item in value.items()
            }
        if hasattr(value, "tolist") and getattr(value, "dtype", None) is not None:
            value = value.tolist()
        if isinstance(value, Sequence) and not isinstance(value, str | bytes):
            return [copy(item, level + 1) for item in value]
        if isinstance(value, float) and not math.isfinite(value):
            return str(value)
        if isinstance(value, int) and value.bit_length() > 64:
            raise InputError(f"{name} holds a number that is too large.")
        return value if value is None or isinstance(value, int | float | str) else str(value)

    return copy(data, 0)


def _is_provider(key: Any, value: Any) -> bool:
    return key == "credential_provider" and callable(value)


def typed(text: str, keys: Sequence[str | int] = ()) -> Any:
    """A number, true, false or null if the text spells one, else the text itself."""
    if text == "null":
        return None
    if _ALWAYS_TEXT & set(keys) or not re.fullmatch(r"\w[\w.+-]*|[+.-]+\d[\w.+-]*", text.strip()):
        return text
    return parse(text, ".".join(map(str, keys)))[0]


def _syntax_message(error: Exception, name: str) -> str:
    """The line itself is not quoted, since it may hold a credential."""
    if isinstance(error, RecursionError) or "depth" in type(error).__name__.lower():
        return f"{name} is nested more than {MOST_LEVELS} levels deep."
    if hasattr(error, "encoding"):
        return f"{name} is not UTF-8 text ({getattr(error, 'reason', '')}). Save it as UTF-8."
    mark = getattr(error, "problem_mark", None)
    problem = str(getattr(error, "problem", None) or "a value cannot be read")[:200]
    place = f"{name}, line {mark.line + 1}, column {mark.column + 1}" if mark else name
    if "'\\t'" in problem:
        return f"{place}: YAML is indented with spaces, and this is a tab."
    return (
        f"{place}: this is not valid YAML ({problem}). Check the indentation, and put quotes round "
        "a value that starts with * or holds a colon, a backslash or ${...}. "
        "Pasted text may hold non-breaking spaces."
    )
