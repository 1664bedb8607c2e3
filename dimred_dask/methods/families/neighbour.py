"""What Isomap and LLE share: a sample of the rows, and each row's neighbours in it."""

from abc import abstractmethod
from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from dimred_dask.engine.data.dataset import Block, Dataset
from dimred_dask.engine.execute.reduce import reduce
from dimred_dask.engine.passes.distinct import (
    DistinctRows,
    WeightedRows,
    distinct_bytes,
    distinct_of,
    varied_sample,
)
from dimred_dask.engine.resources import usable_cores
from dimred_dask.engine.runtime import Footprint, notice
from dimred_dask.errors import InputError, RowError
from dimred_dask.methods.base import Method, Plan, naming_rows
from dimred_dask.methods.parameters import Count, Seed
from dimred_dask.numerics.blocks.arrays import Array, dense, is_sparse, score_dtype, to_host
from dimred_dask.numerics.blocks.tiles import by_tiles, spans, tile_rows
from dimred_dask.numerics.manifold.coverage import are_far, in_separate_groups, radii_of
from dimred_dask.numerics.manifold.neighbours import Found, NeighbourIndex

_WIDEST_DENSE = 256
_AFFORDABLE_BYTES, _FEWEST_SAMPLES = 64 << 20, 2500
_LIBRARY_BYTES = 60 << 20  # SciPy's graphs and trees, and scikit-learn's search
_SEARCH_BYTES = 96 << 20
_PARTS_NAMED = 10
_COVERING_PASSES, _SHARE_FOR_FAR_ROWS = 2, 0.1
"""Each of these passes may replace this share of the sample with far rows."""
_FIRST_SEARCH_STEP = 32


@dataclass(eq=False, repr=False)
class NeighbourMethod(Method):
    flags = frozenset({"far"})
    usual_neighbours: ClassVar[tuple[int, int]]
    """For 1,000 rows or fewer, where many would cut across folds, and for 2,500 or more."""
    usual_samples: ClassVar[int]

    n_components: Count = 2
    _: KW_ONLY
    n_neighbors: Count | Literal["auto"] = "auto"
    max_samples: Annotated[Count, Field(ge=2)] | Literal["auto"] = "auto"
    random_state: Seed = 0

    @abstractmethod
    def _placed(self, values: Array, found: Found) -> np.ndarray:
        """The scores of rows that have these neighbours in the sample."""

    def project(self, values: Array) -> Array:
        return self.outputs(values, ())["scores"]

    def outputs(self, values: Array, include: Collection[str]) -> dict[str, Array]:
        values, rows = _measurable(values), values.shape[0]
        scores = np.empty((rows, self.n_components_), score_dtype(values.dtype))
        flags = {"far": np.empty(rows, bool)} if "far" in include else {}
        for span in spans(rows, self._tile_rows()):
            found = self.sample_.nearest(tile := values[span], self.n_neighbors_)
            if flags:
                flags["far"][span] = are_far(found, self.radii_)
            scores[span] = self._placed(tile, found)
        return self.outputs_of_scores(scores, include) | flags

    def far_rows(self, values: Array) -> np.ndarray:
        """Which dense or CSR rows lie far from the sample, where no scores are wanted."""
        if not values.shape[0]:
            return np.zeros(0, bool)

        def each(tile: Array) -> np.ndarray:
            return are_far(self.sample_.nearest(tile, self.n_neighbors_), self.radii_)

        return by_tiles(each, _measurable(values), self._tile_rows())

    def _tile_rows(self) -> int:
        width = 0 if is_sparse(self.sample_.points) else self.sample_.points.shape[1]
        return tile_rows(width + 4 * self.n_neighbors_, 1 << 21)

    def sample_size(self, data: Dataset) -> int:
        """The most rows that the graph will have."""
        size = self.max_samples
        if isinstance(size, str):
            affordable = max(_FEWEST_SAMPLES, int(_AFFORDABLE_BYTES / _row_bytes(data)))
            size = min(self.usual_samples, affordable)
        return min(size, data.shape[0])

    def neighbour_count(self, points: int) -> int:
        if isinstance(self.n_neighbors, str):
            usual = int(np.interp(points, (1000, 2500), self.usual_neighbours))
            return min(max(usual, self.n_components + 1), points - 1)
        if self.n_neighbors >= points:
            raise InputError(
                f"n_neighbors is {self.n_neighbors}, but the graph has only {points} rows. Lower "
                "n_neighbors, or raise max_samples if there are more rows."
            )
        return self.n_neighbors

    def projection_footprint(self, data: Dataset, n_components: int) -> Footprint:
        fitted = self.sample_.points.shape[0] if "sample_" in self.state else 0
        stored = data.row_bytes if data.density is None else _row_bytes(data)
        row = stored + _row_bytes(data) + 16 * n_components  # the search has a float64 copy
        held = _LIBRARY_BYTES + max(fitted, self.sample_size(data)) * row
        return Footprint(task=_SEARCH_BYTES, held=int(held))

    def graph_plan(self, data: Dataset, solver: str, n_components: int, solve: int) -> Plan:
        """For drawing the sample and finding its neighbours, and then `solve` bytes more."""
        size = self.sample_size(data)
        edges = 64 * size * self.neighbour_count(size)
        projecting = self.projection_footprint(data, n_components)
        held = projecting.held + int(2 * size * data.row_bytes)
        footprint = Footprint(task=16 << 20, held=held, solve=edges + max(solve, _SEARCH_BYTES))
        if size == data.shape[0]:
            return Plan(solver, 1, n_components, footprint)
        footprint = replace(footprint, task=projecting.task, summary=distinct_bytes(data, size))
        return Plan(solver, 2, n_components, footprint, frozenset({"passes"}))

    def linked_sample(self, data: Dataset) -> tuple[WeightedRows, Found]:
        """The points of the graph, in the input's order, and each one's neighbours."""
        size = self.sample_size(data)
        drawn = _in_search_form(varied_sample(data, size, self.random_state), data)
        points, found = self._link(drawn, data)
        room = max(int(_SHARE_FOR_FAR_ROWS * size), min(2 * self.n_neighbors_, size // 4), 1)
        for passes_left in range(_COVERING_PASSES, -1, -1):
            if drawn.is_whole or (far := self._far_sample(data, room)) is None:
                break
            far = _in_search_form(far, data)
            new, known = in_separate_groups(
                points.values, self.radii_, far.values, self.n_neighbors_
            )
            if not passes_left or not len(new):
                self._report_far(far.population, drawn.population)
                break
            drawn = drawn.making_room_for(far.at(new), points.rows[known], size)
            points, found = self._link(drawn, data)
            if far.is_whole and len(new) == len(far.rows):
                break
        self.n_samples_, self.holds_all_rows_ = points.population, points.is_whole
        return points, found

    def keeps_copies(self, points: int, most_copies: int) -> bool:
        """Whether equal rows stay separate points, in a graph that holds every row."""
        return False

    def _link(self, drawn: WeightedRows, data: Dataset) -> tuple[WeightedRows, Found]:
        """Set `sample_`, `n_neighbors_` and `radii_`."""
        points = drawn.in_input_order()
        if len(points.rows) == points.population:
            merged = points.without_copies()
            if not self.keeps_copies(points.population, int(merged.weights.max())):
                points = merged
        values = points.values
        if values.shape[0] < 2:
            raise InputError(f"All rows are the same, so {self.name} has nothing to lay out.")
        with naming_rows(points.as_block(data)):
            _measurable(values)
        self.sample_ = NeighbourIndex(values)
        self.n_neighbors_ = self.neighbour_count(values.shape[0])
        found = self.sample_.among_themselves(self.n_neighbors_, usable_cores())
        self.radii_ = radii_of(found)
        if not self.radii_.any():
            raise InputError("The distances cannot be squared in float64. Rescale the data.")
        return points, found

    def _far_sample(self, data: Dataset, size: int) -> WeightedRows | None:
        """Up to `size` of the rows that lie far from the sample, if any do."""
        covering = np.flatnonzero(self.radii_)
        few = NeighbourIndex(self.sample_.points[covering[::_FIRST_SEARCH_STEP]])
        each = partial(self.snapshot()._far_of, few, self.radii_[covering].min(), size)
        far = reduce(data, each, title="far rows")
        return None if far is None else far.weighted()

    def _far_of(
        self, few: NeighbourIndex, radius: float, size: int, block: Block
    ) -> DistinctRows | None:
        """Most rows are within the least radius of one of a `few` points, a cheaper search."""
        if not block.values.shape[0]:
            return None
        with naming_rows(block):
            values = _measurable(block.values)
        gaps = by_tiles(lambda tile: few.nearest(tile, 1)[0][:, 0], values, self._tile_rows())
        block = block.where(gaps > radius)
        return distinct_of(size, self.random_state, block.where(self.far_rows(block.values)))

    def _report_far(self, count: int, population: int) -> None:
        notice(
            f"The sample of {self.name} is far from {count:,} of the {population:,} rows, so "
            "their scores are unreliable. Raise max_samples, or leave out the rows that "
            "far_from_sample marks."
        )

    def report_parts(self, parts: np.ndarray, points: WeightedRows, outcome: str) -> None:
        sizes = np.sort(np.bincount(parts, points.weights).round().astype(int))[::-1]
        named = ", ".join(f"{size:,}" for size in sizes[:_PARTS_NAMED])
        named += ", ..." * (len(sizes) > _PARTS_NAMED)
        notice(
            f"With n_neighbors {self.n_neighbors_}, the graph of {points.population:,} rows has "
            f"{len(sizes):,} separate parts, of {'' if points.is_whole else 'about '}{named} rows. "
            f"{outcome} Raise n_neighbors, or fit each part alone."
        )


def _measurable(values: Array) -> Array:
    """`values` on the host, unless a row is so large that a search would find no neighbour."""
    values = to_host(values)
    if values.size and max(float(values.max()), -float(values.min())) > 1e150:
        problem = "its distances cannot be squared in float64. Rescale the data."
        raise RowError(int(dense(abs(values).max(axis=1)).argmax()), problem)
    return values


def _in_search_form(drawn: WeightedRows, data: Dataset) -> WeightedRows:
    return replace(drawn, values=dense(drawn.values)) if _held_densely(data) else drawn


def _held_densely(data: Dataset) -> bool:
    return data.density is None or data.shape[1] <= _WIDEST_DENSE


def _row_bytes(data: Dataset) -> float:
    return 16 + data.shape[1] * (8 if _held_densely(data) else 12 * (data.density or 0))
