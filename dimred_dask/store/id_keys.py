"""64 bits for each id. They are stored in a result's `id_index`, so they must never change."""

import numpy as np

from dimred_dask.store.arrays import TEXT


def id_keys(ids: np.ndarray) -> np.ndarray:
    """Of `storable` ids of one type. Different numbers or times never share a key."""
    if ids.dtype == TEXT:
        return _text_keys(ids.tolist())
    if ids.dtype.kind == "f":
        ids = np.where(np.isnan(ids), np.nan, ids.astype(np.float64) + 0.0).view(np.uint64)
    return _scrambled(ids.astype(np.uint64))


def _text_keys(texts: list[str]) -> np.ndarray:
    """Eight bytes of every text at a time, which is several times as fast as a hash of each."""
    content = "".join(texts).encode()
    left = np.fromiter(map(len, texts), np.int64, len(texts))
    if left.sum() != len(content):
        left = np.fromiter(map(len, map(str.encode, texts)), np.int64, len(texts))
    words = np.ndarray(len(content) + 1, "<u8", content + bytes(8), strides=(1,))
    masks = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)
    keys, places = np.empty(len(texts), np.uint64), np.arange(len(texts))
    at, state = np.cumsum(left) - left, _scrambled(left.astype(np.uint64))
    while len(places):
        state = _scrambled(state ^ (words[at] & masks[np.minimum(left, 8)]))
        at, left = at + 8, left - 8
        if not (goes_on := left > 0).all():
            keys[places] = state
            places, at, left, state = (one[goes_on] for one in (places, at, left, state))
    return keys


def _scrambled(bits: np.ndarray) -> np.ndarray:
    """MurmurHash3's finaliser, in place."""
    for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        bits ^= bits >> np.uint64(33)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(33)
    return bits
