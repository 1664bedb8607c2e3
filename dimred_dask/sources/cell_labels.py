"""Cells matched by what labels them: a station's id, or a latitude and a longitude."""

import hashlib
from weakref import WeakValueDictionary

import numpy as np

_ROUNDING = 1e-6
"""Of the largest value: a little more than float32 loses."""
_IN_USE: WeakValueDictionary[tuple[object, ...], np.ndarray] = WeakValueDictionary()


def shared(values: np.ndarray) -> np.ndarray:
    """One array for all that are equal, or a thousand files would each keep their grid."""
    content = hashlib.sha256(values.tobytes()).digest()
    return _IN_USE.setdefault((values.dtype, values.shape, content), values)


def are_alike(wanted: dict[str, np.ndarray], found: dict[str, np.ndarray]) -> bool:
    """Whether the cells are in the same order, as far as both have labels for them."""
    if all(values is found[name] for name, values in wanted.items()):
        return True
    ours, theirs, tolerance = _as_points(wanted, found)
    return ours.shape == theirs.shape and not (np.abs(ours - theirs) > tolerance).any()


def places_by_label(
    wanted: dict[str, np.ndarray], found: dict[str, np.ndarray]
) -> np.ndarray | None:
    """The place in `found` of each cell, or -1. None if the labels do not tell the cells apart."""
    from scipy.spatial import KDTree

    ours, theirs, tolerance = _as_points(wanted, found)
    asked, known = (np.flatnonzero(np.isfinite(points).all(axis=1)) for points in (ours, theirs))
    distances, closest = KDTree(theirs[known]).query(ours[asked], k=2, p=np.inf)
    near = distances[:, 0] <= tolerance
    places = np.full(len(ours), -1)
    places[asked[near]] = taken = known[closest[near, 0]]
    is_tied = (distances[near, 0] == distances[near, 1]).any()
    return None if is_tied or len(np.unique(taken)) < len(taken) else places


def _as_points(
    wanted: dict[str, np.ndarray], found: dict[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray, float]:
    """Each cell as a point, and how far apart two points may lie that are one cell."""
    axes = []
    for name, ours in wanted.items():
        both = [ours.ravel(), found[name].ravel()]
        kinds = {values.dtype.kind for values in both}
        if "f" not in kinds or kinds - set("iuf"):  # ids, which must be equal
            ids = np.concatenate([values.astype(str) for values in both])
            axes.append(np.unique(ids, return_inverse=True)[1].astype(np.float64))
            continue
        numbers = np.concatenate(both, dtype=np.float64)
        if name == "longitude":
            axes += [np.cos(np.deg2rad(numbers)), np.sin(np.deg2rad(numbers))]
        else:
            largest = np.fmax.reduce(np.abs(numbers), initial=0)
            axes.append(numbers / (90 if name == "latitude" else largest or 1))
    points = np.stack(axes, axis=1)
    return points[: ours.size], points[ours.size :], _ROUNDING
