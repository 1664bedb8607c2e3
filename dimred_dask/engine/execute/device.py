"""Where the arithmetic runs. On a GPU, blocks are still read and decoded by the CPU's threads."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cache, wraps
from typing import Any, TypeVar

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset, Stage
from dimred_dask.engine.runtime import Footprint, current, using
from dimred_dask.errors import InputError, require
from dimred_dask.numerics.blocks.arrays import Array, is_sparse, on_gpu, to_host
from dimred_dask.numerics.blocks.tiles import GPU_TILE_CELLS
from dimred_dask.numerics.summaries.precision import is_double

RowMap = TypeVar("RowMap", bound=Callable[..., Any])

_GPU_BLOCK_BYTES = 64 << 20  # each block costs some milliseconds of launches, however small
_USABLE_SHARE = 0.8
_streams = threading.local()
_turn = threading.RLock()


def uses_gpu() -> bool:
    return current().device == "cuda"


def may_use_float32(data: Dataset) -> bool:
    """A GPU multiplies in float64: its float32 sums are long, and may silently be TF32."""
    return not is_double(data.dtype) and not uses_gpu()


@cache
def cupy() -> Any:
    """CuPy, once it is known to have a GPU."""
    module = require("cupy", "gpu", "compute.device: cuda")
    try:
        module.cuda.runtime.getDeviceProperties(module.cuda.Device().id)
    except RuntimeError as error:
        raise InputError(
            f"compute.device is cuda, but no GPU can be used here ({error}). "
            "Run on a node that has one, or set it to cpu."
        ) from error
    return module


@contextmanager
def computing_on(device: str) -> Iterator[None]:
    """Fit and apply PCA and kernel PCA on "cuda" or "cpu" inside this block."""
    if device not in ("cpu", "cuda"):
        raise InputError(f"The device is {device!r}; it must be cpu or cuda.")
    with using(device=device):
        if device == "cpu":
            yield
            return
        cupy()
        # Without this, a Cholesky factorisation that fails returns nonsense.
        with require("cupyx", "gpu", "compute.device: cuda").errstate(linalg="raise"):
            yield


def to_device(values: Array) -> Array:
    """Dense `values` where the fit's arithmetic runs."""
    return upload(values) if uses_gpu() and not is_sparse(values) else values


def on_device(data: Dataset) -> Dataset:
    """`data`, with each block moved to where the fit's arithmetic runs."""
    if not uses_gpu() or data.density is not None:
        return data
    stage = Stage(_upload_block, data.shape[1], data.dtype, column_wise=True)
    return data.then(stage, block_bytes=_GPU_BLOCK_BYTES)


def offloaded(row_map: RowMap) -> RowMap:
    """Run a method's row map on the GPU, if its snapshot was taken for one."""

    @wraps(row_map)
    def run(self: Any, values: Array, *arguments: Any) -> Any:
        if not self.offloads or on_gpu(values) or is_sparse(values) or not len(values):
            return row_map(self, values, *arguments)
        values = upload(values)
        with turn_at(values):
            found = row_map(self, values, *arguments)
        if isinstance(found, dict):
            return {name: to_host(part) for name, part in found.items()}
        return to_host(found)

    return run  # type: ignore[return-value]


def turn_at(values: Array) -> AbstractContextManager[Any]:
    """One thread at a time queues work on a GPU. Else each would compile the same new kernels."""
    return _turn if on_gpu(values) else nullcontext()


def upload(values: np.ndarray) -> Array:
    """Copy on this thread's own stream, while the GPU multiplies other threads' blocks."""
    gpu = cupy()
    if not hasattr(_streams, "own"):
        _streams.own = gpu.cuda.Stream(non_blocking=True)
    # This stream's pool may hand out memory that work queued by this thread still reads.
    _streams.own.wait_event(gpu.cuda.Stream.null.record())
    with _streams.own:
        return gpu.asarray(values, blocking=True)


def gpu_tasks(block_bytes: int, footprint: Footprint) -> int:
    """How many tasks the GPU's memory has room for; a GPU too small for one is refused."""
    gpu = cupy()
    room = _USABLE_SHARE * (
        gpu.cuda.Device().mem_info[0] + gpu.get_default_memory_pool().total_bytes()
    )
    tiles = 3 * min(8 * GPU_TILE_CELLS, max(8 * block_bytes, 8 * footprint.task))
    task = 3 * block_bytes + tiles + 4 * footprint.summary
    fixed = footprint.held + 3 * footprint.summary
    needed = fixed + max(task, 2 * footprint.solve)
    if needed > room:
        raise InputError(
            f"This job needs {needed / 1e9:.1f} GB on the GPU, which has {room / 1e9:.1f} GB. "
            "Ask for fewer components, landmarks or features, or set compute.device to cpu."
        )
    return int((room - fixed) // task)


def _upload_block(block: Block) -> Block:
    return replace(block, values=upload(block.values))
