"""The interface that `Disk` and `Remote` implement."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

Buffer: TypeAlias = Any
"""Bytes, or a flat NumPy array of them."""
LITTER = frozenset({".DS_Store", "._.DS_Store", "Thumbs.db", "desktop.ini"})
"""What a file manager leaves in a folder that it has shown. No listing holds these."""


class Entry(NamedTuple):
    """A file, by its path below the listed folder; `stamp` is its mtime or ETag."""

    name: str
    size: int
    stamp: str


class Location(ABC):
    """A file or folder. It holds no connection, so it can be sent to workers.

    `str(location)` holds no credentials, so it is safe to log and to store.
    """

    remote: bool

    @property
    @abstractmethod
    def name(self) -> str:
        """The last part of the path."""

    @abstractmethod
    def __truediv__(self, below: str) -> Self: ...

    @property
    @abstractmethod
    def parent(self) -> Self: ...

    @abstractmethod
    def read(self, start: int = 0, stop: int | None = None) -> bytes | None:
        """The file's bytes, or None if there is no such file."""

    @abstractmethod
    def open(self) -> Any:
        """The file, open for reading and seeking."""

    @abstractmethod
    def stat(self) -> Entry | None:
        """None if this is not a file."""

    @abstractmethod
    def files(self) -> Iterator[Entry]:
        """Every file below this folder, at any depth and in any order."""

    @abstractmethod
    def children(self) -> list[str]:
        """The names of the files and folders directly in this folder."""

    @abstractmethod
    def write(self, *parts: Buffer, durable: bool = False) -> None:
        """Replace the file in one step. With `durable`, it also outlasts a power cut."""

    @abstractmethod
    def flush(self, names: Iterable[str]) -> None:
        """Make these files below this folder outlast a power cut."""

    @abstractmethod
    def delete(self) -> None:
        """Remove the file, or the folder and all in it, if it is there."""

    @abstractmethod
    def delete_files(self, names: list[str]) -> None:
        """Remove these files below this folder, and the folders that they leave empty."""

    @abstractmethod
    def zarr_store(self) -> Any:
        """A read-only store for `zarr.open` and `xarray.open_zarr`."""

    def pinned(self, entry: Entry | None, members: Sequence[Entry] = ()) -> Self:
        """A remote file, or folder of `members`, whose reads fail if they find another version."""
        return self

    def fetched(self) -> Self:
        """The same file, read from a copy on scratch if its server cannot send parts of it."""
        return self

    @property
    def canonical(self) -> str:
        """The path with links resolved, so that equal locations compare equal."""
        return str(self)

    def holds(self, other: Location) -> bool:
        """Whether `other` is this place or lies in it."""
        return f"{other.canonical}/".startswith(f"{self.canonical.rstrip('/')}/")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"
