"""The few operations that differ between NumPy, SciPy sparse and CuPy arrays."""

import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

Array: TypeAlias = Any
"""A NumPy array; where a function says so, a SciPy CSR array or a CuPy array too."""

TILE_ROWS = 4096
TILE_CELLS = 1 << 22
GPU_TILE_CELLS = 1 << 27


def is_sparse(values: Any) -> bool:
    """A dense job never pays for the import, which another thread may be in the middle of."""
    issparse = getattr(sys.modules.get("scipy.sparse"), "issparse", None)
    return issparse is not None and issparse(values)


def on_gpu(values: Any) -> bool:
    return hasattr(values, "__cuda_array_interface__")


def namespace(values: Array) -> Any:
    """The array module that `values` belongs to."""
    return sys.modules["cupy"] if on_gpu(values) else np


def beside(values: Array, constant: Array, dtype: DTypeLike | None = None) -> Array:
    """`constant` on the device that holds `values`."""
    return namespace(values).asarray(constant, dtype=dtype)


def to_host(values: Array) -> Array:
    return values.get() if on_gpu(values) else values


def dense(values: Array) -> Array:
    return values.toarray() if is_sparse(values) else values


def compact_csr(values: Array) -> Array:
    """A float64 CSR copy with 32-bit indices, as scikit-learn's compiled loops take it."""
    from scipy.sparse import csr_array

    values = csr_array(values)
    where = values.indices.astype(np.int32), values.indptr.astype(np.int32)
    return csr_array((values.data.astype(np.float64), *where), values.shape)


def stack(parts: Sequence[Array], axis: int = 0) -> Array:
    """Join dense or sparse parts."""
    if len(parts) == 1:
        return parts[0]
    if any(is_sparse(part) for part in parts):
        from scipy import sparse

        join = sparse.hstack if axis else sparse.vstack
        return join([sparse.csr_array(part) for part in parts], format="csr")
    return np.concatenate(parts, axis=axis)


def joined(grid: Sequence[Sequence[Array]]) -> Array:
    """Join lines of dense or sparse tiles."""
    if len(grid[0]) == 1 or any(is_sparse(tile) for line in grid for tile in line):
        return stack([stack(line, axis=1) for line in grid])
    shape = sum(len(line[0]) for line in grid), sum(tile.shape[1] for tile in grid[0])
    whole = np.empty_like(grid[0][0], shape=shape)
    for line, top in zip(
        grid, accumulate((len(line[0]) for line in grid), initial=0), strict=False
    ):
        for tile, left in zip(
            line, accumulate((t.shape[1] for t in line), initial=0), strict=False
        ):
            copy_tile(tile, whole[top : top + len(tile), left : left + tile.shape[1]])
    return whole


def copy_tile(tile: np.ndarray, target: np.ndarray) -> None:
    """`target[...] = tile`. NumPy starts a loop for each row, so short ones move as one item."""
    size = tile.shape[-1] * tile.itemsize if tile.ndim > 1 else 0
    whole_rows = 0 < size <= 256 and tile.strides[-1] == target.strides[-1] == tile.itemsize
    if whole_rows and tile.dtype == target.dtype and not (tile.dtype.hasobject or on_gpu(tile)):
        tile, target = tile.view(f"V{size}"), target.view(f"V{size}")
    target[...] = tile


def score_dtype(dtype: DTypeLike) -> np.dtype:
    """Results are float64 for float64 input, else float32."""
    dtype = np.dtype(dtype)
    return np.dtype(np.float64 if dtype.kind == "f" and dtype.itemsize >= 8 else np.float32)


def converted(values: Array, dtype: DTypeLike) -> Array:
    """Dense `values` as `dtype`, copied only if they have another."""
    if values.dtype == np.float16 != dtype and not on_gpu(values) and _can_move_bits(values):
        # Six times as quick as NumPy's cast: line the fields up, then mend the exponent's bias.
        bits = values.view(np.int16).astype(np.int32)
        bits <<= 13
        bits &= ~0x70000000
        values = bits.view(np.float32)
        values *= np.float32(2.0**112)
    return values.astype(dtype, copy=False)


def halves_are_finite(values: Array) -> bool:
    """Of float16 values, for which `isfinite` is slow."""
    signed, unsigned = values.view(np.int16), values.view(np.uint16)
    return not values.size or bool(signed.max() < 0x7C00 and unsigned.max() < 0xFC00)


def _can_move_bits(halves: np.ndarray) -> bool:
    """A library built with fast math makes the whole process take subnormal numbers for 0."""
    return halves_are_finite(halves) and bool(np.float32(1e-40) * np.float32(2) > 0)


def tile_rows(width: int, cells: int = TILE_CELLS, like: Array = None) -> int:
    """Rows in a tile: few enough to stay in cache and to keep float32 sums short."""
    if on_gpu(like):
        return max(1, GPU_TILE_CELLS // max(width, 1))
    return max(1, min(TILE_ROWS, cells // max(width, 1)))


def sparse_tile_rows(values: Array) -> int:
    """All rows, unless they are so full that centring copies most of their cells several times."""
    rows, width = values.shape
    return tile_rows(width, 1 << 19) if 4 * values.nnz > rows * width else max(1, rows)


def spans(length: int, step: int) -> Iterator[slice]:
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def by_tiles(rows_to_rows: Callable[[Array], Array], values: Array, step: int) -> Array:
    """Apply a row map to `step` rows at a time, to bound what it allocates."""
    if values.shape[0] <= step:
        return rows_to_rows(values)
    return stack([rows_to_rows(values[span]) for span in spans(values.shape[0], step)])


def row_keys(rows: np.ndarray, seed: int) -> np.ndarray:
    """A uniform number in [0, 1) for each row number, whatever the chunking (SplitMix64)."""
    offset = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    bits = rows.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + offset
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53
