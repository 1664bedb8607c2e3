"""Replace one result by another on a disk, keeping the files that a user added to it."""

import ctypes
import errno
import os
import shutil
from collections.abc import Collection
from pathlib import Path

from dimred_dask.store.result import METADATA, top_of

WORK = ".dimred"
_AT_WORKING_DIRECTORY, _RENAME_EXCHANGE = -100, 2


def is_ours(path: str, names: Collection[str]) -> bool:
    """Whether it lies under one of `names`, or is left from a write of the root's metadata."""
    return top_of(path) in names or path.startswith(f"{METADATA}.")


def link(source: str, target: str) -> None:
    Path(target).unlink(missing_ok=True)  # from an attempt that was cut short
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:  # not every file system has hard links
        shutil.copy2(source, target, follow_symlinks=False)


def link_foreign_files(old: str, new: str, ours: Collection[str]) -> None:
    """Hard-link the user's own files into `new`, so that `old` stays complete until the swap."""
    for entry in os.scandir(old):
        if entry.name in (METADATA, WORK) or is_ours(entry.name, ours):
            continue
        target = os.path.join(new, entry.name)
        if entry.is_dir(follow_symlinks=False):
            shutil.rmtree(target, ignore_errors=True)
            shutil.copytree(entry.path, target, symlinks=True, copy_function=link)
        else:
            link(entry.path, target)


def exchange(first: str, second: str) -> bool:
    """Swap two folders in one step, if the system can: Linux can, though not on NFS or Lustre."""
    rename = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)
    if rename is None:
        return False
    here = _AT_WORKING_DIRECTORY
    if rename(here, os.fsencode(first), here, os.fsencode(second), _RENAME_EXCHANGE) == 0:
        return True
    if (code := ctypes.get_errno()) in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
        return False
    raise OSError(code, os.strerror(code), second)
