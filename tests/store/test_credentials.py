"""Credentials as people have them. Every endpoint here is on loopback."""

import hashlib
import io
import json
import os
import time

import numpy as np
import pytest

from dimred_dask import InputError, open_dataset, open_result, run
from dimred_dask.engine.runtime import using
from dimred_dask.store.locations import locate
from tests import jobs
from tests.sources.helpers import read

VALUES = jobs.rows(40)


def npy(values=VALUES):
    np.save(file := io.BytesIO(), values)
    return file.getvalue()


def keys_of(s3):
    return {name: s3.storage_options[name] for name in ("access_key_id", "secret_access_key")}


def signed_with(request):
    """The key's id and the region."""
    scope = request.headers.get("Authorization", "=//").partition("=")[2].split("/")
    return scope[0], scope[2]


@pytest.fixture
def aws(tmp_path, monkeypatch, strict_bucket):
    """An empty ~/.aws. Any service of AWS that boto3 asks is the test's own server."""
    pytest.importorskip("boto3")  # which, unlike obstore, heeds AWS_EC2_METADATA_DISABLED
    monkeypatch.delenv("AWS_METADATA_ENDPOINT")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_ENDPOINT_URL", strict_bucket.url)
    monkeypatch.delenv("AWS_CONFIG_FILE")
    monkeypatch.delenv("AWS_SHARED_CREDENTIALS_FILE")
    strict_bucket.objects["x.npy"] = npy()
    (tmp_path / ".aws").mkdir()
    return tmp_path / ".aws"


def test_which_keys_are_used(aws, strict_bucket, monkeypatch):
    def used(**options):
        np.testing.assert_array_equal(read("s3://lake/x.npy", storage_options=options), VALUES)
        return signed_with(strict_bucket.requests[-1])

    with pytest.raises(InputError, match=r"No AWS credentials.*anon: true"):
        used()
    assert used(anon=True) == ("", "")
    profile = "[{0}]\naws_access_key_id = {0}-id\naws_secret_access_key = {0}-secret\n"
    (aws / "credentials").write_text("".join(map(profile.format, ("default", "lab", "other"))))
    (aws / "config").write_text("[profile lab]\nregion = eu-north-1\n")
    assert used() == ("default-id", "us-east-1")
    monkeypatch.setenv("AWS_PROFILE", "lab")
    assert used() == ("lab-id", "eu-north-1")
    assert used(region="sa-east-1") == ("lab-id", "sa-east-1")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "variable-id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "variable-secret")
    assert used()[0] == "variable-id"
    assert used(profile="other")[0] == "other-id"
    assert used(key="given-id", secret="given-secret")[0] == "given-id"
    with pytest.raises(InputError, match=r"profile \(lba\) could not be found"):
        used(profile="lba")


def test_a_profile_brings_its_own_endpoint(aws, strict_bucket, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    keys = "aws_access_key_id = id\naws_secret_access_key = secret"
    (aws / "config").write_text(f"[default]\n{keys}\nendpoint_url = {strict_bucket.url}\n")
    assert locate("s3://lake").client.config["endpoint"] == strict_bucket.url  # before any request
    np.testing.assert_array_equal(read("s3://lake/x.npy"), VALUES)


def test_single_sign_on(aws, strict_bucket, s3, monkeypatch, tmp_path):
    def portal(request):
        assert request.headers["x-amz-sso_bearer_token"] == "signed-in"
        keys = dict(zip(("accessKeyId", "secretAccessKey"), keys_of(s3).values(), strict=True))
        keys |= {"sessionToken": "", "expiration": int(time.time() + 3600) * 1000}
        return 200, {}, json.dumps({"roleCredentials": keys}).encode()

    strict_bucket.refusal, start = portal, f"{strict_bucket.url}/start"
    settings = f"sso_start_url = {start}\nsso_region = us-east-1\nsso_account_id = 1"
    (aws / "config").write_text(f"[default]\n{settings}\nsso_role_name = reader\n")
    (aws / "sso/cache").mkdir(parents=True)
    monkeypatch.setattr("botocore.credentials.SSOProvider._SSO_TOKEN_CACHE_DIR", aws / "sso/cache")
    s3.store.put("x.npy", npy())
    options = {"endpoint": s3.storage_options["endpoint"]}
    config = jobs.job(f"{s3.url}/x.npy", tmp_path / "out", storage_options=options)
    with pytest.raises(InputError, match=r"No AWS credentials.*SSO"):
        run(config)
    token = {"accessToken": "signed-in", "expiresAt": "2999-01-01T00:00:00Z"}
    (aws / f"sso/cache/{hashlib.sha1(start.encode()).hexdigest()}.json").write_text(
        json.dumps(token)
    )
    np.testing.assert_allclose(jobs.stored(run(config).path), jobs.svd_scores(VALUES, 3))


def test_a_credential_provider_serves_threads_and_workers(s3, client):
    keys = {**keys_of(s3), "token": None, "expires_at": None}
    options = {"endpoint": s3.storage_options["endpoint"], "credential_provider": lambda: keys}
    for name in "ab":
        s3.store.put(f"in/{name}.npy", npy())
    done = run(jobs.job(f"{s3.url}/in", f"{s3.url}/out", storage_options=options))
    assert "provider" not in json.dumps(done.record["config"])
    expected = jobs.svd_scores(both := np.vstack([VALUES, VALUES]), 3)
    np.testing.assert_allclose(open_result(done.path, options).scores, expected)
    with using(client=client):
        np.testing.assert_array_equal(read(f"{s3.url}/in", storage_options=options), both)
    options["credential_provider"] = lambda: keys["vault is sealed"]
    with pytest.raises(InputError, match="vault is sealed"):
        open_dataset(f"{s3.url}/in", storage_options=options)


@pytest.mark.parametrize("status", [301, 400])
def test_the_buckets_region_is_found(strict_bucket, status):
    def elsewhere(request):
        if signed_with(request)[1] != "eu-west-2":
            return (
                status,
                {"x-amz-bucket-region": "eu-west-2"} if request.path == "lake" else {},
                b"",
            )

    strict_bucket.refusal, strict_bucket.objects["x.npy"] = elsewhere, npy()
    found = read("s3://lake/x.npy", storage_options=strict_bucket.options)
    np.testing.assert_array_equal(found, VALUES)
    assert sum(elsewhere(request) is not None for request in strict_bucket.requests) == 2


def test_an_expired_token_is_named_but_not_shown(strict_bucket):
    def expired(request):
        token = f"<Token-0>{request.headers['x-amz-security-token']}</Token-0>"
        return 400, {}, f"<Error><Code>ExpiredToken</Code>{token}</Error>".encode()

    keys = {"access_key_id": "a", "secret_access_key": "b", "token": "hunter2", "expires_at": None}
    options = {"endpoint": strict_bucket.url, "credential_provider": lambda: keys}
    strict_bucket.refusal = expired
    with pytest.raises(InputError, match=r"was refused.*ExpiredToken") as refusal:
        open_result("s3://lake/out", options)
    assert "hunter2" not in str(refusal.value)


def test_a_bucket_whose_readers_pay(strict_bucket):
    strict_bucket.objects |= {"in/x.npy": npy(), "in//": b""}
    strict_bucket.refusal = lambda asked: (
        asked.headers["x-amz-request-payer"] != "requester" and (403, {}, b"")
    )
    with pytest.raises(InputError, match="requester_pays: true"):
        read("s3://lake/in", storage_options=strict_bucket.options)
    found = read("s3://lake/in", storage_options={**strict_bucket.options, "requester_pays": True})
    np.testing.assert_array_equal(found, VALUES)


@pytest.mark.parametrize(
    "anonymous", [{"anon": True}, {"token": "anon"}, {"skip_signature": "true"}]
)
def test_a_public_bucket_in_gcs(strict_bucket, anonymous):
    strict_bucket.objects["in/x.npy"] = npy()
    found = read("gs://lake/in", storage_options={"endpoint": strict_bucket.url, **anonymous})
    np.testing.assert_array_equal(found, VALUES)
    assert not any(request.headers["Authorization"] for request in strict_bucket.requests)


def test_gcs_without_credentials_says_what_to_do(strict_bucket, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("HOST", "ROOT", "IP"):
        monkeypatch.setenv(f"GCE_METADATA_{name}", strict_bucket.url.removeprefix("http://"))
    with pytest.raises(InputError, match=r"(?s)No credentials.*anon: true"):
        read("gs://lake/in", storage_options={"endpoint": strict_bucket.url})


def test_a_job_in_azure_by_connection_string(azure, azure_server, monkeypatch):
    parts = (
        f"AccountName=account;AccountKey={azure_server.key};BlobEndpoint={azure_server.endpoint}"
    )
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", f"DefaultEndpointsProtocol=http;{parts};")
    azure.store.put("in/a.npy", npy())
    config = jobs.job(f"{azure.url}/in", f"{azure.url}/out", if_exists="append")
    assert [run(config).action for _ in range(2)] == ["write", "nothing"]
    azure.store.put("in/b.npy", npy(more := jobs.rows(9, seed=1)))
    config["storage_options"] = {
        "connection_string": os.environ.pop("AZURE_STORAGE_CONNECTION_STRING")
    }
    assert run(config).action == "append"
    scores = open_result(f"{azure.url}/out", azure.storage_options).scores
    np.testing.assert_allclose(scores, jobs.svd_scores(VALUES, 3, np.vstack([VALUES, more])))
    with pytest.raises(InputError, match="semicolons"):
        run({**config, "storage_options": {"connection_string": "DefaultEndpointsProtocol=http"}})


@pytest.mark.parametrize(
    ("text", "endpoint"),
    [
        ("AccountName=lab;AccountKey=a2V5", "https://lab.blob.core.windows.net"),
        ("accountname=lab; AccountKey=a2V5;EndpointSuffix=x.cn", "https://lab.blob.x.cn"),
        ("BlobEndpoint=https://lab.blob.x/;SharedAccessSignature=sv=1&sig=a", "https://lab.blob.x"),
    ],
)
def test_the_forms_of_a_connection_string(text, endpoint):
    config = locate("az://box/x", {"connection_string": text}).client.config  # no request is made
    assert (config["account_name"], config["endpoint"]) == ("lab", endpoint)


@pytest.mark.parametrize(("account", "key"), [("lab", "a2V5"), ("other", None)])
def test_a_connection_string_serves_only_its_account(monkeypatch, account, key):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", "AccountName=lab;AccountKey=a2V5")
    config = locate(f"abfs://box@{account}.dfs.core.windows.net/x").client.config
    assert (config["account_name"], config.get("account_key")) == (account, key)
