"""Fitted state and summaries as JSON and flat arrays, without pickle.

JSON's own values stand for themselves. Anything else is an object whose key `$` names its kind.
A dataclass is stored by its tag in `records`, and no other class is ever built.
"""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import MISSING
from typing import Any

import numpy as np

from dimred_dask.errors import NewerFormatError
from dimred_dask.numerics.blocks.arrays import is_sparse, to_host
from dimred_dask.store.arrays import TEXT, StoredArray, storable
from dimred_dask.store.records import class_of, stored_fields, tag_of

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
    if tag := tag_of(type(value)):
        members = {
            key: below(key, getattr(value, one.name)) for key, one in stored_fields(tag).items()
        }
        return {"$": "record", "class": tag, "fields": members}
    raise TypeError(f"{name or 'the value'} is a {type(value).__name__}, which a store cannot hold")


def array_names(node: Any) -> Iterator[str]:
    """The arrays that flattened JSON refers to."""
    if isinstance(node, dict) and node.get("$") == "array":
        yield node["name"]
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from array_names(child)


def rebuild(node: Any, read: Callable[[str], np.ndarray | StoredArray]) -> Any:
    """The inverse of `flatten`. `read` gives an array by name; a `StoredArray` stays unread."""
    if isinstance(node, list):
        return [rebuild(child, read) for child in node]
    if not isinstance(node, dict):
        return node
    if "$" not in node:
        return {key: rebuild(child, read) for key, child in node.items()}
    match kind := node["$"]:
        case "array":
            if isinstance(values := read(node["name"]), StoredArray):
                return values
            return values.astype(node["dtype"], order=node["order"], copy=False)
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


def _record(tag: str, members: dict[str, Any]) -> Any:
    for unknown in members.keys() - (known := stored_fields(tag)).keys():
        raise NewerFormatError(f"The stored field {unknown[:80]!r} of {tag}")
    record = object.__new__(class_of(tag))  # run no constructor on untrusted values
    for key, field in known.items():
        default = field.default if field.default_factory is MISSING else field.default_factory()
        if (value := members.get(key, default)) is MISSING:
            raise ValueError(f"{tag} lacks {field.name}")
        object.__setattr__(record, field.name, value)
    return record
