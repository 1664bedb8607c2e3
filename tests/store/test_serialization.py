import json
from dataclasses import dataclass, is_dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from scipy import sparse

from dimred_dask.engine.runtime import Pass
from dimred_dask.store import records, serialization
from dimred_dask.store.checkpoints import Checkpoints
from dimred_dask.store.locations import locate

NUMBERS = npst.boolean_dtypes() | npst.integer_dtypes() | npst.floating_dtypes()
ARRAYS = npst.arrays(NUMBERS, npst.array_shapes(min_dims=1, max_dims=3, min_side=0, max_side=3))
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary() | ARRAYS
TREES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.sampled_from(["$", "a", "a.b", "../x", 1, None]), inner, max_size=3)
    ),
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return Checkpoints(locate(tmp_path_factory.mktemp("checkpoints")), lambda summary: None)


def through(saved, value):
    saved.save("0", 7, value)
    done, back = saved.load("0")
    assert done == 7
    return back


@given(TREES)
def test_any_tree_comes_back_as_it_was(saved, tree):
    back = through(saved, tree)
    np.testing.assert_equal(back, tree)
    assert repr(back) == repr(tree)


@pytest.mark.parametrize(
    "value",
    [
        np.array(["é", "", "数据"]),
        np.array(["a", "bc"], dtype=object),
        np.array(["a", None, 3], dtype=object),
        np.array(["2020-01-01", "NaT"], dtype="M8[us]"),
        np.float32(0.1),
        np.datetime64("2020-01-01T00:00:00.000000001"),
        np.dtype("float32"),
        Pass("covariance", 3, 0.5),
        frozenset({"a"}),
    ],
    ids=repr,
)
def test_types_are_kept(saved, value):
    assert repr(through(saved, value)) == repr(value)


def test_sparse_rows_and_memory_order_are_kept(saved):
    rows = sparse.random_array((5, 4), density=0.5, format="csr", rng=0)
    back, by_columns = through(saved, (rows, np.asfortranarray(rows.toarray())))
    assert (back != rows).nnz == 0
    assert by_columns.flags.f_contiguous


def test_a_damaged_checkpoint_counts_as_none(saved):
    saved.save("1", 1, {"sums": np.arange(5.0), "names": np.array(["a"])})
    file = saved.folder / "1"
    whole = file.read()
    for at in range(0, len(whole), 7):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            file.write(damaged)
            assert saved.load("1") is None


def test_no_module_path_is_stored_and_no_foreign_class_is_built():
    assert "dimred_dask" not in json.dumps(serialization.flatten(Pass("a", 1, 2.0), {}))

    @dataclass
    class Foreign:
        x: int

    with pytest.raises(TypeError, match="Foreign"):
        serialization.flatten(Foreign(1), {})
    for name in ("ThreadPoolExecutor", "Path", "os.system"):
        with pytest.raises(ValueError, match="newer"):
            serialization.rebuild({"$": "record", "class": name, "fields": {}}, None)


def test_each_tag_names_a_dataclass_where_it_is_defined():
    for tag in records.RECORDS:
        assert is_dataclass(kind := records.class_of(tag))
        assert records.tag_of(kind) == tag
