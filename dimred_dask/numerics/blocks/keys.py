"""A random key for each row number, to draw samples and folds by, and hashes of rows."""

import numpy as np

from dimred_dask.numerics.blocks.arrays import Array, is_sparse
from dimred_dask.numerics.blocks.tiles import by_tiles, tile_rows

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def row_keys(rows: np.ndarray, seed: int) -> np.ndarray:
    """A uniform number in [0, 1) for each row number, whatever the chunking (SplitMix64)."""
    offset = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    return (_mixed(rows.astype(np.uint64) * _GOLDEN + offset) >> np.uint64(11)) * 2.0**-53


def row_hashes(values: Array) -> np.ndarray:
    """64 bits for each dense or CSR row, the same for rows that are equal in float64."""
    if is_sparse(values):
        return by_tiles(_sparse_hashes, values, tile_rows(values.nnz // max(1, values.shape[0])))
    factors = _column_factors(np.arange(values.shape[1]))
    step = tile_rows(values.shape[1], 1 << 16)
    return by_tiles(lambda tile: _cell_hashes(tile) @ factors, values, step)


def _sparse_hashes(values: Array) -> np.ndarray:
    terms = _cell_hashes(values.data) * _column_factors(values.indices)
    return np.diff(np.r_[np.uint64(0), np.cumsum(terms)][values.indptr])


def _cell_hashes(cells: np.ndarray) -> np.ndarray:
    """A zero gives 0, stored or not. The sum turns −0 into 0."""
    return _mixed(np.add(cells, 0.0, dtype=np.float64).view(np.uint64))


def _column_factors(columns: np.ndarray) -> np.ndarray:
    return _mixed((columns.astype(np.uint64) + np.uint64(1)) * _GOLDEN) | np.uint64(1)


def _mixed(bits: np.ndarray) -> np.ndarray:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
