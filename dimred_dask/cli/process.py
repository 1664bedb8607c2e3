"""What the command does to its process: settings, logging, progress and signals."""

import atexit
import gc
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from dimred_dask.engine.resources import conserve_address_space
from dimred_dask.engine.signals import handling_signals, raising_once
from dimred_dask.store.secrets import redact

_GRACE_SECONDS = 2.0


class Stopped(BaseException):
    """A signal, raised so that each pass saves its checkpoint on the way out."""

    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)


class _Lines(logging.Handler):
    """Bare lines on a terminal, and stamped ones in a file."""

    def emit(self, record: logging.LogRecord) -> None:
        line = redact(record.getMessage())
        if record.levelno >= logging.WARNING:
            line = f"Notice: {line}"
        if not sys.stderr.isatty():
            line = f"{logging.Formatter().formatTime(record, '%Y-%m-%dT%H:%M:%S%z')} {line}"
        with suppress(OSError):  # a full or closed log must not end the job
            print(line, file=sys.stderr, flush=True)


def tune_own_process() -> None:
    """Settings that a library must leave to its host, made before NumPy and pydantic load."""
    gc.set_threshold(50_000)  # imports make many objects, and no garbage
    atexit.register(gc.freeze)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # it would scan every installed package
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")  # or they spin into the next pass
    conserve_address_space()
    warnings.filterwarnings("ignore", module=r"zarr\.")  # advice for those who write a store


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    log, handler = logging.getLogger("dimred_dask"), _Lines()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def showing_progress() -> Any:
    """A context in which passes show their progress."""
    from dimred_dask.engine.runtime import using
    from dimred_dask.pipeline.progress import bars, logged

    return using(progress=bars if sys.stderr.isatty() else logged)


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    raise_once = raising_once(Stopped, unwinding := threading.Event())

    def stop(number: int, frame: object) -> None:
        if number == signal.SIGINT and unwinding.is_set():
            os._exit(128 + number)
        raise_once(number, frame)

    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    wakeup = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    try:
        with handling_signals(stop, ctrl_c=True) as taken:
            threading.Thread(target=_watch, args=(reader, taken, unwinding), daemon=True).start()
            yield
    finally:
        unwinding.set()
        signal.set_wakeup_fd(wakeup)
        os.close(writer)


def _watch(reader: int, taken: list[int], unwinding: threading.Event) -> None:
    """Python runs no handler during a long solve. A solve has nothing to save, so end it."""
    with open(reader, "rb", buffering=0) as signals:
        while number := signals.read(1):
            if number[0] in taken and not unwinding.wait(_GRACE_SECONDS):
                from dimred_dask.engine.cluster.connecting import close_all

                close_all()
                os._exit(128 + number[0])
