"""The two ways in which a job fails, and how a missing extra is reported."""

from importlib import import_module
from typing import Any


class InputError(ValueError):
    """The config or the data is at fault, so a retry is useless (exit status 2)."""


class RunError(RuntimeError):
    """The run failed and a retry may help (exit status 1)."""


def require(module: str, extra: str, purpose: str) -> Any:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the package {module}, which could not be imported ({error}). "
            f'Install the extra `{extra}`: pip install ".[{extra}]" in a checkout of dimred_dask.'
        ) from error
