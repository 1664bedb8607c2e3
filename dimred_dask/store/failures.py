"""What obstore's errors mean. Most are of one type, so their text must tell."""

import re
from urllib.parse import urlsplit

from dimred_dask.errors import InputError, RunError, SetupError
from dimred_dask.store.secrets import redact

_STATUS = re.compile(r"status code: (\d{3})")
_NO_ANSWER = re.compile("error sending request|response body|request or response")
_NO_IDENTITY = re.compile("token request|/latest/api/token")
_REQUEST = re.compile(r"Error performing [A-Z]+ (\S+)")
_XML = re.compile(r"(<\?xml|<Error>).*", re.DOTALL)
_BUSY = (408, 429, 500, 502, 503, 504)


class ConflictError(RunError):
    """A conditional request failed because the object has changed."""


def status(error: Exception) -> int | None:
    """The HTTP status, if the server answered."""
    return int(match[1]) if (match := _STATUS.search(_cause(error))) else None


def is_busy(error: Exception) -> bool:
    return status(error) in _BUSY


def is_unanswered(error: Exception) -> bool:
    return status(error) is None and bool(_NO_ANSWER.search(_cause(error)))


def true_region(bucket: str, error: Exception) -> str | None:
    """If S3 refused a request as it does one for the wrong region, ask it for the right one."""
    is_suspect = status(error) == 400 or "incorrectly configured region" in _cause(error)
    if not is_suspect or not (request := _REQUEST.search(_cause(error))):
        return None
    from urllib.request import Request, urlopen

    url = urlsplit(request[1])
    path = f"/{bucket}" if f"{url.path}/".startswith(f"/{bucket}/") else "/"
    try:  # obstore shows no headers, and this one comes even with a refusal
        answer = urlopen(Request(f"{url.scheme}://{url.netloc}{path}", method="HEAD"), timeout=30)
    except OSError as refusal:
        answer = refusal
    return getattr(answer, "headers", {}).get("x-amz-bucket-region")


def explanation(name: str, error: Exception, private: str = "") -> Exception:
    """Our error, without the credentials that obstore's may quote, or the words in `private`."""
    from obstore import exceptions

    cause = redact(_XML.sub(_gist, _cause(error)))
    for word in re.findall("[^&=]{8,}", private):  # a server may repeat a signature
        cause = cause.replace(word, "***")
    cause = cause[:500]
    if isinstance(error, exceptions.AlreadyExistsError | exceptions.PreconditionError):
        return ConflictError(f"{name} was changed by another writer.")
    if "NoSuchBucket" in cause or "ContainerNotFound" in cause:
        return SetupError(f"The bucket of {name} does not exist. Check the URL and the endpoint.")
    if isinstance(error, exceptions.NotFoundError | FileNotFoundError):
        return FileNotFoundError(name)
    if isinstance(error, exceptions.InvalidPathError) or "Could not parse path" in cause:
        return InputError(
            f"{name} is or holds a key that cannot be used: {cause}. "
            "Rename that object, or give a path that does not take it in."
        )
    if _NO_IDENTITY.search(cause) and not is_busy(error):
        return SetupError(
            f"No credentials could be had for {name}: {cause}\nGive them in storage_options or "
            "the environment. For a public bucket, set anon: true in storage_options."
        )
    is_refused = status(error) in (401, 403) or re.search("(Expired|Invalid)Token", cause)
    if is_refused or isinstance(error, exceptions.UnauthenticatedError):
        fix = "Check the URL, and the credentials in storage_options or the environment."
        if name.startswith("s3"):
            fix += " If the bucket is one whose readers pay, set requester_pays: true."
        return SetupError(f"{name} was refused: {cause}\n{fix}")
    return RunError(f"{name} could not be reached: {cause}")


def _gist(body: re.Match[str]) -> str:
    """The rest of a store's error may repeat the request, with its session token."""
    return ": ".join(re.findall("<(?:Code|Message)>([^<\n]*)", body[0]))


def _cause(error: Exception) -> str:
    return str(error).partition("\n\nDebug source")[0]
