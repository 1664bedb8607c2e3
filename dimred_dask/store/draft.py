"""An uncommitted result. Readers see none of it until its root zarr.json is written.

That holds in place, too. Appended rows lie beyond the shapes that the old root gives. A replacing
result names its chunks with the other of Zarr's two separators (`c.0.0` for `c/0/0`, and back), so
that both results are whole side by side when the root changes. So does an array whose stored rows
are overwritten.
"""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np

from dimred_dask import __version__
from dimred_dask.engine.execute.reduce import map_each
from dimred_dask.errors import InputError, RunError, SetupError
from dimred_dask.numerics.blocks.tiles import spans
from dimred_dask.store.arrays import DamageError, StoredArray, stored_dtype
from dimred_dask.store.checkpoints import Checkpoints
from dimred_dask.store.disk import PARTIAL
from dimred_dask.store.result import METADATA, Result, digest, sealed, top_of
from dimred_dask.store.serialization import Arrays, flatten
from dimred_dask.store.swapping import link
from dimred_dask.store.verify import text_bytes
from dimred_dask.store.workspace import Workspace, as_json

_CHUNK_BYTES = 16 << 20
_AXES = {
    "components": ("component", "feature"),
    "mixing": ("feature", "component"),
    "scalings": ("feature", "component"),
    "landmarks": ("landmark", "feature"),
    "means": ("class", "feature"),
    "classes": ("class",),
    **dict.fromkeys(("mean", "scale", "feature_names_in", "feature_weights"), ("feature",)),
    **dict.fromkeys(
        ("explained_variance", "explained_variance_ratio", "singular_values", "eigenvalues"),
        ("component",),
    ),
}


class Draft:
    def __init__(self, space: Workspace, identity: str, extends: bool, setting: Any) -> None:
        """With `extends`, it appends to the result. Work resumes only in the same `setting`."""
        self.space, self.extends, old = space, extends, space.result
        self.in_place = extends or space.is_inside
        key = digest(identity, extends, old and old.record["checksum"], __version__, setting)
        self.resumed = space.begin(identity, key, self.in_place)
        self.work = space.folder / key
        self.location = space.output if self.in_place else self.work / "result"
        self.nodes = dict(old.nodes) if old and extends else {}
        self.unflushed: list[str] = []
        self._has_twins = False

    def checkpoints(self, phase: str, vouch: Callable[[Any], None] | None = None) -> Checkpoints:
        def before_saving(summary: Any) -> None:
            self.space.lock.fence.check()
            if vouch:
                vouch(summary)

        return Checkpoints(self.work / phase, before_saving)

    def add_rows(self, name: str, array: StoredArray) -> StoredArray:
        """Make `array` part of the result. The caller writes its chunks, and flushes them."""
        self.space.take(name)
        notes = {}
        if name not in self.nodes:
            array = replace(array, location=self.location / name, separator=self._separator(name))
        elif self.extends:
            with suppress(ValueError, TypeError, LookupError):  # the user may have added some
                notes = json.loads((array.location / METADATA).read() or "")["attributes"]
        self.nodes[name] = array.metadata | {"attributes": notes}
        return array

    def rewritable(self, array: StoredArray) -> StoredArray:
        """`array`, under chunk names that no reader sees before the commit."""
        name = array.location.name
        if array.separator == self._separator(name):
            return array
        twin = replace(array, separator=self._separator(name))
        self._has_twins = True
        self.space.lock.confirm()
        map_each(partial(_copy_chunk, array, twin), array.chunks, title=f"copy {name}")
        self.unflushed += [f"{name}/{twin.key(index)}" for index in twin.chunks]
        return self.add_rows(name, twin)

    def overwrite(self, array: StoredArray, rows: np.ndarray, values: np.ndarray) -> None:
        """Set these rows of a `rewritable` array."""
        for index, places in array.by_chunk(rows):
            chunk = array.read_chunk(index).copy()
            chunk[rows[places] % array.chunk_rows] = values[places]
            self.space.lock.fence.check()
            array.write_chunk(index, chunk, durable=True)  # a checkpoint may vouch for it

    def add_group(self, path: str, attributes: dict[str, Any], arrays: Arrays) -> None:
        """Write a group and its arrays, replacing any group that the draft has at `path`."""
        self.drop(path)
        self.nodes[path] = _group(attributes)
        sizes: dict[str, int] = {}
        self.space.lock.fence.check()
        for name, values in arrays.items():
            rows = max(1, min(len(values), _CHUNK_BYTES // max(1, values[:1].nbytes)))
            axes, dtype = _dimensions(name, values, sizes), stored_dtype(values.dtype)
            place, separator = self.location / path / name, self._separator(f"{path}/{name}")
            array = StoredArray(place, values.shape, dtype, rows, axes, separator)
            for index, span in zip(array.chunks, spans(len(values), rows), strict=False):
                array.write_chunk(index, values[span])
                self.unflushed.append(f"{path}/{name}/{array.key(index)}")
            self.nodes[f"{path}/{name}"] = array.metadata

    def drop(self, path: str) -> None:
        """Leave an array or a group out of the result."""
        self.nodes = {at: n for at, n in self.nodes.items() if not f"{at}/".startswith(f"{path}/")}

    def add_tree(self, path: str, name: str, value: Any) -> None:
        arrays: Arrays = {}
        self.add_group(path, {name: flatten(value, arrays)}, arrays)

    def commit(self, record: dict[str, Any]) -> Result:
        """Chunks reach the disk, then the metadata of each array, and last the root."""
        sizes = text_bytes(Result(self.location, record, self.nodes))
        record, old = sealed({**record, "text_bytes": sizes}), self.space.result
        kept = old.nodes if old and self.extends else {}
        changed = [path for path, node in self.nodes.items() if kept.get(path) != node]
        if self.in_place:
            self.location.flush(self.unflushed)
            self.unflushed.clear()
        self.space.lock.confirm()
        for path in changed:
            (self.location / path / METADATA).write(as_json(self.nodes[path]))
        self.location.flush([*self.unflushed, *(f"{path}/{METADATA}" for path in changed)])
        self.space.lock.confirm()
        (self.location / METADATA).write(self._root(record), durable=True)
        result = Result(self.space.output, record, self.nodes)
        if not self.in_place:
            if self.resumed:  # a kill may have cut a write short
                names = [entry.name for entry in self.location.files()]
                self.location.delete_files([name for name in names if name.endswith(PARTIAL)])
            self.space.swap_in(self.location)
        with suppress(OSError, RunError):  # the result stands, and the next run tidies up
            if self.in_place and (self.resumed or not self.extends or self._has_twins):
                self.space.clear()
            else:
                self.location.delete_files(sorted(old.files - result.files) if kept and old else [])
                self.space.forget()
        return result

    def _root(self, record: dict[str, Any]) -> bytes:
        """With the attributes and the arrays that the user has added to the root, even just now."""
        old = json.loads((self.space.output / METADATA).read() or "{}")
        listed = (old.get("consolidated_metadata") or {}).get("metadata", {})
        ours = self.space.ours
        nodes = {path: node for path, node in listed.items() if top_of(path) not in ours}
        inline = {"kind": "inline", "must_understand": False, "metadata": nodes | self.nodes}
        root = _group({**old.get("attributes", {}), "dimred": record})
        return json.dumps({**root, "consolidated_metadata": inline}).encode()

    def _separator(self, path: str) -> str:
        old = self.space.result
        return "." if old and self.in_place and path in old and old[path].separator == "/" else "/"


@contextmanager
def drafting(
    space: Workspace, identity: str, extends: bool = False, setting: Any = None
) -> Iterator[Draft]:
    """A draft, whose work is kept after a failure if a retry could use it."""
    draft = Draft(space, identity, extends, setting)
    try:
        yield draft
    except BaseException as error:
        hopeless = isinstance(error, InputError) and not isinstance(error, SetupError)
        with suppress(OSError, RunError, InputError):
            if isinstance(error, DamageError) or (hopeless and not draft.resumed):
                space.clear()
            elif draft.in_place and not space.output.remote:
                space.mend()
        raise


def _copy_chunk(array: StoredArray, twin: StoredArray, index: int) -> None:
    source, target = array.location / array.key(index), twin.location / twin.key(index)
    if source.remote:
        if (content := source.read()) is not None:
            target.write(content)
    elif source.stat():  # a chunk that is lost stays so
        os.makedirs(str(target.parent), exist_ok=True)
        link(str(source), str(target))


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _group(attributes: dict[str, Any]) -> dict[str, Any]:
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}


def _dimensions(name: str, values: np.ndarray, sizes: dict[str, int]) -> tuple[str, ...]:
    """xarray needs every axis named, and one length for each name in a group."""
    usual = _AXES.get(name, ())
    return tuple(
        usual[axis]
        if len(usual) == values.ndim and sizes.setdefault(usual[axis], length) == length
        else f"{name}_{axis}"
        for axis, length in enumerate(values.shape)
    )
