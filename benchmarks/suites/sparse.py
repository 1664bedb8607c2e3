"""PCA of a sparse matrix in an AnnData store, against scanpy."""

from pathlib import Path

import numpy as np

from benchmarks import peers
from benchmarks.harness import Bench
from benchmarks.inputs import Input
from benchmarks.suites.pca import config

K, COLUMNS, FILLED, BLOCK_ROWS, KINDS = 50, 2000, 0.05, 10_000, 64


def run(bench: Bench) -> None:
    rows = bench.scaled(500_000, BLOCK_ROWS)
    folder = bench.cached(f"sparse-{rows}x{COLUMNS}", lambda folder: _make(folder, rows))
    data = Input(folder, (rows, COLUMNS), f"CSR, {FILLED:.0%} filled")
    with data.table(bench, f"{data}, k = {K}") as table:
        ours = table.job("**dimred_dask**", config(data, K))
        scanpy = [
            table.call("scanpy `covariance_eigh` on Dask", _scanpy_on_dask, data.path),
            table.call("scanpy ARPACK, in RAM", _scanpy_in_ram, data.path),
        ]
        table.faster("the faster scanpy", ours, scanpy, at_least=2)
        table.target("Eigenvalue error", ours.score, at_most=1e-4)
        table.within_budget(ours)


def _make(folder: Path, rows: int) -> None:
    """Cells of several kinds, each with its own odds that a gene is counted."""
    import anndata
    from scipy.sparse import csr_matrix, vstack

    rng = np.random.default_rng(0)
    odds = rng.gamma(1.0, size=COLUMNS) * rng.gamma(3.0, size=(KINDS, COLUMNS))
    odds *= FILLED / odds.mean()
    shares = 1 / np.arange(1, KINDS + 1)
    blocks, total, products = [], 0.0, 0.0
    for _ in range(rows // BLOCK_ROWS):
        kinds = rng.choice(KINDS, BLOCK_ROWS, p=shares / shares.sum())
        block = csr_matrix(rng.random((BLOCK_ROWS, COLUMNS), np.float32) < odds[kinds], dtype="f4")
        block.data = np.log1p(rng.gamma(2.0, size=block.nnz)).astype(np.float32)
        blocks.append(block)
        exact = block.toarray().astype(np.float64)
        total, products = total + exact.sum(axis=0), products + exact.T @ exact
    anndata.AnnData(vstack(blocks)).write_zarr(folder / "x.zarr")
    covariance = (products - np.outer(total, total) / rows) / (rows - 1)
    np.save(folder / "variances.npy", np.linalg.eigvalsh(covariance)[::-1])


def _scanpy_on_dask(output: Path, source: Path) -> peers.Model:
    import zarr
    from anndata.experimental import read_elem_lazy

    x = read_elem_lazy(zarr.open_group(source, mode="r")["X"], chunks=(BLOCK_ROWS, COLUMNS))
    peers.one_blas_thread()
    return peers.scanpy_pca(output, x, K, "covariance_eigh")


def _scanpy_in_ram(output: Path, source: Path) -> peers.Model:
    import zarr
    from anndata.io import read_elem

    return peers.scanpy_pca(output, read_elem(zarr.open_group(source, mode="r")["X"]), K, "arpack")
