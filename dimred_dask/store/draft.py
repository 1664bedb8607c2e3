"""A result in the making. Nobody sees any of it until its root zarr.json is written.

That holds in place, too. Appended rows lie beyond the shapes that the old root gives. A replacing
result names its chunks with the other of Zarr's two separators (`c.0.0` for `c/0/0`, and back), so
that both results are whole side by side when the root changes.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from dimred_dask import __version__
from dimred_dask.errors import InputError, RunError
from dimred_dask.numerics.arrays import spans
from dimred_dask.store.arrays import StoredArray, stored_dtype
from dimred_dask.store.checkpoints import Checkpoints
from dimred_dask.store.remote import RefusedError
from dimred_dask.store.result import FORMAT_VERSION, METADATA, Result
from dimred_dask.store.trees import Arrays, flatten
from dimred_dask.store.workspace import Workspace, as_json, digest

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
    def __init__(self, space: Workspace, identity: str, extends: bool = False) -> None:
        """With `extends`, the draft is the present result and more rows."""
        self.space, self.extends, old = space, extends, space.result
        self.in_place = extends or space.is_inside
        key = digest(identity, extends, old and old.record["identity"], __version__)
        self.resumed = space.begin(identity, key, self.in_place)
        self.work = space.folder / key
        self.location = space.output if self.in_place else self.work / "result"
        self.nodes = dict(old.nodes) if old and extends else {}
        taken = {array.separator for array in old.arrays.values()} if old and self.in_place else ()
        self.separator = "." if "/" in taken else "/"
        self.unflushed: list[str] = []

    def checkpoints(self, phase: str, vouch: Callable[[Any], None] | None = None) -> Checkpoints:
        def before_saving(summary: Any) -> None:
            self.space.lock.fence.check()
            if vouch:
                vouch(summary)

        return Checkpoints(self.work / phase, before_saving)

    def add_rows(self, name: str, array: StoredArray) -> StoredArray:
        """Make `array` part of the result. The caller writes its chunks, and flushes them."""
        if self.extends and self.space.result:
            array = replace(self.space.result[name], shape=array.shape)
        else:
            array = replace(array, location=self.location / name, separator=self.separator)
        self.nodes[name] = array.metadata
        return array

    def add_group(self, path: str, attributes: dict[str, Any], arrays: Arrays) -> None:
        """Add a group of whole arrays, in the place of any that the draft has there."""
        separator = self.separator
        if old := [name for name in self.nodes if name.startswith(f"{path}/")]:
            was = self.nodes[old[0]]["chunk_key_encoding"]["configuration"]["separator"]
            separator = "." if was == "/" else "/"
            self.nodes = {name: node for name, node in self.nodes.items() if name not in old}
        elif self.extends and self.space.result:
            separator = "/"
        self.nodes[path] = _group(attributes)
        sizes: dict[str, int] = {}
        self.space.lock.fence.check()
        for name, values in arrays.items():
            rows = max(1, min(len(values), _CHUNK_BYTES // max(1, values[:1].nbytes)))
            axes, dtype = _dimensions(name, values, sizes), stored_dtype(values.dtype)
            place = self.location / path / name
            array = StoredArray(place, values.shape, dtype, rows, axes, separator)
            for index, span in zip(array.chunks, spans(len(values), rows), strict=False):
                array.write_chunk(index, values[span])
                self.unflushed.append(f"{path}/{name}/{array.key(index)}")
            self.nodes[f"{path}/{name}"] = array.metadata

    def add_tree(self, path: str, name: str, value: Any) -> None:
        arrays: Arrays = {}
        self.add_group(path, {name: flatten(value, arrays)}, arrays)

    def commit(self, record: dict[str, Any]) -> Result:
        """Chunks reach the disk, then the metadata of each array, and last the root."""
        record = {"format_version": FORMAT_VERSION, **record}
        listed = {"kind": "inline", "must_understand": False, "metadata": self.nodes}
        root = as_json({**_group({"dimred": record}), "consolidated_metadata": listed})
        old = self.space.result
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
        (self.location / METADATA).write(root, durable=True)
        if not self.in_place:
            if self.resumed:
                _remove_partial_files(self.location)
            self.space.swap_in(self.location)
        left_files = self.resumed or (
            old is not None and (not self.extends or len(changed) > len(record["arrays"]))
        )
        with suppress(OSError, RunError):  # the result stands; the next run tidies up
            self.space.clear() if left_files else self.space.forget()
        return Result(self.space.output, record, self.nodes)


@contextmanager
def drafting(space: Workspace, identity: str, extends: bool = False) -> Iterator[Draft]:
    """A draft, whose work is kept after a failure if a retry could use it."""
    draft = Draft(space, identity, extends)
    try:
        yield draft
    except BaseException as error:
        hopeless = isinstance(error, InputError) and not isinstance(error, RefusedError)
        with suppress(OSError, RunError, InputError):
            if hopeless and not draft.resumed:
                space.clear()
            elif draft.in_place and not space.output.remote:
                space.mend()
        raise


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


def _remove_partial_files(location: Any) -> None:
    location.delete_files([e.name for e in location.files() if e.name.endswith(".partial")])
