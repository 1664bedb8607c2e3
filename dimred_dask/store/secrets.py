"""Keep credentials out of results, logs and messages."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

_SECRET_NAME = re.compile("key|secret|token|passw|credential|sas|auth|header|connection_?s", re.I)
_CREDENTIAL = (
    r"(secret|token|passw(ord|d)?|credentials?|(access|api|account)_?key|connection_?string)"
)
_SHORTEST_SECRET = 8  # hiding a word such as "test" would garble names, and protect nothing
# In an abfs URL, the part before the @ is the container.
_USER = re.compile(r"\b(?!abfss?://)([a-z][a-z0-9+]{0,15}://)[^/?\s]*@", re.IGNORECASE)
_QUERY = re.compile(r"""(\bhttps?://[^\s?]{0,2000})\?\S*[^\s"').,:;]""", re.IGNORECASE)

_known: set[str] = set()
_urls: dict[str, str] = {}
"""URLs whose end cannot be told in a sentence, as they hold a space, and how each is shown."""


def hide(values: Mapping[str, Any], all_secret: bool = False) -> None:
    """From now on, `redact` also removes those of `values` whose names suggest a credential."""
    for name, value in values.items():
        secret = all_secret or bool(_SECRET_NAME.search(str(name)))
        if isinstance(value, Mapping):
            hide(value, secret)
        elif secret and isinstance(value, str) and len(value) >= _SHORTEST_SECRET:
            _known.add(value)


def hide_variable(name: str, in_path: bool = False) -> None:
    """`hide` an environment variable, unless it is something like PARTITION_KEY.

    In a path, SITE_TOKEN is a credential, but TOKEN_EMBEDDINGS is where the data lies.
    """
    pattern = f"{_CREDENTIAL}(_?key)?$" if in_path else _CREDENTIAL
    hide({"": os.environ[name]}, all_secret=bool(re.search(pattern, name, re.IGNORECASE)))


def hide_url(text: str) -> None:
    """If `text` is a web URL, make sure that `redact` removes all of its login and query."""
    if re.match("https?://", text, re.IGNORECASE) and _stripped(text) != without_login(text):
        _urls[text] = without_login(text)


def without_login(url: str) -> str:
    """A web URL without its user, password and query. Any other is returned as it is."""
    if not re.match("https?://", url, re.IGNORECASE):
        return url
    try:
        parts = urlsplit(url)
    except ValueError:
        return _stripped(url).partition("?")[0]
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def redact(text: str) -> str:
    """For text that is shown or stored. What it returns must not be opened, or used as a glob."""
    for url in sorted(_urls, key=len, reverse=True):
        text = text.replace(url, _urls[url])
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, "***")
    return _stripped(text)


def _stripped(text: str) -> str:
    return _QUERY.sub(r"\1", _USER.sub(r"\1", text))


def redacted(value: Any) -> Any:
    """JSON without any `storage_options`, and with all of its text redacted."""
    if isinstance(value, Mapping):
        return {key: redacted(item) for key, item in value.items() if key != "storage_options"}
    if isinstance(value, list | tuple):
        return [redacted(item) for item in value]
    return redact(value) if isinstance(value, str) else value
