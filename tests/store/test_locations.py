from dimred_dask.store.locations import locate


def test_a_listing_follows_links_but_not_round_a_loop(tmp_path):
    for name in ("a/x", "b/y"):
        (locate(tmp_path) / name).write(b"123")
    for link, target in [("a/self", "."), ("a/up", ".."), ("a/b", "../b"), ("b/a", "../a")]:
        (tmp_path / link).symlink_to(target)
    (tmp_path / "a/broken").symlink_to("absent")
    assert sorted(entry[:2] for entry in locate(tmp_path / "a").files()) == [("b/y", 3), ("x", 3)]
