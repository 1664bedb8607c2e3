import numpy as np
import pandas as pd
import pytest

from dimred_dask import PCA, InputError, open_result, run, save
from dimred_dask.pipeline.results import opening as results
from tests.jobs import job, rows, svd_scores
from tests.sources.helpers import normal, ocean, saved, wet


def test_components_come_back_as_maps_with_the_mask_as_nan(tmp_path):
    field = ocean()
    field.to_netcdf(tmp_path / "sst.nc")
    config = job(tmp_path / "sst.nc", tmp_path / "out.zarr", 17, include=["reconstruction"])
    result = open_result(run(config))
    assert result["components"].dims == ("component", "lat", "lon")
    np.testing.assert_array_equal(result["components"].isnull()[2], field["sst"].isnull()[0])
    np.testing.assert_allclose(
        result["mean"].sel(lat=25.1), field["sst"].sel(lat=25.1).mean("time")
    )
    np.testing.assert_allclose(result["reconstruction"], field["sst"])
    scores = result["scores"].sel(time="1981", component=[0, 1])
    np.testing.assert_allclose(scores, svd_scores(wet(field), 2)[12:], atol=1e-9)


def test_scores_come_back_as_images(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "BLOCK_BYTES", 1)
    cube = normal(5, 70, 80)
    source = {"path": saved(tmp_path / "cube.npy", cube), "sample_dims": [1, 2]}
    scores = open_result(run(job(source, tmp_path / "out.zarr", 2)))["scores"]
    expected = svd_scores(cube.reshape(5, -1).T, 2).reshape(70, 80, 2)
    np.testing.assert_allclose(scores, expected, atol=1e-9)


def test_a_table_keeps_its_names_through_several_steps(tmp_path):
    frame = pd.DataFrame(rows(20, 4), index=[f"r{n}" for n in range(20)], columns=list("abcd"))
    frame.to_csv(tmp_path / "x.csv")
    steps = [{"method": "pca", "n_components": 3}, {"method": "pca", "n_components": 2}]
    result = open_result(run(job(tmp_path / "x.csv", tmp_path / "out.zarr", steps=steps)))
    assert list(result["ids"].values) == list(frame.index)
    assert result["components"].dims == ("component", "component_0")
    assert float(result["mean_0"].sel(feature="c")) == pytest.approx(frame["c"].mean())
    np.testing.assert_allclose(result["explained_variance"], result["scores"].var("sample", ddof=1))


def test_an_axis_of_the_input_may_be_called_component(tmp_path):
    ocean().rename(lon="component").to_netcdf(tmp_path / "x.nc")
    result = open_result(run(job(tmp_path / "x.nc", tmp_path / "out.zarr")))
    assert result["components"].dims == ("component", "lat", "input_component")


def test_a_saved_model_opens_and_a_lost_chunk_is_not_read_as_nan(tmp_path):
    save(PCA(2).fit(rows(20)), tmp_path / "model.zarr")
    assert open_result(tmp_path / "model.zarr")["components"].shape == (2, 6)
    run(job(saved(tmp_path / "x.npy", rows(20)), tmp_path / "out.zarr"))
    next(file for file in (tmp_path / "out.zarr/scores").rglob("*0") if file.is_file()).unlink()
    with pytest.raises(InputError, match="is missing"):
        open_result(tmp_path / "out.zarr")["scores"].compute()
