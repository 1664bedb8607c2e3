"""Locations on a local or shared file system."""

import errno
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from secrets import token_hex
from typing import Any, BinaryIO, Self

from dimred_dask.store.base import LITTER, Buffer, Entry, Location

PARTIAL = ".partial"
"""The suffix of a file that is still being written."""
_ABSENT = (FileNotFoundError, NotADirectoryError)
_WORTH_A_SYNC = 1 << 19
_SYNCS_AT_ONCE = 16  # a file system commits waiting syncs together


@dataclass(frozen=True, repr=False)
class Disk(Location):
    path: str
    remote = False

    def __str__(self) -> str:
        return self.path

    def __fspath__(self) -> str:
        return self.path

    def __truediv__(self, below: str) -> Self:
        return type(self)(f"{self.path.rstrip('/')}/{below}") if below else self

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def parent(self) -> Self:
        return type(self)(os.path.dirname(self.path))

    @property
    def canonical(self) -> str:
        return os.path.realpath(self.path)

    def read(self, start: int = 0, stop: int | None = None) -> bytes | None:
        try:
            with self.open() as file:
                file.seek(start)
                return file.read(-1 if stop is None else stop - start)
        except (*_ABSENT, IsADirectoryError):
            return None

    def open(self) -> Any:
        return open(self.path, "rb")

    def stat(self) -> Entry | None:
        try:
            status = os.stat(self.path)
        except _ABSENT:
            return None
        return None if stat.S_ISDIR(status.st_mode) else _entry(self.name, status)

    def files(self) -> Iterator[Entry]:
        return _walk(self.path)

    def children(self) -> list[str]:
        try:
            return [name for name in os.listdir(self.path) if name not in LITTER]
        except _ABSENT:
            return []

    def write(self, *parts: Buffer, durable: bool = False) -> None:
        partial = f"{self.path}.{token_hex(4)}{PARTIAL}"
        created = _make_folders(self.parent.path)
        try:
            with open(partial, "wb") as file:
                file.writelines(parts)
                if file.tell() >= _WORTH_A_SYNC:
                    _write_through(file)
            if durable:
                sync(partial)
            os.replace(partial, self.path)
        except BaseException:
            with suppress(OSError):
                os.unlink(partial)
            raise
        if durable:
            for path in (self.path, *created):
                sync(os.path.dirname(path))

    def flush(self, names: Iterable[str]) -> None:
        paths = {self.path, self.parent.path}
        for name in names:
            while name and f"{self.path}/{name}" not in paths:
                paths.add(f"{self.path}/{name}")
                name = os.path.dirname(name)
        with ThreadPoolExecutor(_SYNCS_AT_ONCE) as pool:
            list(pool.map(sync, paths))

    def delete(self) -> None:
        if os.path.isdir(self.path) and not os.path.islink(self.path):
            shutil.rmtree(self.path)
        else:
            with suppress(*_ABSENT):
                os.unlink(self.path)

    def delete_files(self, names: list[str]) -> None:
        for name in names:
            (self / name).delete()
            with suppress(OSError):  # stop at the first folder that is not empty
                while name := os.path.dirname(name):
                    os.rmdir(self / name)

    def zarr_store(self) -> Any:
        from zarr.storage import LocalStore

        return LocalStore(self.path, read_only=True)


def sync(path: str) -> None:
    """Call fsync on a file or a folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:  # SMB and some FUSE file systems have no such call for a folder
        if error.errno not in (errno.EINVAL, errno.ENOTSUP) or not os.path.isdir(path):
            raise
    finally:
        os.close(descriptor)


def rename_onto(folder: str, target: str) -> None:
    """Rename a folder to a path that is free, or is a folder with nothing but litter in it."""
    for name in LITTER:
        (Disk(target) / name).delete()
    os.rename(folder, target)


def _write_through(file: BinaryIO) -> None:
    """Sync a file and drop it from the page cache, where it would evict the input."""
    file.flush()
    os.fsync(file.fileno())
    uncache(file.fileno())


def uncache(descriptor: int, start: int = 0, length: int = 0) -> None:
    """Advise the kernel to drop a byte range, by default the whole file, from the page cache."""
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError):
            os.posix_fadvise(descriptor, start, length, os.POSIX_FADV_DONTNEED)


def _make_folders(path: str) -> list[str]:
    missing = []
    while not os.path.isdir(path):
        missing.append(path)
        path = os.path.dirname(path)
    if missing:
        os.makedirs(missing[0], exist_ok=True)
    return missing


def _entry(name: str, status: os.stat_result) -> Entry:
    return Entry(name, status.st_size, str(status.st_mtime_ns))


def _walk(root: str) -> Iterator[Entry]:
    """Yield every file below `root`. Links are followed, unless they form a loop."""
    waiting: list[tuple[str, str, tuple[str, ...]]] = [(root, "", ())]
    while waiting:
        folder, prefix, linked_from = waiting.pop()
        try:
            with os.scandir(folder) as scan:
                found = list(scan)
        except _ABSENT:
            continue
        for child in found:
            if child.name in LITTER:
                continue
            if child.is_file():
                yield _entry(prefix + child.name, child.stat())
            elif child.is_dir(follow_symlinks=False):
                waiting.append((child.path, f"{prefix}{child.name}/", linked_from))
            elif child.is_dir():
                above = (*linked_from, folder)
                if not any(Disk(child.path).holds(Disk(one)) for one in above):
                    waiting.append((child.path, f"{prefix}{child.name}/", above))
