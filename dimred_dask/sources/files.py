"""Which files a path, folder, glob or URL stands for, and what tells that one has changed."""

import glob
import hashlib
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from dimred_dask.errors import InputError, RunError
from dimred_dask.store.locations import Entry, Location, is_url, locate

EXAMPLE = "example:"
_ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_WILDCARD = re.compile(r"[*?\[]")
_UPLOAD_SECONDS = 600
"""A shard that is cut short and was written to this recently may yet be completed."""


@dataclass(frozen=True)
class Source:
    """One input file or Zarr store. A store has no `entry`."""

    location: Location
    entry: Entry | None = None
    is_shard: bool = False
    """It was found in a folder or by a glob, where a producer may still be writing."""

    def __str__(self) -> str:
        return str(self.location)

    @contextmanager
    def explained(self, part: str = "") -> Iterator[None]:
        """Name this file in whatever a library raises about it."""
        try:
            yield
        except (InputError, RunError, MemoryError):
            raise
        except PermissionError as error:
            raise InputError(f"{self} may not be read: {error}.") from error
        except Exception as error:
            if isinstance(error, OSError) and error.errno and error.errno > 0:
                raise RunError(f"{self} could not be read: {error}.") from error
            raise self.damaged(f"{part}{str(error).strip()[:300] or repr(error)}") from error

    def damaged(self, cause: str) -> Exception:
        self.check_unchanged()
        text = f"{self} is cut short or damaged ({cause})."
        if self.is_shard and not self.location.remote:
            age = time.time() - os.path.getmtime(str(self.location))
            if age < _UPLOAD_SECONDS:
                return RunError(f"{text} It is new: if it is still arriving, run again later.")
        return InputError(f"{text} Copy it again, or leave it out.")

    def check_unchanged(self) -> None:
        if self.entry is not None:
            now = self.location.stat()
            if now is None or now[1:] != self.entry[1:]:
                raise RunError(f"{self} changed while it was being read. Run again.")


def list_files(
    path: str | Sequence[str], storage_options: Mapping[str, Any] | None = None
) -> list[Entry]:
    """The input's files in row order, by full name. A Zarr store is one, stamped by all in it."""
    if isinstance(path, str) and path.startswith(EXAMPLE):
        return [Entry(path, 0, "")]
    if not isinstance(path, str | os.PathLike):
        return [entry for one in path for entry in list_files(one, storage_options)]
    records = []
    for source in find(path, storage_options):
        entries = [source.entry] if source.entry else members(source.location)
        stamp = source.entry.stamp if source.entry else digest(entries)
        records.append(Entry(str(source), sum(entry.size for entry in entries), stamp))
    return records


def members(store: Location) -> list[Entry]:
    """The files of a Zarr store. A web server lists nothing, so there only the root's metadata."""
    if is_web(str(store)):
        return [entry for name in _ZARR_MARKERS if (entry := (store / name).stat())]
    return list(store.files())


def digest(entries: Iterable[Entry]) -> str:
    lines = sorted(f"{name} {size} {stamp}" for name, size, stamp in entries)
    return hashlib.sha256("\n".join(lines).encode(errors="surrogateescape")).hexdigest()[:32]


def find(path: str | Sequence[str], storage_options: Mapping[str, Any] | None) -> list[Source]:
    """A list keeps its order; what a folder or glob holds comes in natural order."""
    if not isinstance(path, str | os.PathLike):
        sources = [source for one in path for source in find(one, storage_options)]
        seen: set[str] = set()
        for source in sources:
            if str(source) in seen:
                raise InputError(f"{source} is in input.path twice; its rows would count twice.")
            seen.add(str(source))
        return sources
    path = os.fspath(path)
    location = locate(path, storage_options)
    if found := _at(location):
        return found
    if _WILDCARD.search(path) and not is_web(path):
        if found := _remote_glob(location) if location.remote else _local_glob(str(location)):
            return sorted(found, key=lambda source: _natural(str(source)))
        raise InputError(f"No file matches {location}. Check input.path.")
    if not is_url(path) and os.path.isdir(str(location)):
        raise InputError(f"The folder {location} holds no files to read. Check input.path.")
    raise InputError(f"{location} does not exist. Check input.path.")


def _at(location: Location, is_shard: bool = False) -> list[Source]:
    if entry := location.stat():
        return [Source(location, entry, is_shard)]
    if any((location / marker).stat() for marker in _ZARR_MARKERS):
        return [Source(location, None, is_shard)]
    if is_web(str(location)):
        return []
    found = _in_folder(location)
    return [found[name] for name in sorted(found, key=_natural) if not _is_hidden(name)]


def _in_folder(folder: Location) -> dict[str, Source]:
    entries = list(folder.files())
    parents = (entry.name.rpartition("/") for entry in entries)
    stores = {parent for parent, _, name in parents if name in _ZARR_MARKERS}
    found = {}
    for entry in entries:
        store = next((above for above in _above(entry.name) if above in stores), None)
        name = store or entry.name
        if name not in found:
            found[name] = Source(folder / name, None if store else entry, is_shard=True)
    return found


def _local_glob(pattern: str) -> list[Source]:
    # A folder above the pattern may have brackets in its own name.
    root = pattern
    while not os.path.isdir(root):
        root = os.path.dirname(root)
    below = os.path.relpath(pattern, root)
    matches = glob.glob(below, root_dir=root, recursive=True)
    visible = {name for name in matches if _matches(below.split("/"), name.split("/"))}
    outermost = (name for name in visible if visible.isdisjoint(_above(name)))
    return [source for name in outermost for source in _at(locate(root) / name, is_shard=True)]


def _remote_glob(location: Location) -> list[Source]:
    pattern: list[str] = []
    while _WILDCARD.search(str(location)) and location.name:
        location, pattern = location.parent, [location.name, *pattern]
    found = _in_folder(location)
    return [source for name, source in found.items() if _matches(pattern, name.split("/"))]


def _matches(pattern: list[str], parts: list[str]) -> bool:
    """Whether the path, or a folder above it, fits. A wildcard passes over hidden names."""
    if not pattern:
        return not any(map(_is_hidden, parts))
    if not parts:
        return False
    hidden = _is_hidden(parts[0]) and not _is_hidden(pattern[0])
    if pattern[0] == "**":
        return _matches(pattern[1:], parts) or (not hidden and _matches(pattern, parts[1:]))
    return not hidden and fnmatchcase(parts[0], pattern[0]) and _matches(pattern[1:], parts[1:])


def _above(name: str) -> Iterator[str]:
    return (name[: slash.start()] for slash in re.finditer("/", name))


def _is_hidden(name: str) -> bool:
    return any(part.startswith(("_", ".")) for part in name.split("/"))


def is_web(path: str) -> bool:
    return path.lower().startswith(("http://", "https://"))


def _natural(name: str) -> tuple[list[Any], str]:
    """part-2 comes before part-10."""
    pieces = re.split("([0-9]+)", name)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name
