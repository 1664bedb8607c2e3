"""Which files a path, folder, glob or URL stands for, and what tells that one has changed."""

import glob
import hashlib
import os
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import compress
from typing import Any

from dimred_dask.errors import InputError, RunError
from dimred_dask.sources.lakehouses import refuse_lakehouse
from dimred_dask.store.locations import Entry, Location, is_url, is_web, locate

EXAMPLE = "example:"
COMPRESSIONS = ("gz", "zst", "bz2", "xz", "zip")
ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_WILDCARD = re.compile(r"[*?\[]")
_PAGE = re.compile(rb"(?i)\s*<(!doctype|html|\?xml)")
_UNSUPPORTED = re.compile(r"(?i)UnknownCodec|unknown codec|not (available|supported)|unsupported")
_DAMAGE = re.compile(
    r"(?i)\bEOF|BadZip|BadGzip|JSONDecode|LZMAError|truncated|corrupt|checksum|\bCRC|magic"
    r"|signature|decompress|inflate|end of (file|stream)|invalid data stream|thrift|file size is"
    r"|filter returned|not an arrow file"
)
"""How the libraries say that bytes are wrong or lacking. Their error types seldom tell."""
_LOOKS_AT_ONCE = 16
_UPLOAD_SECONDS = 600
"""A shard that is cut short and was written to this recently may yet be completed."""


@dataclass(frozen=True)
class Source:
    """One input file or Zarr store. A store has no `entry`."""

    location: Location
    entry: Entry | None = None
    is_shard: bool = False
    """It was found in a folder or by a glob, where a producer may still be writing."""
    members: Sequence[Entry] = field(default=(), compare=False, repr=False)
    """The files of a store. A web server lists nothing, so there only the root's metadata."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "location", self.location.pinned(self.entry, self.members))

    def __str__(self) -> str:
        return str(self.location)

    def fetched(self) -> "Source":
        """With a copy on scratch, if it lies on a web server that cannot send parts of it."""
        whole = self.location.fetched() if self.entry else self.location
        return self if whole is self.location else replace(self, location=whole)

    def stamped(self) -> Entry:
        """By its full name. A store is stamped by all that is in it."""
        if self.entry:
            return self.entry._replace(name=str(self))
        return Entry(str(self), sum(entry.size for entry in self.members), digest(self.members))

    @contextmanager
    def explained(self, part: str = "") -> Iterator[None]:
        """Name this file in whatever a library raises about it."""
        try:
            yield
        except (InputError, RunError, MemoryError):
            raise
        except PermissionError as error:
            raise InputError(f"{self} may not be read: {error}.") from error
        except NotImplementedError as error:
            raise InputError(f"{self} uses a feature that cannot be read: {error}.") from error
        except Exception as error:
            if isinstance(error, OSError) and error.errno and error.errno > 0:
                raise RunError(f"{self} could not be read: {error}.") from error
            cause = f"{part}{str(error).strip()[:300] or repr(error)}"
            told = f"{type(error).__name__} {error}"
            if isinstance(error, ImportError | NotImplementedError) or _UNSUPPORTED.search(told):
                raise InputError(
                    f"{self} needs something that the installed libraries lack ({cause})."
                ) from error
            if part or _DAMAGE.search(told):  # a `part` is a chunk whose codec is known
                raise self.damaged(cause) from error
            advice = "Check that the program that wrote it can open it."
            raise self._refusal(f"{self} could not be read ({cause}).", advice) from error

    def damaged(self, cause: str) -> Exception:
        text = f"{self} is cut short or damaged ({cause})."
        return self._refusal(text, "Copy it again, or leave it out.")

    def _refusal(self, text: str, advice: str) -> Exception:
        self.check_unchanged()
        if self.is_shard and not self.location.remote:
            age = time.time() - os.path.getmtime(str(self.location))
            if age < _UPLOAD_SECONDS:
                return RunError(f"{text} It is new: if it is still arriving, run again later.")
        return InputError(f"{text} {advice}")

    def check_start(self, name: str, signature: bytes) -> None:
        """A file of another format under this one's suffix is not damaged."""
        size = min(len(signature), self.entry.size if self.entry else 0)
        if size and not signature.startswith(start := self.location.read(0, size) or b""):
            raise InputError(
                f"{self} is not a {name} file that can be read: it starts with {start!r}. "
                "If it is in another format, give it that format's suffix."
            )

    def check_unchanged(self) -> None:
        now = self.location.stat() if self.entry else any(_markers(self.location))
        if not now:
            raise missing(self)
        if isinstance(now, Entry) and self.entry and now[1:] != self.entry[1:]:
            raise RunError(f"{self} changed while it was being read. Run again.")


def missing(path: object) -> RunError:
    return RunError(
        f"{path} is missing, but was there when the input was opened. "
        "Check that every machine of the job can see it, and run again."
    )


def below(entries: Iterable[Entry], folder: str) -> Iterator[Entry]:
    """Those in the folder, named from there."""
    prefix = f"{folder.strip('/')}/".lstrip("/")
    return (Entry(n[len(prefix) :], size, at) for n, size, at in entries if n.startswith(prefix))


def digest(entries: Iterable[Entry]) -> str:
    lines = sorted(f"{name} {size} {stamp}" for name, size, stamp in entries)
    return hashlib.sha256("\n".join(lines).encode(errors="surrogateescape")).hexdigest()[:32]


def find(path: str | Sequence[str], storage_options: Mapping[str, Any] | None) -> list[Source]:
    """A list keeps its order; what a folder or glob holds comes in natural order."""
    if not isinstance(path, str | os.PathLike):
        return distinct([source for one in path for source in find(one, storage_options)])
    if (path := os.fspath(path)).startswith(EXAMPLE):
        return []
    location = locate(path, storage_options)
    if found := _on_web(location) if is_web(path) else _at(location):
        return found
    if _WILDCARD.search(path) and not is_web(path):
        if found := _remote_glob(location) if location.remote else _local_glob(str(location)):
            return sorted(found, key=lambda source: _natural(str(source)))
        raise InputError(f"No file matches {location}. Check input.path.")
    if not is_url(path) and os.path.isdir(str(location)):
        raise InputError(f"The folder {location} holds no files to read. Check input.path.")
    raise InputError(f"{location} does not exist. Check input.path.")


def distinct(sources: list[Source]) -> list[Source]:
    for name, count in Counter(map(str, sources)).items():
        if count > 1:
            raise InputError(f"{name} is in input.path twice; its rows would count twice.")
    return sources


def _markers(store: Location) -> Iterator[Entry]:
    return (entry for name in ZARR_MARKERS if (entry := (store / name).stat()))


def _on_web(location: Any) -> list[Source]:
    """A server may answer for a store's folder with a page that lists it, or with a refusal."""
    is_file = not location.name.endswith(".zarr") and location.is_data()
    if not is_file and (store := location.as_folder_of(ZARR_MARKERS)):
        return [Source(store, members=list(_markers(store)))]
    if not is_file and _PAGE.match(location.read(0, 256) or b""):
        raise InputError(
            f"{location} is a web page, such as a list of files or a login, and not data or a Zarr "
            "store. Give the URL that downloads each file."
        )
    return [Source(location, entry)] if (entry := location.stat()) else []


def _at(location: Location, is_shard: bool = False) -> list[Source]:
    if entry := location.stat():
        return [Source(location, entry, is_shard)]
    if any(_markers(location)):
        return [Source(location, None, is_shard, list(location.files()))]
    found = _in_folder(location, location.files())
    visible = [found[name] for name in sorted(found, key=_natural) if not _is_hidden(name)]
    return _plain_files(location, visible, found)


def _plain_files(
    root: Location, sources: list[Source], listing: Iterable[str] = ()
) -> list[Source]:
    refuse_lakehouse(root, (source.location for source in sources if source.entry), listing)
    if not root.remote:
        return sources
    empty = [source for source in sources if source.entry and not source.entry.size]
    with ThreadPoolExecutor(_LOOKS_AT_ONCE) as pool:
        markers = set(compress(empty, pool.map(_marks_a_folder, empty)))
    return [source for source in sources if source not in markers]


def _marks_a_folder(empty: Source) -> bool:
    """A listing shows `a.parquet/`, with nothing in it yet, as it does an empty `a.parquet`."""
    return "." not in empty.location.name or empty.location.stat() is None


def _in_folder(folder: Location, listing: Iterable[Entry]) -> dict[str, Source]:
    entries = list(listing)
    parents = (entry.name.rpartition("/") for entry in entries)
    stores = {parent for parent, _, name in parents if name in ZARR_MARKERS}
    found: dict[str, Source] = {}
    members: dict[str, list[Entry]] = {}
    for entry in entries:
        if store := next((above for above in folders_above(entry.name) if above in stores), None):
            members.setdefault(store, []).append(entry._replace(name=entry.name[len(store) + 1 :]))
        else:
            found[entry.name] = Source(folder / entry.name, entry, is_shard=True)
    return found | {name: Source(folder / name, None, True, own) for name, own in members.items()}


def _local_glob(pattern: str) -> list[Source]:
    # A folder above the pattern may have brackets in its own name.
    root = pattern
    while not os.path.isdir(root):
        root = os.path.dirname(root)
    below = os.path.relpath(pattern, root)
    matches = glob.glob(below, root_dir=root, recursive=True)
    visible = {name for name in matches if _matches(below.split("/"), name.split("/"))}
    outermost = (name for name in visible if visible.isdisjoint(folders_above(name)))
    found = [source for name in outermost for source in _at(locate(root) / name, is_shard=True)]
    return _plain_files(locate(root), found)


def _remote_glob(location: Any) -> list[Source]:
    pattern: list[str] = []
    while _WILDCARD.search(str(location)) and location.name:
        location, pattern = location.parent, [location.name, *pattern]
    stem = _WILDCARD.split(pattern[0])[0] if pattern else ""
    found = _in_folder(location, location.files(stem))
    matches = [source for name, source in found.items() if _matches(pattern, name.split("/"))]
    return _plain_files(location, matches, found)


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


def folders_above(name: str) -> Iterator[str]:
    return (name[: slash.start()] for slash in re.finditer("/", name))


def _is_hidden(name: str) -> bool:
    return any(part.startswith(("_", ".")) for part in name.split("/"))


def _natural(name: str) -> tuple[list[Any], str]:
    """part-2 comes before part-10."""
    pieces = re.split("([0-9]+)", name)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name
