"""How many threads BLAS has: one in a task or a small solve, and else all."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

_SMALL_SOLVE = 24 << 20


@lru_cache(maxsize=1)
def _blas(modules_loaded: int) -> ThreadpoolController:
    """Looking for BLAS libraries is slow, and only an import can bring a new one."""
    return ThreadpoolController().select(user_api="blas")


_limit_lock = Lock()
_limit: dict[str, Any] = {"users": 0}


def blas_for_solves(solve_bytes: int) -> AbstractContextManager[None]:
    """Once woken, BLAS threads spin for a tenth of a second, on the cores of the next pass."""
    return one_blas_thread() if solve_bytes <= _SMALL_SOLVE else nullcontext()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Tasks share out the cores. The limit is the whole process's, so its users are counted."""
    with _limit_lock:
        if not _limit["users"]:
            _limit["limiter"] = _blas(len(sys.modules)).limit(limits=1)
        _limit["users"] += 1
    try:
        yield
    finally:
        with _limit_lock:
            _limit["users"] -= 1
            if not _limit["users"]:
                _limit["limiter"].restore_original_limits()
