"""Two writers, dead writers, and object stores."""

import json
import logging
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
import pytest
import xarray
import zarr

from dimred_dask import InputError, RunError, load, run
from dimred_dask.store import locks
from dimred_dask.store.draft import drafting
from dimred_dask.store.locations import locate
from dimred_dask.store.secrets import redact
from dimred_dask.store.workspace import claim
from tests import jobs
from tests.services import free_ports


@pytest.fixture
def values(tmp_path):
    return jobs.shard(tmp_path / "in/a.npy", jobs.rows(200))


def on_s3(tmp_path, s3, name="out.zarr", **more):
    config = jobs.job(
        tmp_path / "in", f"{s3.url}/{name}", storage_options=s3.storage_options, **more
    )
    return config, locate(config["output"]["path"], s3.storage_options)


def test_a_second_writer_exits_1_and_touches_nothing(tmp_path, values, capsys):
    with claim(locate(tmp_path / "out")):
        before = jobs.files_in(tmp_path)
        status, _, error = jobs.dimred(capsys, "reduce", tmp_path / "in", tmp_path / "out")
        assert (status, jobs.files_in(tmp_path)) == (1, before)
        assert "Another job is writing" in error
    assert jobs.dimred(capsys, "reduce", tmp_path / "in", tmp_path / "out")[0] == 0


def test_a_live_lease_keeps_a_second_writer_out(tmp_path, values, s3, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 4.0)
    config, output = on_s3(tmp_path, s3)
    with claim(output), pytest.raises(RunError, match="Another job is writing"):
        run(config)
    assert list(output.files()) == []


def test_a_silent_writer_loses_its_lease_and_can_publish_nothing(tmp_path, values, s3, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.5)
    config, output = on_s3(tmp_path, s3)
    with claim(output) as space, drafting(space, "paused") as draft:
        space.lock.released.set()  # it renews no more, like a node that is suspended
        time.sleep(0.2)
        run(config)
        with pytest.raises(RunError, match="no longer holds"):
            draft.commit({})
    np.testing.assert_allclose(
        jobs.stored(output.zarr_store()), jobs.svd_scores(values, 3), atol=1e-9
    )


def test_the_lease_of_a_dead_process_here_is_taken_at_once(tmp_path, values, s3, monkeypatch):
    monkeypatch.setattr(locks.Lease, "_outwait", None)
    config, output = on_s3(tmp_path, s3)
    holder = {"token": "x", "pid": 2**22 + 1, "system": locks._system()}
    (output / ".dimred/lock").write(json.dumps(holder).encode())
    assert run(config).action == "write"


def test_input_model_and_output_on_s3(tmp_path, values, s3):
    s3.store.put("in/a.npy", (tmp_path / "in/a.npy").read_bytes())
    config, output = on_s3(tmp_path, s3, "a result.zarr", if_exists="replace")
    config["input"]["path"] = f"{s3.url}/in"
    for k in (2, 4, 3):  # the chunks' names alternate
        config["steps"][0]["n_components"] = k
        run(config)
        for store, path in [(output.zarr_store(), ""), ((output / "scores").zarr_store(), None)]:
            found = zarr.open(store, mode="r") if path is None else xarray.open_zarr(store).scores
            np.testing.assert_allclose(found[:], jobs.svd_scores(values, k), atol=1e-9)
    assert run(config).action == "nothing"
    applied, scored = on_s3(tmp_path, s3, model=config["output"]["path"])
    run(applied)
    model = load(config["output"]["path"], storage_options=s3.storage_options)
    np.testing.assert_array_equal(jobs.stored(scored.zarr_store()), model.transform(values))


def test_worker_processes_write_to_s3(tmp_path, s3, client):
    values = jobs.shard(tmp_path / "in/a.npy", jobs.rows(9000))
    config, output = on_s3(tmp_path, s3, compute={"cluster": client.scheduler.address})
    run(config)
    np.testing.assert_allclose(
        jobs.stored(output.zarr_store()), jobs.svd_scores(values, 3), atol=1e-9
    )


def test_a_users_prefix_is_left_alone(tmp_path, values, s3):
    s3.store.put("out.zarr/scores/mine", b"precious")
    config, output = on_s3(tmp_path, s3, if_exists="replace")
    with pytest.raises(InputError, match="not a result"):
        run(config)
    assert [entry.name for entry in output.files()] == ["scores/mine"]


def test_no_credential_reaches_a_result_or_a_log(tmp_path, values, s3, monkeypatch, caplog):
    secret = s3.storage_options["secret_access_key"]
    monkeypatch.setenv("THE_KEY", secret)
    config, output = on_s3(tmp_path, s3)
    config["storage_options"] = {**s3.storage_options, "secret_access_key": "${THE_KEY}"}
    config["output"]["storage_options"] = s3.storage_options
    with caplog.at_level(logging.DEBUG, "dimred_dask"):
        run(config)
    everything = b"".join((output / entry.name).read() for entry in output.files())
    for word in (secret, s3.storage_options["access_key_id"], "storage_options"):
        assert word.encode() not in everything + caplog.text.encode()
    assert run({**config, "storage_options": {}}).action == "nothing"


def test_wrong_keys_exit_2_and_a_dead_server_exits_1(tmp_path, values, s3):
    config, _ = on_s3(tmp_path, s3)
    config["storage_options"] = {**s3.storage_options, "secret_access_key": "not-the-secret"}
    with pytest.raises(InputError, match="credentials") as refusal:
        run(config)
    assert "not-the-secret" not in str(refusal.value)
    dead = {"endpoint": f"http://127.0.0.1:{free_ports(1)[0]}", "max_retries": 1}
    with pytest.raises(RunError, match="could not be reached"):
        run({**config, "storage_options": s3.storage_options | dead})


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://ann:p@ss@host/a/x.npy?sig=abc&t=1", "https://host/a/x.npy"),
        ("https://token@host:8/x.npy", "https://host:8/x.npy"),
        ("abfs://box@account.dfs.core.windows.net/x", "abfs://box@account.dfs.core.windows.net/x"),
        ("s3://bucket/part-?.npy", "s3://bucket/part-?.npy"),
    ],
)
def test_a_url_is_named_without_its_login(url, name):
    assert str(locate(url)) == name
    assert redact(f"at {url} today") == f"at {name} today"


@pytest.mark.parametrize(
    ("url", "options", "kind"),
    [
        ("gs://bucket/x", {"bearer_token": "t", "base_url": "http://127.0.0.1:1"}, "GCSStore"),
        ("az://box/x", {"account_name": "a", "account_key": "a2V5"}, "AzureStore"),
        (
            "s3://bucket/x",
            {"key": "k", "secret": "s", "endpoint_url": "http://127.0.0.1:1"},
            "S3Store",
        ),
    ],
)
def test_each_cloud_gets_its_client(url, options, kind):
    assert type(locate(url, options).client).__name__ == kind


def test_a_login_in_a_url_is_used_and_is_not_stored(tmp_path, values, monkeypatch, capsys):
    content, login = (tmp_path / "in/a.npy").read_bytes(), b64encode(b"ann:hunter2").decode()

    class Guarded(BaseHTTPRequestHandler):
        failures = 2

        def do_GET(self):
            start, _, last = self.headers.get("Range", "bytes=0-")[6:].partition("-")
            part = range(len(content))[int(start) : int(last or len(content)) + 1]
            status = 206 if "Range" in self.headers else 200
            if self.headers["Authorization"] != f"Basic {login}":
                status = 401
            elif Guarded.failures:
                Guarded.failures, status = Guarded.failures - 1, 503
            self.send_response(status)
            self.send_header("Content-Length", len(part))
            self.send_header("Content-Range", f"bytes {part[0]}-{part[-1]}/{len(content)}")
            self.end_headers()
            self.wfile.write(content[part[0] : part.stop] * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("SITE_TOKEN", "a-long-token")
    with ThreadingHTTPServer(("127.0.0.1", 0), Guarded) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://ann:hunter2@127.0.0.1:{server.server_port}/${{SITE_TOKEN}}/a.npy?sig=opensesame"
        try:
            done = jobs.dimred(capsys, "reduce", url, tmp_path / "out", "-k", 3)
            refused = jobs.dimred(
                capsys, "reduce", url.replace("ann", "bob"), tmp_path / "o", "--debug"
            )
        finally:
            server.shutdown()
    assert (done[0], refused[0]) == (0, 2), (done, refused)
    np.testing.assert_allclose(jobs.stored(tmp_path / "out"), jobs.svd_scores(values, 3))
    everything = repr((done, refused, jobs.files_in(tmp_path / "out")))
    assert not any(word in everything for word in ("hunter2", "a-long-token", "opensesame", login))


def test_a_listing_longer_than_a_page_is_whole(s3):
    folder, names = locate(s3.url, s3.storage_options), [f"{number}" for number in range(1005)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: (folder / name).write(b""), names))
    assert {entry.name for entry in folder.files()} == set(folder.children()) == set(names)
    folder.delete()
    assert list(folder.files()) == []


def test_replace_keeps_a_users_files_inside_the_result(tmp_path):
    output = tmp_path / "out.zarr"
    job = {
        "input": {"path": "example:iris"},
        "steps": [{"method": "pca"}],
        "output": {"path": output, "if_exists": "replace"},
    }
    run(job)
    (output / "notes").mkdir()
    for name in ("report.html", "notes/plan.txt"):
        (output / name).write_text(name)
    assert run(job, ["steps.0.n_components=2"]).action == "replace"
    for name in ("report.html", "notes/plan.txt"):
        assert (output / name).read_text() == name
