"""Jobs at the edges of their numbers, their files and their outputs."""

import re

import numpy as np
import pandas as pd
import pytest

from dimred_dask import LDA, InputError, RunError, load, open_result, run
from tests.jobs import job, rows, shard, stored, svd_scores

ROWS = rows(100, 4)


def table(path, values, **columns):
    path.parent.mkdir(exist_ok=True)
    frame = pd.DataFrame(values, columns=list("abcd")).assign(**columns)
    frame.to_csv(path, index=False) if path.suffix == ".csv" else frame.to_parquet(path)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_row_whose_scores_overflow_is_named_and_nothing_is_appended(tmp_path, dtype):
    shard(tmp_path / "in/1.npy", (ROWS + 9 * ROWS[:, :1]).astype(np.float32))
    config = job(tmp_path / "in", tmp_path / "out", if_exists="append")
    before = stored(run(config).path)
    shard(tmp_path / "in/2.npy", np.where(np.arange(100)[:, None] == 41, 3e38, ROWS).astype(dtype))
    with pytest.raises(InputError, match=r"2\.npy, row 41: .* scores would overflow float32"):
        run(config)
    np.testing.assert_array_equal(stored(tmp_path / "out"), before)


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_t2_does_not_depend_on_the_units(tmp_path, scale):
    shard(tmp_path / "x.npy", (ROWS * scale).astype(np.float32))
    t2 = stored(run(job(tmp_path / "x.npy", tmp_path / "out", include=["t2"])).path, "t2")
    scores = svd_scores(ROWS, 3)
    np.testing.assert_allclose(t2, (scores**2 / scores.var(0, ddof=1)).sum(1), rtol=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("method", ["pca", "ica", "lfa", "kernel_pca"])
def test_rounding_exceeds_no_limit_and_a_broken_relation_does(tmp_path, method, dtype):
    values = shard(tmp_path / "x.npy", np.c_[ROWS, ROWS[:, 0] + ROWS[:, 1]].astype(dtype))
    step = {"method": method, "n_components": 4}
    step |= {"kernel_pca": {"kernel": "linear"}, "ica": {"max_iter": 5}}.get(method, {})
    model = run(job(tmp_path / "x.npy", tmp_path / "model", steps=[step], limits=0.9))
    assert model.record["exceeding"]["reconstruction_error"] == 0
    values[:3, -1] += 0.01
    shard(tmp_path / "new.npy", values)
    applied = run(job(tmp_path / "new.npy", tmp_path / "out", model=model.path))
    assert applied.record["exceeding"]["reconstruction_error"] == 3


def test_as_many_components_as_features_leave_no_residual(tmp_path):
    shard(tmp_path / "x.npy", ROWS.astype(np.float32))
    model = run(job(tmp_path / "x.npy", tmp_path / "model", 4, limits=0.9))
    shard(tmp_path / "far.npy", 1e4 * ROWS.astype(np.float32))
    applied = run(job(tmp_path / "far.npy", tmp_path / "out", model=model.path))
    assert applied.record["exceeding"] == {"t2": 100, "reconstruction_error": 0}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_an_append_may_find_only_an_empty_table(tmp_path, suffix):
    table(tmp_path / f"in/1.{suffix}", ROWS[:60], name="x")
    given = {"path": tmp_path / "in", "ids": "name", "allow": "repeated_samples"}
    config = job(given, tmp_path / "out", if_exists="append")
    run(config)
    table(tmp_path / f"in/2.{suffix}", ROWS[:0], name="x")
    assert run(config).record["rows"] == 60
    assert run(config).action == "nothing"
    table(tmp_path / f"in/2.{suffix}", ROWS[60:], name="x")
    np.testing.assert_allclose(stored(run(config).path), svd_scores(ROWS[:60], 3, ROWS), atol=1e-9)


def test_a_label_is_one_class_whatever_type_each_shard_gives_it(tmp_path):
    for number, labels in enumerate([[0, 1], [1, np.nan], ["0", "other"]]):
        table(tmp_path / f"in/{number}.parquet", rows(20, 4, number), kind=labels * 10)
    source = {"path": tmp_path / "in", "labels": "kind"}
    result = run(job(source, tmp_path / "out", steps=[{"method": "lda"}]))
    assert list(load(result).classes_) == ["0", "1", "other"]


def test_an_output_inside_a_result_is_refused(tmp_path):
    shard(tmp_path / "x.npy", ROWS)
    run(job(tmp_path / "x.npy", tmp_path / "out"))
    with pytest.raises(InputError, match="lies in the result"):
        run(job(tmp_path / "x.npy", tmp_path / "out/more/inner"))
    assert not (tmp_path / "out/more").exists()


def test_an_open_result_outlives_an_append_and_never_mixes_with_its_replacement(tmp_path):
    shard(tmp_path / "in/1.npy", ROWS)
    config = job(tmp_path / "in", tmp_path / "out", if_exists="append")
    opened = open_result(run(config))
    shard(tmp_path / "in/2.npy", 2 * ROWS)
    run(config)
    np.testing.assert_allclose(opened["scores"], svd_scores(ROWS, 3), atol=1e-9)
    run(job(tmp_path / "in/2.npy", tmp_path / "out", if_exists="replace"))
    with pytest.raises(RunError, match="was replaced"):
        opened["scores"].compute()


def test_the_memory_that_a_refusal_names_is_enough(tmp_path):
    shard(tmp_path / "x.npy", ROWS)
    steps = [{"method": "pca"}, {"method": "ica", "n_components": 2}]
    config = job(tmp_path / "x.npy", tmp_path / "out", steps=steps)
    with pytest.raises(InputError, match=r"Raise compute\.memory") as refusal:
        run(config, ["compute.memory=10MB"])
    enough = re.search(r"to (\d+MB)", str(refusal.value))[1]
    assert run(config, [f"compute.memory={enough}"]).action == "write"


@pytest.mark.parametrize("first", [2, 0.1])
def test_a_later_step_that_gets_too_few_components_is_named(tmp_path, first):
    shard(tmp_path / "x.npy", ROWS)
    steps = [{"method": "pca", "n_components": first}, {"method": "ica", "n_components": 3}]
    with pytest.raises(InputError, match=r"steps\.1 gets [12] components? from the step before"):
        run(job(tmp_path / "x.npy", tmp_path / "out", steps=steps))


def test_a_model_whose_classes_became_text_still_scores_their_values(tmp_path):
    flags = ROWS[:, 0] > 3
    table(tmp_path / "x.csv", ROWS, flag=flags)
    source = {"path": tmp_path / "x.csv", "labels": "flag"}
    model = load(run(job(source, tmp_path / "out", steps=[{"method": "lda"}])))
    assert model.score(ROWS, flags) == LDA().fit(ROWS, flags).score(ROWS, flags) > 0.9
