"""The signals that stop a job. By default most end Python at once, with nothing cleaned up."""

import os
import signal
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

# Slurm and SGE warn of a job's end with SIGUSR1 or SIGUSR2.
_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_RESEND_SECONDS = 0.05


class Exit(SystemExit):
    """Unlike its base, it can have a weak reference."""


def raising_once(
    error: Callable[[int], BaseException], unwinding: threading.Event
) -> Callable[[int, Any], None]:
    """A handler that raises `error`. A signal often comes twice, which must not spoil the clean-up.

    Python drops an exception that is raised in a finalizer, and so does `uuid.getnode`, which a
    Dask client calls as it starts. The signal is then sent again.
    """

    def handler(number: int, frame: object) -> None:
        if not unwinding.is_set():
            unwinding.set()
            raise watched(error(number), number, signal.getsignal(number))

    def watched(raised: BaseException, number: int, installed: Any) -> BaseException:
        weakref.finalize(raised, dropped, number, installed).atexit = False
        return raised

    def dropped(number: int, installed: Any) -> None:
        if signal.getsignal(number) is installed:  # else it has ended the job, as it should
            threading.Timer(_RESEND_SECONDS, resend, (number, installed)).start()

    def resend(number: int, installed: Any) -> None:
        if signal.getsignal(number) is installed:
            unwinding.clear()
            os.kill(os.getpid(), number)

    return handler


@contextmanager
def handling_signals(
    handler: Callable[[int, Any], None], ctrl_c: bool = False
) -> Iterator[list[int]]:
    """Yield the signals taken. Those that nohup ignores, or the caller handles, are left alone."""
    unclaimed = (signal.SIG_DFL, signal.default_int_handler) if ctrl_c else (signal.SIG_DFL,)
    can_handle = threading.current_thread() is threading.main_thread()
    taken = [int(one) for one in _STOPPING if can_handle and signal.getsignal(one) in unclaimed]
    with ExitStack() as stack:
        for number in taken:
            stack.callback(signal.signal, number, signal.signal(number, handler))
        yield taken


def dask_setup(_: object) -> None:
    """Local workers preload this: they get the job's signals too, but the job stops them."""
    for number in set(_STOPPING) - {signal.SIGTERM}:
        signal.signal(number, signal.SIG_IGN)
