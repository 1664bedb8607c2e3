"""The few operations that differ between NumPy, SciPy sparse and CuPy arrays."""

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

Array: TypeAlias = Any
"""A NumPy array; where a function says so, a SciPy CSR array or a CuPy array too."""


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


def score_dtype(dtype: DTypeLike) -> np.dtype:
    """Results are float64 for float64 input, else float32."""
    dtype = np.dtype(dtype)
    return np.dtype(np.float64 if dtype.kind == "f" and dtype.itemsize >= 8 else np.float32)


def dtype_with_nan(dtype: DTypeLike) -> np.dtype:
    """A float type as it is; for integers and bool, the float type that holds their values."""
    dtype = np.dtype(dtype)
    return dtype if dtype.kind == "f" else np.result_type(dtype, np.float32)


def masked_as_nan(values: Array) -> np.ndarray:
    """A masked array of numbers as a plain one."""
    return values.astype(dtype_with_nan(values.dtype), copy=False).filled(np.nan)


def outgrows_float32(dtype: DTypeLike) -> bool:
    """Whole numbers of 32 bits or more: their scores are float32, but they do not fit in one."""
    return np.dtype(dtype).kind in "iu" and np.dtype(dtype).itemsize >= 4


def converted(values: Array, dtype: DTypeLike) -> Array:
    """Dense `values` as `dtype`, copied only if they have another."""
    if values.dtype == np.float16 != dtype and not on_gpu(values) and _can_move_bits(values):
        # Six times as quick as NumPy's cast: line the fields up, then fix the exponent's bias.
        bits = values.view(np.int16).astype(np.int32)
        bits <<= 13
        bits &= ~0x70000000
        values = bits.view(np.float32)
        values *= np.float32(2.0**112)
    return values.astype(dtype, copy=False)


def _can_move_bits(halves: np.ndarray) -> bool:
    """Whether all are finite, and no library built with fast math has disabled subnormals."""
    signed, unsigned = halves.view(np.int16), halves.view(np.uint16)
    finite = signed.max(initial=0) < 0x7C00 and unsigned.max(initial=0) < 0xFC00
    return bool(finite and np.float32(1e-40) * np.float32(2) > 0)
