"""Where the arithmetic runs."""

from dimred_dask.numerics.arrays import Array


def to_device(values: Array) -> Array:
    return values
