"""Cut rows into tiles that stay in cache, and join tiles again."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from dimred_dask.numerics.blocks.arrays import Array, is_sparse, on_gpu

TILE_ROWS = 4096
TILE_CELLS = 1 << 22
GPU_TILE_CELLS = 1 << 27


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
    whole, top = np.empty_like(grid[0][0], shape=shape), 0
    for line in grid:
        band, left = whole[top : (top := top + len(line[0]))], 0
        for tile in line:
            copy_tile(tile, band[:, left : (left := left + tile.shape[1])])
    return whole


def copy_tile(tile: np.ndarray, target: np.ndarray) -> None:
    """`target[...] = tile`. NumPy starts a loop for each row, so short ones move as one item."""
    size = tile.shape[-1] * tile.itemsize if tile.ndim > 1 else 0
    whole_rows = 0 < size <= 256 and tile.strides[-1] == target.strides[-1] == tile.itemsize
    if whole_rows and tile.dtype == target.dtype and not (tile.dtype.hasobject or on_gpu(tile)):
        tile, target = tile.view(f"V{size}"), target.view(f"V{size}")
    target[...] = tile


def tile_rows(width: int, cells: int = TILE_CELLS, like: Array = None) -> int:
    """Rows in a tile: few enough to stay in cache and to keep float32 sums short."""
    if on_gpu(like):
        return max(1, GPU_TILE_CELLS // max(width, 1))
    return max(1, min(TILE_ROWS, cells // max(width, 1)))


def sparse_tile_rows(values: Array) -> int:
    """Rows in a sparse tile: all, unless over a quarter of the cells are stored."""
    rows, width = values.shape
    return tile_rows(width, 1 << 19) if 4 * values.nnz > rows * width else max(1, rows)


def spans(length: int, step: int) -> Iterator[slice]:
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def by_tiles(rows_to_rows: Callable[[Array], Array], values: Array, step: int) -> Array:
    """Apply a row map to `step` rows at a time, to bound what it allocates."""
    if values.shape[0] <= step:
        return rows_to_rows(values)
    return stack([rows_to_rows(values[span]) for span in spans(values.shape[0], step)])
