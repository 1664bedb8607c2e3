import os
import pickle

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from dimred_dask import InputError, RunError, open_dataset
from dimred_dask.engine.data.matrix import InMemory
from dimred_dask.sources import views, with_rows
from dimred_dask.sources.ndarrays import raw
from dimred_dask.sources.stacks import Stacked
from tests.sources.helpers import list_files, normal, read, saved, values_of


def test_shards_come_in_natural_order_with_their_rows_recorded(tmp_path):
    values = normal(9, 3)
    saved(tmp_path / "part-10.npy", values[4:7].astype("f4"))
    saved(tmp_path / "part-2.npy", values[:4])
    saved(tmp_path / "part-3.npy", values[:0])
    saved(tmp_path / "part-4.npy", np.array([]))
    zarr.create_array(tmp_path / "sub/more.zarr", data=values[7:])
    for hidden in ("_SUCCESS", ".part-2.npy.crc", "_temporary/part-1.npy"):
        (tmp_path / hidden).parent.mkdir(exist_ok=True)
        (tmp_path / hidden).write_text("x")
    data = open_dataset(tmp_path)
    np.testing.assert_allclose(values_of(data), values, rtol=1e-6)
    found = [(os.path.basename(f.name), f.start, f.stop) for f in data.provenance.files]
    assert found == [
        ("part-2.npy", 0, 4),
        ("part-3.npy", 4, 4),
        ("part-4.npy", 4, 4),
        ("part-10.npy", 4, 7),
        ("more.zarr", 7, 9),
    ]
    assert [file.name for file in list_files(tmp_path)] == [f.name for f in data.provenance.files]


def test_globs_and_lists(tmp_path):
    folder = tmp_path / "run [1]"
    for name in ("a/1.npy", "a/b/2.npy", "3.npy", "_4.npy"):
        saved(folder / name, normal(2, 2))

    def names(path):
        return [os.path.basename(file.name) for file in list_files(path)]

    assert names(f"{folder}/*.npy") == ["3.npy"]
    assert names(f"{folder}/**/*.npy") == names(f"{folder}/**") == ["3.npy", "1.npy", "2.npy"]
    assert names([folder / "a/b", folder / "_4.npy"]) == ["2.npy", "_4.npy"]
    with pytest.raises(InputError, match="twice"):
        open_dataset([folder / "a", folder / "a/1.npy"])
    for path, message in (("*.csv", "No file matches"), ("nowhere.npy", "does not exist")):
        with pytest.raises(InputError, match=message):
            open_dataset(tmp_path / path)


def test_a_zarr_store_is_stamped_by_its_chunks(tmp_path):
    array = zarr.create_array(tmp_path / "x.zarr", data=normal(8, 2), chunks=(4, 2))
    before = list_files(tmp_path / "x.zarr")
    assert len(before) == 1 and before == list_files(tmp_path / "x.zarr")
    array[5, 0] = 1
    assert list_files(tmp_path / "x.zarr") != before


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("gap", [0, 1 << 20])
def test_npy_cubes_in_either_order(tmp_path, monkeypatch, order, gap):
    monkeypatch.setitem(raw._GAP_WORTH_A_READ, False, gap)
    cube = np.asarray(normal(5, 6, 7), dtype=">f4", order=order)
    data = open_dataset(saved(tmp_path / "cube.npy", cube), sample_dims=[1, 2])
    expected = cube.reshape(5, 42).T
    np.testing.assert_array_equal(values_of(data), expected)
    np.testing.assert_array_equal(data.matrix.read(slice(3, 31), slice(1, 4)), expected[3:31, 1:4])
    assert data.provenance.samples.shape == (6, 7)


def test_a_bad_value_is_named_by_file_row_and_column(tmp_path):
    values = np.ones((130_000, 3), np.float32)
    saved(tmp_path / "a.npy", values[:5])
    values[123_456, 2] = np.inf
    saved(tmp_path / "b.npy", values)
    with pytest.raises(InputError, match=r"b\.npy, row 123,456, column '?2'?: the value is inf"):
        read(tmp_path, columns=[2, 0])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.ones(4), "two axes"),
        (np.ones((2, 2), complex), "real numbers"),
        (np.array([["a"]]), "real numbers"),
        (np.array([[{}]]), "pickled"),
    ],
)
def test_arrays_that_are_no_matrix(tmp_path, values, message):
    with pytest.raises(InputError, match=rf"x\.npy.*{message}"):
        open_dataset(saved(tmp_path / "x.npy", values))


def test_unknown_formats_and_shards_that_disagree_name_the_file(tmp_path):
    saved(tmp_path / "a.npy", normal(3, 4))
    saved(tmp_path / "b.npy", normal(3, 5))
    with pytest.raises(InputError, match=r"b\.npy has 5 features, but .*a\.npy has 4"):
        open_dataset(tmp_path)
    (tmp_path / "notes.docx").write_text("hello")
    with pytest.raises(InputError, match=r"notes\.docx is in no known format"):
        open_dataset(tmp_path)


def test_a_cut_file_is_worth_a_retry_only_as_a_fresh_shard(tmp_path):
    file = saved(tmp_path / "a.npy", normal(30, 4))
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(RunError, match=r"a\.npy is cut short"):
        open_dataset(tmp_path)
    with pytest.raises(InputError, match=r"a\.npy is cut short"):
        open_dataset(file)
    os.utime(file, (0, 0))
    with pytest.raises(InputError, match=r"a\.npy is cut short"):
        open_dataset(tmp_path)


def test_a_file_that_changes_between_passes_is_not_read(tmp_path):
    data = open_dataset(saved(tmp_path / "a.npy", normal(30, 4)))
    os.utime(saved(tmp_path / "a.npy", normal(30, 4, seed=1)), (1, 1))
    with pytest.raises(RunError, match="changed while"):
        values_of(data)


def test_ids_labels_and_weights_from_other_files(tmp_path):
    file = saved(tmp_path / "x.npy", normal(4, 2))
    (tmp_path / "meta.csv").write_text("name,kind\n007,1\nb,2\nc,1\nd,2\n")
    data = open_dataset(
        file,
        ids={"path": tmp_path / "meta.csv", "variable": "name"},
        labels={"path": saved(tmp_path / "y.npy", np.array(["u", "v", "u", "é"]))},
        weights={"path": [saved(tmp_path / f"w{n}.npy", [n, 5]) for n in (1, 2)]},
    )
    later = pickle.loads(pickle.dumps(with_rows(data, views.Runs.where(np.arange(4) >= 2))))
    assert (list(data.ids[:2]), list(later.labels[:]), list(later.weights[:])) == (
        ["007", "b"],
        ["u", "é"],
        [2, 5],
    )
    np.testing.assert_array_equal(values_of(later), np.load(file)[2:])
    with pytest.raises(InputError, match="2 values, but the input has 4 rows"):
        open_dataset(file, labels={"path": tmp_path / "w1.npy"})


def test_examples_and_bad_options():
    assert open_dataset("example:digits").preparation.grid.shape == (8, 8)
    assert set(open_dataset("example:moons").labels) == {0, 1}
    with pytest.raises(InputError, match="swiss_roll"):
        open_dataset("example:mnist")
    with pytest.raises(InputError, match=r"input\.colums: no such option"):
        open_dataset("example:iris", colums=["a"])
    with pytest.raises(InputError, match=r"input\.normalize.*1e4"):
        open_dataset("example:iris", normalize=True)


@given(st.data())
def test_views_read_what_indexing_gives(data):
    values, parts = normal(30, 12), []
    for part in np.split(values, sorted(data.draw(st.sets(st.integers(1, 29), max_size=3)))):
        parts.append(InMemory(part))
        if data.draw(st.booleans()):
            parts[-1].row_edges = np.unique([0, len(part) // 2, len(part)])
            parts[-1].column_edges = np.array([0, 5, 12])
    keep = np.array(data.draw(st.lists(st.booleans(), min_size=30, max_size=30).filter(any)))
    columns = np.array(data.draw(st.lists(st.integers(0, 11), min_size=1, unique=True)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(views, "BLOCK_BYTES", data.draw(st.sampled_from([50, 500, 1 << 20])))
        view = views.Columns(views.RowsView(Stacked(parts), views.Runs.where(keep)), columns)
        top, left = (data.draw(st.integers(0, n - 1)) for n in view.shape)
        found = view.read(slice(top, view.shape[0]), slice(left, None))
    np.testing.assert_array_equal(found, values[keep][top:, columns[left:]])
    for edges, length in zip((view.row_edges, view.column_edges), view.shape, strict=True):
        assert edges is None or (edges[0], edges[-1]) == (0, length)
