"""The signals that stop a job. By default most end Python at once, with nothing cleaned up."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

# Slurm and SGE warn of a job's end with SIGUSR1 or SIGUSR2.
_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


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
