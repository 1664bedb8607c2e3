"""The lock on one output, and the unfinished work that is kept for it.

On a disk, the work lies in a hidden folder beside the output, and a new result is built there and
swapped in. An object store has no rename, and a mount point cannot be swapped, so there the work
lies inside the output and a result is built in place (see `draft`).
"""

import errno
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from dimred_dask.engine.execute.kept import job_scratch
from dimred_dask.errors import InputError, RunError
from dimred_dask.store.disk import Disk, rename_onto, sync
from dimred_dask.store.locations import Location
from dimred_dask.store.locks import Lock, acquire
from dimred_dask.store.result import METADATA, Result, find_result, own_names
from dimred_dask.store.swapping import WORK, exchange, is_ours, link_foreign_files

_MARKER = "job"
_HOPELESS = {
    errno.EACCES,
    errno.EPERM,
    errno.EROFS,
    errno.ENOTDIR,
    errno.EEXIST,
    errno.ENAMETOOLONG,
}


def as_json(value: Any) -> bytes:
    return json.dumps(value, allow_nan=False).encode()


def work_folder(output: Location) -> Location:
    if isinstance(output, Disk):
        real = Disk(output.canonical)
        stuck = os.path.isdir(real) and (
            os.path.ismount(real) or not os.access(real.parent, os.W_OK)
        )
        return real / WORK if stuck else real.parent / f".{real.name}{WORK}"
    return output / WORK


def occupant(output: Location) -> Result | None:
    """The result at `output`, or None if there is room for one. Anything else is refused."""
    if (result := find_result(output)) is not None:
        return result
    others = set(output.children()) - {WORK, "lost+found"}
    is_unfinished = others and (output / WORK / _MARKER).stat() is not None
    if output.stat() is None and (not others or is_unfinished):
        return None
    raise InputError(
        f"{output} exists and is not a result of dimred, so it is left alone. "
        "Choose another output path, or remove it yourself."
    )


@contextmanager
def explained(output: Location) -> Iterator[None]:
    """Convert `OSError` to `RunError`, or to `InputError` if a retry cannot help."""
    try:
        yield
    except OSError as error:
        cause = f"{error.strerror}: {error.filename}" if error.filename else str(error)
        if error.errno in _HOPELESS:
            raise InputError(f"{cause}. Check the path and its permissions.") from error
        raise RunError(
            f"{cause}.\nWhatever result {output} held is intact. Run the job again to resume it."
        ) from error


@contextmanager
def claim(output: Location) -> Iterator["Workspace"]:
    """Lock `output`, and undo whatever a dead writer left half done."""
    if output.remote and str(output).startswith("http"):
        raise InputError(f"{output} cannot be written. Use a path, or s3://, gs:// or az://.")
    occupant(output)
    for outer in () if output.remote else Path(output.canonical).parents:
        if os.access(outer / METADATA, os.R_OK) and find_result(Disk(str(outer))):
            raise InputError(
                f"{output} lies in the result {outer}, and would be lost when that is replaced. "
                "Choose an output path outside it."
            )
    folder = work_folder(output)
    lock = acquire(folder, output)
    try:
        yield Workspace(output, folder, lock)
    finally:
        lock.release()


class Workspace:
    def __init__(self, output: Location, folder: Location, lock: Lock) -> None:
        self.output = Disk(output.canonical) if isinstance(output, Disk) else output
        self.folder, self.lock = folder, lock
        self.is_inside = folder.name == WORK
        self._undo_half_a_swap()
        self.result = occupant(self.output)
        self.marker = self._read_marker()
        if self.marker.get("in_place"):
            self.mend()

    def begin(self, identity: str, key: str, in_place: bool) -> bool:
        """Mark the work as this job's, and say whether it already was. Other work is dropped."""
        marker: dict[str, Any] = {"identity": identity, "key": key, "in_place": in_place}
        if marker.items() <= self.marker.items():
            return True
        self.clear()
        # The old result's names too: after the commit, nothing else says whose its files were.
        self._mark({**marker, "arrays": sorted(self.ours)})
        return False

    @property
    def ours(self) -> set[str]:
        """The names at the top of the output that its result, or the unfinished work, uses."""
        names = own_names(self.result.record if self.result else {"arrays": []})
        return names | {*self.marker.get("arrays", ())}

    def take(self, name: str) -> None:
        """Reserve a name for an array of the work, unless the user has put something there."""
        if name in self.ours:
            return
        if self.result and name in self.output.children():
            raise InputError(
                f"{self.output / name} was not written by dimred, and this job would overwrite it "
                f"with its own {name}. Rename it, or choose another output.path."
            )
        self.marker = {**self.marker, "arrays": [*self.marker.get("arrays", ()), name]}
        if self.marker["in_place"]:  # the next job must know whose the files are
            self._mark(self.marker)

    def clear(self) -> None:
        """Remove all work, and each file written in place that the result does not use."""
        if self.marker.get("key"):
            # Invalidate the checkpoints first, so that none refers to a deleted file.
            self._mark({**self.marker, "key": None})
        self.lock.confirm()
        if self.marker.get("in_place"):
            self.mend()
            self._sweep()
        for name in set(self.folder.children()) - {_MARKER, *self.lock.files}:
            (self.folder / name).delete()
        if self.marker:
            self.folder.delete_files([_MARKER])
        self.marker = {}

    def tidy(self, identity: str) -> None:
        """Remove what is left of the finished job `identity`. Another job's work stays."""
        if self.marker.get("identity", identity) == identity or not self.marker.get("key"):
            self.clear()

    def forget(self) -> None:
        """`clear`, after a run that left nothing in the output but its result."""
        self.marker = {**self.marker, "in_place": False}
        self.clear()

    def mend(self) -> None:
        """Make the metadata of each array and group agree with the root's, which is the commit."""
        self.result = occupant(self.output)
        for path, node in self.result.nodes.items() if self.result else ():
            if (self.output / path / METADATA).read() != as_json(node):
                (self.output / path / METADATA).write(as_json(node), durable=True)

    def swap_in(self, built: Location) -> None:
        """Rename a complete result on the same disk to the output's path."""
        new, output = str(built), str(self.output)
        self.lock.confirm()
        if occupant(self.output) is None:
            rename_onto(new, output)
        else:
            shutil.copymode(output, new)
            link_foreign_files(output, new, self.ours)
            if not exchange(new, output):
                os.rename(output, str(self.folder / "previous"))
                try:
                    os.rename(new, output)
                finally:
                    self._undo_half_a_swap()
        sync(str(self.output.parent))

    def scratch(self, base: str | None) -> AbstractContextManager[str]:
        """The scratch folder of the job that has begun."""
        base = base or (tempfile.gettempdir() if self.folder.remote else str(self.folder))
        return job_scratch(base, str(self.output), self.marker["key"])

    def _sweep(self) -> None:
        used = self.result.files if self.result else set()
        unused = [entry.name for entry in self.output.files() if entry.name not in used]
        self.lock.confirm()
        ours = self.ours
        self.output.delete_files([name for name in unused if is_ours(name, ours)])

    def _undo_half_a_swap(self) -> None:
        previous = str(self.folder / "previous")
        if not self.is_inside and os.path.isdir(previous) and not self.output.children():
            rename_onto(previous, str(self.output))

    def _read_marker(self) -> dict[str, Any]:
        if (content := (self.folder / _MARKER).read()) is None:
            return {}
        try:
            return dict(json.loads(content))
        except (ValueError, TypeError):
            return {"in_place": True}

    def _mark(self, marker: dict[str, Any]) -> None:
        self.lock.confirm()
        (self.folder / _MARKER).write(as_json(marker), durable=True)
        self.marker = marker
