import json
import random
import shutil

import pytest

from dimred_dask import InputError, load, run
from tests import jobs


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    jobs.shard(folder / "in/x.npy", jobs.rows(5000))
    run(jobs.job(folder / "in", folder / "out", include=["t2"], limits=0.9))
    jobs.shard(folder / "in/y.npy", jobs.rows(10))
    return folder / "out"


@pytest.fixture
def store(sound, tmp_path):
    return shutil.copytree(sound, tmp_path / "out")


@pytest.mark.parametrize("name", ["scores/c/1/0", "t2/c/0", "model/0/mean/c/0", "t2/zarr.json"])
@pytest.mark.parametrize("damage", ["deleted", "cut short", "one bit"])
def test_verify_names_the_damaged_file(store, capsys, name, damage):
    assert jobs.dimred(capsys, "verify", store)[0] == 0
    content = bytearray((store / name).read_bytes())
    (store / name).unlink()
    content[18] ^= 1
    if damage != "deleted":
        (store / name).write_bytes(content[:-9] if damage == "cut short" else content)
    status, _, error = jobs.dimred(capsys, "verify", store)
    assert status == 2
    assert str(store / name) in error


def test_a_model_with_a_lost_chunk_is_refused_and_not_read_as_blanks(store):
    (store / "model/0/components/c/0/0").unlink()
    with pytest.raises(InputError, match="components/c/0/0 is missing"):
        load(store)


def test_a_newer_format_is_refused(store):
    root = json.loads((store / "zarr.json").read_text())
    root["attributes"]["dimred"]["format_version"] += 1
    (store / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(InputError, match="newer"):
        load(store)


def places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from places(child)


def test_mutated_metadata_is_sound_or_a_clear_error(sound, store, capsys):
    text, draw = (sound / "zarr.json").read_text(), random.Random(0)
    more = [sound.parent / "in", store, "-k", 3, "--set", "output.if_exists=append"]
    more += ["--set", "output.include=[t2]", "--set", "output.limits=0.9"]
    refused = 0
    for attempt in range(90):
        root = json.loads(text)
        node, key = draw.choice(list(places(root["attributes"] if attempt % 5 == 1 else root)))
        node[key] = draw.choice([None, -1, 0, 10**15, "x", "../..", [], {}, [[]], 1.5])
        if draw.random() < 0.3:
            del node[key]
        (store / "zarr.json").write_text(json.dumps(root) if attempt else text[:-50])
        for command in (["inspect", store], ["verify", store], ["reduce", *more]):
            status, _, error = jobs.dimred(capsys, *command)
            assert status in (0, 2), (key, error)
            refused += status == 2
        shutil.copytree(sound, store, dirs_exist_ok=True)
    assert refused > 50
