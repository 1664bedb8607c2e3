"""Tables as Spark, Hive and Arrow write them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dimred_dask import InputError, open_dataset, open_result, run
from dimred_dask.store import remote
from tests.sources.helpers import lists, normal, parquet, read, values_of

VALUES = normal(6, 2)
FRAME = pd.DataFrame(VALUES, columns=["a", "b"])


def placed(path, text=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    return FRAME.to_parquet(path) if text is None else path.write_text(text)


@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("_delta_log/00000000000000000000.json", "Delta Lake"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_a_table_with_a_log_is_refused(tmp_path, monkeypatch, log, name):
    placed(tmp_path / "t" / log, "{}")
    placed(tmp_path / "t/data/k=1/0.parquet")
    placed(tmp_path / "plain/0.parquet")
    bucket = pytest.importorskip("obstore.store").LocalStore(tmp_path)
    monkeypatch.setattr(remote, "_connect", lambda *_: bucket)
    for path in ("t", "t/data/k=1", "t/data/*/*.parquet"):
        with pytest.raises(InputError, match=f"s3://mock/t is an? {name} table"):
            open_dataset(f"s3://mock/{path}")
    for path in ("", "t", "t/data/k=1", "t/**/*.parquet", "*/data/*/*.parquet"):
        with pytest.raises(InputError, match=f"/t is an? {name} table"):
            open_dataset(tmp_path / path)
    for path in ("t/data/k=1/0.parquet", "*/*.parquet"):
        np.testing.assert_array_equal(read(tmp_path / path), VALUES)


def test_a_range_of_times_is_in_their_zone(tmp_path):
    times = pd.date_range("2027-01-02 12:00", periods=6, freq="9h", tz="Asia/Tokyo")
    FRAME.assign(at=times).to_parquet(tmp_path / "x.parquet")
    found = read(tmp_path / "x.parquet", range={"at": ["2027-01-03", "2027-01-03"]})
    np.testing.assert_array_equal(found, FRAME.set_axis(times).loc["2027-01-03"])


def test_partition_keys_are_columns_but_not_features(tmp_path):
    frame = FRAME.assign(month=[1, 1, 2, 2, 10, 10], site=["a/b", "a/b", "c", None, "c", "c"])
    pq.write_to_dataset(pa.table(frame), tmp_path, ["month", "site"])
    placed(tmp_path / "month=11/site=c/0.parquet", "never opened")
    data = open_dataset(tmp_path, ids="month", labels="site", range={"month": [1, 10]})
    order = [0, 1, 3, 2, 4, 5]
    np.testing.assert_array_equal(values_of(data), VALUES[order])
    assert list(data.ids[:]) == list(frame.month[order])
    assert list(data.labels[:]) == ["a/b", "a/b", None, "c", "c", "c"]
    with pytest.raises(InputError, match=r"No partition lies in input\.range"):
        open_dataset(tmp_path, range={"month": [20, None]})


def test_a_job_records_skipped_partitions_and_appends_past_them(tmp_path):
    given = {"path": tmp_path / "in", "ids": "date", "range": {"date": ["2027-01", "2027-01"]}}
    output = {"path": tmp_path / "out.zarr", "if_exists": "append"}
    job = {"input": given, "steps": [{"method": "pca"}], "output": output}
    placed(tmp_path / "in/date=2026-12-31/0.parquet", "never opened")
    placed(tmp_path / "in/date=2027-01-03/0.parquet")
    assert [source["rows"] for source in run(job).record["sources"]] == [[0, 0], [0, 6]]
    placed(tmp_path / "in/date=2026-12-31/0.parquet", "written again")
    placed(tmp_path / "in/date=2027-01-04/0.parquet")
    placed(tmp_path / "in/date=2027-02-01/0.parquet")
    assert run(job).record == run(job).record
    days = np.array(["2027-01-03", "2027-01-04"], "M8[us]")
    np.testing.assert_array_equal(open_result(output["path"]).ids, days.repeat(6))


def test_spark_vectors_dense_sparse_and_null(tmp_path):
    fields = {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32())}
    kind = pa.struct(fields | {"values": pa.list_(pa.float64())})
    rows = [
        (0, 3, [0, 2], [1.5, 2]),
        (1, None, None, [4, 5, 6]),
        None,
        (0, 3, [], []),
        (0, 3, [1], [7]),
    ]
    path = parquet(tmp_path / "x.parquet", {"v": pa.array(rows, kind), "y": [1, 0, 1, 1, 0]})
    data = open_dataset(path, labels="y", missing="drop")
    expected = [[1.5, 0, 2], [4, 5, 6], [np.nan] * 3, [0, 0, 0], [0, 7, 0]]
    np.testing.assert_array_equal(values_of(data), expected)
    np.testing.assert_array_equal(data.matrix.read(slice(3, 5)), expected[3:])


@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.parametrize("at", [0, 1])
def test_a_shard_in_which_a_column_is_all_null(tmp_path, as_list, at):
    columns = {"v": lists(VALUES)} if as_list else {"v": VALUES[:, 0], "w": VALUES[:, 1]}
    parquet(tmp_path / f"{1 - at}.parquet", {**columns, "k": [3] * 6, "notes": ["x"] * 6})
    parquet(tmp_path / f"{at}.parquet", {name: pa.nulls(1) for name in (*columns, "k", "notes")})
    data = open_dataset(tmp_path, labels="k", missing="drop")
    np.testing.assert_array_equal(values_of(data), np.insert(VALUES, 6 * at, np.nan, axis=0))
    np.testing.assert_array_equal(data.labels[:], np.insert([3.0] * 6, 6 * at, np.nan))
    assert data.ids is None


def test_feather(tmp_path):
    frame = FRAME.assign(n=pd.array([1, 5, 2, 2, None, 0]), k=pd.Categorical(list("xyxyxx")))
    frame.set_axis(list("pqrstu")).to_feather(tmp_path / "x.feather", chunksize=4)
    data = open_dataset(tmp_path / "x.feather", labels="k")
    np.testing.assert_array_equal(data.matrix.read(slice(1, 6)), frame.iloc[1:, :3].astype(float))
    assert (list(data.ids[:]), list(data.labels[:])) == (list("pqrstu"), list(frame.k))
    pd.DataFrame({"v": list(VALUES)}).to_feather(path := tmp_path / "y.arrow")
    np.testing.assert_array_equal(read(path), VALUES)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="cut short"):
        open_dataset(path)


@pytest.mark.parametrize("name", ["Parquet", "Feather"])
def test_a_file_with_the_wrong_suffix_is_not_called_damaged(tmp_path, name):
    FRAME.to_csv(path := tmp_path / f"x.{name.lower()}")
    with pytest.raises(InputError, match=f"is not a {name} file"):
        open_dataset(path)
