"""What an append makes of housekeeping, corrections and unfinished files."""

import gzip
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray
import zarr

from dimred_dask import PCA, InputError, RunError, open_result, run, save
from dimred_dask.pipeline.running import ties
from dimred_dask.store import rows as stored_rows
from tests import jobs
from tests.jobs import dimred, shard, stored, svd_scores

ROWS = jobs.rows(300, 4)
UPDATE, REPEATS = ["output.on_change=update"], ["input.allow=repeated_samples"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    save(
        PCA(3).fit(pd.DataFrame(ROWS, columns=list("abcd"))),
        path := tmp_path_factory.mktemp("model") / "model",
    )
    return path


@pytest.fixture
def nightly(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    return lambda **given: jobs.job({"path": "in", **given}, "out", model=model, if_exists="append")


def table(name, numbers, values=ROWS, **columns):
    (path := Path("in", name)).parent.mkdir(parents=True, exist_ok=True)
    frame = pd.DataFrame(values[numbers], columns=list("abcd")).assign(**columns)
    (frame.to_parquet if name.endswith("parquet") else frame.to_csv)(path, index=False)
    return path


def keyed(name, numbers, values=ROWS, **columns):
    return table(name, numbers, values, **{"id": [f"é{n}" for n in numbers]} | columns)


def holds(values, numbers=None):
    np.testing.assert_allclose(stored("out"), svd_scores(ROWS, 3, values), atol=1e-9)
    assert numbers is None or stored("out", "ids").tolist() == [f"é{n}" for n in numbers]
    return True


def gzipped(path):
    Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes()))


@pytest.mark.parametrize("ids", ["id", None])
def test_a_log_is_rotated_and_gzipped(nightly, ids):
    write, config = keyed if ids else table, nightly(ids=ids, path=["in/*.csv", "in/*.gz"])
    gzipped(write("log.csv", range(20)))
    run(config)
    os.remove("in/log.csv.gz")
    write("log.csv", range(30)).rename("in/log.1.csv")
    gzipped(Path("in/log.1.csv"))
    write("log.csv", range(30, 35))
    assert "Appended 15 rows" in str(run(config))
    assert holds(ROWS[:35])
    gzipped(Path("in/log.csv"))
    os.remove("in/log.csv"), os.remove("in/log.1.csv")
    assert [run(config).action for _ in range(2)] == ["append", "nothing"]
    assert holds(ROWS[:35])


@pytest.mark.parametrize("ids", ["id", None])
def test_a_first_run_fits_each_row_once(nightly, ids):
    write = keyed if ids else table
    gzipped(write("a.csv", range(40)))
    write("b.csv", range(40, 300))
    config = jobs.job({"path": ["in/*.csv", "in/*.gz"], "ids": ids}, "out", if_exists="append")
    record = run(config).record
    assert holds(ROWS) and record["score_errors"][0] < 1e-9
    assert record["notices"] == ["The input repeats 40 rows. Each is fitted and stored once."]
    os.remove("in/a.csv")
    assert run(config, force=True).record["rows"] == 300 and holds(ROWS)


def test_a_first_fit_to_wide_rows_stores_the_scores_that_later_runs_compute(nightly):
    values = np.random.default_rng(0).normal(size=(240, 3000)) / np.arange(1, 3001)
    values[5] *= 300
    shard("in/a.npy", values.astype(np.float32))
    steps = [{"method": "pca", "n_components": 6}, {"method": "pca", "whiten": True}]
    run(jobs.job("in", "out", steps=steps, if_exists="append"))
    run(jobs.job("in", "again", model="out"))
    np.testing.assert_array_equal(stored("out"), stored("again"))


def test_shards_without_ids_swap_names_and_are_split_anew(nightly):
    for names in ("abc", "cab"):
        for name, part in zip(names, np.split(ROWS[:90], 3), strict=True):
            shard(f"in/{name}.npy", part)
        run(nightly())
    shutil.rmtree("in")
    shard("in/x.npy", ROWS[:41]), shard("in/y.npy", ROWS[41:100])
    run(nightly())
    shard("in/x.npy", ROWS[:20])  # from a backup
    run(nightly())
    shard("in/x.npy", ROWS[:41])
    run(nightly())
    assert holds(ROWS[:100])


def test_rows_without_ids_are_shuffled_among_new_ones(nightly, monkeypatch):
    shard("in/a.npy", ROWS[:120]), shard("in/b.npy", ROWS[120:280])
    run(nightly())
    order = np.random.default_rng(0).permutation(300)
    shard("in/a.npy", ROWS[order[:150]]), shard("in/c.npy", ROWS[order[150:]])
    with monkeypatch.context() as patch, pytest.raises(InputError, match="another order"):
        patch.setattr(ties, "BATCH_ROWS", 200)
        run(nightly())
    for event in (int, Path("in/a.npy").touch, lambda: os.rename("in/c.npy", "in/d.npy")):
        event()
        run(nightly())
        assert holds(ROWS[[*range(280), *order[order >= 280]]])


@pytest.mark.parametrize(("is_shuffled", "known"), [(False, 200), (True, 199), (True, 40)])
def test_rows_that_were_left_out_are_neither_lost_nor_doubled(nightly, is_shuffled, known):
    values, config = ROWS.copy(), nightly(missing="drop", labels="kind")
    values[:: 3 if is_shuffled else 50, 0] = np.nan
    table("a.parquet", np.arange(known), values, kind=np.arange(known) % 7)
    run(config)
    order = np.random.default_rng(0).permutation(300) if is_shuffled else np.arange(300)
    os.remove("in/a.parquet")
    table("b.parquet", order, values, kind=order % 7)
    assert run(config).record["dropped_rows"] == np.isnan(values).sum()
    assert sorted(stored("out", "labels")) == sorted(order % 7)


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_many_rows_are_known_by_a_single_score(is_shuffled, tmp_path):
    values = np.random.default_rng(0).normal(size=(300_000, 2)) * [2, 1]
    config = jobs.job(tmp_path / "in", tmp_path / "one", 1, if_exists="append")
    shard(tmp_path / "in/a.npy", values[100_000:])
    run(config)
    (tmp_path / "in/a.npy").unlink()
    order = np.random.default_rng(0).permutation(300_000) if is_shuffled else slice(None)
    shard(tmp_path / "in/b.npy", values[order])
    run(config)
    (tmp_path / "in/b.npy").rename(tmp_path / "in/c.npy")
    run(config)
    expected = np.sort(svd_scores(values[100_000:], 1, values)[:, 0])
    np.testing.assert_allclose(np.sort(stored(tmp_path / "one")[:, 0]), expected, atol=1e-3)


def test_readings_that_repeat_are_no_copies(nightly):
    choices = ROWS[np.random.default_rng(0).integers(3, size=(6, 40))]
    nights = [
        ROWS[[1, 2]],
        ROWS[[0, 1, 2, 1, 0]],
        *choices,
        choices[0, :1],
        ROWS[[0] * 20],
        ROWS[[0] * 30],
        choices[1, :5],
    ]
    for number, values in enumerate(nights):
        shard(f"in/{number}.npy", values)
        run(nightly())
    shard("in/compacted.npy", np.vstack(choices[::-1]))
    run(nightly())
    assert holds(np.vstack(nights))
    shard("in/idle.npy", nights[-2])
    run(nightly(), REPEATS)
    assert holds(np.vstack([*nights, nights[-2]]))


@pytest.mark.parametrize("given", [{"ids": "id"}, {}])
def test_the_same_values_under_new_ids_are_added(nightly, given):
    for day in range(2):
        shutil.rmtree("in", ignore_errors=True)
        frame = pd.read_csv(
            keyed(f"day={day}/part-0.csv", range(9), id=[f"é{9 * day + n}" for n in range(9)])
        )
        frame[["id", *"abcd"]].to_csv(f"in/day={day}/part-0.csv", index=False)
        run(nightly(**given))
    assert holds(np.vstack([ROWS[:9]] * 2), range(18))


def test_the_same_values_at_new_times_are_added(nightly):
    for day in range(2):
        times = {"time": pd.date_range(f"2020-0{day + 1}-01", periods=3)}
        cube = xarray.Dataset({"X": (("time", "site", "band"), ROWS[:6].reshape(3, 2, 4))}, times)
        for name in (day, f"{day}-copy"):
            cube.to_zarr(f"in/{name}.zarr", consolidated=False)
            run(nightly(sample_dims=["time", "site"]))
    assert holds(np.vstack([ROWS[:6]] * 2))
    assert open_result("out").time.dt.month.values.tolist() == [1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize("ids", ["id", None])
def test_each_night_may_have_its_own_range_and_no_other_change(nightly, ids):
    (keyed if ids else table)("all.parquet", range(90), day=np.arange(90) // 10)

    def night(first, last, **more):
        return run(nightly(ids=ids, range={"day": [first, last]}, **more))

    for days in ((0, 2), (3, 5), (3, 6), (20, 21)):
        night(*days)
    assert night(0, 2).action == "nothing"
    if not ids:
        with pytest.raises(InputError, match="lies apart"):
            night(6, 8)
    night(6 if ids else 7, 8)
    assert holds(ROWS[:90])
    with pytest.raises(InputError, match=r"another input\.missing"):
        night(0, 2, missing="drop")


def test_another_variable_is_refused(nightly):
    group = zarr.create_group("in")
    group["x"], group["y"] = ROWS[:9], ROWS[9:18]
    run(nightly(variable="x"))
    with pytest.raises(InputError, match=r"another input\.variable"):
        run(nightly(variable="y"))


@pytest.mark.parametrize(
    ("ids", "cut", "then"), [("id", 6, "stays"), ("id", 17, "gzip"), (None, 17, "gzip")]
)
def test_a_row_that_was_cut_is_corrected(nightly, ids, cut, then):
    frame = pd.read_csv(keyed("log.csv", range(30)), dtype=str)
    lines = frame[["id"] * bool(ids) + [*"abcd"]].to_csv(index=False).splitlines(keepends=True)
    (path := Path("in/log.csv")).write_text("".join(lines[:21])[:-cut])
    run(nightly(ids=ids))
    path.write_text("".join(lines))
    if then != "stays":
        gzipped(path), path.unlink()
    assert run(nightly(ids=ids)).record["appends"][0]["updated_rows"] == 1
    np.testing.assert_allclose(stored("out"), svd_scores(ROWS, 3, ROWS[:30]), rtol=0, atol=1e-12)


@pytest.mark.parametrize("fill", [0, -999, np.nan])
def test_a_resized_zarr_waits_until_it_is_filled(nightly, fill):
    array = zarr.create_array("in", shape=(30, 4), chunks=(40, 4), dtype="f8", fill_value=fill)
    for filled, rows in ((25, 30), (25, 38), (32, 38)):
        array.resize((rows, 4))
        array[:filled] = ROWS[:filled]
        assert "They wait" in run(nightly()).record["notices"][0]
        assert holds(ROWS[:filled])
    array.resize((100, 4))
    if fill == fill:
        with pytest.raises(RunError, match="still arriving"):
            run(nightly())
    array[:99] = ROWS[:99]
    run(nightly())
    assert holds(ROWS[:99])
    if fill == fill:
        run(nightly(allow="absent_chunks"))
        assert holds(np.vstack([ROWS[:99], [fill] * 4]))


@pytest.mark.parametrize("column", ["id", "kind"])
def test_ids_and_labels_that_are_corrected_in_a_growing_zarr_are_a_change(nightly, column):
    config, group = nightly(variable="x", ids="id", labels="kind"), zarr.create_group("in")
    group.create_array("x", data=ROWS[:50], chunks=(10, 4))
    group["id"], group["kind"] = np.arange(50), np.zeros(50, int)
    run(config)
    group["x"].append(ROWS[50:60])
    group["id"], group["kind"] = np.arange(60), np.zeros(60, int)
    group[column][3] = 777
    with pytest.raises(InputError, match=r"the id 3, .* another (id|label)"):
        run(config)
    run(config, UPDATE)
    shutil.copytree("in", "copy")
    run(config, ["input.path=copy"])
    assert holds(ROWS[:60])
    assert stored("out", "ids").tolist() == group["id"][:].tolist()
    assert stored("out", "labels").tolist() == group["kind"][:].tolist()


def test_an_id_with_other_values_is_named_or_updated_and_housekeeping_does_not_undo_it(nightly):
    config, values = nightly(ids="id", missing="drop"), ROWS.copy()
    values[7] = np.nan
    keyed("log.csv", range(20), values)
    run(config)
    keyed("corrections.csv", [7, 20])
    with pytest.raises(InputError, match=r"corrections\.csv.*'é7'.*on_change"):
        run(config)
    assert holds(values[:20])
    assert run(config, UPDATE).record["dropped_rows"] == 0
    for overrides in ([], UPDATE):
        gzipped(keyed("log.csv", [*range(20), 21], values))
        run(config, overrides)
        assert holds(ROWS[:22], range(22))
    os.remove("out/scores/c.0.0")
    run(config, force=True)
    assert holds(ROWS[:22], range(22))
    keyed("back.parquet", [7, 22], values)
    run(config, UPDATE)
    assert holds(values[:23], range(23))


def test_rows_without_an_id_never_overwrite_each_other(nightly):
    keyed("a.parquet", range(4), id=["a", None, "b", None])
    with pytest.raises(InputError, match="row 3 has no id"):
        run(nightly(ids="id"), UPDATE)


def test_a_result_that_is_open_never_mixes_with_its_updates(nightly):
    opened = []
    for change in range(3):
        keyed("a.parquet", range(9), ROWS + change)
        opened.append(open_result(run(nightly(ids="id"), UPDATE)))
    with pytest.raises(RunError, match="replaced"):
        opened[0].scores.load()


def test_the_last_line_of_a_log_of_changes_counts(nightly):
    numbers, ids = [0, 1, 2, 3, 4, 2], [0, 1, 2, 1, 1, 1]
    for lines in (4, 5, 6):
        keyed("log.parquet", numbers[:lines], id=[f"é{n}" for n in ids[:lines]])
        run(nightly(ids="id"), UPDATE)
        assert holds(ROWS[[0, numbers[lines - 1], 2]], range(3))


def test_ids_may_repeat_if_that_is_allowed_or_the_result_has_such_ids(nightly):
    keyed("a.parquet", range(9), id="station")
    with pytest.raises(InputError, match=r"'station'.*repeated_samples"):
        run(nightly(ids="id"))
    run(nightly(ids="id"), REPEATS)
    keyed("b.parquet", range(15), id="station")
    run(nightly(ids="id"))
    assert holds(ROWS[:15])


def test_a_result_with_doubled_rows_knows_them_by_id(nightly):
    keyed("a.parquet", range(9)), keyed("b.parquet", range(9))
    run(nightly(ids="id"), ["output.if_exists=error"])
    values = ROWS.copy()
    values[2] += 1
    keyed("c.parquet", [9, 4, 2], values)
    run(nightly(ids="id"), UPDATE)
    assert holds(values[numbers := [*range(9), *range(10)]], numbers)


def test_ids_of_a_wider_type_are_the_same_ids(nightly):
    keyed("a.parquet", range(9), id=np.arange(-4, 5, dtype="i4"))
    run(nightly(ids="id"))
    keyed("b.csv", range(12), id=np.arange(-4, 8))
    run(nightly(ids="id"))
    assert holds(ROWS[:12])


@pytest.mark.parametrize(
    ("chunk", "size"), [("scores/c/1/0", 0), ("ids/c/2", 9), ("id_index/c/0", 9)]
)
def test_an_append_names_a_lost_chunk_and_force_mends_it(nightly, monkeypatch, chunk, size):
    monkeypatch.setattr(stored_rows, "USUAL_CHUNK", 480)
    for start in (0, 30):
        keyed(f"{99 - start}.parquet", range(start, start + 30))
        run(config := nightly(ids="id"))
    os.truncate(f"out/{chunk}", size) if size else os.remove(f"out/{chunk}")
    if "index" not in chunk:
        with pytest.raises(InputError, match=f"{chunk} is missing or cut short"):
            run(config)
    assert run(config, force="index" not in chunk).action != "nothing"
    assert holds(ROWS[:60], range(60))
    assert jobs.main(["verify", "out"]) == 0


def test_force_sees_a_change_behind_an_old_stamp_and_keeps_expired_rows(nightly, capsys):
    shard("in/a.npy", ROWS[:9]), shard("in/b.npy", ROWS[9:20])
    run(nightly())
    os.remove("in/a.npy")
    stamp = os.stat("in/b.npy").st_mtime_ns
    shard("in/b.npy", ROWS[9:20] + 1)
    os.utime("in/b.npy", ns=(stamp, stamp))
    Path("job.yaml").write_text(json.dumps(nightly(), default=str))
    assert "up to date" in dimred(capsys, "run", "job.yaml")[1]
    assert dimred(capsys, "run", "job.yaml", "--force")[0] == 2
    assert dimred(capsys, "run", "job.yaml", "--force", "--set", *UPDATE)[0] == 0
    assert holds(np.vstack([ROWS[:9], ROWS[9:20] + 1]))
