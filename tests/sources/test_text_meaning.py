"""What the cells of a text table mean: headers, quotes, empty rows, gaps, ids and labels."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from dimred_dask import InputError, open_dataset, open_result, run
from dimred_dask.sources.formats import text as reader
from tests.sources.helpers import normal, read, values_of
from tests.sources.test_text import written

VALUES = normal(12, 3).round(4)
FRAME = pd.DataFrame(VALUES, columns=["a", "b", "c"])


def saved(folder, frame, name="x.csv", **options):
    return written(folder, frame.to_csv(**{"index": False, **options}), name)


@pytest.fixture
def short_sample(monkeypatch):
    monkeypatch.setattr(reader, "_SAMPLE_CHARACTERS", 10)
    monkeypatch.setattr(reader, "_SAMPLE_LINES", 4)
    monkeypatch.setattr(reader, "BLOCK_BYTES", 100)


@pytest.mark.parametrize("names", [[443, 490, 560], [842.5, 443.1, 560.7]])
def test_wavelengths_above_reflectances_are_not_a_row(tmp_path, names):
    frame = pd.DataFrame(VALUES / 9, pd.Index(list("abcdefghijkl"), name="sample"), names)
    path = saved(tmp_path, frame, index=True)
    with pytest.raises(InputError, match=r"csv\.header"):
        open_dataset(path)
    np.testing.assert_array_equal(read(path, csv={"header": True}), frame)


def test_wavelengths_above_counts_of_their_own_size_are_not_a_row(tmp_path):
    text = "sample,443,490,560,665\ns1,900,310,505,470\ns2,120,800,333,710\n"
    with pytest.raises(InputError, match=r"csv\.header"):
        open_dataset(written(tmp_path, text))


@pytest.mark.parametrize(
    "names",
    [(1990, 1991, 1992), (1990, 1991), (2020, 2015, 2010), (1, 2, 3), (0, 1), (2, 4, 6, 8)],
    ids=str,
)
def test_even_steps_above_whole_numbers_like_them_are_not_a_row(tmp_path, names):
    low, high = (1000, 3000) if names[0] > 9 else (0, 10)
    values = np.random.default_rng(0).integers(low, high, (30, len(names)))
    with pytest.raises(InputError, match=r"csv\.header"):
        open_dataset(saved(tmp_path, pd.DataFrame(values, columns=names)))


@pytest.mark.parametrize(
    "text", ["1,2,3\n4,5,6\n2,4,6\n", "3,2,1\n7,0,4\n5,9,2\n", "4,5\n9,1\n2,7\n"]
)
def test_steps_that_are_shared_or_common_by_chance_are_a_row(tmp_path, text):
    assert open_dataset(written(tmp_path, text)).shape[0] == 3


def test_an_apostrophe_is_a_quote_only_if_it_is_set(tmp_path):
    names = ["a", "'t Zandt", *"bcdefgh", "St Thomas'", "i", "j"]
    data = open_dataset(saved(tmp_path, FRAME.set_axis(names), index=True))
    assert list(data.ids[:]) == names
    single = written(tmp_path, "k,a,b\n'x, y',1.5,2\n'z',3,7\n")
    assert list(open_dataset(single, csv={"quote": "'"}).ids[:]) == ["x, y", "z"]
    none = written(tmp_path, 'k,a,b\n"x,1.5,2\nz",3,7\n')
    assert list(open_dataset(none, csv={"quote": ""}).ids[:]) == ['"x', 'z"']


@pytest.mark.parametrize(("header", "width"), [(True, 3), (False, 3), (True, 1)])
def test_an_empty_row_keeps_its_place_where_rows_have_no_ids(tmp_path, short_sample, header, width):
    frame = FRAME.iloc[:, :width].copy()
    frame.iloc[[0, 5, 6, 7, 8, 11]] = np.nan
    path = written(tmp_path, frame.to_csv(index=False, header=header).replace("4\n", "4\n\n"))
    np.testing.assert_array_equal(read(path, missing="drop"), frame[:11])


def test_no_level_of_an_index_is_a_feature(tmp_path):
    frame = FRAME.set_axis(pd.MultiIndex.from_product([range(3), range(4)]))
    np.testing.assert_array_equal(read(saved(tmp_path, frame, index=True)), VALUES)


@pytest.mark.parametrize("labels", [["1E5", "10E4", "2E1"], [str(2**53), str(2**53 + 1), None]])
def test_labels_that_floats_would_merge_stay_text(tmp_path, labels):
    path = saved(tmp_path, FRAME[:3].assign(k=labels))
    assert list(open_dataset(path, labels="k").labels[:]) == labels


def test_long_decimals_never_go_through_floats(tmp_path):
    ids = [str(10**19 + row) for row in range(12)]  # as Spark writes uint64
    FRAME.assign(k=[*map(Decimal, ids)]).to_parquet(path := tmp_path / "x.parquet")
    assert list(open_dataset(path, ids="k").ids[:]) == ids
    with pytest.raises(InputError, match=r"'k' has numbers that floats cannot tell apart"):
        open_dataset(path, labels="k").labels[:]


def test_an_empty_row_among_numbered_rows_is_padding(tmp_path):
    data = open_dataset(written(tmp_path, "n,a\n1,0.5\n,\n2,7\n3,4\n"))
    assert (list(data.ids[:]), list(values_of(data)[:, 0])) == ([1, 2, 3], [0.5, 7, 4])


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_ids_epoch_times_and_empty_columns_are_features_only_if_named(tmp_path, suffix):
    ids = 2**55 + np.arange(12) ** 2
    more = {"Unnamed: 0": np.arange(12)[::-1], "time": 1.7e9 + VALUES[:, 0], "notes": np.nan}
    frame = pd.concat([pd.DataFrame({"id": ids, "day": 45322, **more}), FRAME], axis=1)
    getattr(frame, f"to_{suffix}")(path := tmp_path / f"x.{suffix}", index=False)
    data = open_dataset(path, missing="drop")
    np.testing.assert_array_equal(values_of(data), VALUES)
    np.testing.assert_array_equal(data.ids[:], ids, strict=True)
    named = open_dataset(path, columns=["time", "a"])
    again = read(path, preparation=named.preparation)
    np.testing.assert_array_equal(again, frame[["time", "a"]])


def test_columns_that_only_look_like_keys_are_refused(tmp_path):
    for values in (1.7e12 + np.arange(12) % 5, np.arange(12) ** 2, np.arange(12) % 5 << 60):
        path = saved(tmp_path, pd.concat([pd.DataFrame({"k": values}), FRAME], axis=1))
        with pytest.raises(InputError, match=r"'k'.*input\.columns"):
            open_dataset(path)
    sound = FRAME.assign(Id=VALUES[:, 0], revenue=1.7e9 + VALUES[:, 1], cost=3e8, lipid=2)
    np.testing.assert_array_equal(read(saved(tmp_path, sound)), sound)


@pytest.mark.parametrize(("mark", "rows"), [("?", 4), ("Bad Input", 9)])
def test_words_for_a_gap_are_named_and_can_be_set(tmp_path, short_sample, mark, rows):
    frame = FRAME.copy()
    frame.loc[: rows - 1, "b"] = np.nan
    path = saved(tmp_path, frame, na_rep=mark)
    with pytest.raises(InputError, match=r"row 0 .*'b'.*csv\.missing") as error:
        open_dataset(path)
    assert f'["{mark}"]' in str(error.value)
    data = open_dataset(path, csv={"missing": [mark]})
    np.testing.assert_array_equal(data.matrix.read(slice(0, 12)), frame)


def test_a_number_for_a_gap_and_notes_far_down(tmp_path, short_sample):
    frame = FRAME.assign(notes=[None] * 10 + ["redo", "ok"], kind="x")
    frame.loc[3, "a"] = -999
    data = open_dataset(saved(tmp_path, frame), csv={"missing": -999})
    np.testing.assert_array_equal(
        data.matrix.read(slice(0, 12)), frame.iloc[:, :3].replace(-999, np.nan)
    )


@pytest.mark.parametrize(
    ("shards", "expected"),
    [
        (["1.1 1.2", "1.10"], ["1.1", "1.2", "1.10"]),
        (["0.50 0.25", "1"], [0.5, 0.25, 1]),
    ],
)
def test_labels_are_numbers_only_if_that_keeps_them_apart(tmp_path, shards, expected):
    for number, labels in enumerate(map(str.split, shards)):
        saved(tmp_path, FRAME[: len(labels)].assign(k=labels), f"{number}.csv")
    data = open_dataset(tmp_path, labels="k", range={"k": [0, 2]})
    assert list(data.labels[:]) == expected


@pytest.mark.parametrize(
    "ids",
    [
        ["2024-01-10", "2024-01-10 12:30:00.25", ""],
        ["2024-01-10T00:30:00+01:00", "2024-01-10T00:00:00.000000001Z"],
    ],
)
def test_iso_ids_are_times(tmp_path, ids):
    path = saved(tmp_path, FRAME[: len(ids)].set_axis(ids), index=True)
    expected = pd.to_datetime(ids, format="ISO8601", utc=True).tz_localize(None)
    np.testing.assert_array_equal(open_dataset(path).ids[:], expected.to_numpy())


def test_ids_that_a_result_holds_as_text_keep_their_spelling_in_an_append(tmp_path):
    ids = [f"2023-02-{day} 12:00" for day in range(19, 31)]  # in a calendar of 360 days
    for rows in (slice(6, 12), slice(0, 6)):
        path = saved(tmp_path, FRAME.set_axis(ids)[rows], f"{rows.start}.csv", index=True)
        output = {"path": tmp_path / "out.zarr", "if_exists": "append"}
        run({"input": {"path": path}, "steps": [{"method": "pca"}], "output": output})
    assert list(open_result(output["path"]).ids.values) == ids[6:] + ids[:6]


@pytest.mark.parametrize(
    ("form", "header"), [("%10.4f", "made\na b c"), ("%.4e", "a b c"), ("%9.2f", "a note")]
)
def test_columns_aligned_with_spaces(tmp_path, form, header):
    np.savetxt(tmp_path / "x.txt", VALUES * 20, fmt=form, header=header, footer="the end")
    data = open_dataset(tmp_path / "x.txt")
    assert list(data.names) == list("abc" if "b" in header else "012")
    np.testing.assert_array_equal(values_of(data), np.loadtxt(tmp_path / "x.txt"))


def test_two_spaces_enclose_an_empty_cell_where_one_is_the_delimiter(tmp_path):
    path = saved(tmp_path, FRAME.assign(b=np.nan), sep=" ")
    np.testing.assert_array_equal(read(path), VALUES[:, ::2])


def test_decimal_commas_need_no_delimiter(tmp_path):
    path = saved(tmp_path, FRAME, sep=";", decimal=",", header=False)
    np.testing.assert_array_equal(read(path, csv={"decimal": ","}), VALUES)


@pytest.mark.parametrize(("first", "later"), [("\n", "\r\n"), ("\r\n", "\n"), ("\n", "\n   \n")])
def test_other_line_ends_far_down(tmp_path, short_sample, first, later):
    path = written(tmp_path, "a,b" + first + f"1.5,2.5{first}" * 2000 + f"7,8{later}" * 3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "BLOCK_BYTES", 1 << 20)
        np.testing.assert_array_equal(read(path), [[1.5, 2.5]] * 2000 + [[7, 8]] * 3)
