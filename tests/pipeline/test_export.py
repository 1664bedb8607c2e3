import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dimred_dask import InputError, run
from dimred_dask.pipeline.results.export import export
from dimred_dask.store.locations import locate
from tests.jobs import dimred, job, rows, stored
from tests.sources.helpers import lists, parquet


@pytest.fixture
def store(tmp_path):
    columns = {"id": [f"doc-{n}" for n in range(50)], "v": lists(rows(50))}
    run(job(parquet(tmp_path / "in.parquet", columns), tmp_path / "out.zarr"))
    return tmp_path / "out.zarr"


def test_ids_and_scores_as_a_list_of_float32(store, tmp_path, capsys):
    for _ in range(2):
        assert dimred(capsys, "export", store, tmp_path / "new/scores.parquet")[0] == 0
    table = pq.read_table(tmp_path / "new/scores.parquet")
    assert table.schema.field("scores").type == pa.list_(pa.float32())
    assert table["ids"].to_pylist() == [f"doc-{n}" for n in range(50)]
    np.testing.assert_array_equal(table["scores"].to_pylist(), stored(store).astype("f4"))


def test_other_files_are_never_overwritten(store, tmp_path):
    before = (tmp_path / "in.parquet").read_bytes()
    for name, message in (
        ("in.parquet", "not an earlier export"),
        ("out.zarr/x.parquet", "lies in the result"),
        ("x.csv", r"must end in \.parquet"),
    ):
        with pytest.raises(InputError, match=message):
            export(store, tmp_path / name)
    assert (tmp_path / "in.parquet").read_bytes() == before


def test_a_failed_export_leaves_the_earlier_one(store, tmp_path):
    export(store, target := tmp_path / "new/scores.parquet")
    before = target.read_bytes()
    next(file for file in (store / "scores").rglob("*0") if file.is_file()).write_bytes(b"")
    with pytest.raises(InputError, match="chunk"):
        export(store, target)
    assert list(target.parent.iterdir()) == [target] and target.read_bytes() == before


def test_to_an_object_store_with_row_numbers_for_ids(tmp_path, s3):
    run(job("example:iris", tmp_path / "out.zarr"))
    export(tmp_path / "out.zarr", target := locate(f"{s3.url}/x.parquet", s3.storage_options))
    table = pq.read_table(io.BytesIO(target.read()))
    assert table["ids"].to_pylist() == list(range(150))
    assert table["labels"].to_pylist() == [0] * 50 + [1] * 50 + [2] * 50
