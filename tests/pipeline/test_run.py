import json
import os

import numpy as np
import pytest
import xarray
import zarr
from sklearn import decomposition

from dimred_dask import InputError, RunError, load, run
from dimred_dask.pipeline.running import building
from dimred_dask.store import rows
from tests import jobs
from tests.jobs import files_in, job, shard, stored, svd_scores

TWO_STEPS = [
    {"method": "pca", "n_components": 4},
    {"method": "kernel_pca", "n_components": 3, "n_landmarks": 40},
]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def values():
    return shard("in/x.npy", jobs.rows(5000))


@pytest.mark.parametrize(("dtype", "kept"), [("f8", "f8"), ("f4", "f4"), ("i2", "f4")])
def test_a_result_is_plain_zarr_with_the_scores_of_an_svd(dtype, kept):
    values = shard("x.npy", (10 * jobs.rows(5000)).astype(dtype))
    outcome = run(job("x.npy", "out"))
    result = xarray.open_zarr("out")
    assert (result.scores.dims, result.scores.dtype) == (("sample", "component"), kept)
    np.testing.assert_allclose(
        result.scores, svd_scores(values, 3), atol=1e-9 if kept == "f8" else 1e-3
    )
    assert result.attrs["dimred"] == outcome.record
    model = xarray.open_zarr("out", group="model/0")
    assert (model.components.dims, model.attrs["n_components"]) == (("component", "feature"), 3)
    assert sorted(os.listdir()) == ["out", "x.npy"]


def test_shards_are_read_in_natural_order_and_their_rows_recorded():
    parts = {10: jobs.rows(30, seed=1), 2: jobs.rows(20), 5: jobs.rows(0)}
    for number, part in parts.items():
        shard(f"in/part-{number}.npy", part)
    sources = run(job("in", "out")).record["sources"]
    assert [(os.path.basename(s["name"]), s["rows"]) for s in sources] == [
        ("part-2.npy", [0, 20]),
        ("part-5.npy", [20, 20]),
        ("part-10.npy", [20, 50]),
    ]
    np.testing.assert_allclose(stored("out"), svd_scores(np.vstack([parts[2], parts[10]]), 3))


@pytest.mark.parametrize("steps", [None, TWO_STEPS])
def test_the_bytes_do_not_depend_on_where_the_job_runs(values, client, steps):
    computes = [
        {"workers": 1},
        {"workers": 4, "memory": "2GB"},
        {"cluster": client.scheduler.address},
    ]
    found = []
    for number, compute in enumerate(computes):
        run(job("in", f"out{number}", steps=steps, compute=compute, include=["t2"]))
        found.append({k: v for k, v in files_in(f"out{number}").items() if k != "zarr.json"})
    assert found[0] == found[1] == found[2]


def test_several_steps_load_as_a_pipeline_and_apply_to_new_rows(values):
    run(job("in", "fitted", steps=TWO_STEPS))
    pipeline, new = load("fitted"), shard("new.npy", jobs.rows(40, seed=1) + 5)
    np.testing.assert_allclose(pipeline[0].transform(values), svd_scores(values, 4), atol=1e-9)
    np.testing.assert_allclose(stored("fitted"), pipeline.transform(values), atol=1e-9)
    applied = run(job("new.npy", "scored", model="fitted"))
    np.testing.assert_allclose(stored("scored"), pipeline.transform(new), atol=1e-9)
    assert applied.record["model_id"] == zarr.open_group("fitted").attrs["dimred"]["model_id"]


def test_wide_data_whose_scores_come_with_the_fit():
    values = shard(
        "x.npy", np.random.default_rng(0).normal(size=(20, 3000)) * np.arange(1, 21)[:, None]
    )
    run(job("x.npy", "out", steps=[{"method": "pca", "n_components": k} for k in (5, 3)]))
    np.testing.assert_allclose(np.abs(stored("out")), np.abs(svd_scores(values, 3)), atol=1e-7)
    run(job("x.npy", "one"))
    np.testing.assert_allclose(stored("one"), svd_scores(values, 3), atol=1e-7)


def test_running_again(values):
    config = job("in", "out")
    run(config)
    before = {path: os.stat(f"out/{path}").st_mtime_ns for path in files_in("out")}
    for same in ([], ["compute.workers=1", "output.if_exists=replace", "steps.0.whiten=false"]):
        assert run(config, same).action == "nothing"
    for other in ("steps.0.n_components=2", "output.include=t2", "input.columns=[0, 1, 2]"):
        with pytest.raises(InputError, match=f"`{other.partition('.')[0]}` differs.*if_exists"):
            run(config, [other])
    os.utime("in/x.npy", ns=(1, 1))
    with pytest.raises(InputError, match="input files differ"):
        run(config)
    assert before == {path: os.stat(f"out/{path}").st_mtime_ns for path in files_in("out")}
    assert run(config, ["steps.0.n_components=2", "output.if_exists=replace"]).action == "replace"
    assert stored("out").shape == (5000, 2)


def test_a_rewritten_chunk_of_a_zarr_input_is_another_job():
    array = zarr.create_array("x.zarr", data=jobs.rows(40), chunks=(10, 6))
    run(job("x.zarr", "out"))
    array[12] = 7
    assert run(job("x.zarr", "out", if_exists="replace")).action == "replace"


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("in", "mine"),
        ("in", "mine/notes.txt"),
        ("in", "theirs.zarr"),
        ("in", "in"),
        ("in", "in/out.zarr"),
        ("in", "link/out.zarr"),
        ("in/*", "in/out.zarr"),
        ("in/x.npy", "."),
        ("model/scores", "model"),
        ("in", "model/more"),
    ],
)
def test_an_output_that_is_not_ours_to_replace_is_refused_untouched(values, source, output):
    shard("mine/notes.npy", values[:2])
    os.rename("mine/notes.npy", "mine/notes.txt")
    os.symlink("in", "link")
    zarr.create_array("theirs.zarr", data=values[:2])
    run(job("in", "model"))
    before = files_in("."), sorted(os.listdir())
    more = {"model": "model"} if output == "model/more" else {}
    with pytest.raises(InputError, match=r"left alone|nothing was written"):
        run(job(source, output, 2, if_exists="replace", **more))
    assert (files_in("."), sorted(os.listdir())) == before


def test_an_output_may_be_an_empty_folder_or_a_link_or_lie_beside_a_glob(values):
    os.mkdir("empty")
    os.symlink("empty", "link")
    for k, output in enumerate(["empty", "link", "in/out.zarr"], 1):
        run(job("in/*.npy", output, k, if_exists="replace"))
    assert os.path.islink("link")
    assert (stored("empty").shape, stored("in/out.zarr").shape) == ((5000, 2), (5000, 3))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("input.path=bad.npy", r"bad\.npy.*row 4,321.*column 2.*NaN"),
        ("input.path=none.npy", "no rows"),
        ("input.path=absent.npy", "does not exist"),
        ("steps.0.n_components=7", "at most 6"),
        ("compute.memory=100MB", r"Raise compute.memory to \d+MB"),
        ("output.include=prediction", "pca has no prediction"),
    ],
)
def test_a_bad_job_harms_nothing(values, change, message):
    run(job("in", "out", 2))
    values[4321, 2] = np.nan
    shard("bad.npy", values)
    shard("none.npy", values[:0])
    before = files_in("."), sorted(os.listdir())
    with pytest.raises(InputError, match=message):
        run(job("in", "out", if_exists="replace"), [change])
    assert (files_in("."), sorted(os.listdir())) == before


def test_input_that_changes_under_the_job_is_not_published(values, monkeypatch):
    write = building._Writer.write
    monkeypatch.setattr(
        building._Writer, "write", lambda *a: (write(*a), shard("in/x.npy", values[1:]))[0]
    )
    with pytest.raises(RunError, match="changed while"):
        run(job("in", "out"))
    assert not os.path.exists("out")


def test_included_arrays_and_limits_with_dropped_rows(monkeypatch):
    monkeypatch.setattr(rows, "LARGEST_CHUNK", 40_000)  # a block is written in several tiles
    values = jobs.rows(5000)
    values[[0, 1500, 2048, 4999], 1] = np.nan
    shard("x.npy", values)
    shard("ids.npy", np.array([f"r{row}" for row in range(5000)]))
    source = {"path": "x.npy", "missing": "drop", "ids": {"path": "ids.npy"}}
    names = ["reconstruction", "reconstruction_error", "t2"]
    record = run(job(source, "out", include=names, limits=0.99)).record
    kept = ~np.isnan(values[:, 1])
    oracle = decomposition.PCA(3, svd_solver="full").fit(values[kept])
    scores = oracle.transform(values[kept])
    back = oracle.inverse_transform(scores)
    t2 = (scores**2 / oracle.explained_variance_).sum(1)
    for name, expected in zip(names, [back, ((values[kept] - back) ** 2).sum(1), t2], strict=True):
        np.testing.assert_allclose(stored("out", name)[kept], expected, atol=1e-9)
        assert np.isnan(stored("out", name)[~kept]).all()
        if name != "reconstruction":
            assert record["exceeding"][name] == (expected > record["limits"][name]).sum()
    assert record["dropped_rows"] == 4
    assert stored("out", "ids")[[0, 4999]].tolist() == ["r0", "r4999"]


def test_a_fit_alone_keeps_limits_for_later_jobs(values):
    assert [one["title"] for one in run(job("in", "bare", scores=False)).record["passes"]] == [
        "covariance (float64)"
    ]
    fitted = run(job("in", "model", scores=False, limits=1.0)).record
    assert sorted(zarr.open_group("model").keys()) == ["input", "model"]
    axis = load("model").components_[0]
    shard("new.npy", np.vstack([values[:100], values[:7] + 100 * axis]))
    applied = run(job("new.npy", "out", model="model")).record
    assert applied["limits"] == fitted["limits"]
    assert applied["exceeding"] == {"t2": 7, "reconstruction_error": 0}
    with pytest.raises(InputError, match="training rows"):
        run(job("new.npy", "other", model="bare", limits=0.9))


def test_reconstruction_goes_back_through_every_step_to_the_inputs_units():
    counts = shard("x.npy", np.random.default_rng(0).poisson(20, (300, 5)) + 1.0)
    steps = [{"method": "pca", "standardize": True}, {"method": "pca", "whiten": True}]
    source = {"path": "x.npy", "normalize": 1e4, "log1p": True}
    run(job(source, "out", steps=steps, include=["reconstruction"]))
    np.testing.assert_allclose(stored("out", "reconstruction"), counts, rtol=1e-8)
    run(job("x.npy", "kernel", steps=TWO_STEPS, include=["reconstruction"]))
    pipeline = load("kernel")
    expected = pipeline[0].inverse_transform(pipeline[1].inverse_transform(stored("kernel")))
    np.testing.assert_allclose(stored("kernel", "reconstruction"), expected)


def test_plan_and_inspect_tell_of_the_same_job(values, capsys):
    jobs.Path("job.yaml").write_text(json.dumps(job("in", "out", 0.9)))
    plan = json.loads(jobs.dimred(capsys, "plan", "job.yaml", "--json")[1])
    assert (plan["shape"], plan["solver"], plan["passes"]) == ([5000, 6], "covariance", 2)
    assert "n_components" in plan["estimated"]
    assert "~6 components" in jobs.dimred(capsys, "plan", "job.yaml")[1]
    assert sorted(os.listdir()) == ["in", "job.yaml"]
    status, out, log = jobs.dimred(capsys, "run", "job.yaml")
    assert (status, out.startswith("Wrote 5,000 rows"), log[:2]) == (0, True, "20")
    found = json.loads(jobs.dimred(capsys, "inspect", "out", "--json")[1])
    assert found["arrays"]["scores"]["shape"] == list(stored("out").shape)
    assert (len(found["passes"]), found["config"]) == (plan["passes"], job("in", "out", 0.9))
    assert "of the variance" in jobs.dimred(capsys, "inspect", "out")[1]
    assert "up to date" in jobs.dimred(capsys, "plan", "job.yaml")[1]


def test_a_traceback_is_shown_only_with_debug(capsys):
    for debug in ([], ["--debug"]):
        status, out, error = jobs.dimred(capsys, "run", "absent.yaml", *debug)
        assert (status, out, "Traceback" in error) == (2, "", bool(debug))
        assert "absent.yaml" in error
    assert jobs.dimred(capsys, "run")[0] == jobs.dimred(capsys, "inspect", "nothing")[0] == 2


def test_predictions_of_text_labels_with_a_choice_of_components(capsys):
    labels = np.array(["a", "é", "c"])[np.arange(300) % 3]
    values = jobs.rows(300) + 50 * np.eye(6)[np.arange(300) % 3]
    values[7, 0] = np.nan
    shard("x.npy", values), shard("y.npy", labels)
    source = {"path": "x.npy", "labels": {"path": "y.npy"}, "missing": "drop"}
    config = job(source, "out", steps=[{"method": "pca"}, {"method": "lda"}], include="prediction")
    record = run(config, ["cross_validate.candidates=[1, 2]"]).record
    assert stored("out", "prediction").tolist() == [*labels[:7], "", *labels[8:]]
    assert record["n_components"] == record["cross_validation"]["chosen"]
    text = jobs.dimred(capsys, "inspect", "out")[1]
    assert all(words in text for words in ("held-out accuracy", "of the separation"))
    with pytest.raises(InputError, match="`cross_validate` differs"):
        run(config)


def test_report_and_export_from_the_command_line(values, capsys):
    run(job("in", "out"))
    assert jobs.dimred(capsys, "export", "out", "out.parquet")[0] == 0
    assert jobs.dimred(capsys, "report", "out", "--output", "out.html")[0] == 0
    assert jobs.Path("out.parquet").read_bytes().startswith(b"PAR1")
    assert "<svg" in jobs.Path("out.html").read_text("utf-8")


def test_absent_chunks_of_the_input_are_logged_and_recorded(capsys):
    zarr.create_array("x.zarr", data=jobs.rows(40), chunks=(10, 3))
    os.remove("x.zarr/c/2/0")
    assert "Notice: 1 chunk" in jobs.dimred(capsys, "reduce", "x.zarr", "out")[2]
    record = zarr.open_group("out", mode="r").attrs["dimred"]
    assert (record["absent_chunks"], len(record["notices"])) == (1, 1)


def test_a_model_takes_columns_by_name_and_refuses_a_contradiction():
    values = np.abs(jobs.rows(50, 3))
    for name, order in [("abc", [0, 1, 2]), ("cab", [2, 0, 1]), ("ac", [0, 2])]:
        np.savetxt(
            f"{name}.csv", values[:, order], delimiter=",", header=",".join(name), comments=""
        )
    run(job({"path": "abc.csv", "log1p": True}, "model", 2))
    run(job("cab.csv", "out", model="model"))
    np.testing.assert_allclose(stored("out"), svd_scores(np.log1p(values), 2), atol=1e-9)
    with pytest.raises(InputError, match="lacks the column 'b'"):
        run(job("ac.csv", "other", model="model"))
    with pytest.raises(InputError, match="fitted with log1p"):
        run(job({"path": "abc.csv", "log1p": False}, "other", model="model"))
