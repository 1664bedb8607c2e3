"""Run as a script in new namespaces: a job on five hosts, of which one is cut off in a pass.

The workers preload this module too, which makes them record the blocks that they read.
"""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

from dimred_dask.engine.data.dataset import Dataset
from tests.services import eventually, find

WORKERS = ("cut", "first", "second", "third")
SCHEDULER = "tls://10.14.0.2:8786"


def dask_setup(worker):
    block, seen = Dataset.block, []

    def recording(data, span, stored):
        Path(f"read-{span.start}-{worker.name}").touch()
        seen.append(span.start)
        if worker.name == "cut" and len(seen) == 2:
            Path("held").write_text(str(span.start))
            eventually(Path("link-is-down").exists, "the cut")
        elif worker.name != "cut":  # or they could finish the pass by themselves
            eventually(Path("link-is-down").exists, "the cut")
        return block(data, span, stored)

    Dataset.block = recording


def ip(words):
    subprocess.run([find("ip"), *words.split()], check=True)


def start_host(name, address, program, *arguments):
    ip(f"netns add {name}")
    ip(f"link add {name}-port master switch up type veth peer name eth0 netns {name}")
    for words in (f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up"):
        ip(f"-netns {name} {words}")
    command = [sys.executable, "-m", f"distributed.cli.dask_{program}", *arguments]
    command += ["--host", address, "--protocol", "tls", "--no-dashboard"]
    command += ["--preload", "dimred_dask.engine.cluster.tls"]
    subprocess.Popen([find("ip"), "netns", "exec", name, *command])


def cut():
    eventually(Path("held").exists, "a worker to hold a task")
    ip("link set cut-port down")
    Path("link-is-down").touch()


def main():
    from dimred_dask import run
    from dimred_dask.engine.cluster.connecting import connect

    subprocess.run(["mount", "-t", "tmpfs", "none", "/run"], check=True)  # for `ip netns`
    ip("link set lo up")
    ip("link add switch up type bridge")
    ip("address add 10.14.0.1/24 dev switch")
    start_host("scheduler", "10.14.0.2", "scheduler")
    options = [SCHEDULER, "--no-nanny", "--nthreads", "1", "--local-directory", os.getcwd()]
    options += ["--preload", __spec__.name]
    for number, name in enumerate(WORKERS, 3):
        start_host(name, f"10.14.0.{number}", "worker", *options, "--name", name)
    with connect(SCHEDULER) as client:
        client.wait_for_workers(4, timeout=60)
        before = sorted(client.nthreads())
        threading.Thread(target=cut, daemon=True).start()
        run("job.yaml", [f"compute.cluster={SCHEDULER}"])
        after = sorted(client.nthreads())
    Path("workers.json").write_text(json.dumps([before, after]))


if __name__ == "__main__":
    main()
