"""The files in a bucket's folder, without the markers and odd keys that other programs leave."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from dimred_dask.store import odd_keys
from dimred_dask.store.base import LITTER, Entry

_HADOOP_FOLDER = "_$folder$"


def files(folder: str, stem: str, store: Any) -> list[Entry]:
    """Those at any depth whose path below `folder` starts with `stem`."""
    prefix = f"{folder}/".lstrip("/")

    def named(objects: Iterable[Any]) -> list[Entry]:
        entries = (as_entry(found["path"][len(prefix) :], found) for found in objects)
        return [one for one in entries if one.name.startswith(stem) and _is_wanted(one.name)]

    try:
        found = named(_from(store, prefix, stem))
    except Exception as error:
        found = named(odd_keys.listing(error, store, prefix + stem))
    # obstore drops the slash of a folder marker such as `day=1/`, which leaves an empty file.
    empty = {entry.name for entry in found if not entry.size}
    above = (e.name[: slash.start()] for e in found for slash in re.finditer("/", e.name))
    markers = empty.intersection(above) if empty else empty
    return [entry for entry in found if entry.size or entry.name not in markers]


def children(folder: str, store: Any) -> list[str]:
    try:
        level = store.list_with_delimiter(folder or None)
        paths = [*level["common_prefixes"], *(found["path"] for found in level["objects"])]
    except Exception as error:
        objects = odd_keys.listing(error, store, f"{folder}/".lstrip("/"), "/")
        paths = [found["path"] for found in objects]
    names = (posixpath.basename(path) for path in paths if path != folder)
    return list(dict.fromkeys(filter(_is_wanted, names)))


def as_entry(name: str, found: Mapping[str, Any]) -> Entry:
    stamp = (found["e_tag"] or "").strip('"') or found["last_modified"].isoformat()
    return Entry(name, found["size"], stamp)


def _from(store: Any, prefix: str, stem: str) -> Iterator[Any]:
    """obstore lists only whole folders, so this starts at `stem` and stops once it is past it."""
    offset = prefix + stem if stem.strip(".") else None
    if offset:
        with suppress(FileNotFoundError):  # a listing starts after its offset
            yield store.head(offset)
    for page in store.list(prefix.rstrip("/") or None, offset=offset, chunk_size=1000):
        yield from page
        starts = [found["path"][len(prefix) :].partition("/")[0][: len(stem)] for found in page]
        if starts and starts[-1] > stem and starts == sorted(starts):  # not every store sorts
            return


def _is_wanted(name: str) -> bool:
    last = posixpath.basename(name)
    return bool(last) and last not in LITTER and not last.endswith(_HADOOP_FOLDER)
