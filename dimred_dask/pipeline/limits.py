"""Control limits: exact quantiles of stored values, in memory that does not grow with the rows."""

from collections.abc import Iterator

import numpy as np

from dimred_dask.engine.dataset import Column
from dimred_dask.numerics.tiles import spans
from dimred_dask.store.arrays import StoredArray

MONITORED = ("t2", "reconstruction_error")
_BITS = 16
_ROWS_AT_ONCE = 1 << 20


def quantile(values: StoredArray, share: float, weights: Column | None = None) -> float:
    """`numpy.nanquantile` of values of 0 or more, with each counted as often as its weight says.

    The bits of such floats sort as the floats do. So each reading fixes 16 more bits of the two
    values that the quantile lies between (radix selection).
    """
    width = 8 * values.dtype.itemsize
    prefixes, ranks, fraction = [0, 0], [0.0, 0.0], 0.0
    for shift in range(width - _BITS, -1, -_BITS):
        counts = {prefix: np.zeros(1 << _BITS) for prefix in prefixes}
        for keys, repeats in _keys(values, weights):
            leading = keys >> shift
            for prefix, histogram in counts.items():
                among = leading >> _BITS == prefix
                digits = (leading[among] & (1 << _BITS) - 1).astype(np.intp)
                histogram += np.bincount(digits, repeats[among], 1 << _BITS)
        if shift == width - _BITS:
            whole, fraction = divmod(share * max(counts[0].sum() - 1, 0), 1)
            ranks = [whole, whole + 1]
        for side, prefix in enumerate(prefixes):
            below = counts[prefix].cumsum()
            last = int(np.flatnonzero(counts[prefix]).max(initial=0))
            digit = min(int(below.searchsorted(ranks[side], side="right")), last)
            ranks[side] -= below[digit] - counts[prefix][digit]
            prefixes[side] = prefix << _BITS | digit
    low, high = np.array(prefixes, f"u{values.dtype.itemsize}").view(values.dtype).tolist()
    return float(low + (high - low) * fraction)


def count_above(values: np.ndarray | StoredArray, limit: float) -> int:
    step = _ROWS_AT_ONCE
    return sum(int((values[rows] > np.float64(limit)).sum()) for rows in spans(len(values), step))


def _keys(values: StoredArray, weights: Column | None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for rows in spans(len(values), _ROWS_AT_ONCE):
        part = values[rows]
        repeats = np.ones(len(part)) if weights is None else np.asarray(weights[rows], np.float64)
        present = ~np.isnan(part)
        positive = np.where(part[present] > 0, part[present], 0)  # rounding may give −0 or −1e-9
        yield positive.view(f"u{part.dtype.itemsize}"), repeats[present]
