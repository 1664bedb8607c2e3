"""How many threads BLAS has: one in a task or a small solve, and else the usable cores."""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

from dimred_dask.engine.resources import usable_cores

_SMALL_SOLVE = 24 << 20

_lock = Lock()
_limits: list[int] = []
_original_threads: dict[str, int] = {}


def one_blas_thread() -> AbstractContextManager[None]:
    """Tasks share out the cores."""
    return _at_most(1)


def blas_for_solves(solve_bytes: int) -> AbstractContextManager[None]:
    """Once woken, BLAS threads spin for a tenth of a second, on the cores of the next pass."""
    cores = usable_cores()
    if cores < (os.cpu_count() or 1):
        import scipy.linalg  # noqa: F401  Loaded during the solve, its BLAS would escape the limit.
    return _at_most(1 if solve_bytes <= _SMALL_SOLVE else cores)


@contextmanager
def _at_most(threads: int) -> Iterator[None]:
    """The setting is the whole process's, so the least limit that any thread holds applies."""
    try:
        with _lock:
            _limits.append(threads)
            _apply()
        yield
    finally:
        with _lock:
            _limits.remove(threads)
            _apply()
            if not _limits:
                _original_threads.clear()


def _apply() -> None:
    for library in _libraries(len(sys.modules)):
        present = library.num_threads or 1
        wanted = min([_original_threads.setdefault(library.filepath, present), *_limits])
        if wanted != present:
            # From threadpoolctl 3.8, `set_num_threads` does nothing on any thread but the first
            # that called it. The task that ends last is seldom on the thread that began first.
            getattr(library, "_real_set_num_threads", library.set_num_threads)(wanted)


@lru_cache(maxsize=1)
def _libraries(modules_loaded: int) -> list[Any]:
    """Looking for BLAS libraries is slow, and only an import can bring a new one."""
    return ThreadpoolController().select(user_api="blas").lib_controllers
