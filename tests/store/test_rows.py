import numpy as np
import pytest
import xarray
import zarr
from hypothesis import given
from hypothesis import strategies as st

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.data.matrix import InMemory
from dimred_dask.engine.runtime import using
from dimred_dask.store.arrays import StoredArray, stored_dtype
from dimred_dask.store.disk import Disk
from dimred_dask.store.draft import drafting
from dimred_dask.store.locations import locate
from dimred_dask.store.rows import chunk_rows, write_rows
from dimred_dask.store.workspace import claim

RECORD = {"model_id": "", "methods": [], "sources": [], "notices": [], "passes": []}


def in_blocks(lengths):
    data = Dataset(InMemory(np.zeros((sum(lengths), 1))))
    vars(data)["edges"] = np.cumsum([0, *lengths])
    return data


def write(output, values, lengths, chunk, offset=0):
    """Store `values[offset:]` in blocks of these lengths, and return the chunks written."""

    def produce(block, tile):
        return {"ids": values[offset:][block.span][tile]}, {"rows": tile.stop - tile.start}

    with claim(locate(output)) as space, drafting(space, str(offset), bool(offset)) as draft:
        dims = ("sample", "component")[: values.ndim]
        place, dtype = space.output / "ids", stored_dtype(values.dtype)
        array = draft.add_rows("ids", StoredArray(place, values.shape, dtype, chunk, dims))
        with using(workers=2, client=None):
            data = in_blocks(lengths)
            counts = write_rows(draft, "write", data, produce, {"ids": array}, [16], offset)
        assert counts == {"rows": sum(lengths)}
        return draft.commit(
            {**RECORD, "identity": str(offset), "rows": len(values), "arrays": ["ids"]}
        )


LENGTHS = st.lists(st.integers(1, 12), min_size=1, max_size=6)


@given(LENGTHS, LENGTHS, st.integers(1, 15))
def test_any_blocks_fill_any_chunks_and_each_chunk_is_written_once(
    tmp_path_factory, first, second, chunk
):
    output, old = tmp_path_factory.mktemp("rows") / "out", sum(first)
    values = np.arange(2.0 * (old + sum(second))).reshape(-1, 2)
    written, plain = [], Disk.write
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Disk, "write", lambda *a, **k: (written.append(a[0].path), plain(*a, **k)))
        write(output, values[:old], first, chunk)
        result = write(output, values, second, chunk, offset=old)
    chunks = [path for path in written if "/ids/c/" in path]
    assert len(chunks) == len(set(chunks)) == -(-len(values) // chunk) + bool(old % chunk)
    np.testing.assert_array_equal(zarr.open_array(output / "ids", mode="r")[:], values)
    np.testing.assert_array_equal(result["ids"][1:-1], values[1:-1])


@pytest.mark.parametrize(
    "values",
    [
        np.array([True, False, True]),
        np.array([1, 2, 255], np.uint8),
        np.array([-1, 2, 2**62], ">i8"),
        np.array([0.5, np.nan, np.inf], np.float16),
        np.array(["a", "", "数据"]),
        np.array(["2020-01-01", "NaT", "1900-01-01"], "M8[us]"),
    ],
    ids=lambda values: values.dtype.str,
)
def test_zarr_and_xarray_read_every_type(tmp_path, values):
    result = write(tmp_path / "out", values, [1, 2], chunk=2)
    for found in (
        result["ids"][:],
        zarr.open_group(tmp_path / "out", mode="r")["ids"][:],
        xarray.open_zarr(tmp_path / "out", chunks=None)["ids"].values,
    ):
        np.testing.assert_array_equal(found.astype(values.dtype), values)


def test_chunks_follow_regular_blocks_and_are_never_tiny():
    assert chunk_rows(in_blocks([8192] * 3 + [5]), 128, will_grow=False) == 8192
    assert chunk_rows(in_blocks([8192] * 3), 4096, will_grow=False) == 4096
    assert chunk_rows(in_blocks([10] * 3), 8, will_grow=False) * 8 >= 32 << 10
    assert chunk_rows(in_blocks([10] * 3), 8, will_grow=True) * 8 >= 1 << 20
