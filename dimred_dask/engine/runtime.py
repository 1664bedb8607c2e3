"""The setting in which passes run. A job installs one, so `fit(X)` keeps its usual signature."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

log = logging.getLogger("dimred_dask")

Progress = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]
"""Given a pass's title and its length, a context whose value is told how much of that is done."""


class Checkpoints(Protocol):
    """Where a job keeps the summary of the first `done` segments of each pass."""

    def load(self, key: str) -> tuple[int, Any] | None: ...

    def save(self, key: str, done: int, summary: Any) -> None: ...


@dataclass(frozen=True)
class Footprint:
    """The bytes that a method needs besides the blocks themselves."""

    task: int = 0
    """For each running task, its summary aside."""
    summary: int = 0
    held: int = 0
    """Kept throughout: samples, bases, the model."""
    solve: int = 0
    """For the solve, when no task runs."""


@dataclass(frozen=True)
class Pass:
    """The record of one reading of the data."""

    title: str
    rows: int
    seconds: float
    resumed: bool = False


def _no_progress(title: str, rows: int) -> AbstractContextManager[Callable[[int], None]]:
    return nullcontext(lambda done: None)


@dataclass(frozen=True)
class Runtime:
    memory: int | None = None
    """Bytes for this whole process, or for each worker. None: what is free to it."""
    workers: int | None = None
    """Tasks at once in this process. None: the cores that it may use."""
    client: Any = "active"
    """A `distributed.Client`, None for threads, or whichever client is active."""
    device: str = "cpu"
    scratch: str | None = None
    """A folder that every worker sees. None: the system's temporary folder."""
    keeps_copies: bool = False
    """`scratch` is one job's own, so a rerun may use the copies of the input that it finds."""
    progress: Progress = _no_progress
    checkpoints: Checkpoints | None = None
    checkpoint_seconds: float = 20.0
    footprint: Footprint = Footprint()
    notices: list[str] = field(default_factory=list)
    is_quiet: bool = False
    passes: list[Pass] = field(default_factory=list)
    staging_peaks: list[int] = field(default_factory=list)
    """The bytes that parsing an input to scratch takes, or would take, for a plan."""
    needs: list[int] | None = None
    """In a plan: the bytes that each part of the job needs. Only the largest is then refused."""


_installed: ContextVar[Runtime | None] = ContextVar("runtime", default=None)


def current() -> Runtime:
    return _installed.get() or Runtime()


@contextmanager
def using(**changes: Any) -> Iterator[Runtime]:
    """Run passes with these fields of the runtime changed."""
    runtime = replace(current(), **changes)
    token = _installed.set(runtime)
    try:
        yield runtime
    finally:
        _installed.reset(token)


def quietly() -> AbstractContextManager[Runtime]:
    """For fits that are only a means: their notices and progress say nothing about the result."""
    return using(is_quiet=True, progress=_no_progress)


def notice(text: str) -> None:
    """Tell the user something that bears on the result; a job also stores it."""
    runtime = current()
    if text not in runtime.notices and not runtime.is_quiet:
        runtime.notices.append(text)
        log.warning(text)
