"""Other tools' ways to do the job: read Zarr, fit, project, write Zarr.

Each is written as its own documentation advises, and imports only what it needs.
"""

from pathlib import Path
from typing import Any

import numpy as np

Model = dict[str, Any]


def dask_by_hand(output: Path, source: Path, k: int) -> Model:
    x = _lazy(source)
    scores, variances = pca_by_hand(x if x.dtype.itemsize >= 4 else x.astype(np.float32), k)
    scores.rechunk({1: -1}).to_zarr(output)
    return {"explained_variance": variances}


def pca_by_hand(x: Any, k: int) -> tuple[Any, np.ndarray]:
    """The lazy scores of a Dask array, and their variances."""
    centred = x - x.mean(axis=0).compute()
    spectrum, vectors = np.linalg.eigh((centred.T @ centred).compute().astype(np.float64))
    return centred @ vectors[:, ::-1][:, :k].astype(x.dtype), spectrum[::-1][:k] / (len(x) - 1)


def dask_ml(output: Path, source: Path, k: int, **options: Any) -> Model:
    from dask_ml.decomposition import PCA

    x = _lazy(source)
    if options.get("svd_solver") == "full":
        x = x.rechunk({1: -1})  # its QR takes whole rows
    pca = PCA(k, random_state=0, **options).fit(x)
    # As its own `transform` does, which raises when the randomized solver is named.
    ((x - pca.mean_) @ pca.components_.T).rechunk({1: -1}).to_zarr(output)
    return {"explained_variance": pca.explained_variance_}


def scanpy_on_dask(output: Path, source: Path, k: int) -> Model:
    return scanpy_pca(output, _lazy(source).rechunk({1: -1}), k, "covariance_eigh")


def scanpy_pca(output: Path, x: Any, k: int, solver: str) -> Model:
    import anndata
    import scanpy

    cells = anndata.AnnData(x)
    scanpy.pp.pca(cells, k, svd_solver=solver)
    write(output, cells.obsm["X_pca"])
    return {"explained_variance": np.asarray(cells.uns["pca"]["variance"])}


def scikit_learn(output: Path, source: Path, k: float, **options: Any) -> Model:
    from sklearn.decomposition import PCA

    pca = PCA(k, copy=False, random_state=0, **options)
    write(output, pca.fit_transform(whole(source)))
    return {"explained_variance": pca.explained_variance_}


def faiss(output: Path, source: Path, k: int) -> Model:
    """By default it fits on at most 1,000 rows for each column, which saves it time."""
    import faiss

    x = whole(source)
    pca = faiss.PCAMatrix(x.shape[1], k)
    pca.train(x)
    write(output, pca.apply(x))
    fitted_rows = min(len(x), pca.max_points_per_d * x.shape[1])
    return {"explained_variance": faiss.vector_to_array(pca.eigenvalues)[:k] / (fitted_rows - 1)}


def nystroem(output: Path, source: Path, k: int, landmarks: int, gamma: float) -> Model:
    from sklearn.decomposition import PCA
    from sklearn.kernel_approximation import Nystroem

    features = Nystroem(gamma=gamma, n_components=landmarks, random_state=0)
    pca = PCA(k, copy=False, random_state=0)
    write(output, pca.fit_transform(features.fit_transform(whole(source))))
    kernel = {"landmarks": features.components_, "gamma": gamma}
    return {"explained_variance": pca.explained_variance_, **kernel}


def whole(source: Path) -> np.ndarray:
    import zarr

    return zarr.open_array(source, mode="r")[...]


def write(output: Path, scores: Any) -> None:
    import zarr

    if hasattr(scores, "to_zarr"):
        scores.to_zarr(output)
    else:
        zarr.create_array(output, data=np.asarray(scores))


def one_blas_thread() -> None:
    """Dask runs a task on each core, and advises one BLAS thread for each."""
    from threadpoolctl import threadpool_limits

    threadpool_limits(1, "blas")


def _lazy(source: Path) -> Any:
    import dask.array

    x = dask.array.from_zarr(source)
    one_blas_thread()
    return x
