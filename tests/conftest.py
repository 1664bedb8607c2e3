"""Fixtures for real parts: worker processes, S3, Azure, a web server and Slurm."""

import os
import socket

import pytest
from hypothesis import HealthCheck, settings

from tests.services import Azurite, S3Server, Slurm
from tests.sites import Bucket, Site

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# No test may use this machine's credentials, or ask a cloud's metadata service for any.
for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
    del os.environ[name]
_REFUSING = socket.socket()  # bound, and never listening
_REFUSING.bind(("127.0.0.1", 0))
_NOWHERE = f"127.0.0.1:{_REFUSING.getsockname()[1]}"
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), os.devnull),
    **dict.fromkeys(("AWS_METADATA_ENDPOINT", "AZURE_MSI_ENDPOINT"), f"http://{_NOWHERE}"),
    **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"), _NOWHERE),
}

_SERVERS = {"s3_server": S3Server, "azure_server": Azurite}
_STARTED = pytest.StashKey[dict]()


def need(lacking):
    """Skip a test whose outside part is absent, saying why. CI installs them all, so it fails."""
    if lacking:
        (pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip)(lacking)


@pytest.fixture
def never_held(monkeypatch):
    """Small Dask arrays go the way of large ones: each pass is a part of their graph."""
    monkeypatch.setattr("dimred_dask.engine.passes.block_cache.room", lambda: 0)


def pytest_collection_finish(session):
    """These servers are slow to take their first write, so they start while other tests run."""
    wanted = {name for item in session.items for name in getattr(item, "fixturenames", ())}
    for name, kind in _SERVERS.items():
        if name in wanted and not session.config.option.collectonly and not kind.lacking():
            _started(session.config, kind)


def _started(config, kind):
    if kind not in (servers := config.stash.setdefault(_STARTED, {})):
        servers[kind] = kind()
        config.add_cleanup(servers[kind].stop)
    return servers[kind]


def _ready(config, kind):
    need(kind.lacking())
    server = _started(config, kind)
    server.await_ready()
    return server


@pytest.fixture(scope="session")
def s3_server(pytestconfig):
    return _ready(pytestconfig, S3Server)


@pytest.fixture(scope="session")
def azure_server(pytestconfig):
    return _ready(pytestconfig, Azurite)


@pytest.fixture
def azure(azure_server):
    """As `s3`, in Azurite."""
    return azure_server.fresh()


@pytest.fixture
def site(tmp_path):
    """A web server for `tmp_path`, whose attributes say what it lacks."""
    with Site(tmp_path) as server:
        yield server


@pytest.fixture
def strict_bucket():
    """For the habits of S3 and GCS that SeaweedFS does not share."""
    with Bucket() as server:
        yield server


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
