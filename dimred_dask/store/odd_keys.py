"""List S3 through boto3. obstore gives up a whole listing at one key such as `in//a`."""

import re
from collections.abc import Iterator
from functools import cache
from threading import Lock
from typing import Any

from dimred_dask.engine.runtime import notice
from dimred_dask.errors import RunError, require
from dimred_dask.store.credentials import is_on, s3_setting
from dimred_dask.store.secrets import redact

_ODD = re.compile(r"(^|/)\.{0,2}/|/\.{1,2}$|[\x00-\x1f\x7f]")
_KEYS = ("access_key_id", "secret_access_key", "session_token", "token")
_ONE_AT_A_TIME = Lock()


def listing(failure: Exception, store: Any, prefix: str, delimiter: str = "") -> Iterator[Any]:
    """The objects that obstore can read, as it describes them. A folder has only a `path`.

    obstore's `failure` is raised again, unless it is about an odd key in S3.
    """
    from obstore.exceptions import InvalidPathError
    from obstore.store import S3Store

    if not (isinstance(failure, InvalidPathError) and isinstance(store, S3Store)):
        raise failure
    config, client = store.config, _client(store)
    from botocore.exceptions import BotoCoreError, ClientError

    request = {"Bucket": config["bucket"], "Prefix": prefix, "Delimiter": delimiter}
    if is_on(s3_setting(config, "request_payer")):
        request["RequestPayer"] = "requester"
    unread = []
    try:
        for page in client.get_paginator("list_objects_v2").paginate(**request):
            folders = (found["Prefix"] for found in page.get("CommonPrefixes", ()))
            yield from ({"path": key.rstrip("/")} for key in folders if not _ODD.search(key))
            for found in page.get("Contents", ()):
                key, size = found["Key"], found["Size"]
                if not _ODD.search(key):
                    stamps = {"e_tag": found.get("ETag"), "last_modified": found["LastModified"]}
                    yield {"path": key.rstrip("/"), "size": size, **stamps}
                elif size:
                    unread.append(key)
    except (BotoCoreError, ClientError) as error:
        raise RunError(f"{prefix} could not be listed: {redact(str(error))}") from None
    if unread:
        notice(
            f"{len(unread):,} object(s) are passed over, since a key such as {unread[0]!r} cannot "
            "be read. If they hold rows, rename them."
        )


def _client(store: Any) -> Any:
    """With the same endpoint and keys as the store."""
    config, provider = store.config, store.credential_provider
    keys = provider() if provider else {name: s3_setting(config, name) for name in _KEYS}
    with _ONE_AT_A_TIME:
        session = _session()
        from botocore import UNSIGNED
        from botocore.config import Config

        is_public = is_on(s3_setting(config, "skip_signature"))
        return session.client(
            "s3",
            endpoint_url=s3_setting(config, "endpoint"),
            region_name=s3_setting(config, "region"),
            aws_access_key_id=keys["access_key_id"],
            aws_secret_access_key=keys["secret_access_key"],
            aws_session_token=keys.get("session_token") or keys.get("token"),
            config=Config(signature_version=UNSIGNED if is_public else None),
        )


@cache
def _session() -> Any:
    """It takes a tenth of a second to load its description of S3, and is not safe for threads."""
    return require("boto3", "cloud", "Listing a folder that holds a key such as a//b").Session()
