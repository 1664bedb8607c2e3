import datetime
import decimal
import logging

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dimred_dask import InputError, open_dataset
from dimred_dask.sources.formats import parquet as reader
from dimred_dask.sources.tables import cursors
from dimred_dask.sources.tables.table import Staged
from tests.sources.helpers import lists, normal, parquet, read, values_of


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("dtype", ["f2", "f4", "i1"])
def test_embedding_shards_carry_their_ids(tmp_path, fixed, dtype):
    values, ids = (normal(50, 6) * 9).astype(dtype), np.array([f"doc-{n}" for n in range(50)])
    for number, rows in enumerate((slice(0, 0), slice(0, 20), slice(20, 50))):
        columns = {"rank": np.ones(50)[rows], "id": ids[rows], "v": lists(values[rows], fixed)}
        parquet(tmp_path / f"{number}.parquet", columns, row_group_size=7)
    data = open_dataset(tmp_path, ids="id")
    assert data.dtype == dtype and list(data.ids[15:25]) == list(ids[15:25])
    np.testing.assert_array_equal(values_of(data), values)
    np.testing.assert_array_equal(data.matrix.read(slice(9, 33), slice(2, 4)), values[9:33, 2:4])


def test_ragged_and_null_lists_are_named(tmp_path):
    ragged = parquet(tmp_path / "a.parquet", {"v": [[1.0, 2], [3.0, 4], [5.0], [6.0, 7, 8]]})
    with pytest.raises(InputError, match=r"a\.parquet, row 2, column 'v': the list has 1 values"):
        read(ragged)
    gaps = parquet(tmp_path / "b.parquet", {"v": [None, [1.0, 2], [3.0, None], [5.0, 6]]})
    with pytest.raises(InputError, match=r"b\.parquet, row 0, column 'v': the list is null"):
        read(gaps)
    np.testing.assert_array_equal(read(gaps, missing="drop")[:, 0], [np.nan, 1, np.nan, 5])


def test_several_list_columns_are_listed(tmp_path):
    path = parquet(
        tmp_path / "x.parquet", {"title": lists(normal(3, 2)), "body": lists(normal(3, 4))}
    )
    with pytest.raises(InputError, match="'title', 'body'"):
        open_dataset(path)
    assert open_dataset(path, variable="body").shape == (3, 4)


def test_features_are_the_numbers_that_have_no_other_job(tmp_path, caplog):
    days = [datetime.date(2024, 1, day) for day in (3, 4, 9, 9)]
    columns = {
        "row": [1, 2, 3, 4],
        "nested": [{"a": 1, "b": 2}] * 4,
        "day": days,
        "stamp": [20240103, 20240104, 20240109, 20240109],
        "count": [3, None, 1, 8],
        "price": [decimal.Decimal(text) for text in ("1.50", "2.25", "0.10", "4.00")],
        "kind": pa.array(["a", "b", None, "a"]).dictionary_encode(),
        "flag": [True, False, True, True],
        "w": [1, 2, 1, 0],
    }
    path = parquet(tmp_path / "x.parquet", columns)
    with caplog.at_level(logging.INFO, "dimred_dask"):
        data = open_dataset(path, labels="kind", weights="w", missing="mean")
    assert "Features: 'count', 'price'. Not used: 'nested', 'day', 'stamp', 'flag'." in caplog.text
    np.testing.assert_array_equal(values_of(data), [[3, 1.5], [2, 2.25], [1, 0.1], [8, 4]])
    assert (list(data.ids[:]), list(data.labels[:])) == ([1, 2, 3, 4], ["a", "b", None, "a"])
    chosen = read(path, columns=["flag", "row"], range={"day": [days[1], "2024-01"]})
    np.testing.assert_array_equal(chosen, [[0, 2], [1, 3], [1, 4]])
    with pytest.raises(InputError, match="'kind' holds dictionary"):
        open_dataset(path, columns=["kind"])


def test_a_model_keeps_its_row_names_in_a_file_too_short_to_show_a_counter(tmp_path):
    fitted = open_dataset(parquet(tmp_path / "x.parquet", {"n": [1, 2, 3], "a": [1.0, 5, 2]}))
    path = parquet(tmp_path / "new.parquet", {"n": [4], "a": [7.0]})
    assert list(open_dataset(path, preparation=fitted.preparation).ids[:]) == [4]


def test_an_index_gives_the_ids_and_large_ids_keep_every_digit(tmp_path):
    frame = pd.DataFrame(normal(3, 2), index=pd.Index([7, 2, 40], name="key"), columns=["a", "b"])
    frame.to_parquet(tmp_path / "x.parquet")
    data = open_dataset(tmp_path / "x.parquet")
    assert (list(data.names), list(data.ids[:])) == (["a", "b"], [7, 2, 40])
    path = parquet(tmp_path / "y.parquet", {"id": [2**62 + 1, None], "a": [1.0, 3]})
    assert list(open_dataset(path, ids="id").ids[:]) == [str(2**62 + 1), None]


def test_shards_are_matched_by_name_and_must_have_the_same_columns(tmp_path):
    parquet(tmp_path / "1.parquet", {"a": [1.5], "b": [2.5]})
    parquet(tmp_path / "2.parquet", {"b": [4], "a": [3]})
    np.testing.assert_array_equal(read(tmp_path), [[1.5, 2.5], [3, 4]])
    for columns, message in (
        ({"a": [1.0]}, "lacks the column 'b'"),
        ({"a": [1.0], "b": [1.0], "c": [1.0]}, "has numbers in 'c'"),
        ({"a": [1.0], "b": ["x"]}, "the column 'b' holds string"),
    ):
        parquet(tmp_path / "3.parquet", columns)
        with pytest.raises(InputError, match=rf"3\.parquet.* {message}"):
            open_dataset(tmp_path)


@pytest.mark.parametrize("as_list", [True, False])
def test_large_row_groups_are_streamed_or_if_wide_go_through_scratch(
    tmp_path, monkeypatch, as_list
):
    monkeypatch.setattr(reader, "LARGEST_GROUP", 10_000)
    monkeypatch.setattr(reader, "BLOCK_BYTES", 12_000)
    monkeypatch.setattr(reader, "_BATCH_BYTES", 4_000)
    values, kinds = normal(500, 20), [f"k{n // 9}" for n in range(500)]
    features = {"v": lists(values)} if as_list else {f"c{n}": values[:, n] for n in range(20)}
    columns = {"kind": pa.array(kinds).dictionary_encode(), **features}
    path = parquet(tmp_path / "x.parquet", columns, row_group_size=300)
    data = open_dataset(path, labels="kind")
    assert isinstance(data.matrix.batches, Staged) != as_list
    assert np.diff(data.matrix.row_edges).max() < 60
    np.testing.assert_array_equal(values_of(data), values)
    assert list(data.labels[290:400]) == kinds[290:400]
    planned = open_dataset(path, labels="kind", metadata_only=True)
    assert planned.shape == data.shape and not isinstance(planned.matrix.batches, Staged)


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(1, 30)), max_size=8), st.booleans())
def test_a_cursor_serves_any_order_and_reads_rows_in_order_once(requests, read_once):
    starts = []

    def stream():
        starts.append(0)
        yield from pa.table({"n": np.arange(100)}).to_batches(7)

    def taken(start, stop):
        return [n for batch in cursor.take(range(start, stop)) for n in batch["n"].to_pylist()]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cursors, "WINDOW_BYTES", 2000)
        cursor = cursors.Cursor(stream, read_once)
        assert [n for at in range(0, 100, 10) for n in taken(at, at + 10)] == list(range(100))
        assert len(starts) == 1 and len(cursor.kept) < 5
        for start, length in requests:
            assert taken(start, min(start + length, 100)) == list(range(100))[start:][:length]
        for at in range(90, -1, -10):
            assert taken(at, at + 10) == list(range(at, at + 10))
        assert len(starts) <= 5 + sum(start == 0 for start, _ in requests)


def test_a_cut_file_is_named(tmp_path):
    path = parquet(tmp_path / "x.parquet", {"v": lists(normal(30, 4))})
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"x\.parquet is cut short"):
        open_dataset(path)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_many_float_columns_with_gaps_in_any_rectangle_and_order(tmp_path, dtype):
    values = normal(50, 40).astype(dtype)
    values[values > 1.5] = np.nan
    columns = {f"c{n}": pa.array(column, from_pandas=True) for n, column in enumerate(values.T)}
    file = parquet(tmp_path / "a.parquet", columns, row_group_size=21)
    pd.DataFrame(values, columns=list(columns)).to_csv(tmp_path / "a.csv", index=False)
    for path in (file, tmp_path / "a.csv"):
        for order in (1, -1):
            matrix = open_dataset(path, columns=list(columns)[::order]).matrix
            for box in (np.s_[0:21, :], np.s_[3:47, :], np.s_[5:20, 2:39]):
                np.testing.assert_allclose(matrix.read(*box), values[:, ::order][box], rtol=1e-6)
