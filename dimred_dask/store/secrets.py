"""Keep credentials out of results, logs and messages."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

_SECRET_OPTION = re.compile("key|secret|token|password|credential|sas|auth|header", re.IGNORECASE)
_SHORTEST_SECRET = 4
# In an abfs URL, the part before the @ is the container.
_USER = re.compile(r"\b(?!abfss?://)([a-z][a-z0-9+]{0,15}://)[^/\s]*@", re.IGNORECASE)
_QUERY = re.compile(r"""(\bhttps?://[^\s?"']*)\?[^\s"')]*=[^\s"')]*""", re.IGNORECASE)


def redact(text: str, options: Mapping[str, Any] | None = None) -> str:
    """`text` without the user, password and query of its URLs, or the secrets among `options`."""
    text = _QUERY.sub(r"\1", _USER.sub(r"\1", text))
    for secret in sorted(_secrets(options or {}), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def _secrets(options: Mapping[str, Any], all_secret: bool = False) -> Iterator[str]:
    for name, value in options.items():
        secret = all_secret or bool(_SECRET_OPTION.search(str(name)))
        if isinstance(value, Mapping):
            yield from _secrets(value, secret)
        elif secret and isinstance(value, str) and len(value) >= _SHORTEST_SECRET:
            yield value
