"""Keep credentials out of results, logs and messages."""

import os
import re
from collections.abc import Mapping
from typing import Any

_SECRET_NAME = re.compile("key|secret|token|passw|credential|sas|auth|header", re.IGNORECASE)
_SECRET_VARIABLE = re.compile(r"secret|token|passw|credential|(access|api|account)_?key", re.I)
_SHORTEST_SECRET = 8  # hiding a word such as "test" would garble names, and protect nothing
# In an abfs URL, the part before the @ is the container.
_USER = re.compile(r"\b(?!abfss?://)([a-z][a-z0-9+]{0,15}://)[^/\s]*@", re.IGNORECASE)
_QUERY = re.compile(r"""(\bhttps?://[^\s?"']{0,2000})\?[^\s"')=]*=[^\s"')]*""", re.IGNORECASE)

_known: set[str] = set()


def hide(values: Mapping[str, Any], all_secret: bool = False) -> None:
    """From now on, `redact` also removes those of `values` whose names suggest a credential."""
    for name, value in values.items():
        secret = all_secret or bool(_SECRET_NAME.search(str(name)))
        if isinstance(value, Mapping):
            hide(value, secret)
        elif secret and isinstance(value, str) and len(value) >= _SHORTEST_SECRET:
            _known.add(value)


def hide_variable(name: str) -> None:
    """`hide` an environment variable, unless it is something like PARTITION_KEY."""
    hide({"": os.environ[name]}, all_secret=bool(_SECRET_VARIABLE.search(name)))


def without_login(text: str) -> str:
    """`text` without the user, password and query of its URLs."""
    return _QUERY.sub(r"\1", _USER.sub(r"\1", text))


def redact(text: str) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, "***")
    return without_login(text)


def redacted(value: Any) -> Any:
    """JSON without any `storage_options`, and with all of its text redacted."""
    if isinstance(value, Mapping):
        return {key: redacted(item) for key, item in value.items() if key != "storage_options"}
    if isinstance(value, list | tuple):
        return [redacted(item) for item in value]
    return redact(value) if isinstance(value, str) else value
