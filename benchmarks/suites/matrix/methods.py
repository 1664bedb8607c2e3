"""Each method's parameters, the sizes that its peers can bear, and those peers."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benchmarks.suites.matrix.draws import CLASSES, Draw

K, LANDMARKS, NEIGHBOURS = CLASSES - 1, 512, 12


@dataclass(frozen=True)
class Entry:
    most_rows: float
    """In a job. A case in memory has a quarter as many."""
    most_features: int = 512
    parameters: dict[str, Any] = field(default_factory=dict)


_KERNEL, _GRAPH = {"n_landmarks": LANDMARKS}, {"n_neighbors": NEIGHBOURS}
METHODS = {
    "pca": Entry(np.inf, 4096),
    "kernel_pca": Entry(400_000, parameters=_KERNEL),
    "lda": Entry(2_000_000, 1024),
    "kernel_lda": Entry(300_000, parameters=_KERNEL),
    "sparse_pca": Entry(10_000, 64, {"alpha": 10.0, "max_iter": 100}),
    "lfa": Entry(2_000_000),
    "mds": Entry(5000),
    "isomap": Entry(5000, 64, _GRAPH),
    "lle": Entry(5000, 64, _GRAPH),
    "ica": Entry(500_000, 256),
    "kernel_ica": Entry(200_000, parameters=_KERNEL),
}


def parameters(method: str, draw: Draw) -> dict[str, Any]:
    kernel = {"gamma": _gamma(draw)} if method.startswith("kernel") else {}
    return {"n_components": K, **METHODS[method].parameters, **kernel}


def peer_names(method: str, draw: Draw) -> list[str]:
    if method == "pca" and (draw.features > 1000 or draw.rows < 10 * draw.features):
        return ["scikit-learn", "scikit-learn `covariance_eigh`"]  # else that is its default
    return [] if method == "lfa" else ["scikit-learn"]


def peer(method: str, draw: Draw, name: str) -> Any:
    """An unfitted estimator that does the same job."""
    from sklearn import decomposition

    if method == "pca":
        solver = "covariance_eigh" if "covariance_eigh" in name else "auto"
        return decomposition.PCA(K, svd_solver=solver, random_state=0)
    if method == "sparse_pca":
        return decomposition.SparsePCA(**parameters(method, draw), method="cd", random_state=0)
    if method == "ica":
        return decomposition.FastICA(K, random_state=0)
    if method == "lda":
        from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

        return LinearDiscriminantAnalysis("eigen", n_components=K)
    if method.startswith("kernel_"):
        from sklearn.kernel_approximation import Nystroem
        from sklearn.pipeline import make_pipeline

        steps = ("pca", "ica") if method == "kernel_ica" else (method.removeprefix("kernel_"),)
        features = Nystroem(gamma=_gamma(draw), n_components=LANDMARKS, random_state=0)
        return make_pipeline(features, *(peer(step, draw, name) for step in steps))
    from sklearn import manifold

    kind = {"mds": "ClassicalMDS", "isomap": "Isomap", "lle": "LocallyLinearEmbedding"}[method]
    return getattr(manifold, kind)(**parameters(method, draw))


def for_peers(values: Any) -> Any:
    """Small types as float32, which is quicker than the float64 that scikit-learn would choose."""
    return values if values.dtype.itemsize >= 4 else values.astype(np.float32)


def _gamma(draw: Draw) -> float:
    """About one over the rows' total variance."""
    return 1 / draw.features / (24**2 if draw.dtype == "uint8" else 1)
