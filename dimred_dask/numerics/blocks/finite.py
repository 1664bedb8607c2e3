"""Find NaN and infinity at the speed of one reading."""

from __future__ import annotations

import numpy as np

from dimred_dask.numerics.blocks.arrays import Array, halves_are_finite, is_sparse


def first_non_finite(values: Array) -> tuple[int, int] | None:
    """The row and column of the first NaN or infinity."""
    if values.dtype.kind != "f":
        return None
    cells = values.data if is_sparse(values) else values
    if values.dtype.itemsize == 2:
        suspect = not halves_are_finite(cells)
    else:
        flat = cells.ravel(order="K")
        with np.errstate(all="ignore"):
            suspect = not np.isfinite(np.dot(flat, flat))  # BLAS, and unlike `@` without the GIL
    if not suspect or np.isfinite(cells).all():
        return None
    first = int((~np.isfinite(cells)).argmax())
    if is_sparse(values):
        return int(values.indptr.searchsorted(first, side="right")) - 1, int(values.indices[first])
    return divmod(first, values.shape[1])
