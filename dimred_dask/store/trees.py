"""Fitted state and summaries as JSON and flat arrays, without pickle.

JSON's own values stand for themselves. Anything else is an object whose key `$` names its kind.
A dataclass goes by its bare name, so that its file can move, and only this package's are rebuilt.
"""

import math
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from dimred_dask.numerics.arrays import is_sparse, to_host
from dimred_dask.store.arrays import TEXT, storable

_PACKAGE = __name__.partition(".")[0]
_HOMES_OF_STATE = ("numerics", "sources", "methods")
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}

Arrays = dict[str, np.ndarray]


def flatten(value: Any, arrays: Arrays, name: str = "") -> Any:
    """`value` as JSON. Its arrays go into `arrays`, named by their path below `name`."""

    def below(key: Any, child: Any) -> Any:
        return flatten(child, arrays, f"{name}.{key}" if name else str(key))

    value = to_host(value)
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.ndim):
        number = value.astype(np.int64) if value.dtype.kind in "mM" else value
        return {"$": "scalar", "dtype": value.dtype.str, "value": below("value", number.item())}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$": "float", "value": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, bytes):
        return {"$": "bytes", "value": value.hex()}
    if isinstance(value, np.dtype):
        return {"$": "dtype", "value": value.str}
    if isinstance(value, np.ndarray):
        return _flatten_array(value, arrays, name)
    if is_sparse(value):
        rows = value.tocsr()
        parts = {key: below(key, getattr(rows, key)) for key in ("data", "indices", "indptr")}
        return {"$": "csr", "shape": [int(n) for n in rows.shape], **parts}
    if isinstance(value, list):
        return [below(*pair) for pair in enumerate(value)]
    if type(value) in _COLLECTIONS.values():
        items = value if isinstance(value, tuple) else sorted(value, key=repr)
        return {"$": type(value).__name__, "items": [below(*pair) for pair in enumerate(items)]}
    if isinstance(value, dict):
        if all(type(key) is str and key != "$" for key in value):
            return {key: below(key, child) for key, child in value.items()}
        return {"$": "dict", "items": [below(n, [*pair]) for n, pair in enumerate(value.items())]}
    if _is_ours(kind := type(value)):
        members = {key: below(key, getattr(value, key)) for key in _members(kind)}
        return {"$": "record", "class": kind.__name__, "fields": members}
    raise TypeError(f"{name or 'the value'} is a {kind.__name__}, which a store cannot hold")


def rebuild(node: Any, read: Callable[[str], np.ndarray]) -> Any:
    """The inverse of `flatten`; `read` gives an array by its name."""
    if isinstance(node, list):
        return [rebuild(child, read) for child in node]
    if not isinstance(node, dict):
        return node
    if "$" not in node:
        return {key: rebuild(child, read) for key, child in node.items()}
    match kind := node["$"]:
        case "array":
            return read(node["name"]).astype(node["dtype"], order=node["order"], copy=False)
        case "objects":
            items = np.fromiter(rebuild(node["items"], read), dtype=object)
            return items.reshape(node["shape"])
        case "scalar":
            return np.array(rebuild(node["value"], read)).astype(node["dtype"])[()]
        case "float":
            return float(node["value"])
        case "bytes":
            return bytes.fromhex(node["value"])
        case "dtype":
            return np.dtype(node["value"])
        case "csr":
            from scipy.sparse import csr_array

            parts = tuple(rebuild(node[key], read) for key in ("data", "indices", "indptr"))
            rows = csr_array(parts, shape=tuple(node["shape"]))
            rows.check_format()
            return rows
        case "dict":
            return dict(rebuild(node["items"], read))
        case "record":
            return _record(node["class"], rebuild(node["fields"], read))
    return _COLLECTIONS[kind](rebuild(node["items"], read))


def _flatten_array(values: np.ndarray, arrays: Arrays, name: str) -> dict[str, Any]:
    kind = values.dtype.kind
    if kind == "S" or (kind == "O" and not all(isinstance(v, str) for v in values.flat)):
        items = flatten(values.ravel().tolist(), arrays, name)
        return {"$": "objects", "shape": list(values.shape), "items": items}
    name = re.sub(r"[^\w.-]", "-", name, flags=re.ASCII).strip("._") or "values"
    while name in arrays:
        name += "-"
    # BLAS rounds differently for each order, and a resumed job must give the same bytes.
    order: Any = "F" if values.flags.f_contiguous and not values.flags.c_contiguous else "C"
    arrays[name] = storable(np.asarray(values, order=order))
    dtype = TEXT if kind == "T" else values.dtype
    return {"$": "array", "name": name, "dtype": dtype.str, "order": order}


def _is_ours(kind: Any) -> bool:
    is_record = isinstance(kind, type) and (is_dataclass(kind) or hasattr(kind, "_fields"))
    return is_record and kind.__module__.partition(".")[0] == _PACKAGE


def _members(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in fields(kind)) if is_dataclass(kind) else kind._fields


def _record(name: str, members: dict[str, Any]) -> Any:
    kind = _find_class(name, frozenset(members))
    if issubclass(kind, tuple):
        return kind(**members)
    record = object.__new__(kind)  # no constructor runs on what a file says
    for field in fields(kind):
        value = members.get(field.name, field.default)
        if value is MISSING:
            raise ValueError(f"{name} lacks {field.name}")
        object.__setattr__(record, field.name, value)
    return record


@cache
def _find_class(name: str, members: frozenset[str]) -> Any:
    for module in _modules():
        kind = vars(module).get(name)
        if _is_ours(kind) and members <= set(_members(kind)):
            return kind
    raise ValueError(f"this version of dimred_dask has no {name} with the stored fields")


def _modules() -> Iterator[Any]:
    """Those in use come first, since the class is nearly always among them."""
    yield from (module for name, module in list(sys.modules.items()) if name.startswith(_PACKAGE))
    for home in _HOMES_OF_STATE:
        package = import_module(f"{_PACKAGE}.{home}")
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            try:
                yield import_module(found.name)
            except ImportError:  # it belongs to an extra that is not installed
                continue
