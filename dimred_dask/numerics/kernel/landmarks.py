"""Ways to choose landmarks from a sample."""

import numpy as np

from dimred_dask.numerics.blocks.arrays import Array, beside, namespace, to_host
from dimred_dask.numerics.kernel.kernels import Kernel, KernelFeatures

_RANK_USED_UP = 1e-10
_KMEANS_STEPS = 10


def pivoted(kernel: Kernel, rows: Array, count: int, seed: int) -> np.ndarray:
    """The positions of up to `count` rows, by randomly pivoted Cholesky.

    Each row is drawn in proportion to what the earlier ones leave unexplained of it. Proposals are
    drawn a block at a time and thinned by rejection (Epperly, Tropp and Webber, arXiv:2410.03969).
    """
    random = np.random.default_rng(seed)
    diagonal = to_host(kernel.diagonal(rows))
    left, chosen = diagonal.copy(), np.empty(0, np.intp)
    factor = namespace(rows).empty((count, rows.shape[0]))
    against_all = KernelFeatures(kernel, rows)
    block = proposals(count)
    while len(chosen) < count and left.sum() > _RANK_USED_UP * diagonal.sum():
        proposed = np.cumsum(left).searchsorted(random.random(block) * left.sum(), side="right")
        proposed = np.minimum(proposed, len(left) - 1)
        points, known = rows[proposed], factor[: len(chosen)]
        own = known[:, proposed]
        residual = to_host(KernelFeatures(kernel, points)(points) - own.T @ own)
        bars = np.maximum(random.random(block) * left[proposed], 1e-12 * diagonal[proposed])
        accepted, lower = _thinned(residual, bars, count - len(chosen))
        if not len(accepted):  # what seemed to be left of these rows was rounding
            left[proposed] = 0
            continue
        columns = against_all(points[accepted]) - own[:, accepted].T @ known
        new = factor[len(chosen) : len(chosen) + len(accepted)]
        new[:] = beside(columns, np.linalg.inv(lower)) @ columns
        chosen = np.concatenate([chosen, proposed[accepted]])
        left = np.maximum(left - to_host(np.einsum("ij,ij->j", new, new)), 0)
        left[chosen] = 0
    return chosen


def proposals(count: int) -> int:
    """How many rows `pivoted` proposes at a time."""
    return max(32, min(count // 6, 384))


def _thinned(residual: np.ndarray, bars: np.ndarray, most: int) -> tuple[list[int], np.ndarray]:
    """The proposals whose residual still clears their bar, and their Cholesky factor."""
    accepted: list[int] = []
    factor, left = np.zeros_like(residual), residual.diagonal().copy()
    for index, bar in enumerate(bars):
        if left[index] > bar and len(accepted) < most:
            known = factor[: len(accepted)]
            column = (residual[index] - known[:, index] @ known) / np.sqrt(left[index])
            factor[len(accepted)] = column
            left -= column**2
            accepted.append(index)
    return accepted, np.tril(factor[: len(accepted), accepted].T)


def kmeans(kernel: Kernel, rows: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Cluster centres of dense rows, found in the kernel's scaling and given in the rows' units."""
    import dask
    from dask_ml.cluster import KMeans
    from sklearn.cluster import kmeans_plusplus

    mean, factors = rows.mean(axis=0, dtype=np.float64), kernel.multipliers
    scaled = (rows - mean) * factors
    start = kmeans_plusplus(scaled, count, random_state=seed % 2**32, n_local_trials=1)[0]
    with dask.config.set(scheduler="synchronous"):  # the sample is here, and BLAS uses the cores
        centres = KMeans(count, init=start, max_iter=_KMEANS_STEPS).fit(scaled).cluster_centers_
    return mean + np.divide(centres, factors, out=np.zeros_like(centres), where=factors != 0)
