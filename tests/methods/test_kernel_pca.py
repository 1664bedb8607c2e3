import dask.array as da
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import datasets, decomposition
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel

from dimred_dask import PCA, InputError, KernelPCA, save
from dimred_dask.engine.runtime import using
from dimred_dask.pipeline.planning.plan import plan_job
from tests import jobs
from tests.oracles import nystrom_variances

KERNELS = ["rbf", "poly", "sigmoid", "laplacian", "cosine", "linear"]
ROWS = np.random.default_rng(0).standard_normal((700, 6)) * np.arange(6, 0, -1) / 4 + 0.5


def kernel_matrix(rows, others, kernel, gamma):
    return pairwise_kernels(rows, others, metric=kernel, filter_params=True, gamma=gamma)


def exact_eigenvalues(rows, count, kernel, gamma):
    exact = decomposition.KernelPCA(count, kernel="precomputed", random_state=0)
    return exact.fit(kernel_matrix(rows, rows, kernel, gamma)).eigenvalues_


@pytest.mark.parametrize("kernel", KERNELS)
def test_few_rows_equal_scikit_learn(kernel):
    rows, new = ROWS[:150], ROWS[150:200]
    ours = KernelPCA(4, kernel=kernel, gamma=0.05)
    theirs = decomposition.KernelPCA(4, kernel="precomputed", eigen_solver="dense")
    among, across = (kernel_matrix(part, rows, kernel, 0.05) for part in (rows, new))
    np.testing.assert_allclose(ours.fit_transform(rows), theirs.fit_transform(among), atol=1e-9)
    np.testing.assert_allclose(ours.transform(new), theirs.transform(across), atol=1e-9)
    np.testing.assert_allclose(ours.eigenvalues_, theirs.eigenvalues_, rtol=1e-10)
    assert (ours.approximation_error_ == 0) == (kernel != "sigmoid")


def test_published_moons():
    rows, moon = datasets.make_moons(100, random_state=123)
    first = KernelPCA(2, gamma=15).fit_transform(rows)[:, 0]
    assert abs(first[25]) / np.linalg.norm(first) == pytest.approx(0.07877284, abs=1e-8)
    assert ((first > 0) == moon).all() or ((first < 0) == moon).all()


@pytest.mark.parametrize("n_landmarks", [1024, 150])
def test_published_circles(n_landmarks):
    rows, inner = datasets.make_circles(1000, noise=0.1, factor=0.2, random_state=123)
    first = KernelPCA(2, gamma=15, n_landmarks=n_landmarks).fit_transform(rows)[:, 0]
    inside, outside = first[inner == 1], first[inner == 0]
    assert inside.min() > outside.max() or inside.max() < outside.min()


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize("n_landmarks", [1024, 64])
def test_automatic_gamma_ignores_shift_and_scale(kernel, n_landmarks):
    rows = np.random.default_rng(0).standard_normal((500, 50)) * 100
    model = KernelPCA(3, kernel=kernel, n_landmarks=n_landmarks)
    scores = model.fit_transform(rows)
    assert scores.std(axis=0).min() > 0.01
    np.testing.assert_allclose(model.fit_transform(rows * 1e-5 + 7), scores, atol=1e-8)


@pytest.mark.parametrize("landmarks", ["pivoted", "uniform", "kmeans"])
def test_three_distinct_points_give_two_components(landmarks):
    rows = np.repeat([[0.0, 0], [1, 0], [0, 2]], 20, axis=0)
    scores = KernelPCA(5, n_landmarks=12, landmarks=landmarks).fit_transform(rows)
    assert scores.shape == (60, 2)
    assert np.isfinite(scores).all()


@pytest.mark.parametrize("landmarks", ["pivoted", "uniform"])
@pytest.mark.parametrize(("gamma", "count"), [(15, 16), (1e-3, 2)])
def test_float32_moons_give_the_float64_answer(landmarks, gamma, count):
    rows = datasets.make_moons(25_000, noise=0.05, random_state=0)[0].astype(np.float32)
    model = KernelPCA(count, gamma=gamma, n_landmarks=512, landmarks=landmarks)
    scores = model.fit_transform(rows)
    exact = nystrom_variances(rows, model.landmarks_, count, gamma=gamma)
    np.testing.assert_allclose(model.explained_variance_, exact, rtol=1e-4)
    np.testing.assert_allclose(scores.var(axis=0, ddof=1, dtype=float), exact, rtol=1e-4)


@settings(max_examples=40)
@given(
    kernel=st.sampled_from(["rbf", "laplacian", "poly", "cosine"]),
    width=st.sampled_from([2, 5, 40]),
    gamma=st.sampled_from([0.01, 0.3, 3]),
    offset=st.sampled_from([0, 3]),
    dtype=st.sampled_from([np.float32, np.float64]),
    landmarks=st.sampled_from(["pivoted", "uniform"]),
    count=st.integers(1, 4),
)
def test_every_precision_meets_the_bound(kernel, width, gamma, offset, dtype, landmarks, count):
    rows = (np.random.default_rng(width).standard_normal((3000, width)) + offset).astype(dtype)
    model = KernelPCA(
        count, kernel=kernel, gamma=gamma / width, n_landmarks=60, landmarks=landmarks
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dimred_dask.methods.solvers.kernel._WORTH_A_PILOT", 0)
        scores = model.fit_transform(rows)
    exact = nystrom_variances(
        rows, model.landmarks_, model.n_components_, kernel, gamma=gamma / width
    )
    allowed = 1e-4 if dtype == np.float32 else 1e-6
    np.testing.assert_allclose(model.explained_variance_, exact, rtol=allowed)
    np.testing.assert_allclose(scores.var(axis=0, ddof=1, dtype=float), exact, rtol=allowed)


@pytest.mark.parametrize("landmarks", ["pivoted", "uniform", "kmeans", ROWS[::5]])
@pytest.mark.parametrize("kernel", KERNELS)
def test_landmarks_approach_the_exact_answer(kernel, landmarks):
    model = KernelPCA(3, kernel=kernel, gamma=0.03, n_landmarks=140, landmarks=landmarks).fit(ROWS)
    exact = exact_eigenvalues(ROWS, 3, kernel=kernel, gamma=0.03)
    np.testing.assert_allclose(model.eigenvalues_, exact, rtol=0.03)


def test_pivoted_landmarks_find_rare_clusters_in_a_sorted_file():
    random = np.random.default_rng(0)
    rare = np.repeat(8 * random.standard_normal((8, 5)), 8, axis=0)
    rows = np.r_[np.zeros((1500, 5)), rare] + 0.1 * random.standard_normal((1564, 5))
    exact = exact_eigenvalues(rows, 8, kernel="rbf", gamma=0.1)
    model = KernelPCA(8, gamma=0.1, n_landmarks=40).fit(rows)
    np.testing.assert_allclose(model.eigenvalues_, exact, rtol=0.02)


@pytest.mark.parametrize("landmarks", ["pivoted", "uniform"])
def test_chunking_does_not_matter(landmarks, monkeypatch):
    monkeypatch.setattr("dimred_dask.engine.data.dataset._FEWEST_ROWS", 1)
    model = KernelPCA(3, n_landmarks=50, landmarks=landmarks)
    small, large = (model.fit_transform(da.from_array(ROWS, (n, 6))).compute() for n in (7, 101))
    np.testing.assert_allclose(small, large, atol=1e-10)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("standardize", [False, True])
def test_sparse_input_equals_dense_however_wide(kernel, standardize, monkeypatch):
    rows = sparse.random_array((300, 40), density=0.1, rng=0, format="csr")
    model = KernelPCA(3, kernel=kernel, n_landmarks=30, standardize=standardize)
    expected = model.fit_transform(rows.toarray())
    np.testing.assert_allclose(model.fit_transform(rows), expected, atol=1e-8)
    monkeypatch.setattr("dimred_dask.methods.families.kernel._WIDEST_DENSE", 10)
    np.testing.assert_allclose(model.fit_transform(rows), expected, atol=1e-8)
    assert sparse.issparse(model.landmarks_)


def test_standardize_leaves_landmarks_in_the_inputs_units():
    scaled = (ROWS - ROWS.mean(axis=0)) / ROWS.std(axis=0, ddof=1)
    model = KernelPCA(2, kernel="poly", n_landmarks=30, standardize=True).fit(ROWS)
    expected = KernelPCA(2, kernel="poly", n_landmarks=30).fit_transform(scaled)
    np.testing.assert_allclose(model.transform(ROWS), expected, atol=1e-9)
    assert np.isin(model.landmarks_, ROWS).all()


@pytest.mark.parametrize("landmarks", ["pivoted", ROWS[:30]])
def test_a_weight_counts_a_row_that_many_times(landmarks):
    counts = np.random.default_rng(0).integers(0, 3, 200)
    weighted = KernelPCA(3, landmarks=landmarks).fit(ROWS[:200], sample_weight=counts)
    repeated = KernelPCA(3, landmarks=landmarks).fit(np.repeat(ROWS[:200], counts, axis=0))
    np.testing.assert_allclose(weighted.transform(ROWS), repeated.transform(ROWS), atol=1e-9)


def test_approximation_error_is_the_missed_share_of_the_trace():
    with using() as runtime:
        model = KernelPCA(0.5, gamma=0.5, n_landmarks=20).fit(ROWS)
    across, among = (
        rbf_kernel(rows, model.landmarks_, gamma=0.5) for rows in (ROWS, model.landmarks_)
    )
    covered = np.trace(np.linalg.solve(among, across.T @ across)) / len(ROWS)
    assert model.approximation_error_ == pytest.approx(1 - covered)
    assert "Raise n_landmarks" in runtime.notices[0]
    assert "that the landmarks capture" in runtime.notices[1]


@pytest.mark.parametrize(("gamma", "advice"), [(1e4, "Lower gamma"), (1e-6, "Raise gamma")])
@pytest.mark.parametrize("n_landmarks", [1024, 50])
def test_a_degenerate_kernel_is_reported(gamma, advice, n_landmarks):
    with using() as runtime:
        KernelPCA(2, gamma=gamma, n_landmarks=n_landmarks).fit(ROWS[:300])
    assert "degenerate" in runtime.notices[0]
    assert advice in runtime.notices[0]


@pytest.mark.parametrize("n_landmarks", [1024, 300])
def test_reconstruction_error_is_the_whole_residual_in_feature_space(n_landmarks):
    model = KernelPCA(5, gamma=0.05, n_landmarks=n_landmarks).fit(ROWS)
    rows = np.r_[ROWS[:20], [[1e3] * 6]]
    found = model.outputs(rows, ["reconstruction_error"])
    centred = (
        1
        - 2 * rbf_kernel(rows, ROWS, gamma=0.05).mean(axis=1)
        + rbf_kernel(ROWS, gamma=0.05).mean()
    )
    expected = centred - (found["scores"] ** 2).sum(axis=1)
    np.testing.assert_allclose(found["reconstruction_error"], expected, atol=1e-5)
    assert found["reconstruction_error"].argmax() == 20


@pytest.mark.parametrize("noise", [0.15, 0.25, 0.5])
def test_pre_images_denoise_digits_better_than_linear_pca(noise):
    clean = datasets.load_digits().data / 16
    clean = clean[np.random.default_rng(0).permutation(len(clean))]
    noisy = clean + noise * np.random.default_rng(1).standard_normal(clean.shape)

    def error(model):
        model.fit(noisy[:1400])
        return ((model.inverse_transform(model.transform(noisy[1400:])) - clean[1400:]) ** 2).mean()

    linear = min(error(PCA(count)) for count in range(1, 65))
    assert error(KernelPCA(32, fit_inverse_transform=True)) < min(linear, noise**2)


@pytest.mark.parametrize(
    ("model", "rows", "message"),
    [
        (KernelPCA(30, n_landmarks=20), ROWS, "Raise n_landmarks"),
        (KernelPCA(landmarks=ROWS[:5, :2]), ROWS, "landmarks have 2 features"),
        (KernelPCA(landmarks="random"), ROWS, "pivoted, uniform, kmeans"),
        (KernelPCA(gamma=-1), ROWS, "gamma is -1"),
        (KernelPCA(2, kernel="poly", gamma=1e200, n_landmarks=20), ROWS, "overflows"),
        (KernelPCA(2), np.ones((9, 2)), "no variance"),
        (KernelPCA(2, n_landmarks=4), np.ones((9, 2)), "no variance"),
    ],
)
def test_bad_input_is_named(model, rows, message):
    with pytest.raises(InputError, match=message):
        model.fit(rows)


def test_a_fitted_model_is_planned_for_the_landmarks_that_it_has(tmp_path):
    rows = np.random.default_rng(0).normal(size=(20, 20_000)).astype(np.float32)
    save(KernelPCA(2).fit(rows), tmp_path / "model")
    zarr.create_array(tmp_path / "x.zarr", shape=(5000, 20_000), dtype="f4", chunks=(50, 20_000))
    given = {"path": tmp_path / "x.zarr", "allow": ["absent_chunks"]}
    config = jobs.job(given, tmp_path / "out", model=tmp_path / "model")
    assert plan_job(config)["peak_memory_bytes"] < 2e9
