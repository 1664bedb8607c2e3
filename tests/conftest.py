"""Fixtures for real parts: worker processes, an S3 server and Slurm."""

import os

import pytest
from hypothesis import HealthCheck, settings

from tests.services import S3Server, Slurm

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

_S3 = pytest.StashKey[S3Server]()


def need(lacking):
    """Skip a test whose outside part is absent, saying why. CI installs them all, so it fails."""
    if lacking:
        (pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip)(lacking)


@pytest.fixture
def never_held(monkeypatch):
    """Small Dask arrays go the way of large ones: each pass is a part of their graph."""
    monkeypatch.setattr("dimred_dask.engine.passes.block_cache.room", lambda: 0)


def pytest_collection_finish(session):
    """SeaweedFS is slow to take its first write, so it starts while other tests run."""
    wanted = any("s3_server" in getattr(item, "fixturenames", ()) for item in session.items)
    if wanted and not session.config.option.collectonly and not S3Server.lacking():
        _s3_server(session.config)


def _s3_server(config):
    if _S3 not in config.stash:
        config.stash[_S3] = S3Server()
        config.add_cleanup(config.stash[_S3].stop)
    return config.stash[_S3]


@pytest.fixture(scope="session")
def s3_server(pytestconfig):
    need(S3Server.lacking())
    server = _s3_server(pytestconfig)
    server.await_ready()
    return server


@pytest.fixture
def s3(s3_server):
    """An empty prefix: `.url`, `.storage_options` and an obstore `.store`."""
    return s3_server.fresh()


@pytest.fixture(scope="session")
def slurm_server(request):
    need(Slurm.lacking())
    server = Slurm()
    request.addfinalizer(server.stop)
    server.await_ready()
    return server


@pytest.fixture
def slurm(slurm_server, monkeypatch):
    """A one-node Slurm that `sbatch` finds; `.options` go under `compute.cluster.slurm`."""
    monkeypatch.setenv("SLURM_CONF", str(slurm_server.configuration))
    return slurm_server


@pytest.fixture(scope="session")
def client():
    """Two single-thread worker processes. Not Dask's default: write `using(client=client)`."""
    from distributed import Client, LocalCluster

    environment = dict(os.environ)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        for name in set(os.environ) - set(environment):
            del os.environ[name]  # the nannies' thread limits would reach every later subprocess
        connection = Client(cluster, set_as_default=False)  # `with` would make it the current one
        yield connection
        connection.close()
