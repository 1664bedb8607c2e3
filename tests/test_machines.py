"""Machines as they are: read-only containers, SMB shares, Finder, and variables with odd names."""

import errno
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr

import dimred_dask
from dimred_dask import RunError, run
from tests import jobs
from tests.conftest import need

VALUES = jobs.rows(40)


def test_a_read_only_install_and_home(tmp_path):
    read_only = 'for at in "$0" "$HOME"; do mount -o bind,ro "$at" "$at" || exit; done; exec "$@"'
    confined = ["unshare", "-m", "sh", "-c", read_only, Path(dimred_dask.__file__).parent]
    caches = ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")
    environment = {k: v for k, v in os.environ.items() if k not in caches} | {"HOME": tmp_path}
    works = (
        shutil.which("unshare")
        and not subprocess.run([*confined, "true"], env=environment).returncode
    )
    need(not works and "`unshare -m` needs Linux and root")
    code = (
        "import numpy; from dimred_dask.numerics.blocks.loops import cityblock;"
        "print(cityblock.py_func(numpy.ones((1, 3)), numpy.zeros((3, 1))))"
    )
    done = subprocess.run(
        [*confined, sys.executable, "-c", code], env=environment, capture_output=True
    )
    assert done.stdout.strip() == b"[[3.]]", done.stderr.decode()


@pytest.mark.parametrize(
    ("code", "only_folders"), [(errno.EINVAL, True), (errno.EIO, True), (errno.EINVAL, False)]
)
def test_only_a_folder_may_lack_fsync(tmp_path, monkeypatch, code, only_folders):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode) or not only_folders:
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", fsync)
    jobs.shard(tmp_path / "x.npy", VALUES)
    config = jobs.job(tmp_path / "x.npy", tmp_path / "out")
    if (code, only_folders) == (errno.EINVAL, True):
        np.testing.assert_allclose(jobs.stored(run(config).path), jobs.svd_scores(VALUES, 3))
    else:
        with pytest.raises(RunError, match=os.strerror(code)):
            run(config)


def test_finder_changes_nothing(tmp_path):
    def browse():
        for folder, _, _ in os.walk(tmp_path):
            Path(folder, ".DS_Store").write_bytes(os.urandom(9))

    zarr.create_array(tmp_path / "in/x.zarr", data=VALUES, chunks=(20, 6))
    (tmp_path / "out").mkdir()
    config = jobs.job(tmp_path / "in", tmp_path / "out", if_exists="replace")
    for k, action in ((2, "write"), (2, "nothing"), (3, "replace")):
        browse()
        assert run(config, [f"steps.0.n_components={k}"]).action == action
    np.testing.assert_allclose(jobs.stored(tmp_path / "out"), jobs.svd_scores(VALUES, 3))


@pytest.mark.parametrize(("name", "is_shown"), [("TOKEN_EMBEDDINGS", True), ("DATA_TOKEN", False)])
def test_a_variable_in_a_path_is_read_as_it_is(tmp_path, monkeypatch, name, is_shown):
    monkeypatch.setenv(name, str(tmp_path / "in"))
    jobs.shard(tmp_path / "in/a.npy", VALUES)
    config = jobs.job(f"${{{name}}}", tmp_path / "out", if_exists="append")
    assert [run(config).action for _ in range(2)] == ["write", "nothing"]
    jobs.shard(tmp_path / "in/b.npy", jobs.rows(9, seed=1))
    record = run(config).record
    folder = tmp_path / "in" if is_shown else "***"
    assert [source["name"] for source in record["sources"]] == [f"{folder}/{n}.npy" for n in "ab"]
