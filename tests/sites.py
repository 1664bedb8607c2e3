"""Small HTTP servers on loopback, with the habits of real ones that a test needs to choose."""

import hashlib
import re
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from secrets import token_hex
from threading import Thread
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlsplit
from xml.sax.saxutils import escape


class Request(NamedTuple):
    method: str
    path: str
    query: dict
    headers: Any


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        request = Request(self.command, unquote(url.path).lstrip("/"), query, self.headers)
        self.server.requests.append(request)
        status, headers, body = self.server.refusal(request) or self.server.answer(request)
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            if name not in self.server.omits:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128
    omits = ()
    """Headers that it does not send."""
    ignores = ()
    """Headers that it does not read."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.requests = f"http://127.0.0.1:{self.server_port}", []
        Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def __exit__(self, *failure):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """A client may hang up once it has the headers."""

    def refusal(self, request):
        """A test may put a function here that gives a status, headers and a body."""

    def file(self, request, content, modified=1e9):
        asked = {k: request.headers[k] for k in ("Range", "If-Match") if k not in self.ignores}
        headers = {"ETag": etag(content), "Last-Modified": formatdate(modified, usegmt=True)}
        if asked.get("If-Match") not in (None, etag(content)):
            return 412, {}, b""
        if not asked.get("Range"):
            return 200, headers, content
        start, last = re.fullmatch(r"bytes=(\d*)-(\d*)", asked["Range"]).groups()
        part = (
            slice(int(start), int(last) + 1 if last else None) if start else slice(-int(last), None)
        )
        if not (places := range(len(content))[part]):
            return 416, {}, b""
        headers["Content-Range"] = f"bytes {places[0]}-{places[-1]}/{len(content)}"
        return 206, headers, content[part]


class Site(_Server):
    for_a_folder = 200, {"Content-Type": "text/html"}, b"<html>Index of /</html>"
    for_nothing = 404, {}, b""

    def __init__(self, folder):
        self.folder = folder
        super().__init__()

    def answer(self, request):
        if (path := self.folder / request.path).is_file():
            return self.file(request, path.read_bytes(), path.stat().st_mtime)
        return self.for_a_folder if path.is_dir() else self.for_nothing


class Bucket(_Server):
    """The read-only bucket `lake`, in S3's dialect. It takes any key, and checks no signature."""

    def __init__(self):
        self.objects, self.listed = {}, []
        super().__init__()
        # With keys of its own, it is not taken for an earlier server that had this port.
        self.options = {"endpoint": self.url, "key": "id", "secret": token_hex()}

    def answer(self, request):
        if "list-type" in request.query:
            return 200, {}, self.listing(request.query).encode()
        content = self.objects.get(request.path.removeprefix("lake/"))
        return (404, {}, b"") if content is None else self.file(request, content)

    def listing(self, query):
        prefix, after = query.get("prefix", ""), query.get("start-after", "")
        keys = sorted(key for key in self.objects if key.startswith(prefix) and key > after)
        if query.get("delimiter"):
            keys = sorted({prefix + "".join(key[len(prefix) :].partition("/")[:2]) for key in keys})
        start, parts = int(query.get("continuation-token", 0)), []
        for key in keys[start : start + 1000]:
            self.listed.append(key)
            name = quote(key) if "encoding-type" in query else escape(key)
            if query.get("delimiter") and key != prefix and key.endswith("/"):
                parts.append(_tag("CommonPrefixes", Prefix=name))
            else:
                facts = {"Size": len(self.objects[key]), "ETag": etag(self.objects[key])}
                parts.append(
                    _tag("Contents", Key=name, LastModified="2020-01-01T00:00:00Z", **facts)
                )
        more = {"IsTruncated": "true", "NextContinuationToken": start + 1000}
        more = more if start + 1000 < len(keys) else {}
        return _tag("ListBucketResult", *parts, EncodingType=query.get("encoding-type", ""), **more)


def etag(content):
    return f'"{hashlib.md5(content).hexdigest()}"'


def _tag(tag, *parts, **children):
    inner = "".join([*parts, *(f"<{name}>{text}</{name}>" for name, text in children.items())])
    return f"<{tag}>{inner}</{tag}>"
