"""Turn `storage_options`, and the credentials that a machine has, into obstore's settings."""

import base64
import os
from collections.abc import Mapping
from datetime import timedelta
from importlib.util import find_spec
from typing import Any
from urllib.parse import unquote, urlsplit

from dimred_dask.errors import InputError, SetupError, require
from dimred_dask.store.secrets import hide, redact

_FSSPEC_NAMES = {
    "key": "access_key_id",
    "secret": "secret_access_key",
    "endpoint_url": "endpoint",
    "region_name": "region",
    "anon": "skip_signature",
    "requester_pays": "request_payer",
}
_OBSTORE_SIGNS_IN = {
    "access_key_id",
    "secret_access_key",
    "credential_provider",
    "metadata_endpoint",
    "imdsv1_fallback",
    "role_arn",
    "web_identity_token_file",
    "container_credentials_relative_uri",
    "container_credentials_full_uri",
}
_CONNECTION_STRING = {
    "accountname": "account_name",
    "accountkey": "account_key",
    "sharedaccesssignature": "sas_key",
    "blobendpoint": "endpoint",
    "usedevelopmentstorage": "use_emulator",
}
_QUICK_RETRIES = 3  # `Remote` waits out longer failures
_S3_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
# botocore hands out keys that have as little as 10 minutes left. obstore would keep them for 30.
_KEYS_LAST = timedelta(minutes=9)


def store_for(root: str, given: Mapping[str, Any], region: str | None) -> Any:
    """The obstore store of a bucket or a web host. `region` is one that the bucket has named."""
    stores = require("obstore.store", "cloud", f"Reaching {redact(root)}")
    from obstore.exceptions import BaseError

    hide(given)
    try:
        options = _named_as_in_obstore(given)
        retries = {"max_retries": int(options.pop("max_retries", _QUICK_RETRIES))}
        client = dict(options.pop("client_options", {}))
        if root.startswith("s3"):
            options = _s3(root, options) | ({"region": region} if region else {})
        elif root.startswith("gs"):
            options = _gcs(options)
        elif root.startswith(("az", "abfs")):
            options = _azure(root, options)
        urls = (root, *options.values(), *map(os.environ.get, _S3_ENDPOINTS))
        if options.pop("allow_http", any(str(url).startswith("http://") for url in urls)):
            client["allow_http"] = True
        if not root.startswith("http"):
            # obstore's own 30 s for a whole request is too short for a large chunk on a slow link.
            client = {"timeout": timedelta(minutes=5), **client}
            return stores.from_url(root, client_options=client, retry_config=retries, **options)
        # One request may bring a whole file, so only silence is a reason to give up.
        client = {"timeout": timedelta(days=1), "read_timeout": timedelta(minutes=5), **client}
        url, client["default_headers"] = web_request(root, given)
        return stores.HTTPStore.from_url(url, client_options=client, retry_config=retries)
    except InputError:
        raise
    except (BaseError, TypeError, ValueError) as error:
        cause = redact(str(error).partition("\n")[0])
        raise InputError(f"storage_options do not suit {redact(root)}: {cause}") from None


def web_request(url: str, given: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The URL without its login, and the headers to send with it."""
    parts, headers = urlsplit(url), dict(given.get("client_options", {}).get("default_headers", {}))
    if parts.username:
        login = unquote(f"{parts.username}:{parts.password or ''}").encode()
        headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(), headers


def s3_setting(options: Mapping[str, Any], name: str) -> Any:
    """As obstore finds it: among the options, or else in the environment."""
    variables = _S3_ENDPOINTS if name == "endpoint" else [f"AWS_{name.upper()}"]
    return options.get(name) or next(filter(None, map(os.environ.get, variables)), None)


def is_on(value: Any) -> bool:
    """A switch, which the command line and the environment give as text."""
    return str(value).lower() in ("true", "1", "yes", "y", "on", "requester")


def _named_as_in_obstore(given: Mapping[str, Any]) -> dict[str, Any]:
    options = {**(given.get("client_kwargs") or {}), **given, "client_kwargs": None}
    names = (name.lower().removeprefix("aws_") for name in options)
    renamed = zip((_FSSPEC_NAMES.get(name, name) for name in names), options.values(), strict=True)
    return {name: value for name, value in renamed if value is not None}


def _s3(root: str, options: dict[str, Any]) -> dict[str, Any]:
    """obstore reads no file in ~/.aws, so boto3 finds whatever is not given outright."""
    profile = options.pop("profile", None)
    if "endpoint_url_s3" in options:
        options["endpoint"] = options.pop("endpoint_url_s3")
    if options.keys() & _OBSTORE_SIGNS_IN or is_on(s3_setting(options, "skip_signature")):
        return options
    if not profile and any(map(os.environ.get, ("AWS_ACCESS_KEY_ID", "AWS_METADATA_ENDPOINT"))):
        return options
    if not (profile or os.environ.get("AWS_PROFILE") or find_spec("boto3")):
        return options
    boto3 = require("boto3", "cloud", "An AWS profile")
    from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
    from obstore.auth.boto3 import Boto3CredentialProvider

    try:
        session = boto3.Session(profile_name=profile)
        if session.get_credentials() is None:
            raise NoCredentialsError
        provider = Boto3CredentialProvider(session, ttl=_KEYS_LAST)
        hide(provider())
        endpoint = s3_setting(options, "endpoint") or session.client("s3").meta.endpoint_url
    except (BotoCoreError, ClientError) as error:
        raise SetupError(
            f"No AWS credentials could be had for {root} ({redact(str(error))}). Sign in, name a "
            "profile in AWS_PROFILE, or give keys in storage_options. "
            "For a public bucket, set anon: true there."
        ) from None
    if not endpoint.endswith(".amazonaws.com"):  # AWS's own follows from the bucket's region
        options["endpoint"] = endpoint
    return {**options, "credential_provider": provider}


def _gcs(options: dict[str, Any]) -> dict[str, Any]:
    if options.get("token") == "anon":  # as gcsfs spells it
        del options["token"]
        options["skip_signature"] = True
    if "endpoint" in options:
        options["base_url"] = options.pop("endpoint")
    return options


def _azure(root: str, options: dict[str, Any]) -> dict[str, Any]:
    """obstore takes a connection string's parts, but not the string."""
    in_url = root.partition("@")[2].partition(".")[0]
    if text := options.pop("connection_string", None):
        found = _parts_of(text)
    else:
        text = os.environ.get("AZURE_STORAGE_CONNECTION_STRING")
        found = _parts_of(text) if text and options.keys() <= {"account_name", "allow_http"} else {}
        meant = options.get("account_name") or in_url or os.getenv("AZURE_STORAGE_ACCOUNT_NAME")
        if meant and meant != found.get("account_name"):
            return options
    if in_url and in_url == found.get("account_name"):
        del found["account_name"]  # obstore refuses it twice
    return found | options


def _parts_of(text: str) -> dict[str, Any]:
    pairs = (part.strip().partition("=") for part in str(text).split(";"))
    parts = {name.lower(): value for name, _, value in pairs}
    found = {ours: parts[theirs] for theirs, ours in _CONNECTION_STRING.items() if theirs in parts}
    hide(found)
    if endpoint := found.get("endpoint"):
        found["endpoint"] = endpoint.rstrip("/")
        found.setdefault("account_name", urlsplit(endpoint).netloc.partition(".")[0])
    elif account := found.get("account_name"):
        scheme = parts.get("defaultendpointsprotocol", "https")
        suffix = parts.get("endpointsuffix", "core.windows.net")
        found["endpoint"] = f"{scheme}://{account}.blob.{suffix}"
    elif "use_emulator" not in found:
        raise SetupError(
            "The Azure connection string has neither AccountName nor BlobEndpoint. "
            "Copy all of it, and in a shell put quotes round it, as it holds semicolons."
        )
    return found
