"""Read a finished result. Its root zarr.json alone says what it holds."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, is_dataclass
from functools import lru_cache, partial
from typing import Any

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.errors import InputError, NewerFormatError, RunError
from dimred_dask.store.arrays import DamageError, StoredArray, StoredMatrix
from dimred_dask.store.locations import Entry, Location, Place, locate
from dimred_dask.store.migrations import FORMAT_VERSION
from dimred_dask.store.serialization import rebuild

METADATA = "zarr.json"
ID_INDEX, SUPERSEDED = "id_index", "superseded"
_MOST_CHUNKS = 1 << 27
_NONSENSE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def digest(*parts: Any) -> str:
    """Hash JSON values to 32 hexadecimal digits."""
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def sealed(record: dict[str, Any]) -> dict[str, Any]:
    """Add the format version and a checksum to `record`, which appends rely on."""
    record = {"format_version": FORMAT_VERSION, **record, "checksum": None}
    return {**record, "checksum": digest(record)}


def own_names(record: dict[str, Any]) -> set[str]:
    """The arrays and groups at the top of a result that a job wrote. Any other is the user's."""
    kept = {ID_INDEX: record.get("unique_ids"), SUPERSEDED: record.get("superseded")}
    return {*record["arrays"], "model", "input", *filter(kept.get, kept)}


def top_of(path: str) -> str:
    return path.partition("/")[0]


@dataclass(frozen=True)
class Result:
    location: Location
    record: dict[str, Any]
    """The attribute `dimred`: how the result was made."""
    nodes: dict[str, dict[str, Any]]
    """The metadata of each array and group, by its path. Those that a user added are left out."""

    def __contains__(self, path: str) -> bool:
        return path in self.nodes

    def __getitem__(self, path: str) -> StoredArray:
        return StoredArray.from_metadata(self.location / path, self.nodes[path])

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

    @property
    def provenance(self) -> Any:
        """How the rows lay in the input. A saved model has none."""
        with self.guarded():
            node = self.attributes("input")["provenance"]
            found = rebuild(node, lambda name: self[f"input/{name}"].read_all())
            if not is_dataclass(found):
                raise ValueError("the provenance is not a record")
            return found

    def dataset(self, name: str = "scores") -> Dataset:
        """An array with an entry for each row, and the ids and labels, as a `Dataset`."""
        if name not in self:
            raise InputError(f"{self.location} holds no {name}.")
        beside: dict[str, Any] = {key: self[key] for key in ("ids", "labels") if key in self}
        return Dataset(StoredMatrix(self[name]), **beside)

    def watch(self) -> Callable[[], None]:
        """Return a check that the result was not replaced, which checksums cannot show."""
        return partial(_check_same, self.location, _build(self.record))

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Convert errors from malformed metadata to `DamageError`."""
        try:
            yield
        except _NONSENSE as error:
            if (now := find_result(self.location)) is None or now.nodes != self.nodes:
                raise _replaced(self.location) from None
            if isinstance(error, InputError):
                raise
            raise _damaged(self.location, error) from error


def _build(record: dict[str, Any]) -> tuple[Any, ...]:
    """What every new result changes, and an append leaves alone unless it overwrites rows."""
    return (*map(record.get, ("created", "seconds", "model_checksum")), record.get("revision", 0))


@lru_cache(maxsize=8)
def _build_at(location: Location, root: Entry | None) -> tuple[Any, ...] | None:
    """The root is read again only when its entry has changed."""
    return _build(result.record) if (result := find_result(location)) else None


def _check_same(location: Location, build: tuple[Any, ...]) -> None:
    if _build_at(location, (location / METADATA).stat()) != build:
        raise _replaced(location)


def _replaced(location: Location) -> RunError:
    return RunError(f"{location} was replaced while it was read. Try again.")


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
            raise NewerFormatError(str(location))
        nodes, ours = root["consolidated_metadata"]["metadata"], own_names(record)
        nodes = {path: _as_written(node) for path, node in nodes.items() if top_of(path) in ours}
        result = Result(location, record, nodes)
        _check(result)
    except InputError:
        raise
    except _NONSENSE as error:
        raise _damaged(location, error) from error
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


def _as_written(node: dict[str, Any]) -> dict[str, Any]:
    """Zarr adds empty keys to each node when a user sets an attribute of the root."""
    return {
        k: v for k, v in node.items() if k not in ("consolidated_metadata", "storage_transformers")
    }


def _check(result: Result) -> None:
    if sealed(result.record)["checksum"] != result.record["checksum"]:
        raise ValueError("the attribute `dimred` does not match its checksum")
    for path in result.nodes:
        if {"", ".", ".."} & set(path.split("/")):
            raise ValueError(f"{path!r} is not an array or a group in it")
    if sum(len(array.chunks) for array in result.arrays.values()) > _MOST_CHUNKS:
        raise ValueError("the shapes of its arrays make no sense")
    for name in result.record["arrays"]:
        if len(result[name]) != result.record["rows"]:
            raise ValueError(f"{name} does not have an entry for each row")


def _damaged(location: Location, error: Exception) -> DamageError:
    cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
    return DamageError(
        f"{location / METADATA} is damaged: {cause}. "
        "Restore the result from a copy, or delete it and run its job again."
    )
