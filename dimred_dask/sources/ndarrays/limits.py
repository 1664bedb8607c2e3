"""The largest arrays that can be planned. A header of a few bytes can declare any shape."""

from dimred_dask.errors import InputError

_MOST = {
    "rows": 10**11,
    "columns": 10**8,
    "cells": 10**14,
    "chunks": 5 * 10**7,
    "values in a coordinate": 10**9,
}


def check_size(name: object, what: str, count: int) -> None:
    if count > _MOST[what]:
        raise InputError(
            f"{name} declares {count:,} {what}, and at most {_MOST[what]:,} can be planned. "
            "Check its shape and input.sample_dims."
        )


def check_shape(name: object, shape: tuple[int, int], is_sparse: bool = False) -> None:
    check_size(name, "rows", shape[0])
    check_size(name, "columns", shape[1])
    if not is_sparse:
        check_size(name, "cells", shape[0] * shape[1])
