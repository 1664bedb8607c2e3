"""Find NaN and infinity in dense or CSR rows."""

import numpy as np

from dimred_dask.numerics.blocks.arrays import Array, is_sparse


def first_non_finite(values: Array) -> tuple[int, int] | None:
    """The row and column of the first NaN or infinity."""
    if values.dtype.kind != "f":
        return None
    cells = values.data if is_sparse(values) else values
    if (finite := np.isfinite(cells)).all():
        return None
    first = int(finite.argmin())
    if is_sparse(values):
        return int(values.indptr.searchsorted(first, side="right")) - 1, int(values.indices[first])
    return divmod(first, values.shape[1])
