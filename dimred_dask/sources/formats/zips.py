"""The members of a zip file, on a disk or in an object store, each opened without the others."""

import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dimred_dask.errors import InputError
from dimred_dask.sources.files import Source

_LOCAL_HEADER = struct.Struct("<4s22xHH")


def members_of(source: Source) -> dict[str, zipfile.ZipInfo]:
    """Of a name that was written twice, the later."""
    with source.location.open() as file, zipfile.ZipFile(file) as archive:
        members = {info.filename: info for info in archive.infolist() if not info.is_dir()}
    if any(info.flag_bits & 1 for info in members.values()):
        raise InputError(f"{source} is encrypted. Unpack it first.")
    return members


def seek_member(file: Any, info: zipfile.ZipInfo) -> int:
    """Go to its first stored byte."""
    file.seek(info.header_offset)
    signature, name, extra = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    if signature != b"PK\x03\x04":
        raise zipfile.BadZipFile(f"{info.filename} is not where the directory says")
    return file.seek(name + extra, 1)


@contextmanager
def opened(source: Source, info: zipfile.ZipInfo) -> Iterator[Any]:
    """`ZipFile.open` would read the whole directory again."""
    with source.location.open() as file:
        seek_member(file, info)
        with zipfile.ZipExtFile(file, "r", info) as member:
            yield member
