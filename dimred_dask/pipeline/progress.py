"""Progress as a bar on a terminal, and as a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from dimred_dask.engine.runtime import log

SECONDS_BETWEEN_LINES = 30.0
_SECONDS_BEFORE_A_BAR = 0.25  # drawing one costs a quick pass more than its work


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


@contextmanager
def logged(title: str, total: int) -> Iterator[Callable[[int], None]]:
    started = last = time.monotonic()
    first: tuple[float, int] | None = None

    def advance(done: int) -> None:
        nonlocal first, last
        now = time.monotonic()
        first = first or (now, done)  # a resumed pass does not start from nothing
        if now - last >= SECONDS_BETWEEN_LINES and done > first[1]:
            left = (now - first[0]) * (total - done) / (done - first[1])
            log.info("%s: %.0f%%, about %s left", title, 100 * done / total, duration(left))
            last = now

    yield advance
    log.info("%s: done in %s", title, duration(time.monotonic() - started))


@contextmanager
def bars(title: str, total: int) -> Iterator[Callable[[int], None]]:
    started = time.monotonic()
    bar: Any = None

    def advance(done: int) -> None:
        nonlocal bar
        if bar is None and time.monotonic() - started >= _SECONDS_BEFORE_A_BAR:
            bar = _bar()
            bar.add_task(title, total=total, completed=done)
            bar.start()
        if bar is not None:
            bar.update(bar.task_ids[0], completed=done)

    try:
        yield advance
    finally:
        if bar is not None:
            bar.stop()
    log.info("%s: done in %s", title, duration(time.monotonic() - started))


def _bar() -> Any:
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
    )
