"""Other tools' ways to do the job: read Zarr, fit, project, write Zarr.

Each is written as its own documentation advises, and imports only what it needs.
"""

from pathlib import Path
from typing import Any

import numpy as np

Model = dict[str, Any]
_CHUNK_CELLS = 1 << 19


def dask_by_hand(output: Path, source: Path, k: int) -> Model:
    x = _lazy(source)
    scores, variances = pca_by_hand(x if x.dtype.itemsize >= 4 else x.astype(np.float32), k)
    write(output, scores)
    return {"explained_variance": variances}


def pca_by_hand(x: Any, k: int) -> tuple[Any, np.ndarray]:
    """The lazy scores of a Dask array, and their variances. The fit reads it once."""
    import dask

    x = x.rechunk({1: -1})
    parts = [dask.delayed(_scatter)(block) for block in x.to_delayed().ravel()]
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=False)
        parts = [dask.delayed(_merged)(*pair) for pair in pairs] + parts[len(parts) // 2 * 2 :]
    rows, mean, scatter = parts[0].compute()
    spectrum, vectors = _top_of(scatter, k)
    axes, offsets = vectors.astype(x.dtype), (mean @ vectors).astype(x.dtype)
    layout = {"chunks": (x.chunks[0], (len(spectrum),)), "dtype": x.dtype}
    scores = x.map_blocks(lambda block: block @ axes - offsets, **layout)
    return scores, spectrum / (rows - 1)


def _scatter(block: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
    mean = block.mean(axis=0)
    centred = block - mean
    return len(block), mean.astype(np.float64), centred.T @ centred


def _merged(left: Any, right: Any) -> tuple[int, np.ndarray, np.ndarray]:
    rows, apart = left[0] + right[0], right[1] - left[1]
    between = (apart * (left[0] * right[0] / rows) ** 0.5).astype(left[2].dtype)
    scatter = left[2] + right[2]
    scatter += np.outer(between, between)
    return rows, left[1] + apart * right[0] / rows, scatter


def _top_of(scatter: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    if len(scatter) > 1500 and 20 * k < len(scatter):
        from scipy.sparse.linalg import eigsh

        spectrum, vectors = eigsh(scatter, k, v0=scatter.diagonal(), tol=1e-6)
    else:
        spectrum, vectors = np.linalg.eigh(scatter.astype(np.float64))
    return spectrum[::-1][:k], vectors[:, ::-1][:, :k]


def dask_ml(output: Path, source: Path, k: int, **options: Any) -> Model:
    from dask_ml.decomposition import PCA

    x = _lazy(source)
    if options.get("svd_solver") == "full":
        x = x.rechunk({1: -1})  # its QR takes whole rows
    pca = PCA(k, random_state=0, **options).fit(x)
    # As its own `transform` does, which raises when the randomized solver is named.
    write(output, (x - pca.mean_) @ pca.components_.T)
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
    """In our own layout: whole rows, uncompressed."""
    import zarr

    if is_lazy := hasattr(scores, "to_zarr"):
        scores = scores.rechunk({1: -1})
    rows = scores.chunksize[0] if is_lazy else _CHUNK_CELLS // scores.shape[1]
    layout = {"shape": scores.shape, "chunks": (rows, scores.shape[1]), "dtype": scores.dtype}
    array = zarr.create_array(output, **layout, compressors=None)
    if is_lazy:
        scores.rechunk({0: rows}).store(array, lock=False)
    else:
        array[...] = np.asarray(scores)


def one_blas_thread() -> None:
    """Dask runs a task on each core, and advises one BLAS thread for each."""
    from threadpoolctl import threadpool_limits

    threadpool_limits(1, "blas")


def _lazy(source: Path) -> Any:
    import dask.array

    x = dask.array.from_zarr(source)
    one_blas_thread()
    return x
