"""Models as they meet datasets, frames, stores and their own earlier state."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse
from sklearn.exceptions import NotFittedError

from dimred_dask import PCA, InputError, Isomap, KernelICA, KernelPCA, load, open_dataset, run, save
from tests.jobs import job, rows, shard, stored, svd_scores

ROWS = rows(60, 3)
FRAME = pd.DataFrame(ROWS, columns=["a", "b", "c"])


def test_a_loaded_pipeline_drops_the_rows_that_its_job_dropped(tmp_path):
    gappy = shard(tmp_path / "x.npy", np.where(np.arange(60)[:, None] == 7, np.nan, ROWS))
    steps = [{"method": "pca"}, {"method": "kernel_pca", "n_components": 2}]
    result = run(job({"path": tmp_path / "x.npy", "missing": "drop"}, tmp_path / "o", steps=steps))
    np.testing.assert_allclose(load(result).transform(gappy), stored(result.path), atol=1e-12)


def test_preprocessing_is_never_applied_twice(tmp_path):
    logged = np.log1p(shard(tmp_path / "x.npy", ROWS**2))
    shard(tmp_path / "w.npy", np.arange(60))
    data = open_dataset(tmp_path / "x.npy", log1p=True, weights={"path": tmp_path / "w.npy"})
    of_values = PCA(2).fit(data.array)
    for same in (data, data.array, data.array[:], data.array + 0, logged):
        np.testing.assert_allclose(of_values.transform(same), svd_scores(logged, 2), atol=1e-12)
    of_dataset = PCA(2).fit(data)
    np.testing.assert_allclose(of_dataset.transform(data.array), of_dataset.transform(ROWS**2))
    with pytest.raises(InputError, match="a second time"):
        of_dataset.transform(data.array[:10])


def test_a_datasets_weights_count_in_the_score(tmp_path):
    shard(tmp_path / "x.npy", ROWS)
    weights = shard(tmp_path / "w.npy", np.arange(60) % 4)
    model, data = (
        PCA(2).fit(ROWS),
        open_dataset(tmp_path / "x.npy", weights={"path": tmp_path / "w.npy"}),
    )
    assert model.score(data) == pytest.approx(model.score_samples(ROWS.repeat(weights, 0)).mean())


def test_a_jobs_model_takes_the_frame_of_its_file(tmp_path):
    table = FRAME.assign(kind=list("xyz") * 20)
    table.to_csv(tmp_path / "t.csv", index=False)
    model = load(run(job(tmp_path / "t.csv", tmp_path / "o", k=2)))
    np.testing.assert_allclose(model.transform(table), svd_scores(ROWS, 2), atol=1e-12)


def test_a_data_arrays_features_are_matched_by_name():
    array = xr.DataArray(ROWS, dims=("row", "band"), coords={"band": ["a", "b", "c"]})
    scores = PCA(2).fit(array).transform(array.sel(band=["c", "a", "b"]))
    np.testing.assert_allclose(scores, svd_scores(ROWS, 2), atol=1e-12)


def test_landmarks_in_a_frame_are_saved_and_never_misread(tmp_path):
    model = KernelPCA(2, landmarks=FRAME[:9]).fit(FRAME)
    save(model, tmp_path / "m")
    np.testing.assert_allclose(load(tmp_path / "m").transform(FRAME), model.transform(FRAME))
    with pytest.raises(InputError, match="same order"):
        KernelPCA(2, landmarks=FRAME[["c", "a", "b"]][:9]).fit(FRAME)


def test_half_a_fit_is_no_fit(tmp_path):
    model = PCA(2).fit(ROWS)
    with pytest.raises(InputError, match="NaN"):
        model.fit(ROWS * np.nan)
    with pytest.raises(NotFittedError):
        model.transform(ROWS)
    with pytest.raises(InputError, match="not fitted"):
        save(model.partial_fit(ROWS[:1]), tmp_path / "m")
    scores = model.partial_fit(ROWS[1:]).transform(ROWS)
    np.testing.assert_allclose(scores, svd_scores(ROWS, 2), atol=1e-12)


def test_limits_do_not_outlive_their_components(tmp_path):
    shard(tmp_path / "x.npy", ROWS)
    model = load(run(job(tmp_path / "x.npy", tmp_path / "o", k=2, limits=0.9)))
    assert hasattr(model, "limits_")
    assert not hasattr(model.partial_fit(3 * ROWS), "limits_")


def test_weights_that_sum_to_one_but_for_rounding_are_refused():
    with pytest.raises(InputError, match="frequencies"):
        PCA().fit(ROWS, sample_weight=np.full(60, (1 + 1e-12) / 60))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_scores_that_overflow_name_their_row():
    values = np.ones((60, 3), np.float32) * ROWS[:, :1].astype(np.float32)
    model = PCA(1).fit(values)
    values[41] = 3e38
    with pytest.raises(InputError, match=r"row 41: .* overflow float32"):
        model.transform(values)


def test_kernel_ica_has_the_defaults_of_kernel_pca():
    shared = KernelPCA(2).get_params().items()
    assert shared <= KernelICA(2).get_params().items()


def test_full_sparse_rows_are_centred_a_tile_at_a_time():
    values = rows(2048, 512).astype(np.float32).repeat(4, axis=1)
    model, full = PCA(2).fit(values[:50]), sparse.csr_array(values)
    tracemalloc.start()
    scores = model.transform(full)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * values.nbytes
    np.testing.assert_allclose(scores, svd_scores(values[:50], 2, values), atol=1e-2)


def test_neighbours_too_far_apart_to_square_are_refused():
    with pytest.raises(InputError, match="Rescale"):
        Isomap().fit(ROWS * 1e160)
