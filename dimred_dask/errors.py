"""The two ways in which a job fails, and the wording that many of the messages share."""

from collections.abc import Iterable
from importlib import import_module
from typing import Any


class InputError(ValueError):
    """The config or the data is at fault, so a retry is useless (exit status 2)."""


class RowError(InputError):
    """A row is at fault. Code that sees only values gives its position, and a caller names it."""

    def __init__(self, position: int, problem: str) -> None:
        super().__init__(position, problem)
        self.position, self.problem = position, problem

    def __str__(self) -> str:
        return f"A row: {self.problem}"


class EmptyRangeError(InputError):
    """No row lies in `input.range`. To an append, that only means that there is none to add."""


class UnwrittenRowsError(InputError):
    """An array's last rows have no chunk. To an append, they may still be arriving."""


class RunError(RuntimeError):
    """The run failed and a retry may help (exit status 1)."""


class SetupError(InputError):
    """Credentials or workers are at fault. They are no part of a job, so its work is kept."""


class NewerFormatError(InputError):
    """A sound result holds something that only a later version knows."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what} was written by a newer dimred_dask. Upgrade to read it.")


def first_refusal(error: Any) -> tuple[str, str]:
    """The first key in a pydantic `ValidationError`, and why each of its forms was refused."""
    problems = error.errors()
    key = problems[0]["loc"][:1]
    reasons = (problem["msg"] for problem in problems if problem["loc"][:1] == key)
    return "".join(map(str, key)), either(reasons)


def either(reasons: Iterable[str]) -> str:
    return "; or ".join(dict.fromkeys(text.removeprefix("Value error, ") for text in reasons))


def require(module: str, extra: str, purpose: str) -> Any:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the package {module}, which could not be imported ({error}). "
            f'Install the extra `{extra}`: pip install ".[{extra}]" in a checkout of dimred_dask.'
        ) from error
