"""A Zarr store in a zip file. zarr's own `ZipStore` keeps the file open, and needs it on a disk."""

import asyncio
import zipfile
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any

from zarr.abc.store import OffsetByteRequest, RangeByteRequest, Store, SuffixByteRequest

from dimred_dask.errors import InputError
from dimred_dask.sources.files import ZARR_MARKERS, Source
from dimred_dask.sources.formats.zips import members_of, opened, seek_member
from dimred_dask.store.locations import Entry


class Zipped(Store):
    supports_writes = supports_deletes = False
    supports_listing = True

    def __init__(self, source: Source) -> None:
        super().__init__(read_only=True)
        members = members_of(source)
        paths = (name.rpartition("/") for name in members)
        folders = {folder + slash for folder, slash, leaf in paths if leaf in ZARR_MARKERS}
        root = min(folders, key=len, default="")  # `zip -r` keeps the store's own folder
        if not folders or not all(folder.startswith(root) for folder in folders):
            raise InputError(
                f"{source} does not hold one Zarr store. Unpack it, or name zipped text .csv.zip."
            )
        self.source = source
        self.members = {n[len(root) :]: info for n, info in members.items() if n.startswith(root)}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Zipped) and self.source == other.source

    def entries(self) -> Sequence[Entry]:
        return [Entry(name, info.file_size, str(info.CRC)) for name, info in self.members.items()]

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        if (info := self.members.get(key)) is None:
            return None
        return prototype.buffer.from_bytes(await asyncio.to_thread(self._read, info, byte_range))

    async def get_partial_values(self, prototype: Any, key_ranges: Iterable[Any]) -> Any:
        return [await self.get(key, prototype, part) for key, part in key_ranges]

    async def exists(self, key: str) -> bool:
        return key in self.members

    async def set(self, key: str, value: Any) -> None:
        self._check_writable()

    async def delete(self, key: str) -> None:
        self._check_writable()

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for name in self.members:
            if name.startswith(prefix):
                yield name

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        prefix = f"{prefix.strip('/')}/".lstrip("/")
        for name in {
            key[len(prefix) :].partition("/")[0] async for key in self.list_prefix(prefix)
        }:
            yield name

    def _read(self, info: zipfile.ZipInfo, part: Any) -> bytes:
        start, stop = 0, info.file_size
        if isinstance(part, RangeByteRequest):
            start, stop = part.start, min(part.end, stop)
        elif isinstance(part, OffsetByteRequest):
            start = part.offset
        elif isinstance(part, SuffixByteRequest):
            start = max(0, stop - part.suffix)
        with self.source.explained():
            if not self.source.location.remote:
                self.source.check_unchanged()
            if part is not None and info.compress_type == zipfile.ZIP_STORED:
                with self.source.location.open() as file:  # zipfile seeks by reading
                    file.seek(seek_member(file, info) + start)
                    return file.read(max(0, stop - start))
            with opened(self.source, info) as member:
                member.seek(start)
                return member.read(max(0, stop - start))
