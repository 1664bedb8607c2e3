"""What the page says, for each kind of result."""

import importlib.util
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import xarray
from PIL import Image

from dimred_dask import PCA, InputError, run, save
from dimred_dask.methods import CLASS_NAMES
from dimred_dask.report import plot_cross_validation, plot_loadings, write_report
from dimred_dask.store import draft
from dimred_dask.store.result import read_result
from tests.report.results import LIMITS, Page, axis, job_on, normal, pca, result_of

LINEAR = {"pca", "lda", "ica", "sparse_pca", "lfa", "mds"}  # Euclidean MDS is PCA


@pytest.mark.parametrize("method", CLASS_NAMES)
def test_every_method_has_a_page(tmp_path, method):
    steps, labels = [{"method": method, "n_components": 1}], np.arange(40) % 2
    page = Page(result_of(tmp_path, normal(40, 3) ** 3, steps, labels=labels), tmp_path)
    assert "All 40 rows are drawn" in page.text and "Histogram" in page.figures
    assert ("Loadings" in page.headings) == (method in LINEAR)
    assert page.below("step", "method", "width", "parameters", "fit")[0][:3] == [
        "0",
        method,
        "3 → 1",
    ]


def test_steps_notices_dropped_rows_and_thousands_of_labels(tmp_path):
    x, ids = normal(9000, 3), np.char.add("id-", np.arange(9000).astype(str))
    x[:, 2] = x[:, 0] + x[:, 1]
    x[5], x[4321] = np.nan, (500, 0, 500)
    labels = np.char.add("topic ", (np.arange(9000) % 3000).astype(str))
    steps, options = pca(3) + pca(1, whiten=True), {"missing": "drop"}
    result = result_of(tmp_path, x, steps, output=LIMITS, options=options, ids=ids, labels=labels)
    page, notices = Page(result, tmp_path), read_result(result).record["notices"]
    assert any("rank 2" in text for text in notices) and all(text in page.text for text in notices)
    assert "9,000 rows, 1 dropped" in page.text and "All 8,999 rows are drawn" in page.text
    assert "2,990 other labels, in pale colours (8,969)" in page.text
    above = read_result(result).record["exceeding"]["t2"]
    assert "close-ups" in page.text and f"in {above:,} rows ({above / 8999:.1%})" in page.text
    assert page.below("row", "id", "label", "T²")[0][:3] == ["4,321", "id-4321", "topic 1321"]
    assert {"Loadings (step 0, pca)", "Variance (step 1, pca)"} <= set(page.headings)


def test_a_model_without_rows(tmp_path):
    save(PCA(2).fit(normal(30, 4)), tmp_path / "saved.zarr")
    fit_only = result_of(tmp_path, normal(30, 4), pca(1), output={"scores": False})
    for model in (tmp_path / "saved.zarr", fit_only):
        assert Page(model, tmp_path).headings == ["Variance", "Loadings", "How it was made"]


def test_appended_rows_on_s3(tmp_path, s3):
    (shards := tmp_path / "shards").mkdir()
    output = {"path": f"{s3.url}/result.zarr", "if_exists": "append"}
    for number, scale in enumerate((1, 5)):
        np.save(shards / f"{number}.npy", scale * normal(30, 3))
        job_on(
            tmp_path, {"path": str(shards)}, pca(1), output, {"storage_options": s3.storage_options}
        )
    page = Page(output["path"], tmp_path, storage_options=s3.storage_options)
    assert "All 60 rows are drawn" in page.text and page.below("when", "rows")[0][1] == "30 to 59"
    row, place, _ = page.below("row", "in file", "T²")[0]
    assert place == f"1.npy, row {int(row) - 30}"
    assert s3.storage_options["secret_access_key"] not in page.text


def test_a_model_applied_to_one_row(tmp_path):
    model = result_of(tmp_path, normal(30, 3), pca(2), output=LIMITS)
    np.save(tmp_path / "new.npy", [[90.0, 0, 0]])
    output = {"path": str(tmp_path / "new.zarr")}
    run({"input": {"path": str(tmp_path / "new.npy")}, "model": model, "output": output})
    text = Page(output["path"], tmp_path).text
    assert "of the variance, in training" in text
    assert "PCA applied to new.npy" in text and "1 over the limit of T²" in text


def test_rows_are_named_by_their_coordinates_and_times_make_a_series(tmp_path):
    values, days = normal(2, 9, 3), np.arange("2020-01-01", "2020-01-10", dtype="M8[D]")
    values[1, 4] = 30
    arrays = {"both": (("site", "day", "band"), values), "one": (("day", "band"), values[1])}
    cube = xarray.Dataset(arrays, {"site": [7, 8], "day": days.astype("M8[s]")})
    cube.to_zarr(path := str(tmp_path / "cube.zarr"), consolidated=False)
    source = {"path": path, "variable": "both", "sample_dims": ["site", "day"]}
    page = Page(job_on(tmp_path, source, pca(1)), tmp_path)
    assert page.below("row", "sample", "T²")[0][1] == "site = 8, day = 2020-01-05"
    source, output = {"path": path, "variable": "one"}, {"if_exists": "replace"}
    page = Page(job_on(tmp_path, source, pca(1), output), tmp_path)
    assert page.below("row", "id", "T²")[0][1] == "2020-01-05" and "PC 1 in time" in page.figures


def test_the_cross_validation_curve(tmp_path):
    x, choice = normal(90, 3), {"cross_validate": {"candidates": [1, 2, 3], "folds": 3}}
    labels, fit_only = (x[:, 1] > 0).astype(int), {"scores": False}
    result = result_of(tmp_path, x, pca(1), output=fit_only, job=choice, labels=labels)
    record = read_result(result).record["cross_validation"]
    means, chosen = plot_cross_validation(result, axis()).lines
    assert means.get_ydata().tolist() == record["scores"]
    assert chosen.get_xdata()[0] == record["chosen"] > 1
    assert f"over 3 folds, chose {record['chosen']} components" in Page(result, tmp_path).text


def test_pictures_of_noise_stay_small(tmp_path):
    x = np.random.default_rng(0).integers(256, size=(9, 400, 200, 3), dtype=np.uint8)
    page = Page(result_of(tmp_path, x, pca(8), output={"scores": False}), tmp_path)
    assert sum("Loadings" in about for about in page.figures) == 8
    assert page.path.stat().st_size < 1_500_000  # which leaves the other figures their share


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("data.csv", "must end in .html"),
        ("model.zarr/report.html", "inside the result"),
        ("data.csv/report.html", "cannot be written"),
    ],
)
def test_a_wrong_destination_harms_nothing(tmp_path, file, message):
    save(PCA(1).fit(normal(5, 1)), tmp_path / "model.zarr")
    (tmp_path / "data.csv").write_text("1,2")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(InputError, match=message):
        write_report(tmp_path / "model.zarr", tmp_path / file)
    assert sorted(tmp_path.rglob("*")) == before and (tmp_path / "data.csv").read_text() == "1,2"


def test_damaged_scores_are_refused_and_the_old_page_stays(tmp_path):
    result = result_of(tmp_path, normal(30, 3), pca(2))
    Path(result, "scores/c/0/0").write_bytes(b"cut short")
    (tmp_path / "report.html").write_text("old")
    with pytest.raises(InputError, match="scores/c/0/0"):
        write_report(result, tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text() == "old"


def test_a_damaged_or_edited_model_gets_no_page(tmp_path):
    for name in ("damaged", "edited"):
        save(PCA(2).fit(normal(30, 4)), tmp_path / name)
    (tmp_path / "damaged/model/0/summary.products/c/0/0").write_bytes(b"cut short")
    root = json.loads((tmp_path / "edited/zarr.json").read_text())
    root["consolidated_metadata"]["metadata"]["model/0"]["attributes"]["whiten"] = True
    (tmp_path / "edited/zarr.json").write_text(json.dumps(root))
    for name, message in {"damaged": "summary.products/c/0/0", "edited": "not the one"}.items():
        with pytest.raises(InputError, match=message):
            write_report(tmp_path / name, tmp_path / "report.html")


def test_a_plot_holds_one_chunk_of_a_covariance_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(draft, "_CHUNK_BYTES", 1 << 18)
    model, ax = PCA(2, solver="covariance").fit(normal(50, 1000)), axis()
    save(model, tmp_path / "model")
    tracemalloc.start()
    try:
        plot_loadings(tmp_path / "model", ax)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < model.summary_.products.nbytes / 4


def test_the_script_makes_the_readme_picture(tmp_path):
    docs = Path(__file__).parents[2] / "docs"
    spec = importlib.util.spec_from_file_location("make_picture", docs / "make_picture.py")
    spec.loader.exec_module(script := importlib.util.module_from_spec(spec))
    script.main(tmp_path / "made.png")
    with (
        Image.open(tmp_path / "made.png") as made,
        Image.open(docs / "moons_and_circles.png") as kept,
    ):
        assert made.size == kept.size
        assert np.abs(np.asarray(made.convert("L"), float) - kept.convert("L")).mean() < 10
