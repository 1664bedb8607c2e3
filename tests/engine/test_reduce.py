import threading
import weakref
from dataclasses import replace
from unittest.mock import Mock, patch

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from dimred_dask import PCA, InputError, KernelPCA, RunError
from dimred_dask.engine.data import blocks
from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.data.matrix import ALL, InMemory, regular_edges
from dimred_dask.engine.execute import budget
from dimred_dask.engine.execute import threads as threaded
from dimred_dask.engine.execute.graph import segments_of, waiting_summaries
from dimred_dask.engine.execute.reduce import collect, map_each, reduce
from dimred_dask.engine.passes import block_cache
from dimred_dask.engine.passes.block_cache import cached
from dimred_dask.engine.passes.dask_array import DaskMatrix
from dimred_dask.engine.passes.sampling import sample
from dimred_dask.engine.runtime import Footprint, Pass, using
from tests.oracles import assert_promise, decaying

ROWS = decaying((9000, 12), dtype=np.float32, offset=4)


class Stored(InMemory):
    """An array that behaves like a file in chunks, and records its reads."""

    in_memory = False

    def __init__(self, values, chunks):
        super().__init__(values)
        self.row_edges, self.column_edges = map(regular_edges, values.shape, chunks)
        self.reads = []

    def read(self, rows, columns=ALL):
        values = super().read(rows, columns)
        self.reads.append(values.shape)
        return values.copy()

    transposed = InMemory.__base__.transposed


def every_third(block):
    return block.rows % 3 == 0


@pytest.mark.parametrize(
    "model", [PCA(3), PCA(3, solver="krylov"), KernelPCA(3, n_landmarks=40)], ids=repr
)
def test_any_number_of_workers_gives_the_same_bytes(model):
    def scores(workers):
        with using(workers=workers):
            return model.fit_transform(ROWS).tobytes()

    assert scores(1) == scores(4)


@pytest.mark.parametrize(
    "model", [PCA(3), PCA(3, solver="gram"), KernelPCA(3, n_landmarks=40)], ids=repr
)
def test_dask_arrays_use_the_active_client(model, client):
    rows = da.from_array(ROWS[:500], (200, 5))
    expected = model.fit_transform(rows).compute()
    with client.as_current():
        # Only the cluster can read an array that is persisted on it.
        scores = client.compute(model.fit_transform(client.persist(rows))).result()
    np.testing.assert_allclose(scores, expected, atol=1e-6)


def test_the_budget_limits_tasks_and_refuses_what_cannot_fit():
    data, lock, running, most = Dataset(InMemory(ROWS)), threading.Lock(), [], []

    def count(block):
        with lock:
            running.append(None)
            most.append(len(running))
        threading.Event().wait(0.02)
        running.pop()
        return len(block.values)

    footprint = Footprint(task=100_000_000)
    with using(workers=8, memory=budget.BASELINE + 250_000_000, footprint=footprint):
        assert reduce(data, count, title="count") == 9000
    assert max(most) == 2
    with (
        using(memory=350_000_000, footprint=footprint),
        pytest.raises(InputError, match="to 401MB"),
    ):
        reduce(data, count, title="count")


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_store_chunked_by_column_is_read_once_and_never_whole(form, monkeypatch, tmp_path):
    monkeypatch.setattr(blocks, "LARGEST_BLOCK_BYTES", 100_000)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 20_000)
    matrix = Stored(form(ROWS), (9000, 1))
    with using(scratch=str(tmp_path)):
        model = PCA(3)
        scores = model.fit_transform(Dataset(matrix)).compute()
    assert matrix.reads == [(9000, 1)] * 12
    assert_promise(model, ROWS)
    np.testing.assert_allclose(scores, model.transform(ROWS), atol=1e-5)


def test_a_dask_array_chunked_by_column_goes_through_scratch(monkeypatch):
    monkeypatch.setattr(blocks, "LARGEST_BLOCK_BYTES", 100_000)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 20_000)
    data = Dataset(DaskMatrix(da.from_array(ROWS, (9000, 1))))
    np.testing.assert_array_equal(collect(data), ROWS)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("solver", ["gram", "krylov"])
def test_wide_data_with_rows_left_out(form, solver, monkeypatch):
    monkeypatch.setattr("dimred_dask.engine.data.dataset._FEWEST_ROWS", 1)
    monkeypatch.setattr("dimred_dask.engine.passes.columns.BLOCK_BYTES", 20_000)
    rows = decaying((90, 400), offset=1)
    model = PCA(3, solver=solver)
    scores = collect(model.learn(Dataset(Stored(form(rows), (20, 400))).where(every_third)))
    np.testing.assert_allclose(scores[::3], PCA(3).fit_transform(rows[::3]), atol=1e-9)
    assert np.isnan(scores[1::3]).all()


@pytest.mark.parametrize("room", [0, 10**9])
def test_held_data_is_computed_once_and_scratch_is_deleted(room, monkeypatch, tmp_path):
    monkeypatch.setattr(block_cache, "room", lambda: room)
    matrix = Stored(ROWS, (3000, 12))
    with using(scratch=str(tmp_path)) as runtime:
        held = block_cache.materialize(
            Dataset(matrix).where(every_third).map(np.negative, 12, np.float32)
        )
    assert len(runtime.passes) == 1
    assert reduce(held, lambda block: len(block.values), title="count") == 3000
    np.testing.assert_array_equal(collect(held)[::3], -ROWS[::3])
    assert len(matrix.reads) == 3
    assert bool(list(tmp_path.iterdir())) == (room == 0)
    del held
    assert not list(tmp_path.iterdir())


def test_a_small_input_is_decoded_once():
    matrix = Stored(ROWS, (3000, 12))
    collect(PCA(2).learn(cached(Dataset(matrix), ROWS.nbytes)))
    assert len(matrix.reads) == 3


@pytest.mark.parametrize("solver", ["gram", "krylov"])
def test_what_fits_of_a_wide_input_is_decoded_once_and_changes_no_byte(solver):
    rows, found = decaying((60, 9000), dtype=np.float32), []
    for room in (0, 0.4 * rows.nbytes, rows.nbytes):
        matrix = Stored(rows, (60, 3000))
        scores = collect(PCA(2, solver=solver).learn(cached(Dataset(matrix), room)))
        found.append((scores.tobytes(), len(matrix.reads)))
    (same,), passes = {scores for scores, _ in found}, found[0][1] // 3
    sample = int(solver == "krylov")  # the middle block
    assert same and [reads for _, reads in found] == [3 * passes + sample, 2 * passes + 1, 3]


def test_kept_blocks_make_way_for_a_pass_that_needs_their_room():
    matrix = Stored(ROWS, (3000, 12))
    data = cached(Dataset(matrix), ROWS.nbytes)
    for spare, reads in ((ROWS.nbytes, 3), (ROWS.nbytes, 3), (ROWS.nbytes // 3, 5)):
        with using(workers=2, memory=budget.peak_bytes(data, Footprint(), 3) + spare):
            np.testing.assert_array_equal(collect(data), ROWS)
        assert len(matrix.reads) == reads


def test_further_threads_read_only_while_storage_keeps_them_waiting():
    class Slow(Stored):
        def read(self, rows, columns=ALL):
            threading.Event().wait(self.seconds)
            return super().read(rows, columns)

    def threads(seconds):
        matrix = Slow(np.ones((2048 * 6, 1)), (2048, 1))
        matrix.seconds = seconds
        with using(workers=2):
            return reduce(Dataset(matrix), lambda _: {threading.get_ident()}, set.union, title="")

    assert len(threads(0.1)) == 3
    with patch.object(threaded, "_SLOW_SECONDS", np.inf):
        assert len(threads(0.02)) == 2


def test_a_sample_depends_on_row_numbers_alone():
    first, second = (sample(Dataset(Stored(ROWS, (n, 12))), 300, seed=1) for n in (2100, 5000))
    np.testing.assert_array_equal(first.rows, second.rows)
    np.testing.assert_array_equal(first.values, ROWS[first.rows])
    assert np.histogram(first.rows, 3, (0, 9000))[0].min() > 70


def test_a_sample_is_full_when_most_rows_are_not_in_use():
    data = replace(Dataset(InMemory(ROWS)), weights=np.arange(9000) % 2).where(every_third)
    drawn = sample(data, 400, seed=0)
    assert (len(drawn.rows), drawn.population) == (400, 1500)
    assert (drawn.rows % 6 == 3).all()


@pytest.mark.parametrize(("short_passes", "saves"), [(10, 0), (150, 1)])
def test_short_passes_are_saved_once_they_add_up(short_passes, saves):
    checkpoints = Mock(**{"load.return_value": None})
    with using(checkpoints=checkpoints, passes=[Pass("iteration", 9, 0.4)] * short_passes):
        reduce(Dataset(InMemory(np.ones((9, 2)))), lambda block: 1, title="iteration")
    assert checkpoints.save.call_count == saves


def in_blocks(count):
    data = Dataset(Stored(np.arange(count)[:, None], (1, 1)))
    vars(data)["edges"] = np.arange(count + 1)
    return data


def bracketed(left, right):
    return f"({left} {right})"


def first_row(block):
    return str(block.span.start)


@given(st.integers(1, 120), st.integers(1, 5))
def test_the_tree_follows_from_the_input_and_keeps_the_rows_in_order(count, workers):
    def tree(workers):
        with using(workers=workers):
            return reduce(in_blocks(count), first_row, bracketed, title="tree")

    assert tree(workers) == tree(1)
    assert tree(workers).replace("(", "").replace(")", "").split() == [*map(str, range(count))]


def test_a_cluster_and_a_dask_array_run_the_same_tree(client):
    expected = reduce(in_blocks(70), first_row, bracketed, title="tree")
    lazy = Dataset(DaskMatrix(da.ones((70, 1), chunks=1)))
    vars(lazy)["edges"] = np.arange(71)
    assert reduce(lazy, first_row, bracketed, title="tree") == expected
    with using(client=client):
        for data in (in_blocks(70), lazy):
            assert reduce(data, first_row, bracketed, title="tree") == expected
        assert map_each(abs, range(0, -60, -1), title="each") == list(range(60))


def test_what_the_chunks_of_a_dask_array_share_is_computed_once_in_a_pass():
    calls = []
    shared = da.from_delayed(dask.delayed(lambda: calls.append(1) or np.ones(1))(), (1,), float)
    data = Dataset(DaskMatrix(da.ones((200, 1), chunks=1) - shared))
    vars(data)["edges"] = np.arange(201)
    assert reduce(data, lambda block: len(block.values), title="count") == 200
    assert len(calls) == 1


@pytest.mark.parametrize("lazy", [False, True])
def test_few_summaries_are_alive_at_once(lazy):
    alive, most = weakref.WeakSet(), []

    class Summary:
        def __init__(self, *_):
            alive.add(self)
            most.append(len(alive))

    data = Dataset(DaskMatrix(da.ones((900, 1), chunks=1))) if lazy else in_blocks(900)
    vars(data)["edges"], data.matrix.may_wait = np.arange(901), False
    with using(workers=1):
        reduce(data, Summary, Summary, title="count")
    assert max(most) <= waiting_summaries(900) + 3


def test_of_two_bad_rows_the_first_is_named_and_no_task_outlives_the_pass():
    running = []

    def check(block):
        running.append(row := block.span.start)
        threading.Event().wait({0: 0.2, 2: 0.3}.get(row, 0))
        running.remove(row)
        if row < 2:
            raise InputError(f"row {row} is bad")

    with using(workers=3), pytest.raises(InputError, match="row 0"):
        reduce(in_blocks(12), check, title="check")
    assert not running


def test_a_pass_resumes_after_its_last_whole_segment():
    saved = {}
    checkpoints = Mock(load=saved.get, save=lambda key, *state: saved.update({key: state}))
    expected = reduce(in_blocks(100), first_row, bracketed, title="tree")

    def fail_late(block):
        if block.span.start == 70:
            raise RunError("the disk is gone")
        return first_row(block)

    with using(checkpoints=checkpoints, checkpoint_seconds=0, workers=1), pytest.raises(RunError):
        reduce(in_blocks(100), fail_late, bracketed, title="tree")
    with using(checkpoints=checkpoints):
        assert reduce(data := in_blocks(100), first_row, bracketed, title="tree") == expected
    assert 30 <= len(data.matrix.reads) < 60


@pytest.mark.parametrize(
    ("blocks", "most_roots", "fewest_leaves"),
    [(48, 4, 24), (47_700, 60, 3000), (10**7, 600, 10**5)],
)
def test_a_larger_input_has_many_more_leaves_and_few_more_roots(blocks, most_roots, fewest_leaves):
    segments = segments_of(blocks)
    leaves = [leaf for segment in segments for leaf in segment]
    assert len(segments) <= most_roots and len(leaves) >= fewest_leaves
    assert [0, *(leaf.stop for leaf in leaves)] == [*(leaf.start for leaf in leaves), blocks]
