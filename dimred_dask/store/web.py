"""Locations on a web server, which lists nothing and may lack HEAD, Range, ETag or a length."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, BinaryIO, NamedTuple, Self
from urllib.parse import quote, unquote, urlsplit

from dimred_dask.engine.execute.scratch import Folder, check_visible
from dimred_dask.errors import InputError, RunError, SetupError
from dimred_dask.store import failures
from dimred_dask.store.base import Entry
from dimred_dask.store.credentials import web_request
from dimred_dask.store.disk import Disk
from dimred_dask.store.listing import as_entry
from dimred_dask.store.remote import Answer, Options, Remote
from dimred_dask.store.secrets import hide_url, redact

_PIECE = 4 << 20
_BY_CONTENT = "sha256:"
_NO_LENGTH = "Content-Length Header missing"
_NO_RANGE = re.compile(f"Range request not supported|{_NO_LENGTH}")


class _Reply(NamedTuple):
    entry: Entry | None
    """None if the headers do not tell one version of the file from another."""
    kind: str
    pieces: Iterable[Any] = ()
    has_ranges: bool = False


@dataclass(frozen=True, repr=False)
class Web(Remote):
    hides_missing: bool = field(default=False, compare=False)
    """The server answers 403 for a file that it lacks, as a bucket does that may not be listed."""
    copy: Folder | None = field(default=None, compare=False)

    @classmethod
    def from_url(cls, url: str, options: Mapping[str, Any]) -> Self:
        hide_url(url)
        try:
            parts = urlsplit(url)
            if not parts.hostname or parts.port == 0:
                raise ValueError
        except ValueError:  # its text may hold a part of a password
            raise InputError(f"{redact(url)} has no host, or a port that is no number.") from None
        root = parts._replace(path="", fragment="").geturl()
        return cls(root, unquote(parts.path).strip("/"), Options.of(options))

    def pinned(self, entry: Entry | None, members: Sequence[Entry] = ()) -> Self:
        return super().pinned(entry)  # the members are only the root's metadata

    def read(self, start: int = 0, stop: int | None = None) -> bytes | None:
        return local.read(start, stop) if (local := self._local) else super().read(start, stop)

    def open(self) -> Any:
        whole = self.fetched()  # an open file outlasts its folder
        return local.open() if (local := whole._local) else super().open()

    def fetched(self) -> Self:
        """From a copy on scratch, if parts of one version cannot be asked for."""
        if self.copy or (reply := self._look()) is None or (reply.has_ranges and reply.entry):
            return self
        folder = Folder()
        with (folder.path / "copy").open("wb") as file:
            entry = self._call(partial(self._download, file))
        if self.seen and entry[1:] != self.seen[1:]:
            raise self._changed()
        return replace(self, seen=entry, copy=folder)

    def stat(self) -> Entry | None:
        reply = self._look()
        return reply and (reply.entry or self._call(partial(self._download, None)))

    def exists(self) -> bool:
        return self._look() is not None

    def is_data(self) -> bool:
        """False if the server has nothing here, refuses, or sends a page, as for a folder."""
        with suppress(SetupError):
            return (reply := self._look()) is not None and not re.search("html|xml", reply.kind)
        return False

    def as_folder_of(self, names: Sequence[str]) -> Self | None:
        """This folder, if it holds a JSON file of one of these names."""
        found = is_refused = False
        for name in names:
            try:  # a site may have one page for every path
                found |= ((self / name).read(0, 64) or b"").lstrip().startswith(b"{")
            except SetupError:
                is_refused = True
        return replace(self, hides_missing=is_refused) if found else None

    def files(self, stem: str = "") -> Iterator[Entry]:
        return iter(())

    def children(self) -> list[str]:
        return []

    def _at(self, key: str) -> Self:
        return replace(self, key=key, seen=None, copy=None)

    @property
    def _local(self) -> Disk | None:
        if self.copy:
            check_visible(self.copy.path)
            return Disk(str(self.copy.path / "copy"))
        return None

    def _call(self, request: Callable[[Any], Answer]) -> Answer:
        def with_status(client: Any) -> Answer:
            try:
                return request(client)
            except Exception as error:
                if "invalid utf-8" in str(
                    error
                ):  # such an error page makes obstore lose the status
                    client.head(self.key)
                raise

        return super()._call(with_status)

    def _look(self) -> _Reply | None:
        """By a GET of one byte: a presigned URL is good for no other method."""

        def request(client: Any) -> _Reply:
            try:
                response = client.get(self.key, options={"range": (0, 1)})
            except Exception as error:
                if not _NO_RANGE.search(str(error)) and failures.status(error) != 416:
                    raise
                return self._whole(client)._replace(pieces=())
            reply = self._described(response)
            response.bytes()  # so that the connection can be used again
            return reply._replace(has_ranges=True)

        with suppress(FileNotFoundError):
            return self._call(request)
        return None

    def _get(self, part: Any, client: Any, conditional: bool = True) -> bytes:
        try:
            return super()._get(part, client, conditional)
        except Exception as error:
            if conditional and failures.status(error) == 412:  # it may not know its own ETags
                return self._get(part, client, conditional=False)
            if not _NO_RANGE.search(str(error)):
                raise
        start, stop = part if isinstance(part, tuple) else (part["offset"] if part else 0, None)
        reply, kept, position = self._whole(client), [], 0
        self._check(reply.entry)
        for piece in reply.pieces:
            kept.append(bytes(piece)[max(0, start - position) : stop and stop - position])
            position += len(piece)
            if stop and position >= stop:
                break
        return b"".join(kept)

    def _download(self, file: BinaryIO | None, client: Any) -> Entry:
        reply, content, size = self._whole(client), hashlib.sha256(), 0
        if file:
            file.seek(0)  # after an attempt that broke off
            file.truncate()
        for piece in reply.pieces:
            content.update(piece)
            size += len(piece)
            if file:
                file.write(piece)
        return reply.entry or Entry(self.name, size, _BY_CONTENT + content.hexdigest()[:32])

    def _whole(self, client: Any) -> _Reply:
        try:
            response = client.get(self.key)
        except Exception as error:
            if _NO_LENGTH not in str(error):
                raise
            pieces = self._without_obstore()
            return _Reply(None, next(pieces), pieces)
        return self._described(response)._replace(pieces=response.stream(_PIECE))

    def _without_obstore(self) -> Iterator[Any]:
        """The content's type, and then its pieces. obstore refuses content of unknown length."""
        from http.client import HTTPException
        from urllib.request import Request, urlopen

        url, headers = web_request(self.root, self.options.given)
        parts = urlsplit(url)
        query = quote(parts.query, safe="%!$&()*+,/:;=?@[]")
        request = Request(parts._replace(path=f"/{quote(self.key)}", query=query).geturl())
        for name, value in headers.items():
            request.add_unredirected_header(name, value)
        try:
            with urlopen(request, timeout=300) as response:
                yield response.headers.get("Content-Type", "")
                yield from iter(partial(response.read, _PIECE), b"")
        except (OSError, HTTPException) as error:
            raise RunError(f"{self} could not be read: {redact(str(error))}") from None

    def _described(self, response: Any) -> _Reply:
        meta = response.meta  # for a time that was not sent, obstore gives 1970
        has_version = meta["e_tag"] or meta["last_modified"].timestamp()
        entry = as_entry(self.name, meta) if has_version else None
        return _Reply(entry, response.attributes.get("Content-Type", ""))

    def _is_comparable(self, stamp: str) -> bool:
        return not stamp.startswith(_BY_CONTENT)

    def _explanation(self, error: Exception) -> Exception:
        if self.hides_missing and failures.status(error) == 403:
            return FileNotFoundError(str(self))
        return failures.explanation(str(self), error, urlsplit(self.root).query)
