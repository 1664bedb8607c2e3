"""Locations in S3, GCS and Azure, through obstore."""

import hashlib
import io
import json
import os
import posixpath
import re
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from operator import methodcaller
from pathlib import Path
from secrets import token_hex
from time import monotonic, sleep
from typing import Any, Self, TypeVar

from dimred_dask.errors import InputError, RunError
from dimred_dask.store import failures, listing
from dimred_dask.store.base import Buffer, Entry, Location
from dimred_dask.store.credentials import store_for
from dimred_dask.store.failures import ConflictError
from dimred_dask.store.listing import as_entry
from dimred_dask.store.secrets import redact, without_login

Answer = TypeVar("Answer")

_BUCKETS = ("s3", "s3a", "gs", "az", "azure", "abfs", "abfss")
_SIGNATURE = re.compile(r"[?&](sig|signature|x-amz-signature|x-goog-signature)=", re.IGNORECASE)
_NO_ETAG = re.compile(r"\d{4}-\d\d-\d\dT|sha256:")
_DELETES_AT_ONCE = 1000
_LARGEST_SINGLE_PUT = 256 << 20
_READ_AHEAD = 1 << 18
_FIRST_CONTACT_SECONDS = 3.0
"""A host that has never answered is more likely misspelt than down."""

_providers: dict[int, tuple[Any, str]] = {}
_regions: dict[tuple[str, "Options"], str] = {}
_answered: set[tuple[str, "Options"]] = set()


@dataclass(frozen=True, repr=False)
class Options:
    """`storage_options` that can name a connection, in this process and in a worker's."""

    given: Mapping[str, Any] = field(compare=False)
    fingerprint: str

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        def named(value: Any) -> str:  # each task brings a worker another copy of a provider
            if callable(value):
                return _providers.setdefault(id(value), (value, token_hex()))[1]
            return str(value)

        clouds = {
            k: v for k, v in os.environ.items() if k.startswith(("AWS_", "AZURE_", "GOOGLE_"))
        }
        text = json.dumps([dict(given), clouds], sort_keys=True, default=named)
        return cls(given, hashlib.sha256(text.encode()).hexdigest())


@dataclass(frozen=True, repr=False)
class Remote(Location):
    root: str
    """The URL of the bucket or host, which may hold credentials."""
    key: str
    options: Options = field(compare=False)
    seen: Entry | None = field(default=None, compare=False)
    """The version of this object that reads must find."""
    seen_below: Sequence[int] = field(default=(), compare=False)
    """The same for each object of a Zarr store, as sorted hashes that are light enough to send."""
    patience: float = field(default=90.0, compare=False)
    """For how many seconds a request is repeated while the server is busy or down."""
    remote = True

    @classmethod
    def from_url(cls, url: str, options: Mapping[str, Any]) -> Self:
        scheme, _, rest = url.partition("://")
        scheme = {"gcs": "gs"}.get(scheme.lower(), scheme.lower())
        host, _, key = rest.partition("/")
        if scheme not in _BUCKETS or not host:
            raise InputError(
                f"{redact(url).partition('?')[0]} is not a URL that can be used. "
                "Write s3://bucket/path, gs://bucket/path, az://container/path or https://host/path."
            )
        if ("@" in rest and ":" in host) or _SIGNATURE.search(rest):
            raise InputError(f"Give the keys of a {scheme}:// URL in storage_options, not in it.")
        return cls(f"{scheme}://{host}", key.strip("/"), Options.of(options))

    def __str__(self) -> str:
        return f"{without_login(self.root)}/{self.key}".rstrip("/")

    def __truediv__(self, below: str) -> Self:
        return self._at(f"{self.key}/{below}".strip("/")) if below else self

    @property
    def name(self) -> str:
        return posixpath.basename(self.key)

    @property
    def parent(self) -> Self:
        return replace(self._at(posixpath.dirname(self.key)), seen_below=())

    @property
    def client(self) -> Any:
        """The obstore store of the whole bucket, in which this location is `key`."""
        region = _regions.get((self.root, self.options))
        return _connect(self.root, self.options, region, os.getpid())

    def pinned(self, entry: Entry | None, members: Sequence[Entry] = ()) -> Self:
        # A listing that has no ETags gives times to more digits than a read does.
        if members and not any(_NO_ETAG.match(member.stamp) for member in members):
            return replace(self, seen_below=array("Q", sorted(map(self._hash, members))))
        return replace(self, seen=entry) if entry else self

    def read(self, start: int = 0, stop: int | None = None) -> bytes | None:
        if stop is not None and stop <= start:
            return b""
        return self._read((start, stop) if stop else {"offset": start} if start else None)

    def tail(self, length: int) -> bytes | None:
        """The last bytes."""
        if self.root.startswith(("s3", "gs")):  # the others may not take a range from the end
            return self._read({"suffix": length})
        return self.read(max(0, entry.size - length)) if (entry := self.stat()) else None

    def open(self) -> Any:
        if (entry := self.seen or self.stat()) is None:
            raise FileNotFoundError(str(self))
        return io.BufferedReader(_Reader(self.pinned(entry), entry.size), _READ_AHEAD)

    def stat(self) -> Entry | None:
        with suppress(FileNotFoundError):
            found = self._call(lambda client: client.head(self.key)) if self.key else None
            # Some stores keep a folder as an empty object of its name.
            if found and (found["size"] or not self.children()):
                return as_entry(self.name, found)
        return None

    def exists(self) -> bool:
        return self.stat() is not None

    def files(self, stem: str = "") -> Iterator[Entry]:
        """With `stem`, only those whose path below this folder starts with it."""
        return iter(self._call(partial(listing.files, self.key, stem)))

    def children(self) -> list[str]:
        return self._call(partial(listing.children, self.key))

    def write(self, *parts: Buffer, durable: bool = False) -> None:
        whole = b"".join(parts)
        in_parts = len(whole) > _LARGEST_SINGLE_PUT
        self._call(lambda client: client.put(self.key, whole, use_multipart=in_parts))

    def upload(self, path: str) -> None:
        """Replace the object by a local file of any size."""
        self._call(lambda client: client.put(self.key, Path(path)))

    def read_version(self) -> tuple[bytes, dict[str, Any]] | None:
        """The object, and the version that `write_if` takes."""

        def request(client: Any) -> tuple[bytes, dict[str, Any]]:
            response = client.get(self.key)
            version = _version(response.meta)
            return bytes(response.bytes()), version

        with suppress(FileNotFoundError):
            return self._call(request)
        return None

    def write_if(self, content: bytes, version: dict[str, Any] | None) -> dict[str, Any]:
        """Write only if the object has this version, or with None is absent."""
        mode = version or "create"
        return _version(self._call(lambda client: client.put(self.key, content, mode=mode)))

    def flush(self, names: Iterable[str]) -> None:
        """An object is durable once its upload is acknowledged."""

    def delete(self) -> None:
        self.delete_files([entry.name for entry in self.files()] or [""])

    def delete_files(self, names: list[str]) -> None:
        for start in range(0, len(names), _DELETES_AT_ONCE):
            keys = [(self / name).key for name in names[start : start + _DELETES_AT_ONCE]]
            with suppress(FileNotFoundError):
                self._call(methodcaller("delete", keys))

    def zarr_store(self) -> Any:
        from dimred_dask.store.remote_zarr import RemoteStore

        return RemoteStore(self)

    def _at(self, key: str) -> Self:
        return replace(self, key=key, seen=None)

    def _call(self, request: Callable[[Any], Answer]) -> Answer:
        """Give `request` the client, until it succeeds or there is no more hope.

        obstore retries too, but cannot tell a busy server from a wrong name or a lack of keys.
        """
        connection, started, pause = (self.root, self.options), monotonic(), 0.5
        while True:
            region, client = _regions.get(connection), self.client
            from obstore.exceptions import BaseError

            try:
                answer = request(client)
                _answered.add(connection)
                return answer
            except (InputError, RunError):
                raise
            except (BaseError, FileNotFoundError, ValueError) as error:
                if self.root.startswith("s3") and region is None:
                    bucket = self.root.partition("://")[2]
                    if found := failures.true_region(bucket, error):
                        _regions[connection] = found
                        continue
                if monotonic() - started >= self._patience_for(error):
                    raise self._explanation(error) from None
            sleep(pause)
            pause = min(2 * pause, 10)

    def _patience_for(self, error: Exception) -> float:
        if "max_retries" in self.options.given:
            return 0
        if failures.is_unanswered(error) and (self.root, self.options) not in _answered:
            return min(self.patience, _FIRST_CONTACT_SECONDS)
        return self.patience if failures.is_busy(error) or failures.is_unanswered(error) else 0

    def _explanation(self, error: Exception) -> Exception:
        return failures.explanation(str(self), error)

    def _read(self, part: Any) -> bytes | None:
        try:
            return self._call(partial(self._get, part))
        except FileNotFoundError:
            return None
        except ConflictError:
            raise self._changed() from None

    def _get(self, part: Any, client: Any, conditional: bool = True) -> bytes:
        from obstore.exceptions import GenericError

        options = {"range": part} if part else {}
        if conditional and self.seen and _is_strong_etag(self.seen.stamp):
            options["if_match"] = f'"{self.seen.stamp}"'
        try:
            response = client.get(self.key, options=options)
        except GenericError as error:
            if failures.status(error) != 416:
                raise
            self._check(self.stat())
            return b""  # as a file gives past its end
        self._check(as_entry(self.name, response.meta))  # a server may ignore If-Match
        return bytes(response.bytes())

    def _check(self, found: Entry | None) -> None:
        """Refuse another version than the one that was seen."""
        if found and self.seen_below:
            wanted = self.parent._hash(found)
            at = bisect_left(self.seen_below, wanted)
            if at == len(self.seen_below) or self.seen_below[at] != wanted:
                raise self._changed()
        if found and self.seen:
            is_other = found.stamp != self.seen.stamp and self._is_comparable(self.seen.stamp)
            if is_other or found.size != self.seen.size:
                raise self._changed()

    def _is_comparable(self, stamp: str) -> bool:
        return not _NO_ETAG.match(stamp)

    def _changed(self) -> RunError:
        return RunError(f"{self} changed while it was being read. Run again.")

    def _hash(self, entry: Entry) -> int:
        text = f"{self.key}/{entry.name} {entry.size} {entry.stamp}".lstrip("/")
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


class _Reader(io.RawIOBase):
    """An object as a file. obstore's own reader sends no If-Match."""

    def __init__(self, location: Remote, size: int) -> None:
        self.location, self.size, self.position = location, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self.position, self.size)[whence]) < 0:
            raise OSError("a position before the start of the file was asked for")
        self.position = position
        return position

    def readall(self) -> bytes:
        return self._next(self.size)

    def readinto(self, buffer: Any) -> int:
        content = self._next(len(view := memoryview(buffer).cast("B")))
        view[: len(content)] = content
        return len(content)

    def _next(self, length: int) -> bytes:
        content = self.location.read(self.position, min(self.position + length, self.size))
        if content is None:
            raise RunError(f"{self.location} vanished while it was being read.")
        self.position += len(content)
        return content


@lru_cache(maxsize=32)
def _connect(root: str, options: Options, region: str | None, process: int) -> Any:
    """One pool of connections for each bucket and process."""
    return store_for(root, options.given, region)


def _is_strong_etag(stamp: str) -> bool:
    return not (_NO_ETAG.match(stamp) or stamp.startswith("W/"))


def _version(found: Mapping[str, Any]) -> dict[str, Any]:
    return {key: found[key] for key in ("e_tag", "version") if found[key] is not None}
