"""A `Remote` folder as a Zarr store, so that zarr's reads are retried and checked as ours are."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TYPE_CHECKING, Any

from zarr.abc.store import Store, SuffixByteRequest

if TYPE_CHECKING:
    from dimred_dask.store.remote import Remote

_REQUESTS_AT_ONCE = 32


class RemoteStore(Store):
    supports_writes = supports_deletes = False
    supports_listing = True

    def __init__(self, folder: "Remote") -> None:
        super().__init__(read_only=True)
        self.folder = folder

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemoteStore) and self.folder == other.folder

    def __str__(self) -> str:
        return str(self.folder)

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        file = self.folder / key
        if isinstance(byte_range, SuffixByteRequest):
            content = await _in_thread(file.tail, byte_range.suffix)
        else:
            start = getattr(byte_range, "start", getattr(byte_range, "offset", 0))
            content = await _in_thread(file.read, start, getattr(byte_range, "end", None))
        return None if content is None else prototype.buffer.from_bytes(content)

    async def get_partial_values(self, prototype: Any, key_ranges: Iterable[Any]) -> Any:
        return await asyncio.gather(*(self.get(key, prototype, part) for key, part in key_ranges))

    async def exists(self, key: str) -> bool:
        return await _in_thread((self.folder / key).exists)

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await _in_thread((self.folder / prefix).children):
            yield name

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for entry in await _in_thread((self.folder / prefix).files):
            yield f"{prefix.strip('/')}/{entry.name}".lstrip("/")

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def set(self, key: str, value: Any) -> None:
        self._check_writable()

    async def delete(self, key: str) -> None:
        self._check_writable()


async def _in_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    loop = asyncio.get_running_loop()
    return await loop.run_in_executor(_threads(os.getpid()), function, *arguments)


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """The loop's own has a few for each core, which is too few to hide a server's delay."""
    return ThreadPoolExecutor(_REQUESTS_AT_ONCE, "dimred-zarr")
