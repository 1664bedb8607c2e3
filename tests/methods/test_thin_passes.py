"""`krylov` where a sample does most of the work, and where the sample misleads it."""

import dask.array as da
import numpy as np
import pytest
import zarr
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import decomposition
from sklearn.metrics.pairwise import pairwise_kernels

from dimred_dask import PCA, InputError, KernelPCA, load, run
from dimred_dask.engine.runtime import using
from dimred_dask.methods.families import nystrom
from dimred_dask.methods.solvers import thin
from tests.oracles import EXAMPLES, assert_scores_promise

CHECKS = {"krylov (check)", "components"}


def falling(shape, power=1.0, seed=0):
    """The i-th column's deviation is i to the minus `power`, and neighbours are correlated."""
    rows = np.random.default_rng(seed).standard_normal(shape)
    rows /= np.arange(1, shape[1] + 1) ** power
    return rows + np.roll(rows, 1, axis=1) / 2 + 1


def fitted_scores(model, rows, **weights):
    with using(passes=[]) as runtime:
        scores = np.asarray(model.fit_transform(rows, **weights))
    return scores, [one.title for one in runtime.passes if one.title != "check scores"]


def misled(rows, trap):
    """Rows whose largest directions a sample is likely to lack."""
    rows, random = rows.copy(), np.random.default_rng(1)
    match trap:
        case "a spike":
            rows[:, -1] = 0
            rows[7, -1] = len(rows) ** 0.5
        case "equal spikes":  # more of them than there are probes, in otherwise average rows
            rows[:, -6:] = 0
            rows[:12] = rows[12:].mean(axis=0)
            rows[:12, -6:] = np.r_[np.eye(6), -np.eye(6)] * len(rows) ** 0.5
        case "sorted":
            rows = rows[np.argsort(rows[:, 0])]
            rows[-len(rows) // 50 :, 30:40] += 2
        case "heavy tails":
            rows *= random.standard_t(2, (len(rows), 1))
        case "sparse":
            rows *= random.random(rows.shape) < 0.1
    return rows


@settings(max_examples=12 * EXAMPLES, phases=[Phase.generate])
@given(
    trap=st.sampled_from(["", "a spike", "equal spikes", "sorted", "heavy tails", "sparse"]),
    power=st.sampled_from([0.3, 0.5, 1, 2]),
    dtype=st.sampled_from([np.float32, np.float64]),
    count=st.sampled_from([1, 3, 8]),
    is_wide=st.booleans(),
    standardize=st.booleans(),
    seed=st.integers(0, 100),
)
def test_the_promise_on_any_sample(trap, power, dtype, count, is_wide, standardize, seed):
    rows = misled(falling((3000, 200), power, seed), trap).astype(dtype)
    rows = rows.T.copy() if is_wide else rows
    model = PCA(count, solver="krylov", standardize=standardize, random_state=seed)
    scores = model.fit_transform(sparse.csr_array(rows) if trap == "sparse" else rows)
    assert_scores_promise(model, rows, scores, standardize)


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize("trap", ["a spike", "equal spikes"])
def test_directions_that_the_sample_lacks_are_found(trap, is_wide):
    rows = misled(falling((4000, 200)), trap).astype(np.float32)
    rows = rows.T.copy() if is_wide else rows
    model = PCA(8, solver="krylov")
    assert_scores_promise(model, rows, model.fit_transform(rows))


@pytest.mark.parametrize("is_wide", [False, True])
def test_a_falling_spectrum_takes_few_passes(is_wide):
    rows = falling((6000, 200)).astype(np.float32)
    rows, model = rows.T.copy() if is_wide else rows, PCA(4, solver="krylov")
    scores, passes = fitted_scores(model, rows)
    assert_scores_promise(model, rows, scores)
    assert passes[:2] == ["sample", "krylov (means)"]
    assert len([title for title in passes[2:] if title.startswith("krylov (float")]) <= 1
    assert CHECKS & set(passes)


def test_weights_are_frequencies():
    rows, counts = falling((4000, 200)), np.random.default_rng(0).integers(0, 3, 4000)
    model, factors = PCA(3, solver="krylov", standardize=False), np.linspace(1, 2, 200)
    scores, passes = fitted_scores(model, rows, sample_weight=counts, feature_weights=factors)
    repeated = np.repeat(rows * factors, counts, axis=0)
    assert_scores_promise(model, repeated, np.repeat(scores, counts, axis=0))
    assert CHECKS & set(passes)


def nystrom_scores(rows, model, weights=None):
    """In float64, from explicit features on the model's landmarks."""
    options = {"metric": model.kernel, "filter_params": True, "gamma": model.gamma_}
    landmarks, rows = model.landmarks_.astype(float), rows.astype(float)
    values, vectors = np.linalg.eigh(pairwise_kernels(landmarks, **options))
    kept = values > 1e-12 * values[-1]
    features = pairwise_kernels(rows, landmarks, **options) @ (
        vectors[:, kept] / values[kept] ** 0.5
    )
    return features if weights is None else np.repeat(features, weights, axis=0)


def assert_kernel_promise(model, rows, scores, weights=None):
    features = nystrom_scores(rows, model, weights)
    scores = scores if weights is None else np.repeat(scores, weights, axis=0)
    features -= features.mean(axis=0)
    left, singular, _ = np.linalg.svd(features, full_matrices=False)
    count, allowed = model.n_components_, 1e-4 if rows.dtype == np.float32 else 1e-6
    np.testing.assert_allclose(model.eigenvalues_, singular[:count] ** 2, rtol=allowed)
    shares = singular[:count] ** 2 / (singular**2).sum()
    np.testing.assert_allclose(model.explained_variance_ratio_, shares, rtol=0.02)
    clusters = np.cumsum(np.r_[0, singular[1:] ** 2 <= 0.99 * singular[:-1] ** 2])
    for at, column in enumerate((scores / singular[:count]).T):
        own = left[:, clusters == clusters[at]]
        assert np.linalg.norm(column - own @ (own.T @ column)) <= 1e-3


@settings(max_examples=10 * EXAMPLES, phases=[Phase.generate])
@given(
    kernel=st.sampled_from(["rbf", "rbf", "laplacian", "poly", "cosine"]),
    width=st.sampled_from([2, 6, 40]),
    gamma=st.sampled_from([0.001, 0.1, 1]),
    dtype=st.sampled_from([np.float32, np.float64]),
    landmarks=st.sampled_from(["pivoted", "uniform"]),
    is_weighted=st.booleans(),
    count=st.integers(1, 6),
)
def test_the_promise_of_kernel_pca(kernel, width, gamma, dtype, landmarks, is_weighted, count):
    rows = falling((5000, width), 0.5, count).astype(dtype)
    weights = np.random.default_rng(0).integers(0, 3, len(rows)) if is_weighted else None
    settings = {"kernel": kernel, "gamma": gamma, "n_landmarks": 200, "landmarks": landmarks}
    model = KernelPCA(count, solver="krylov", **settings)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dimred_dask.methods.solvers.operators.kernel.SAMPLE_BYTES", 800 * 1000)
        scores = model.fit_transform(rows, sample_weight=weights)
    assert_kernel_promise(model, rows, scores, weights)


STEPS = {
    "pca": {"method": "pca", "n_components": 4, "solver": "krylov", "whiten": True},
    "kernel_pca": {"method": "kernel_pca", "n_components": 4, "n_landmarks": 320},
}


@pytest.mark.parametrize("is_hasty", [False, True], ids=["passes", "fails"])
@pytest.mark.parametrize("method", STEPS)
def test_the_pass_that_writes_the_scores_checks_them(method, is_hasty, tmp_path, monkeypatch):
    if is_hasty:
        monkeypatch.setattr(thin, "_WORTH_A_CHECK", np.inf)
        monkeypatch.setattr("dimred_dask.methods.solvers.operators.kernel.SAMPLE_BYTES", 400_000)
    rows = falling((6000, 200), 0.6).astype(np.float32)
    rows[5, 5] = np.nan
    np.save(tmp_path / "x.npy", rows)
    given = {"path": str(tmp_path / "x.npy"), "missing": "drop"}
    run({"input": given, "steps": [STEPS[method]], "output": str(tmp_path / "out.zarr")})
    result, model = zarr.open_group(tmp_path / "out.zarr"), load(tmp_path / "out.zarr")
    passes = [one["title"] for one in result.attrs["dimred"]["passes"]]
    assert passes.count("project and write") == 1 + is_hasty
    assert ("krylov (check)" in passes) == is_hasty
    assert np.isnan(result["scores"][5]).all()
    rows, scores = np.delete(rows, 5, axis=0), np.delete(result["scores"][:], 5, axis=0)
    np.testing.assert_allclose(scores, model.transform(rows), atol=1e-4 * scores.std())
    if method == "pca":
        assert_scores_promise(model, rows, scores * model.explained_variance_**0.5)
    else:
        assert_kernel_promise(model, rows, scores)


@pytest.mark.parametrize(
    "model", [PCA(3, solver="krylov"), KernelPCA(3, n_landmarks=320)], ids=repr
)
def test_threads_and_worker_processes_give_the_same_bytes(model, client, never_held):
    rows = da.from_array(falling((9000, 200)).astype(np.float32), (2500, 200))
    found = []
    for runtime in ({"workers": 1}, {"workers": 3}, {"client": client}):
        with using(**runtime):
            found.append(model.fit(rows).explained_variance_.tobytes())
    assert len(set(found)) == 1


@pytest.mark.parametrize(("gamma", "most"), [(0.01, 64), (0.07, 256)])
def test_landmarks_are_added_until_the_eigenvalues_are_close(gamma, most, monkeypatch):
    monkeypatch.setattr(nystrom, "_AUTO", (64, 128, 256, 512))
    monkeypatch.setattr(nystrom, "_HELD_OUT", 800)
    rows = falling((2000, 12), 0.2)
    model = KernelPCA(4, gamma=gamma).fit(rows)
    exact = decomposition.KernelPCA(4, kernel="rbf", gamma=gamma, random_state=0).fit(rows)
    error = (1 - model.eigenvalues_ / exact.eigenvalues_).max()
    assert error <= 0.01
    assert model.eigenvalue_error_ == pytest.approx(error, rel=0.5)
    assert len(model.landmarks_) >= most and (most > 64 or len(model.landmarks_) == 64)


def test_a_notice_says_when_the_most_landmarks_are_too_few(monkeypatch):
    monkeypatch.setattr(nystrom, "_AUTO", (16, 32))
    with using() as runtime:
        model = KernelPCA(4, gamma=0.1).fit(falling((500, 12), 0.2))
    assert len(model.landmarks_) == 32
    assert runtime.notices == [
        f"With 32 landmarks, the eigenvalues are up to about {model.eigenvalue_error_:.1%} below "
        "exact kernel PCA's. Raise n_landmarks, or keep fewer components."
    ]


def test_all_components_keep_the_usual_landmarks_and_refuse_krylov():
    rows = falling((1100, 30), 0.1)
    model = KernelPCA().fit(rows)
    assert (len(model.landmarks_), model.eigenvalue_error_) == (1024, None)
    with pytest.raises(InputError, match="whole number for n_components"):
        KernelPCA(solver="krylov").fit(rows)


def test_landmarks_of_low_rank_take_the_thin_passes_that_were_planned():
    rows, model = falling((1500, 2)), KernelPCA(3, n_landmarks=320, landmarks="uniform")
    scores, passes = fitted_scores(model, rows)
    assert passes[1].startswith("krylov")
    assert_kernel_promise(model, rows, scores)
