"""Real servers for tests, on loopback: SeaweedFS for S3, Azurite, and a one-node Slurm."""

import hmac
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from base64 import b64decode, b64encode
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import timedelta
from email.utils import formatdate
from functools import cached_property
from pathlib import Path
from urllib.request import Request, urlopen

import psutil

_SERVICES = Path(__file__).parent.parent / ".services"
_INSTALLED = f"{_SERVICES}/seaweedfs/bin:{_SERVICES}/azurite/node_modules/.bin"


def find(program):
    return shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin:{_INSTALLED}")


UNSHARE = ("unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc")
"""Runs a command with a network and mounts of its own. All that it starts ends with it."""


def lacking_namespaces():
    if not (find("ip") and find("unshare")):
        return "`ip` or `unshare` is not installed (Debian: iproute2 util-linux)"
    bridge = [*UNSHARE, find("ip"), "link", "add", "type", "bridge"]
    tried = subprocess.run(bridge, capture_output=True, text=True)
    return f"network namespaces need root: {tried.stderr}" if tried.returncode else None


def free_ports(count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def eventually(condition, what, seconds=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.05)
    return value


class Service:
    """Daemons that share a temporary folder and a log."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="dimred-test-"))
        self.log = self.folder / "log"
        self.processes = []

    def start(self, program, *arguments, **environment):
        with self.log.open("a") as log:
            command, environment = [find(program), *arguments], os.environ | environment
            self.processes.append(psutil.Popen(command, stdout=log, stderr=log, env=environment))

    def await_that(self, condition, what):
        def met():
            alive = all(process.poll() is None for process in self.processes)
            assert alive, f"a daemon ended before {what}:\n{self.log.read_text()[-3000:]}"
            return condition()

        eventually(met, what, seconds=120)

    def stop(self):
        for process in reversed(self.processes):
            if process.poll() is None:
                for member in (*process.children(recursive=True), process):
                    member.kill()
            process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)


@dataclass(frozen=True)
class Prefix:
    """An empty place in a bucket."""

    url: str
    storage_options: dict

    @cached_property
    def store(self):
        """The place as obstore sees it, for a test to put and list objects."""
        from obstore.store import from_url

        brief = {"max_retries": 0, "retry_timeout": timedelta(seconds=1)}
        return from_url(self.url, **self.storage_options, retry_config=brief)


class S3Server(Service):
    @staticmethod
    def lacking():
        return None if find("weed") else "SeaweedFS is not installed; `make services` installs it"

    def __init__(self):
        super().__init__()
        keys = {"accessKey": "testkey", "secretKey": "testsecret"}
        actions = ["Admin", "Read", "Write", "List", "Tagging"]
        identities = {"identities": [{"name": "test", "credentials": [keys], "actions": actions}]}
        (self.folder / "s3.json").write_text(json.dumps(identities))
        parts = ("s3", "master", "volume", "filer")
        names = [f"{part}.{port}" for part in parts for port in ("port", "port.grpc")]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.storage_options = {
            "endpoint": f"http://127.0.0.1:{ports['s3.port']}",
            "access_key_id": keys["accessKey"],
            "secret_access_key": keys["secretKey"],
            "region": "us-east-1",
            "client_options": {"allow_http": True},
        }
        self.start(
            "weed",
            "server",
            f"-dir={self.folder}",
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *("-master.volumeSizeLimitMB=64", "-volume.max=64"),
            *("-s3", "-s3.port.iceberg=0", f"-s3.config={self.folder / 's3.json'}"),
            *(f"-{name}={port}" for name, port in ports.items()),
            *(f"-{part}.localSocket={self.folder / part}.socket" for part in ("s3", "filer")),
        )

    def fresh(self):
        return Prefix(f"s3://tests/{uuid.uuid4().hex}", dict(self.storage_options))

    def await_ready(self):
        from obstore.exceptions import BaseError

        def accepts_a_write():
            try:
                return self.fresh().store.put("ready", b"x" * 4096)
            except (BaseError, OSError):
                time.sleep(0.2)

        self.await_that(accepts_a_write, "the first write to S3")
        self.await_that(accepts_a_write, "the second, which a server under 15 s old holds back")


class Azurite(Service):
    """Microsoft's emulator of Azure Blob Storage."""

    @staticmethod
    def lacking():
        is_there = find("azurite-blob") and find("node")
        return None if is_there else "Azurite is not installed; `make services` installs it"

    def __init__(self):
        super().__init__()
        (port,), self.key = free_ports(1), b64encode(b"a key for tests").decode()
        self.endpoint = f"http://127.0.0.1:{port}/account"
        self.start(
            "azurite-blob",
            *("--blobHost=127.0.0.1", f"--blobPort={port}", "--inMemoryPersistence"),
            *("--disableTelemetry", "--silent", "--skipApiVersionCheck"),
            AZURITE_ACCOUNTS=f"account:{self.key}",
        )

    def fresh(self):
        options = {"account_name": "account", "account_key": self.key, "endpoint": self.endpoint}
        options["client_options"] = {"allow_http": True}
        return Prefix(f"az://tests/{uuid.uuid4().hex}", options)

    def await_ready(self):
        def makes_the_container():  # which obstore cannot do
            headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2021-08-06"}
            lines = ["PUT", *[""] * 11, *map(":".join, headers.items())]
            text = "\n".join([*lines, "/account/account/tests", "restype:container"])
            signature = b64encode(hmac.digest(b64decode(self.key), text.encode(), "sha256"))
            headers["Authorization"] = f"SharedKey account:{signature.decode()}"
            with suppress(OSError):
                url = f"{self.endpoint}/tests?restype=container"
                return urlopen(Request(url, headers=headers, method="PUT"))

        self.await_that(makes_the_container, "a container in Azurite")


class Slurm(Service):
    @staticmethod
    def lacking():
        if not all(map(find, ("slurmctld", "slurmd", "sbatch", "munged"))):
            return "Slurm is not installed (Debian: slurmctld slurmd slurm-client munge)"
        return "Slurm's daemons need root" if os.geteuid() else None

    def __init__(self):
        super().__init__()
        folder, host = self.folder, socket.gethostname().split(".")[0]
        folder.chmod(0o755)  # munge wants a socket that all can reach
        controller, node = free_ports(2)
        settings = {
            "ClusterName": "test",
            "SlurmctldHost": f"{host}(127.0.0.1)",
            "SlurmctldPort": controller,
            "SlurmdPort": node,
            "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
            "SlurmUser": "root",
            "AuthInfo": f"socket={folder}/munge.socket",
            "StateSaveLocation": tempfile.mkdtemp(dir=folder),
            "SlurmdSpoolDir": tempfile.mkdtemp(dir=folder),
            "SlurmctldPidFile": folder / "slurmctld.pid",
            "SlurmdPidFile": folder / "slurmd.pid",
            "ProctrackType": "proctrack/linuxproc",
            "MailProg": "/bin/true",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU_Memory",
            "SchedulerParameters": "batch_sched_delay=0",
            "SlurmdParameters": "config_overrides",
            "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000",
            "PartitionName": "debug Nodes=ALL Default=YES State=UP",
        }
        self.configuration = folder / "slurm.conf"
        self.configuration.write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
        self.options = {"interface": "lo", "shared_temp_directory": str(folder)}
        """What `compute.cluster.slurm` needs to stay on loopback."""

    def await_ready(self):
        munge = self.folder / "munge"
        subprocess.run([find("mungekey"), "--create", f"--keyfile={munge}.key"], check=True)
        files = (f"--{name}-file={munge}.{name}" for name in ("key", "pid", "seed"))
        self.start("munged", "--foreground", f"--socket={munge}.socket", *files)
        self.await_that(munge.with_suffix(".socket").exists, "munge's socket")
        for daemon in ("slurmctld", "slurmd"):
            self.start(daemon, "-D", SLURM_CONF=str(self.configuration))
        self.await_that(lambda: self.ask("sinfo", "%t") == ["idle"], "an idle node")

    def ask(self, program, layout):
        """The lines that `sinfo` or `squeue` prints."""
        environment = os.environ | {"SLURM_CONF": str(self.configuration)}
        command = [find(program), "--noheader", f"--format={layout}"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        return done.stdout.splitlines()

    def jobs(self):
        """The state of each job that waits or runs."""
        return self.ask("squeue", "%T")
