"""Turn a path or URL into a `Location`, on a disk, in an object store or on the web."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias
from urllib.parse import unquote, urlsplit

from dimred_dask.store.base import Entry, Location
from dimred_dask.store.disk import Disk

__all__ = ["Entry", "Location", "Place", "is_url", "is_web", "locate"]

Place: TypeAlias = str | os.PathLike[str] | Location


def is_url(path: str) -> bool:
    scheme, separator, _ = path.partition("://")
    return bool(separator) and scheme.isalnum()


def is_web(path: str) -> bool:
    return path.lower().startswith(("http://", "https://"))


def locate(path: Place, storage_options: Mapping[str, Any] | None = None) -> Location:
    """The location of a path or URL. Nothing is opened yet."""
    if isinstance(path, Location):
        return path
    path = os.fspath(path)
    if path.startswith("file://"):
        path = unquote(urlsplit(path).path)
    elif is_web(path):
        from dimred_dask.store.web import Web

        return Web.from_url(path, storage_options or {})
    elif is_url(path):
        from dimred_dask.store.remote import Remote

        return Remote.from_url(path, storage_options or {})
    return Disk(os.path.abspath(os.path.expanduser(path)))
