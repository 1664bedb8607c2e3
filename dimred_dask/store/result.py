"""Read a finished result. Its root zarr.json alone says what it holds."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from dimred_dask.engine.dataset import Dataset
from dimred_dask.errors import InputError
from dimred_dask.store.arrays import DamageError, StoredArray, StoredMatrix
from dimred_dask.store.locations import Location, Place, locate
from dimred_dask.store.trees import rebuild

FORMAT_VERSION = 1
METADATA = "zarr.json"
_MOST_CHUNKS = 1 << 27
_RECORD = {
    "model_id": str,
    "identity": str,
    "methods": list,
    "rows": int,
    "arrays": list,
    "sources": list,
    "notices": list,
    "passes": list,
}


@dataclass(frozen=True)
class Result:
    location: Location
    record: dict[str, Any]
    """The attribute `dimred`: how the result was made."""
    nodes: dict[str, dict[str, Any]]
    """The metadata of each array and group, by its path."""

    def __contains__(self, path: str) -> bool:
        return path in self.nodes

    def __getitem__(self, path: str) -> StoredArray:
        with self.guarded():
            array = StoredArray.from_metadata(self.location / path, self.nodes[path])
            if len(array.chunks) > _MOST_CHUNKS:
                raise ValueError(f"the shape of {path} makes no sense")
            return array

    @property
    def arrays(self) -> dict[str, StoredArray]:
        return {path: self[path] for path, node in self.nodes.items() if "shape" in node}

    @property
    def files(self) -> set[str]:
        """The path of every file that is part of the result."""
        chunks = (f"{path}/{a.key(n)}" for path, a in self.arrays.items() for n in a.chunks)
        return {METADATA, *(f"{path}/{METADATA}" for path in self.nodes), *chunks}

    def attributes(self, group: str) -> dict[str, Any]:
        with self.guarded():
            return dict(self.nodes[group]["attributes"])

    def tree(self, group: str) -> dict[str, Any]:
        """The attributes of a group, with the arrays and records that they refer to."""

        def read(name: str) -> Any:
            array = self[f"{group}/{name}"]
            if array.chunks:  # a false shape must fail here, and not by filling the memory
                array.read_chunk(array.chunks[-1])
            return array[:]

        with self.guarded():
            return rebuild(self.attributes(group), read)

    def dataset(self, name: str = "scores") -> Dataset:
        """An array with an entry for each row, and the ids and labels, for the engine's verbs."""
        if name not in self:
            raise InputError(f"{self.location} holds no {name}.")
        beside: dict[str, Any] = {key: self[key] for key in ("ids", "labels") if key in self}
        return Dataset(StoredMatrix(self[name]), **beside)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Whatever goes wrong in making sense of stored metadata is damage."""
        try:
            yield
        except InputError:
            raise
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
            raise _damaged(self.location, cause) from error


def find_result(location: Location) -> Result | None:
    """The result at `location`, or None if what is there does not claim to be one."""
    content = (location / METADATA).read()
    if content is None or b'"dimred"' not in content:
        return None
    try:
        root = json.loads(content)
        if "dimred" not in root["attributes"]:
            return None
        record = root["attributes"]["dimred"]
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(f"{location} was written by a newer dimred_dask. Upgrade to read it.")
        result = Result(location, record, root["consolidated_metadata"]["metadata"])
        _check(result)
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
        raise _damaged(location, cause) from error
    return result


def read_result(store: Place, storage_options: Mapping[str, Any] | None = None) -> Result:
    location = locate(store, storage_options)
    if (result := find_result(location)) is not None:
        return result
    if location.stat() is None and not location.children():
        raise InputError(f"There is no result at {location}.")
    raise InputError(
        f"{location} is not a finished result of dimred: it has no {METADATA} with the attribute "
        "`dimred`. If a job that writes it was interrupted, run that job again."
    )


def _check(result: Result) -> None:
    for key, kind in _RECORD.items():
        if not isinstance(result.record[key], kind):
            raise ValueError(f"{key} is not a {kind.__name__}")
    for path, node in result.nodes.items():
        if not isinstance(node, dict) or {"", ".", ".."} & set(path.split("/")):
            raise ValueError(f"{path!r} is not an array or a group in it")
    for name in result.record["arrays"]:
        if len(result[name]) != result.record["rows"]:
            raise ValueError(f"{name} does not have an entry for each row")


def _damaged(location: Location, cause: str) -> DamageError:
    return DamageError(
        f"{location / METADATA} is damaged: {cause}. "
        "Restore the result from a copy, or delete it and run its job again."
    )
