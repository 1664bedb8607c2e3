"""A job's scratch folder, in which the finished copies of its input outlive an interruption.

Each copy is a folder. Its record is written last, and lists the size of each of its files.
"""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from dimred_dask.engine.runtime import current, log
from dimred_dask.errors import InputError, SetupError

_COPIES, _RECORD = "copies", "record.json"


@contextmanager
def job_scratch(base: str, output: str, job: str) -> Iterator[str]:
    """It takes over the copies of an earlier run of `job`, and removes all others of `output`."""
    os.makedirs(base, exist_ok=True)
    prefix = f"dimred-{_digest(output)}-"
    own, earlier = f"{prefix}{_digest(job)}-", list(Path(base).glob(f"{prefix}*"))
    # Under a new name, the copies are out of reach of workers that outlived the earlier run.
    folder = Path(tempfile.mkdtemp(prefix=own, dir=base))
    for other in earlier:
        with suppress(OSError):
            if other.name.startswith(own) and other.lstat().st_uid == folder.stat().st_uid:
                (other / _COPIES).rename(folder / _COPIES)
        shutil.rmtree(other, ignore_errors=True)
    may_resume = False
    try:
        yield str(folder)
    except BaseException as error:
        may_resume = isinstance(error, SetupError) or not isinstance(error, InputError)
        raise
    finally:
        if not (may_resume and any(folder.glob(f"{_COPIES}/*/{_RECORD}"))):
            shutil.rmtree(folder, ignore_errors=True)


def place_of(name: Any) -> Path | None:
    """Where a copy lies, if a job is running. The `repr` of its name identifies it."""
    runtime = current()
    if name is None or not runtime.keeps_copies or not runtime.scratch:
        return None
    return Path(runtime.scratch, _COPIES, _digest(name))


def save(folder: Path, outcome: Any, seconds: float) -> None:
    """Record a finished copy and what making it returned, which must be JSON.

    Only a crash of the machine can lose what is written, so a copy is trusted until the next boot.
    One that took as long as a checkpoint's interval is worth a sync, and is then trusted anywhere.
    """
    sizes, boot = _sizes(folder), None if seconds >= current().checkpoint_seconds else _boot()
    for name in () if boot else sizes:
        with open(folder / name, "rb") as file:
            os.fsync(file.fileno())
    (folder / _RECORD).write_text(json.dumps({"boot": boot, "sizes": sizes, "outcome": outcome}))


def load(folder: Path) -> Any:
    """The outcome that was saved with a copy, or None unless the copy is whole."""
    try:
        record = json.loads((folder / _RECORD).read_bytes())
        if record["boot"] in (None, _boot()) and record["sizes"] == _sizes(folder):
            return record["outcome"]
    except (OSError, ValueError):
        return None
    log.info("The copy in %s cannot be trusted, so it is made again.", folder)
    return None


def _sizes(folder: Path) -> dict[str, int]:
    return {file.name: file.stat().st_size for file in folder.iterdir() if file.name != _RECORD}


@cache
def _boot() -> str | None:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return None


def _digest(name: Any) -> str:
    return hashlib.sha256(repr(name).encode()).hexdigest()[:24]
