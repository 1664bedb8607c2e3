"""A cluster of several hosts: network namespaces on a bridge that nothing else can reach."""

import json
import os
import subprocess
import sys
from pathlib import Path

import zarr
from distributed import Security

from dimred_dask import run
from tests import jobs
from tests.conftest import need
from tests.services import UNSHARE, lacking_namespaces


def test_a_worker_is_cut_off_in_a_pass_and_the_bytes_are_the_same(tmp_path, monkeypatch):
    need(lacking_namespaces())
    monkeypatch.chdir(tmp_path)
    zarr.create_array("x.zarr", data=jobs.rows(48 * 4096), chunks=(4096, 6))
    Path("job.yaml").write_text(json.dumps(jobs.job("x.zarr", "out")))
    made = Security.temporary()
    Path("key").write_text(made.tls_worker_key + made.tls_worker_cert)
    roles = {role: {"cert": "key", "key": "key"} for role in ("client", "scheduler", "worker")}
    comm = {"require-encryption": True, "tls": {"ca-file": "key", **roles}}
    comm["timeouts"] = {"tcp": "11s", "connect": "3s"}  # Dask takes no less than 11
    Path("dask.yaml").write_text(json.dumps({"distributed": {"comm": comm}}))

    root = str(Path(__file__).parents[2])
    subprocess.run(
        [*UNSHARE, "timeout", "--signal=KILL", "100", sys.executable, "-m", "tests.engine.hosts"],
        env=os.environ | {"DASK_CONFIG": "dask.yaml", "PYTHONPATH": root},
        check=True,
    )

    before, after = json.loads(Path("workers.json").read_text())
    assert [at.rpartition(":")[0] for at in before] == [f"tls://10.14.0.{n}" for n in (3, 4, 5, 6)]
    assert after == before[1:]
    readers = [path.name for path in Path().glob(f"read-{Path('held').read_text()}-*")]
    assert len(readers) > 1, "another worker must have redone the block that was held"
    run("job.yaml", ["output.path=threads"])
    assert jobs.files_in("out") | {"zarr.json": 0} == jobs.files_in("threads") | {"zarr.json": 0}
