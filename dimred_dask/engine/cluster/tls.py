"""Keep one broken TLS connection from breaking the others of its process.

With OpenSSL 3.4 or later, CPython leaves a failed system call in the thread's error queue, and the
next read of a healthy socket raises it (github.com/python/cpython/issues/148594). Dask serves all
its sockets from one thread, so a worker that left would take the scheduler's other links with it.

Workers load a copy of this file as they start, so it imports nothing of this package.
"""

import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def _leaving_no_error(method: Callable[..., Any]) -> Any:
    def call(*arguments: Any, **options: Any) -> Any:
        try:
            return method(*arguments, **options)
        except OSError as error:
            if not isinstance(error, ssl.SSLError):
                with suppress(ssl.SSLError):  # Python has no other way to empty the queue
                    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("")
            raise

    return call


class _Socket(ssl.SSLSocket):
    do_handshake = _leaving_no_error(ssl.SSLSocket.do_handshake)
    read = _leaving_no_error(ssl.SSLSocket.read)
    send = _leaving_no_error(ssl.SSLSocket.send)


def dask_setup(_: object = None) -> None:
    """Dask calls a function of this name in what it preloads."""
    if ssl.SSLContext.sslsocket_class is ssl.SSLSocket:
        ssl.SSLContext.sslsocket_class = _Socket
