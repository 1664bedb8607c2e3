"""What can be drawn of each row (a score, T², Q or its number), and the range of each."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset, is_present
from dimred_dask.engine.execute.reduce import reduce
from dimred_dask.engine.runtime import Footprint, using
from dimred_dask.errors import InputError
from dimred_dask.report.steps import Step
from dimred_dask.store.arrays import StoredArray

Quantity = int | str
"""The number of a score column, `ROW`, or one of `STATISTICS`."""
ROW = "row"
STATISTICS = {"t2": "T²", "reconstruction_error": "Q"}
WORST = 10
_SAMPLE = 20_000
_MARGIN = 0.04


@dataclass(frozen=True)
class Scale:
    """Equal cells from `low` to `high`, which are logarithms if there is a `floor`."""

    low: float
    high: float
    cells: int
    floor: float | None = None
    """On a logarithmic scale, smaller values are drawn here."""

    @classmethod
    def around(cls, low: float, high: float, cells: int, floor: float | None = None) -> Self:
        margin = max(_MARGIN * (high - low), 1e-4 * abs(high)) if high > low else abs(high) or 1.0
        return cls(low - margin, high + margin, cells, floor)

    def locate(self, values: np.ndarray) -> np.ndarray:
        """The cell of each value, from 1. Those outside get 0 or `cells + 1`."""
        if self.floor is not None:
            values = np.log(np.maximum(values, self.floor))
        width = (self.high - self.low) / self.cells
        places = values - (self.low - width)
        places /= width
        return np.fmin(np.fmax(places, 0, out=places), self.cells + 1, out=places).astype(np.int32)

    def at(self, places: np.ndarray) -> np.ndarray:
        """The values at these distances from `low`, in cells."""
        values = self.low + places * (self.high - self.low) / self.cells
        return values if self.floor is None else np.exp(values)

    @property
    def edges(self) -> np.ndarray:
        return self.at(np.arange(self.cells + 1))


@dataclass(frozen=True)
class Extent:
    """The finite range of a quantity, a thin sample of it, and a statistic's highest rows."""

    low: float
    high: float
    sample: np.ndarray
    worst: list[tuple[float, int]] | None = None
    limit: float | None = None

    def __add__(self, other: Self) -> "Extent":
        worst = self.worst and _highest(self.worst + (other.worst or []))
        sample = np.concatenate([self.sample, other.sample])
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Extent(low, high, sample, worst, self.limit)

    @property
    def bulk(self) -> tuple[float, float]:
        """The range of nearly all rows."""
        if len(self.sample) < 20:
            return self.low, self.high
        tail = max(0.002, 2 / len(self.sample))
        low, high = np.quantile(self.sample, [tail, 1 - tail], method="nearest").tolist()
        reach = (high - low) / 4
        return max(self.low, low - reach), min(self.high, high + reach)

    @property
    def is_stretched(self) -> bool:
        low, high = self.bulk
        return 0 < 3 * (high - low) < self.high - self.low

    def scale(self, cells: int, close_up: bool = False) -> Scale:
        if self.low > self.high:  # no value is finite
            return Scale.around(0, 0, cells)
        if self.worst is None:
            return Scale.around(*(self.bulk if close_up else (self.low, self.high)), cells)
        top = max(self.high, self.limit or 0)
        if top < 1e-30:
            return Scale.around(0, top, cells)
        positive = self.sample[self.sample > 0]
        usual = float(np.median(positive)) if len(positive) else top
        floor = max(min(max(self.low, usual / 30), self.limit or top), 1e-35)
        return Scale.around(float(np.log(floor)), float(np.log(top)), cells, floor)


@dataclass(frozen=True)
class ScoredRows:
    """The rows of a result, less the dropped ones."""

    data: Dataset
    components: int
    stored: dict[str, StoredArray]
    variances: np.ndarray | None
    """The scores' variances, if T² was not stored and is computed from the scores."""
    limits: dict[str, float]

    @classmethod
    def of(cls, last: Step) -> Self | None:
        """Given the model's last step; None if nothing is stored for each row."""
        result = last.result
        stored = {name: result[name] for name in STATISTICS if name in result}
        first = "scores" if "scores" in result else next(iter(stored), None)
        if first is None or not result.record["rows"]:
            return None
        components = result["scores"].shape[1] if first == "scores" else 0
        derived = components and "t2" not in stored and "t2" in last.fitted.offers
        variances = np.asarray(last.fitted.score_variance, np.float64) if derived else None
        limits = result.record.get("limits") or {}
        return cls(result.dataset(first).where(is_present), components, stored, variances, limits)

    @property
    def count(self) -> int:
        return self.data.shape[0]

    @property
    def statistics(self) -> list[str]:
        known = {*self.stored, *(() if self.variances is None else ("t2",))}
        return [name for name in STATISTICS if name in known]

    def read(self, block: Block, quantity: Quantity) -> np.ndarray:
        if isinstance(quantity, int):
            return np.ascontiguousarray(block.values[:, quantity])
        if quantity == ROW:
            return block.rows
        if quantity == "t2" and self.variances is not None:
            standard = block.values * (self.variances**-0.5).astype(block.values.dtype)
            with np.errstate(over="ignore"):
                return np.square(standard, out=standard) @ np.ones(self.components, standard.dtype)
        values = self.stored[quantity][block.span]
        return values if block.kept is None else values[block.kept]

    def measure(self, quantities: Collection[Quantity]) -> dict[Quantity, Extent]:
        """Find each quantity's extent, in the first pass. Empty if every row was dropped."""
        each = partial(_measure, self, [quantity for quantity in quantities if quantity != ROW])
        with using(footprint=Footprint(task=32 << 20)):
            return reduce(self.data, each, _joined, title="find the ranges to draw") or {}


def rows_in(last: Step) -> ScoredRows:
    if (rows := ScoredRows.of(last)) is None:
        raise InputError(
            f"{last.result.location} holds a model but no rows. "
            "Run its job with output.scores: true."
        )
    return rows


def _measure(
    rows: ScoredRows, quantities: list[Quantity], block: Block
) -> dict[Quantity, Extent] | None:
    if not len(block.values):
        return None
    found = {}
    step = (rows.count // _SAMPLE) | 1
    for quantity in quantities:
        values = finite = rows.read(block, quantity)
        low, high = float(values.min()), float(values.max())
        if not np.isfinite([low, high]).all():
            finite = values[np.isfinite(values)]
            low, high = float(finite.min(initial=np.inf)), float(finite.max(initial=-np.inf))
        sample = finite[-block.span.start % step :: step].astype(np.float64)
        worst = _worst(values, block) if quantity in STATISTICS else None
        found[quantity] = Extent(low, high, sample, worst, rows.limits.get(str(quantity)))
    return found


def _worst(values: np.ndarray, block: Block) -> list[tuple[float, int]]:
    place = max(0, len(values) - WORST)
    least = np.partition(values, place)[place]
    chosen = np.r_[np.flatnonzero(~(values <= least)), np.flatnonzero(values == least)][:WORST]
    highest = np.where(np.isnan(values[chosen]), np.inf, values[chosen])  # it overflowed
    return _highest(list(zip(highest.tolist(), block.rows[chosen].tolist(), strict=True)))


def _highest(pairs: list[tuple[float, int]]) -> list[tuple[float, int]]:
    return sorted(pairs, key=lambda pair: (-pair[0], pair[1]))[:WORST]


def _joined(left: dict[Quantity, Extent], right: dict[Quantity, Extent]) -> dict[Quantity, Extent]:
    return {quantity: extent + right[quantity] for quantity, extent in left.items()}
