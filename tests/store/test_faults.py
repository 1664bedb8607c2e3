"""A failure at every write of a small job in turn, each followed by a rerun."""

import errno
import itertools
import os
import shutil
import uuid

import numpy as np
import pytest
from obstore.store import MemoryStore

from dimred_dask import RunError, run
from dimred_dask.engine.runtime import using
from dimred_dask.models import read_model
from dimred_dask.pipeline.config.sections import load_config
from dimred_dask.store import disk, locks, remote, rows, workspace
from dimred_dask.store.locations import locate
from dimred_dask.store.result import find_result
from dimred_dask.store.verify import verify
from tests import jobs

WRITES = [
    (disk.Disk, "write"),
    (disk.Disk, "flush"),
    (disk.Disk, "delete"),
    (remote.Remote, "write"),
    (remote.Remote, "write_if"),
    (remote.Remote, "delete_files"),
    (os, "rename"),
    (workspace, "exchange"),
    (workspace, "sync"),
]


class Fault:
    """Fails write number `at`. If `fatal`, all later ones fail too, as if the process had died."""

    def __init__(self, patch, at, fatal):
        self.numbers, self.struck = itertools.count(), False
        for owner, name in WRITES:
            patch.setattr(owner, name, self.failing(getattr(owner, name), at, fatal))

    def failing(self, write, at, fatal):
        def attempt(*arguments, **options):
            if next(self.numbers) == at or (fatal and self.struck):
                self.struck = True
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return write(*arguments, **options)

        return attempt


def contents(output):
    """What a reader finds, checked against the checksums; None if there is no result."""
    if (result := find_result(output)) is None:
        return None
    read_model(result)
    return {path: array[:].tobytes() for path, array in result.arrays.items()}


def copy(source, target):
    for entry in source.files():
        (target / entry.name).write((source / entry.name).read())


@pytest.fixture
def place(request, tmp_path, monkeypatch):
    """Makes an empty folder, as a URL or path and its storage options."""
    monkeypatch.setattr(rows, "SMALLEST_CHUNK", 40_000)
    monkeypatch.setattr(rows, "USUAL_CHUNK", 40_000)
    monkeypatch.setattr(locks, "_is_known_dead", lambda content: True)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    if request.param == "s3":
        server = request.getfixturevalue("s3_server")
        return lambda: (server.fresh().url, server.storage_options)
    if request.param == "objects":
        buckets = {}
        monkeypatch.setattr(
            remote, "_connect", lambda url, *_: buckets.setdefault(url, MemoryStore())
        )
        return lambda: (f"s3://{uuid.uuid4().hex}/results", {})
    if request.param == "no-exchange":
        monkeypatch.setattr(workspace, "exchange", lambda first, second: False)
    if request.param == "mount":
        monkeypatch.setattr(os.path, "ismount", lambda path: True)
    return lambda: (shutil.rmtree(tmp_path / "results", True) or str(tmp_path / "results"), {})


@pytest.mark.parametrize(
    ("place", "mode", "fatal", "every"),
    [
        *(
            (place, mode, True, 1)
            for place in ("disk", "objects")
            for mode in ("error", "replace", "append")
        ),
        ("disk", "update", True, 7),
        ("objects", "update", True, 5),
        ("no-exchange", "replace", True, 1),
        ("disk", "append", False, 1),
        ("disk", "replace", False, 3),
        ("no-exchange", "replace", False, 2),
        ("mount", "replace", True, 3),
        ("s3", "replace", True, 17),
        ("s3", "append", True, 5),
    ],
    indirect=["place"],
)
def test_a_failed_write_loses_nothing(tmp_path, place, mode, fatal, every):
    def config(folder, options):
        output = f"{folder}/out.zarr"
        rules = {"if_exists": "append", "on_change": mode} if updates else {"if_exists": mode}
        return jobs.job(given, output, 2, storage_options=options, **rules)

    def shard(name, values, first_id):
        jobs.shard(tmp_path / "in" / name, values)
        jobs.shard(tmp_path / "ids" / name, first_id + np.arange(len(values)))

    def fresh():
        folder, options = place()
        copy(locate(tmp_path / "first.zarr"), locate(folder, options) / "out.zarr")
        return config(folder, options), locate(folder, options)

    updates = mode == "update"
    given = {"path": tmp_path / "in"} | ({"ids": {"path": tmp_path / "ids"}} if updates else {})
    shard("b.npy", jobs.rows(3000, 3), 0)
    if mode != "error":
        run(jobs.job(given, tmp_path / "first.zarr", 2))
    shard("a.npy", jobs.rows(4500, 3, seed=1), 2000)
    before = contents(locate(tmp_path / "first.zarr"))
    job, folder = fresh()
    run(job)
    after, names = contents(folder / "out.zarr"), {entry.name for entry in folder.files()}
    assert after != before
    for at in itertools.count(0, every):
        job, folder = fresh()
        with pytest.MonkeyPatch.context() as patch, using(checkpoint_seconds=0):
            fault = Fault(patch, at, fatal)
            try:
                run(job)
                possible = [after]
            except RunError:
                possible = [before, after]
        if not fault.struck:
            break
        between_renames = (folder / ".out.zarr.dimred/previous").children() and fatal
        assert contents(folder / "out.zarr") in possible + [None] * bool(between_renames), at
        run(job)
        assert contents(folder / "out.zarr") == after, at
        verify(find_result(folder / "out.zarr"))
        assert {entry.name for entry in folder.files()} == names, at
    assert at > 10


def fail_at_the_root(monkeypatch):
    write = disk.Disk.write

    def failing(self, *parts, **options):
        if self.name == "zarr.json" and b'"dimred"' in parts[0]:
            raise OSError(errno.EIO, "Input/output error")
        write(self, *parts, **options)

    monkeypatch.setattr(disk.Disk, "write", failing)


def test_an_abandoned_append_leaves_no_trace_in_the_next(tmp_path, monkeypatch):
    first = jobs.shard(tmp_path / "in/a.npy", jobs.rows(50))
    config = jobs.job(tmp_path / "in", tmp_path / "out", if_exists="append")
    run(config)
    jobs.shard(tmp_path / "in/b.npy", jobs.rows(90_000, seed=1))
    with monkeypatch.context() as patch, pytest.raises(RunError, match="intact"):
        fail_at_the_root(patch)
        run(config)
    assert jobs.zarr.open_array(tmp_path / "out/scores", mode="r").shape == (50, 3)
    second = jobs.shard(tmp_path / "in/b.npy", jobs.rows(20, seed=2))
    run(config)
    expected = jobs.svd_scores(first, 3, np.vstack([first, second]))
    np.testing.assert_allclose(jobs.stored(tmp_path / "out"), expected, atol=1e-9)
    assert set(jobs.files_in(tmp_path / "out")) == find_result(locate(tmp_path / "out")).files


@pytest.mark.parametrize("change", ["input", "config", "chunks deleted", "chunk cut short"])
def test_stale_work_is_never_resumed(tmp_path, monkeypatch, change):
    values = jobs.shard(tmp_path / "x.npy", jobs.rows(9000))
    config = jobs.job(tmp_path / "x.npy", tmp_path / "out")
    with monkeypatch.context() as patch, using(checkpoint_seconds=0), pytest.raises(RunError):
        fail_at_the_root(patch)
        run(config)
    if change == "input":
        values = jobs.shard(tmp_path / "x.npy", jobs.rows(9000, seed=1))
    elif change == "config":
        config["steps"][0]["n_components"] = 2
    elif change == "chunk cut short":
        os.truncate(next(tmp_path.glob(".out.dimred/*/result/scores/c/1/0")), 100)
    else:
        shutil.rmtree(next(tmp_path.glob(".out.dimred/*/result/scores/c/1")))
    passes = run(config).record["passes"]
    assert [one["resumed"] for one in passes] == ["chunk" in change, False]
    expected = jobs.svd_scores(values, load_config(config).steps[0].n_components)
    np.testing.assert_allclose(jobs.stored(tmp_path / "out"), expected, atol=1e-9)


def test_every_file_is_on_the_disk_before_the_result_is_published(tmp_path, monkeypatch):
    """A power cut keeps only what was synced, so the order of the syncs is the guarantee."""
    synced, unsynced, fsync = set(), [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (synced.add(os.fstat(fd).st_ino), fsync(fd)))
    write = disk.Disk.write

    def checking(self, *parts, **options):
        if self.name == "zarr.json" and b'"dimred"' in parts[0]:
            paths = jobs.Path(self.parent).rglob("*")
            unsynced.append([path for path in paths if path.stat().st_ino not in synced])
        write(self, *parts, **options)
        if not options.get("durable"):
            synced.discard(os.stat(self).st_ino)  # the number may have been another file's

    monkeypatch.setattr(disk.Disk, "write", checking)
    for name in "ab":
        jobs.shard(tmp_path / f"in/{name}.npy", jobs.rows(60_000))
        run(jobs.job(tmp_path / "in", tmp_path / "out", if_exists="append"))
    assert unsynced == [[], []]
    assert {tmp_path.stat().st_ino, (tmp_path / "out/zarr.json").stat().st_ino} <= synced
