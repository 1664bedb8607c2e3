import bz2
import gzip
import lzma
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dimred_dask import InputError, open_dataset
from dimred_dask.engine.execute.budget import BASELINE
from dimred_dask.pipeline.planning.plan import plan_job
from dimred_dask.sources.formats import text as reader
from tests.sources.helpers import normal, read, values_of

CLEAN = "site,temp,rain\nZürich,1.5,1200\nOslo,-2.25,5\nLima,28,34\nNA,0.75,12\n"
VALUES = [[1.5, 1200], [-2.25, 5], [28, 34], [0.75, 12]]
HEADLESS = "1.5,1200,3\n-2.25,5,8\n28,34,1\n"


def written(folder, text, name="x.csv", encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return folder / name


def assert_clean(data):
    assert list(data.names) == ["temp", "rain"]
    assert list(data.ids[:]) == ["Zürich", "Oslo", "Lima", "NA"]
    np.testing.assert_array_equal(values_of(data), VALUES)


SAVED_AS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces between": CLEAN.replace(",", " "),
    "spaces round": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "CRLF and a byte-order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n"),
    "rows of delimiters": CLEAN.replace("5\n", "5\n,,\n") + ",,\n",
    "a title": "Weather in 2024\n\n" + CLEAN,
    "a padded title": "\ufeffWeather,,\n,,\n" + CLEAN,
    "comments above": "# made by hand, mostly\n# version 2\n" + CLEAN,
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "quotes": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "row names as pandas writes them": CLEAN.removeprefix("site"),
    "row names as R writes them": CLEAN.removeprefix("site,"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, form):
    assert_clean(open_dataset(written(tmp_path, SAVED_AS[form], "data [1].CSV")))


def test_line_breaks_in_a_title_a_name_and_a_cell(tmp_path):
    text = '"Two\nlines",,\nsite,"temp\n(C)",rain\n"New\nYork",1.5,2\n5" pipe,3,1\nOslo,7,7\n'
    data = open_dataset(written(tmp_path, text))
    assert list(data.names) == ["temp\n(C)", "rain"]
    assert list(data.ids[:]) == ["New\nYork", '5" pipe', "Oslo"]
    np.testing.assert_array_equal(values_of(data), [[1.5, 2], [3, 1], [7, 7]])


def test_compressed_files(tmp_path):
    packers = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}
    for suffix, pack in {**packers, "zst": lambda raw: pa.compress(raw, "zstd", True)}.items():
        (tmp_path / f"x.csv.{suffix}").write_bytes(pack(CLEAN.encode()))
    with zipfile.ZipFile(tmp_path / "x.csv.zip", "w") as archive:
        archive.writestr("x.csv", CLEAN)
    for file in list(tmp_path.iterdir()):
        assert_clean(open_dataset(file))
        file.write_bytes(file.read_bytes()[:-6])
        with pytest.raises(InputError, match=f"{file.name} is cut short"):
            open_dataset(file)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_and_can_be_set(tmp_path, encoding):
    path = written(tmp_path, CLEAN, encoding=encoding)
    with pytest.raises(InputError, match=r"csv\.encoding"):
        open_dataset(path)
    assert_clean(open_dataset(path, csv={"encoding": encoding}))


def test_decimal_commas_are_named_and_can_be_set(tmp_path):
    def local(text):
        return written(tmp_path, text.replace(",", ";").replace(".", ","))

    for text in ("1.5,2.5\n3.5,4.5\n", CLEAN):
        with pytest.raises(InputError, match=r"csv\.(decimal|header)"):
            open_dataset(local(text))
    assert_clean(open_dataset(local(CLEAN), csv={"decimal": ","}))
    thousands = written(tmp_path, "a;b\n1,5;1.200\n2,5;7\n")
    with pytest.raises(InputError, match=r"'1\.200' is not a number"):
        open_dataset(thousands, csv={"decimal": ","})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("28", "12..5"), r"row 2 .*column 'temp': '12\.\.5' is not a number"),
        (CLEAN.replace("28", "NA"), r"row 2 .*column 'temp': the value is NaN"),
        ("a,b\n1.5,2\nNA,NA\n3,4\n", r"row 1 .*the value is NaN"),
        ("a,b\n1.5,$2\n2.5,$3\n", r"'\$2' is not a number"),
        (CLEAN.replace("28,34", "28"), "line 4"),
        (CLEAN + "Rome,1,2,3\n", "line"),
        (CLEAN + "Total,28,1251\n", "'Total', is the sum"),
        (CLEAN.replace("rain", "temp"), "several columns named 'temp'"),
        ("site,1990,1991,1992\nOslo,1.5,7,2\nLima,3,4.5,1\n", r"csv\.header"),
        (HEADLESS.replace("1200", "#DIV/0!"), r"csv\.header"),
        ("#DIV/0!,2200,3\n4.25,1500,8\n-2.5,3100,1\n", r"csv\.header"),
        ("a,b\n", "no rows"),
        ("", "no rows"),
        ("a,b\nx,y\nz,w\n", "no column to use"),
    ],
)
def test_nothing_is_dropped_or_retyped_in_silence(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"(?=.*x\.csv).*{message}"):
        read(written(tmp_path, text))


def test_headers_of_numbers_and_files_without_one(tmp_path):
    data = open_dataset(written(tmp_path, HEADLESS.replace("\n", ",\n"), "x.data"), labels=2)
    assert (list(data.names), list(data.labels[:])) == (["0", "1"], [3, 8, 1])
    values = normal(5, 3)
    for index in (True, False):
        pd.DataFrame(values, index=[9, 4, 7, 1, 0]).to_csv(tmp_path / "x.csv", index=index)
        np.testing.assert_array_equal(read(tmp_path / "x.csv"), values)
    years = written(tmp_path, "site,1990,1991,1992\nOslo,1.5,7,2\nLima,3,4.5,1\n")
    assert list(open_dataset(years, csv={"header": True}).names) == ["1990", "1991", "1992"]
    preamble = written(tmp_path, "Version,2,5\n" + CLEAN)
    assert_clean(open_dataset(preamble, csv={"skip": 1}))


def test_counters_dates_and_text_are_features_only_if_named(tmp_path):
    rows = [f"{n + 1},2024-01-{n + 10},{n * n},{n % 2},0{n}7,{n > 1}" for n in range(5)]
    path = written(tmp_path, "\n".join(["rownames,day,x,year,code,late", *rows]))
    data = open_dataset(path, labels="code", exclude=["year"])
    assert (list(data.names), list(data.ids[:2]), data.labels[:][0]) == (["x"], [1, 2], "007")
    named = read(path, columns=["late", "rownames"], range={"day": ["2024-01-11", "2024-01-12"]})
    np.testing.assert_array_equal(named, [[0, 2], [1, 3]])


def test_surprises_far_below_the_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_SAMPLE_CHARACTERS", 2000)
    monkeypatch.setattr(reader, "BLOCK_BYTES", 40_000)
    monkeypatch.setattr(reader, "_BATCHES_IN_A_FILE", 3)
    lines = ["id,step,x", *(f"{n + 1000},{n + 1000},{n % 7}" for n in range(8000))]
    path = written(tmp_path, "\n".join([*lines, '"last, really",3,1.5', "z,4, NA "]))
    data = open_dataset(path, ids="id", missing="drop")
    assert list(data.ids[7999:]) == ["8999", "last, really", "z"]
    np.testing.assert_array_equal(values_of(data)[-3:], [[8999, 5], [3, 1.5], [np.nan, np.nan]])
    planned = open_dataset(path, ids="id", metadata_only=True)
    assert planned.provenance.estimated == ("rows",)
    assert planned.shape[0] == pytest.approx(8002, rel=0.05)
    for tail, message in (("z,1,oops", r"row 8,000 .*'oops'"), ("z,1", "line 8002")):
        with pytest.raises(InputError, match=message):
            open_dataset(written(tmp_path, "\n".join([*lines, tail, ""])), ids="id")
    with pytest.raises(InputError, match=r"csv\.encoding"):
        open_dataset(written(tmp_path, "\n".join([*lines * 2, "é,1,2"][8001:]), encoding="cp1252"))


def test_shards_of_text_may_be_empty_or_in_another_order(tmp_path):
    for name, text in enumerate(("", "b,a\n", "a,b,k\n1.5,2,1\n7,8,\n", "k,b,a\nx,4,3\n")):
        written(tmp_path, text, f"{name}.csv")
    data = open_dataset(tmp_path, labels="k")
    np.testing.assert_array_equal(values_of(data), [[1.5, 2], [7, 8], [3, 4]])
    assert [label or None for label in data.labels[:]] == ["1", None, "x"]
    assert open_dataset(tmp_path / "1.csv", preparation=data.preparation).shape == (0, 2)


def test_plan_counts_the_memory_for_parsing_a_wide_table(tmp_path):
    np.savetxt(tmp_path / "wide.csv", np.random.default_rng(0).random((900, 3000)), "%.1f", ",")
    given = {"path": tmp_path / "wide.csv", "columns": [0, 1]}
    job = {"input": given, "steps": [{"method": "pca"}], "output": {"path": tmp_path / "out.zarr"}}
    assert plan_job(job)["peak_memory_bytes"] > BASELINE + 900 * 3000 * 48
