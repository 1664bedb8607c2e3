import os

import pytest

from dimred_dask import InputError, RunError
from dimred_dask.store.locations import locate


def test_a_listing_follows_links_but_not_round_a_loop(tmp_path):
    for name in ("a/x", "b/y"):
        (locate(tmp_path) / name).write(b"123")
    for link, target in [("a/self", "."), ("a/up", ".."), ("a/b", "../b"), ("b/a", "../a")]:
        (tmp_path / link).symlink_to(target)
    (tmp_path / "a/broken").symlink_to("absent")
    assert sorted(entry[:2] for entry in locate(tmp_path / "a").files()) == [("b/y", 3), ("x", 3)]


def test_an_object_reads_and_seeks_like_a_file(s3):
    content, place = os.urandom(700_000), locate(s3.url, s3.storage_options) / "file"
    place.write(content)
    with place.open() as file:
        assert file.read(3) == content[:3] and file.tell() == 3
        assert file.seek(-4, os.SEEK_END) == len(content) - 4 and file.read(9) == content[-4:]
        assert file.seek(5) == 5 and file.read() == content[5:] and file.read(1) == b""
    with pytest.raises(FileNotFoundError):
        (place / "absent").open()


@pytest.mark.parametrize(
    ("status", "kind", "message"),
    [(403, InputError, "was refused"), (404, RunError, "vanished"), (500, RunError, "reached")],
)
def test_a_read_that_fails_after_opening_is_our_error_without_the_token(
    tmp_path, site, status, kind, message
):
    (tmp_path / "x").write_bytes(bytes(10))
    with locate(f"{site.url}/x?sig=hunter2", {"max_retries": 0}).open() as file:
        site.refusal = lambda request: (status, {}, b"")
        with pytest.raises(kind, match=message) as caught:
            file.read(3)
    assert "hunter2" not in str(caught.value) and caught.value.__cause__ is None
