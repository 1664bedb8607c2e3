"""Every kernel method says when its kernel or its landmarks suit the rows badly."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import pairwise_kernels, sigmoid_kernel
from sklearn.preprocessing import KernelCenterer

from dimred_dask import KernelICA, KernelLDA, KernelPCA
from dimred_dask.engine.runtime import using
from tests.oracles import classes

ROWS, LABELS = classes(600, 6, 3)
KINDS = [KernelPCA, KernelLDA, KernelICA]


def notices(model, count=None):
    with using(notices=[]) as runtime:
        model.fit(ROWS[:count], LABELS[:count])
    return " ".join(runtime.notices)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_landmarks_that_miss_much_of_the_trace(kind, kernel):
    model = kind(2, kernel=kernel, gamma=0.5, n_landmarks=15)
    said = notices(model)
    options = {"metric": kernel, "gamma": 0.5}
    across = pairwise_kernels(ROWS, model.landmarks_, **options)
    among = pairwise_kernels(model.landmarks_, **options)
    covered = np.trace(np.linalg.solve(among, across.T @ across))
    missed = 1 - covered / np.trace(pairwise_kernels(ROWS, **options))
    assert model.approximation_error_ == pytest.approx(missed)
    assert f"15 landmarks miss {missed:.0%} of the kernel's trace" in said


@pytest.mark.parametrize("kind", [KernelPCA, KernelLDA])
def test_a_kernel_that_suits_gets_no_notice(kind):
    assert not notices(kind(2, n_landmarks=200))


@pytest.mark.parametrize(("gamma", "advice"), [(1e4, "Lower gamma"), (1e-6, "Raise gamma")])
def test_kernel_lda_reports_a_degenerate_kernel(gamma, advice):
    said = notices(KernelLDA(gamma=gamma), 300)
    assert "degenerate" in said
    assert advice in said


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("landmarks", ["pivoted", "uniform", ROWS[:40]], ids=["p", "u", "given"])
@pytest.mark.parametrize("count", [60, 250])
@pytest.mark.parametrize("gamma", [0.002, 2])
def test_an_indefinite_kernel_owns_up_to_its_negative_part(kind, landmarks, count, gamma):
    model = kind(2, kernel="sigmoid", gamma=gamma, n_landmarks=60, landmarks=landmarks)
    said = notices(model, count)
    centred = KernelCenterer().fit_transform(sigmoid_kernel(ROWS[:count], gamma=gamma))
    values = np.linalg.eigvalsh(centred)
    negative = -values[values < 0].sum() / np.abs(values).sum()
    assert negative * (1 - 1e-9) <= model.approximation_error_ < 3 * negative
    assert "is indefinite" in said
    assert f"leaves out about {model.approximation_error_:.1%}" in said
    assert ("may be poor" in said) == (gamma == 2)
