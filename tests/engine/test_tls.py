import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from distributed import Security

from dimred_dask.engine.cluster import tls


def test_a_broken_connection_leaves_the_others_alone():
    tls.dask_setup()
    security = Security.temporary()
    server = security.get_listen_args("scheduler")["ssl_context"]
    client = security.get_connection_args("worker")["ssl_context"]
    with ExitStack() as stack, ThreadPoolExecutor(1) as pool:

        def connection():
            near, far = socket.socketpair()
            far = pool.submit(client.wrap_socket, far)
            near = server.wrap_socket(near, server_side=True)
            return stack.enter_context(near), stack.enter_context(far.result())

        (healthy, _), (broken, gone) = connection(), connection()
        healthy.setblocking(False)
        gone.close()
        with pytest.raises(OSError):
            broken.send(b"anyone there?")
        with pytest.raises(ssl.SSLWantReadError):
            healthy.recv(1)
