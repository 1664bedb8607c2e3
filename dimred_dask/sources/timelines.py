"""The times of each file's rows: which come twice, and the order that they give the files."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dimred_dask.errors import InputError
from dimred_dask.sources.layout import Grid


@dataclass(frozen=True, eq=False)
class Timeline:
    dim: str
    times: np.ndarray
    """Dates, ISO text or numbers, less any that are missing."""
    clock: str
    """Times compare only if this is the same: their kind, and the units of numbers."""
    place: tuple[Any, ...]
    """The other sample axes. Rows of one time at other places are other samples."""

    @classmethod
    def of(cls, samples: Grid, dim: str, units: str = "") -> Self:
        times = samples.coordinates[dim]
        if times.dtype.kind in "OU":
            times = times.astype(str)
            times, clock = times[~np.isin(times, ("", "None"))], "text"
        else:
            times, clock = times[~np.isnan(times)], "dates" if times.dtype.kind == "M" else units
        place = tuple(
            samples.coordinates[other].tobytes() if other in samples.coordinates else size
            for other, size in zip(samples.dims, samples.shape, strict=True)
            if other != dim
        )
        return cls(dim, times, clock, place)


Named = tuple[str, Timeline | None]


def refuse_repeats(files: Sequence[Named]) -> None:
    if repeat := _first_repeat(files):
        time, one, other = repeat
        raise InputError(
            f"{one} and {other} both hold the time {time}, so its rows would count twice. Leave "
            "one out, or if they are different samples, set input.allow to [repeated_samples]."
        )


def time_order(files: Sequence[Named]) -> list[int]:
    """The files by their earliest times; or as they are, if their times give them no order."""
    lines = [line for _, line in files if line]
    comparable = len({(line.clock, line.place) for line in lines}) == 1
    if len(lines) < len(files) or not comparable or _first_repeat(files):
        return list(range(len(files)))
    timed = [at for at, line in enumerate(lines) if len(line.times)]
    ordered = iter(sorted(timed, key=lambda at: np.sort(lines[at].times)[0]))
    return [next(ordered) if len(line.times) else at for at, line in enumerate(lines)]


def _first_repeat(files: Sequence[Named]) -> tuple[str, str, str] | None:
    """A time that two files share, and their names. One file may repeat its own."""
    groups = defaultdict(list)
    for name, line in files:
        if line:
            groups[line.clock, line.place].append((name, line.times))
    for group in (group for group in groups.values() if len(group) > 1):
        names, each = zip(*group, strict=True)
        times = np.concatenate(each)
        order = np.argsort(times, kind="stable")
        times, owners = times[order], np.repeat(np.arange(len(each)), list(map(len, each)))[order]
        for at in np.flatnonzero((times[1:] == times[:-1]) & (owners[1:] != owners[:-1]))[:1]:
            is_date = times.dtype.kind == "M"
            time = np.datetime_as_string(times[at], "auto") if is_date else times[at]
            return str(time), names[owners[at]], names[owners[at + 1]]
    return None
