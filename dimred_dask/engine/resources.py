"""The cores and memory that this process may use: its allocation, not the whole host."""

import ctypes
import math
import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

import psutil

_PROC = Path("/proc/self")
_M_ARENA_MAX = -8  # glibc's malloc.h
# Address space that a job maps and hardly touches: libraries, threads' stacks, BLAS's buffers.
_MAPPED_LATER, _MAPPED_PER_CORE = 300_000_000, 100_000_000


def usable_cores() -> int:
    """The least of the affinity mask, the cgroups' quotas and the batch system's grant."""
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return _least(affinity or 1, cgroup_cores(_PROC), _granted_cores())


def usable_memory() -> int:
    """The least of the host's memory, the cgroups' limits, Slurm's grant and ulimit's."""
    per_core = _variable("SLURM_MEM_PER_CPU") * (_granted_cores() or 1)
    granted = (_variable("SLURM_MEM_PER_NODE") or per_core) << 20
    return _least(host_memory(), cgroup_memory(_PROC), granted, ulimit_memory())


def ulimit_memory() -> int:
    """The bytes that `ulimit -v` and `-d` leave for resident memory; 0 if neither is set."""
    limit = _ulimit()
    return limit and max(1, limit - unused_address_space())


def unused_address_space() -> int:
    return _mapped_at_first() + _MAPPED_LATER + _MAPPED_PER_CORE * usable_cores()


def conserve_address_space() -> None:
    """Under a ulimit, keep libraries from reserving what they would never use."""
    if _ulimit():
        os.environ.setdefault("OPENBLAS_NUM_THREADS", str(usable_cores()))  # else the host's cores
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # else 1 GiB
        with suppress(AttributeError):
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)  # else 64 MiB for each thread


def _ulimit() -> int:
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return _least(*(limit for limit in limits if limit != resource.RLIM_INFINITY))


@cache
def _mapped_at_first() -> int:
    memory = psutil.Process().memory_info()
    return int(memory.vms - memory.rss)


@cache
def cgroup_cores(proc: Path) -> int:
    """The tightest CPU quota on the process or above it, rounded up; 0 if there is none."""
    quotas = []
    for group in _groups(proc, "cpu"):
        version_1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        match _numbers(group / "cpu.max") or version_1:
            case [quota, period]:
                quotas.append(math.ceil(quota / period))
    return _least(*quotas)


@cache
def cgroup_memory(proc: Path) -> int:
    """The tightest memory limit on the process or above it; 0 if there is none."""
    names = "memory.max", "memory.high", "memory.limit_in_bytes"
    files = [group / name for group in _groups(proc, "memory") for name in names]
    return _least(*(limit for file in files for limit in _numbers(file)))


def _groups(proc: Path, controller: str) -> Iterator[Path]:
    """The folder of the process's cgroup, and each above it. Slurm puts its limit on a parent."""
    paths = {}
    for line in _text(proc / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _text(proc / "mountinfo").splitlines():
        mount, _, system = line.partition(" - ")
        kind, options = system.split()[0], system.split()[-1].split(",")
        if kind in paths and (kind == "cgroup2" or controller in options):
            root, folder = mount.split()[3:5]  # a container sees only its own part of the tree
            with suppress(ValueError):
                below = paths[kind].relative_to(root)
                yield from (Path(folder, part) for part in (below, *below.parents))


def _granted_cores() -> int:
    # Slurm (twice), PBS Pro, Torque, SGE, LSF.
    names = "SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "NCPUS", "PBS_NUM_PPN", "NSLOTS"
    return _least(*map(_variable, (*names, "LSB_DJOB_NUMPROC")))


@cache
def host_memory() -> int:
    return int(psutil.virtual_memory().total)


def _variable(name: str) -> int:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else 0


def _numbers(file: Path) -> list[int]:
    """`max` and -1, which mean no limit, are left out."""
    return [int(word) for word in _text(file).split() if word.isdecimal()]


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""


def _least(*limits: int) -> int:
    return min(filter(None, limits), default=0)
