"""One writer at a time: `flock` on a disk, a lease in an object store."""

from __future__ import annotations

import fcntl
import json
import os
import socket
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from secrets import token_hex
from threading import Event, RLock, Thread
from typing import TYPE_CHECKING, cast

from dimred_dask.engine.runtime import log
from dimred_dask.errors import InputError, RunError
from dimred_dask.store.disk import Disk
from dimred_dask.store.failures import ConflictError
from dimred_dask.store.locations import Location

if TYPE_CHECKING:
    from dimred_dask.store.remote import Remote

LEASE_SECONDS = 30.0
"""A lease expires if it is not renewed for this long."""
_RENEWALS_IN_A_LEASE = 10
_MOST_WRITES_IN_A_LEASE = 30  # GCS takes one write a second to an object


@dataclass(frozen=True)
class Fence:
    """Stops the tasks of a writer that has lost its lock: a dead job's workers, or a paused job."""

    file: Location
    token: str

    def check(self) -> None:
        if self.token.encode() not in (self.file.read() or b""):
            raise RunError(
                f"This job no longer holds {self.file}: another writer has taken over, or a worker "
                "cannot see that folder. The output must be where every worker can write it."
            )


class Lock(ABC):
    fence: Fence
    files: tuple[str, ...]
    """What the lock keeps in its folder."""

    @abstractmethod
    def release(self) -> None: ...

    def confirm(self) -> None:
        """Make sure that the lock is ours, and will be for the next few seconds."""
        self.fence.check()


def acquire(folder: Location, output: Location) -> Lock:
    """Lock `output`, keeping the lock's files in `folder`."""
    if folder.remote:
        return Lease(cast("Remote", folder), output)
    return FileLock(Disk(str(folder)), output)


class FileLock(Lock):
    """An `flock`, which the kernel releases when its process dies."""

    files = ("lock", "writer")

    def __init__(self, folder: Disk, output: Location) -> None:
        self.folder, self.fence = folder, Fence(folder / "writer", token_hex(16))
        while not self._take(output):
            pass  # the previous holder was removing the lock file
        try:
            self.fence.file.write(self.fence.token.encode())
        except BaseException:
            self.release()
            raise

    def _take(self, output: Location) -> bool:
        path = self.folder / "lock"
        os.makedirs(self.folder, exist_ok=True)
        try:
            self.descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except FileNotFoundError:
            return False
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(self.descriptor)
            if isinstance(error, BlockingIOError):
                raise _busy(output) from None
            raise InputError(
                f"The file system of {output} has no file locks ({error.strerror}). "
                "Write the result elsewhere, or have it mounted with the option flock."
            ) from None
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(self.descriptor), os.stat(path)):
                return True
        os.close(self.descriptor)
        return False

    def release(self) -> None:
        with suppress(OSError):
            self.fence.file.delete()
            os.unlink(self.folder / "lock")
        os.close(self.descriptor)
        with suppress(OSError):  # it stays if it holds unfinished work
            os.rmdir(self.folder)


class Lease(Lock):
    """An object that its holder renews by conditional writes.

    Another writer waits to see whether it changes, so the hosts' clocks need not agree.
    """

    files = ("lock",)

    def __init__(self, folder: Remote, output: Location) -> None:
        self.file, self.fence = folder / "lock", Fence(folder / "lock", token_hex(16))
        self.renewals, self.renewing, self.released = 0, RLock(), Event()
        self.sent = self.written = 0.0
        held = self.file.read_version()
        if held is not None and not _is_known_dead(held[0]):
            held = self._outwait(held[0], output)
        try:
            self._write(self.file, held and held[1])
        except ConflictError:
            try:
                self.fence.check()  # a retry may conflict with our own first attempt
            except RunError:
                raise _busy(output) from None
        Thread(target=self._keep, name="dimred-lease", daemon=True).start()

    def confirm(self) -> None:
        self._renew(self.file)

    def release(self) -> None:
        self.released.set()
        with suppress(RunError, InputError, OSError), self.renewing:  # then it expires
            self._renew(brief := replace(self.file, patience=3))
            brief.delete_files([""])

    def _renew(self, file: Remote) -> None:
        gap, fence = LEASE_SECONDS / _MOST_WRITES_IN_A_LEASE, replace(self.fence, file=file)
        with self.renewing:
            held = file.read_version()
            if held is not None and fence.token.encode() in held[0]:
                if 0 <= time.time() - self.sent < 2 * gap:  # this clock also counts a suspension
                    return
                time.sleep(max(0, self.written + gap - time.monotonic()))
                with suppress(ConflictError):
                    return self._write(file, held[1])
            fence.check()

    def _write(self, file: Remote, version: dict | None) -> None:
        started = time.time()
        try:
            file.write_if(self._content(), version)
            self.sent = started
        finally:
            self.written = time.monotonic()

    def _outwait(self, content: bytes, output: Location) -> tuple[bytes, dict] | None:
        log.info("%s is locked. Waiting up to %.0f s for a sign of life.", output, LEASE_SECONDS)
        deadline = time.monotonic() + LEASE_SECONDS
        while True:
            time.sleep(LEASE_SECONDS / _RENEWALS_IN_A_LEASE / 4)
            held = self.file.read_version()
            if held is not None and held[0] != content:
                raise _busy(output)
            if held is None or time.monotonic() > deadline:
                return held

    def _keep(self) -> None:
        while not self.released.wait(LEASE_SECONDS / _RENEWALS_IN_A_LEASE):
            with suppress(RunError, InputError, OSError):  # the job's next write reports it
                self._renew(replace(self.file, patience=0))

    def _content(self) -> bytes:
        self.renewals += 1
        holder = {"host": socket.gethostname(), "pid": os.getpid(), "system": _system()}
        return json.dumps({"token": self.fence.token, "renewal": self.renewals, **holder}).encode()


def _system() -> str | None:
    """Identify this boot and PID namespace, within which process ids can be compared."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {os.readlink('/proc/self/ns/pid')}"
    return None


def _is_known_dead(content: bytes) -> bool:
    with suppress(ValueError, LookupError, TypeError):
        holder = json.loads(content)
        if holder["system"] and holder["system"] == _system():
            import psutil

            return not psutil.pid_exists(holder["pid"])
    return False


def _busy(output: Location) -> RunError:
    return RunError(f"Another job is writing {output}. Run this one again when it has ended.")
