"""Whether models were fitted to the same rows, as far as the names of their files tell."""

import os
from collections import defaultdict
from typing import Any

from dimred_dask.errors import InputError
from dimred_dask.store.locations import is_url

Training = dict[str, Any]
"""The `files` of one fit, with the `variable` and the `range` that it took of them."""


def refuse_shared_files(fits: list[Training]) -> None:
    readers: dict[str, list[Training]] = defaultdict(list)
    for fit in fits:
        for name in fit["files"]:
            earlier = readers[name if is_url(name) else os.path.realpath(name)]
            if not all(_are_apart(fit, other) for other in earlier):
                raise InputError(
                    f"Two of the models were fitted to {name}, so a merge would count its rows "
                    "twice. Fit each part to files of its own, or to an input.range of its own."
                )
            earlier.append(fit)


def _are_apart(one: Training, other: Training) -> bool:
    if one["variable"] and other["variable"] and one["variable"] != other["variable"]:
        return True
    return ranges_are_apart(one["range"] or {}, other["range"] or {})


def ranges_are_apart(ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    return any(
        _is_before(ours[axis][1], theirs[axis][0]) or _is_before(theirs[axis][1], ours[axis][0])
        for axis in ours.keys() & theirs.keys()
    )


def _is_before(end: Any, start: Any) -> bool:
    """Both bounds are included, and a date stands for its whole year, month or day."""
    if end is None or start is None:
        return False
    if not isinstance(end, str) and not isinstance(start, str):
        return end < start
    end, start = (str(bound).replace(" ", "T").zfill(4) for bound in (end, start))
    return end[: len(start)] < start[: len(end)]
