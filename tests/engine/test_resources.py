import json
import os
import re
import subprocess
import sys

import pytest

from dimred_dask.engine import resources
from dimred_dask.engine.resources import cgroup_cores, cgroup_memory, usable_cores, usable_memory
from tests import jobs

GIB = 1 << 30
UNLIMITED_V1 = 9223372036854771712


def lay_out(root, groups, mounts, files):
    """A /proc/self and the cgroup trees that it points to."""
    (root / "cgroup").write_text(groups)
    lines = [f"1 2 0:3 {top} {root / at} rw shared:4 - {system}\n" for top, at, system in mounts]
    (root / "mountinfo").write_text("9 8 0:1 / / rw - ext4 /dev/vda rw\n" + "".join(lines))
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")
    return root


def test_version_2_limits_come_from_the_tightest_ancestor(tmp_path):
    files = {
        "v2/slurm/memory.max": 64 * GIB,
        "v2/slurm/job_7/memory.max": 4 * GIB,
        "v2/slurm/job_7/cpu.max": "250000 100000",
        "v2/slurm/job_7/step_0/memory.max": "max",
        "v2/slurm/job_7/step_0/memory.high": "max",
        "v2/slurm/job_7/step_0/cpu.max": "max 100000",
        "v2/slurm/job_8/memory.max": 1 * GIB,
    }
    proc = lay_out(tmp_path, "0::/slurm/job_7/step_0\n", [("/", "v2", "cgroup2 cgroup2 rw")], files)
    assert (cgroup_cores(proc), cgroup_memory(proc)) == (3, 4 * GIB)


def test_version_1_limits_come_from_each_controllers_own_tree(tmp_path):
    groups = "5:cpuset:/other\n4:memory:/slurm/job_7/step_0\n3:cpu,cpuacct:/a/b\n0::/\n"
    mounts = [
        ("/", "cpuset", "cgroup cgroup rw,cpuset"),
        ("/", "memory", "cgroup cgroup rw,memory"),
        ("/", "cpu", "cgroup cgroup rw,cpu,cpuacct"),
        ("/", "unified", "cgroup2 cgroup2 rw"),
    ]
    files = {
        "memory/memory.limit_in_bytes": UNLIMITED_V1,
        "memory/slurm/job_7/memory.limit_in_bytes": 2 * GIB,
        "memory/slurm/job_7/step_0/memory.limit_in_bytes": UNLIMITED_V1,
        "cpu/a/cpu.cfs_quota_us": 50000,
        "cpu/a/cpu.cfs_period_us": 100000,
        "cpu/a/b/cpu.cfs_quota_us": -1,
        "cpu/a/b/cpu.cfs_period_us": 100000,
    }
    proc = lay_out(tmp_path, groups, mounts, files)
    assert (cgroup_cores(proc), cgroup_memory(proc)) == (1, 2 * GIB)


def test_a_container_sees_its_own_group_at_the_mount_point(tmp_path):
    mounts = [("/docker/abc", "memory", "cgroup cgroup rw,memory")]
    files = {"memory/memory.limit_in_bytes": 3 * GIB}
    assert cgroup_memory(lay_out(tmp_path, "4:memory:/docker/abc\n", mounts, files)) == 3 * GIB


def test_a_system_without_cgroups_has_no_limit(tmp_path):
    assert (cgroup_cores(tmp_path), cgroup_memory(tmp_path)) == (0, 0)


@pytest.fixture
def large_host(monkeypatch, tmp_path):
    """64 cores of which 16 are ours, and 256 GiB."""
    for name in [name for name in os.environ if name.startswith(("SLURM", "PBS", "LSB", "NSLOTS"))]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(resources, "_PROC", tmp_path)
    monkeypatch.setattr(resources, "host_memory", lambda: 256 * GIB)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)


@pytest.mark.parametrize(
    ("variables", "cores", "gibibytes"),
    [
        ({}, 16, 256),
        (
            {"SLURM_CPUS_PER_TASK": "4", "SLURM_CPUS_ON_NODE": "8", "SLURM_MEM_PER_CPU": "2048"},
            4,
            8,
        ),
        ({"SLURM_CPUS_ON_NODE": "32", "SLURM_MEM_PER_NODE": "10240"}, 16, 10),
        ({"SLURM_MEM_PER_NODE": "0"}, 16, 256),  # --mem=0 asks for the whole node
        ({"NSLOTS": "6"}, 6, 256),
        ({"SLURM_CPUS_PER_TASK": ""}, 16, 256),
    ],
)
def test_the_allocation_sizes_the_job(large_host, monkeypatch, variables, cores, gibibytes):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert (usable_cores(), usable_memory()) == (cores, gibibytes * GIB)


def test_cgroups_bind_and_are_read_only_once(large_host, tmp_path):
    files = {"v2/job/memory.max": GIB, "v2/job/cpu.max": "200000 100000"}
    lay_out(tmp_path, "0::/job\n", [("/", "v2", "cgroup2 cgroup2 rw")], files)
    assert (usable_cores(), usable_memory()) == (2, GIB)
    (tmp_path / "cgroup").unlink()
    assert (usable_cores(), usable_memory()) == (2, GIB)


def test_under_a_ulimit_a_job_is_refused_with_a_figure_at_which_it_finishes(tmp_path):
    values = jobs.shard(tmp_path / "x.npy", jobs.rows(20_000))
    config = jobs.job("x.npy", "out", compute={"memory": "4GB"})
    (tmp_path / "job.yaml").write_text(json.dumps(config))

    def under(flag, kibibytes):
        script = "import sys; from dimred_dask.cli import main; sys.exit(main())"
        shell = ["sh", "-c", f'ulimit {flag} {kibibytes} && exec "$@"', "sh"]
        command = [*shell, sys.executable, "-c", script, "run", "job.yaml"]
        environment = os.environ | {"NSLOTS": "2"}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    assert "Raise ulimit" in under("-d", 600_000).stderr
    refused = under("-v", 600_000)
    assert refused.returncode == 2, refused.stderr
    finished = under("-v", re.search(r"ulimit .* to (\d+)", refused.stderr)[1])
    assert finished.returncode == 0, finished.stderr
    assert jobs.stored(tmp_path / "out") == pytest.approx(jobs.svd_scores(values, 3), abs=1e-6)
