"""Tasks that record, on disk, what happens to them on workers."""

import os
import signal
import socket
import ssl
import time
import uuid
from contextlib import contextmanager, suppress

import numpy as np
import psutil
from threadpoolctl import threadpool_info

from dimred_dask.engine.data.matrix import ALL, Matrix, regular_edges
from dimred_dask.errors import InputError


class Noise(Matrix):
    """Seeded blocks. The first worker process to read a block in `fatal` is killed there."""

    def __init__(self, folder, fatal=()):
        self.shape, self.dtype = (24 * 4096, 8), np.dtype("float32")
        self.row_edges = regular_edges(self.shape[0], 4096)
        self.folder, self.fatal, self.driver = folder, fatal, os.getpid()

    def read(self, rows, columns=ALL):
        mark = self.folder / f"killed-{rows.start}"
        if rows.start // 4096 in self.fatal and os.getpid() != self.driver and not mark.exists():
            mark.touch()
            die(None)
        shape = rows.stop - rows.start, 8
        return np.random.default_rng(rows.start).standard_normal(shape, "float32")[:, columns]


def scatter(block):
    return block.values.T @ block.values


def die(_):
    os.kill(os.getpid(), signal.SIGKILL)


def slow_pid(_):
    time.sleep(0.03)
    return os.getpid()


def company(folder, task):
    """How many tasks ran at the same time as this one."""
    (folder / str(task)).touch()
    time.sleep(0.05)
    running = len(os.listdir(folder))
    (folder / str(task)).unlink()
    return running


def mark(folder, task):
    (folder / str(task)).touch()


def fail_or_write_late(folder, task):
    if task == 0:
        while not any(folder.glob("began-*")):
            time.sleep(0.01)
        raise InputError("row 3 is bad")
    mark(folder, f"began-{task}")
    time.sleep(0.3)
    mark(folder, f"wrote-{task}")


class Constants:
    """Leaves a file each time that it is unpickled."""

    def __init__(self, folder):
        self.folder = folder

    def __setstate__(self, state):
        vars(self).update(state)
        mark(self.folder, f"{os.getpid()}-{uuid.uuid4()}")

    def __call__(self, task):
        return slow_pid(task)


def listeners():
    """The address of each socket on which this process listens."""
    sockets = psutil.Process().net_connections()
    return {tuple(each.laddr) for each in sockets if each.status == "LISTEN"}


def open_to_all(addresses):
    """Those of a test's own listeners that answer a caller without the key, but for a 404."""
    keyless = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    keyless.check_hostname, keyless.verify_mode = False, ssl.CERT_NONE

    def reply(address, request, wrap=lambda plain: plain):
        with suppress(OSError), wrap(socket.create_connection(address, timeout=5)) as link:
            link.sendall(request.encode())
            return link.recv(64)

    def is_open(address):
        pages = "health", "info/main/logs.html", "json/identity.json"
        replies = [reply(address, f"GET /{page} HTTP/1.0\r\n\r\n") or b"" for page in pages]
        if replies[0].startswith(b"HTTP"):
            return not all(b" 404 " in each for each in replies)
        # Dask speaks first, in plain TCP or once TLS is set up. 21 begins a TLS alert.
        return replies[0][:1] not in (b"", bytes([21])) or reply(address, "", keyless.wrap_socket)

    return set(filter(is_open, addresses))


def blas_threads(_=None):
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


@contextmanager
def their_cluster(**options):
    """A cluster that someone else started, on loopback. Its workers are threads of this process."""
    from distributed import LocalCluster

    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(processes=False, **loopback, **options) as cluster:
        yield cluster


def ids_and_values(block):
    return [(block.data.ids[block.span], block.values)]
