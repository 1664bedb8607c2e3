"""Locations in S3, GCS and Azure, or behind HTTP, through obstore, which also does the retrying."""

import base64
import io
import json
import os
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import lru_cache
from typing import Any, Self
from urllib.parse import quote, unquote, urlsplit

from dimred_dask.errors import InputError, RunError, SetupError, require
from dimred_dask.store.base import Buffer, Entry, Location
from dimred_dask.store.secrets import hide, redact, without_login

_BUCKETS = ("s3", "s3a", "gs", "az", "azure", "abfs", "abfss")
_WEB = ("http", "https")
_FSSPEC_NAMES = {
    "key": "access_key_id",
    "secret": "secret_access_key",
    "endpoint_url": "endpoint",
    "region_name": "region",
    "anon": "skip_signature",
}
_DELETES_AT_ONCE = 1000
_LARGEST_SINGLE_PUT = 256 << 20
_READ_AHEAD = 1 << 18


class ConflictError(RunError):
    """A conditional write failed because the object has changed."""


@dataclass(frozen=True, repr=False)
class Remote(Location):
    root: str
    """The URL of the bucket or host, which may hold credentials."""
    key: str
    options: Mapping[str, Any] = field(compare=False)
    remote = True

    @classmethod
    def from_url(cls, url: str, options: Mapping[str, Any]) -> Self:
        scheme, _, rest = url.partition("://")
        scheme = {"gcs": "gs"}.get(scheme.lower(), scheme.lower())
        if scheme in _WEB:
            parts = urlsplit(url)
            return cls(parts._replace(path="").geturl(), unquote(parts.path).strip("/"), options)
        host, _, key = rest.partition("/")
        if scheme not in _BUCKETS or not host:
            raise InputError(
                f"{redact(url)} is not a URL that can be used. "
                "Write s3://bucket/path, gs://bucket/path, az://container/path or https://host/path."
            )
        if "@" in rest and ":" in host:
            raise InputError(f"Give the keys of a {scheme}:// URL in storage_options, not in it.")
        return cls(f"{scheme}://{host}", key.strip("/"), options)

    def __str__(self) -> str:
        return f"{without_login(self.root)}/{self.key}".rstrip("/")

    def __truediv__(self, below: str) -> Self:
        return replace(self, key=f"{self.key}/{below}".strip("/"))

    @property
    def name(self) -> str:
        return posixpath.basename(self.key)

    @property
    def parent(self) -> Self:
        return replace(self, key=posixpath.dirname(self.key))

    @property
    def client(self) -> Any:
        """The obstore store of the whole bucket, in which this location is `key`."""
        return self._connect("")

    def read(self, start: int = 0, stop: int | None = None) -> bytes | None:
        if stop is not None and stop <= start:
            return b""
        part = (start, stop) if stop else {"offset": start}
        with suppress(FileNotFoundError), self.explained():
            response = self.client.get(self.key, options={"range": part} if start or stop else {})
            return bytes(response.bytes())
        return None

    def open(self) -> Any:
        return io.BufferedReader(_Reader(self), _READ_AHEAD)

    def stat(self) -> Entry | None:
        with suppress(FileNotFoundError), self.explained():
            return _entry(self.name, self.client.head(self.key)) if self.key else None
        return None

    def files(self) -> Iterator[Entry]:
        with self.explained():
            for page in self.client.list(self.key or None, chunk_size=1000):
                for found in page:
                    if name := found["path"][len(self.key) :].strip("/"):
                        yield _entry(name, found)

    def children(self) -> list[str]:
        with self.explained():
            listed = self.client.list_with_delimiter(self.key or None)
        paths = [*listed["common_prefixes"], *(found["path"] for found in listed["objects"])]
        return [posixpath.basename(path) for path in paths if path.strip("/") != self.key]

    def write(self, *parts: Buffer, durable: bool = False) -> None:
        whole = b"".join(parts)
        with self.explained():
            self.client.put(self.key, whole, use_multipart=len(whole) > _LARGEST_SINGLE_PUT)

    def read_version(self) -> tuple[bytes, dict[str, Any]] | None:
        """The object, and the version that `write_if` takes."""
        with suppress(FileNotFoundError), self.explained():
            response = self.client.get(self.key)
            version = _version(response.meta)
            return bytes(response.bytes()), version
        return None

    def write_if(self, content: bytes, version: dict[str, Any] | None) -> dict[str, Any]:
        """Write only if the object has this version, or with None is absent."""
        with self.explained():
            return _version(self.client.put(self.key, content, mode=version or "create"))

    def flush(self, names: Iterable[str]) -> None:
        """An object is durable once its upload is acknowledged."""

    def delete(self) -> None:
        self.delete_files([entry.name for entry in self.files()] or [""])

    def delete_files(self, names: list[str]) -> None:
        for start in range(0, len(names), _DELETES_AT_ONCE):
            keys = [(self / name).key for name in names[start : start + _DELETES_AT_ONCE]]
            with suppress(FileNotFoundError), self.explained():
                self.client.delete(keys)

    def zarr_store(self) -> Any:
        from zarr.storage import ObjectStore

        return ObjectStore(self._connect(self.key), read_only=True)

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn obstore's errors into ours, without the credentials that they may quote."""
        errors = require("obstore.exceptions", "cloud", f"Reaching {self}")
        try:
            yield
        except (errors.BaseError, OSError) as error:  # its files raise plain OSError
            cause = redact(str(error).partition("\n\nDebug source")[0])[:500]
            if isinstance(error, errors.AlreadyExistsError | errors.PreconditionError):
                raise ConflictError(f"{self} was changed by another writer.") from None
            if isinstance(error, errors.NotFoundError | FileNotFoundError):
                raise FileNotFoundError(str(self)) from None
            if any(sign in cause for sign in ("401 Unauthorized", "403 Forbidden", "NoSuchBucket")):
                fix = "Check the URL, and the credentials in storage_options or the environment."
                raise SetupError(f"{self} was refused: {cause}\n{fix}") from None
            raise RunError(f"{self} could not be reached: {cause}") from None

    def _connect(self, prefix: str) -> Any:
        options = json.dumps(self.options, sort_keys=True, default=str)
        return _connect(self.root, prefix, options, os.getpid())


class _Reader(io.RawIOBase):
    """obstore's reader as a Python file, with errors that hold no credentials."""

    def __init__(self, location: Remote) -> None:
        self.location = location
        with location.explained():
            from obstore import open_reader

            self.file = open_reader(location.client, location.key, buffer_size=_READ_AHEAD)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self.file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        with suppress(FileNotFoundError), self.location.explained():
            content = self.file.read(len(buffer))
            memoryview(buffer).cast("B")[: len(content)] = content
            return len(content)
        raise RunError(f"{self.location} vanished while it was being read.")


@lru_cache(maxsize=32)
def _connect(root: str, prefix: str, options_json: str, process: int) -> Any:
    """One pool of connections for each bucket and process."""
    stores = require("obstore.store", "cloud", f"Reaching {redact(root)}")
    errors = require("obstore.exceptions", "cloud", f"Reaching {redact(root)}")
    given = json.loads(options_json)
    hide(given)
    try:
        options = {**given.pop("client_kwargs", {}), **given}
        options = {_FSSPEC_NAMES.get(name, name): value for name, value in options.items()}
        retries = {"max_retries": int(options.pop("max_retries", 10))}
        plain = any(str(value).startswith("http://") for value in (root, *options.values()))
        plain |= os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://")
        # obstore's own 30 s for a whole request is too short for a large chunk on a slow link.
        client = {"timeout": timedelta(minutes=5), **options.pop("client_options", {})}
        if options.pop("allow_http", plain):
            client["allow_http"] = True
        shared = {"client_options": client, "retry_config": retries}
        parts = urlsplit(root)
        if parts.scheme not in _WEB:
            return stores.from_url(f"{root}/{quote(prefix)}", **shared, **options)
        if parts.username:
            user = unquote(f"{parts.username}:{parts.password or ''}").encode()
            client["default_headers"] = {
                "Authorization": f"Basic {base64.b64encode(user).decode()}"
            }
        url = parts._replace(netloc=parts.netloc.rpartition("@")[2], path=prefix).geturl()
        return stores.HTTPStore.from_url(url, **shared)
    except (errors.BaseError, TypeError, ValueError) as error:
        cause = redact(str(error).partition("\n")[0])
        raise InputError(f"storage_options do not suit {redact(root)}: {cause}") from None


def _entry(name: str, found: Mapping[str, Any]) -> Entry:
    stamp = (found["e_tag"] or "").strip('"') or found["last_modified"].isoformat()
    return Entry(name, found["size"], stamp)


def _version(found: Mapping[str, Any]) -> dict[str, Any]:
    return {key: found[key] for key in ("e_tag", "version") if found[key] is not None}
