"""What Isomap and LLE share: a sample of the rows, and each row's neighbours in it."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from dimred_dask.engine.dataset import Dataset
from dimred_dask.engine.resources import usable_cores
from dimred_dask.engine.runtime import Footprint, notice
from dimred_dask.engine.sampling import rows_in_order
from dimred_dask.errors import InputError
from dimred_dask.methods.base import Method
from dimred_dask.methods.parameters import Count, Seed
from dimred_dask.numerics.arrays import Array, dense, is_sparse, score_dtype, to_host
from dimred_dask.numerics.neighbours import Found, NeighbourIndex
from dimred_dask.numerics.tiles import by_tiles, tile_rows

_WIDEST_DENSE = 256
_AFFORDABLE_BYTES, _FEWEST_SAMPLES = 64 << 20, 2500
_LIBRARY_BYTES = 60 << 20  # SciPy's graphs and trees, and scikit-learn's search
_SEARCH_BYTES = 96 << 20
_PARTS_NAMED = 10


@dataclass(eq=False, repr=False)
class NeighbourMethod(Method):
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
        dtype = score_dtype(values.dtype)
        if not values.shape[0]:
            return np.empty((0, self.n_components_), dtype)

        def each(tile: Array) -> np.ndarray:
            return self._placed(tile, self.sample_.nearest(tile, self.n_neighbors_)).astype(dtype)

        width = 0 if is_sparse(self.sample_.points) else values.shape[1]
        return by_tiles(each, to_host(values), tile_rows(width + 4 * self.n_neighbors_, 1 << 21))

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

    def graph_footprint(self, data: Dataset, n_components: int, solve: int) -> Footprint:
        """For drawing the sample and finding its neighbours, and then `solve` bytes more."""
        size = self.sample_size(data)
        edges = 64 * size * self.neighbour_count(size)
        projecting = self.projection_footprint(data, n_components)
        drawing = int(2 * size * data.row_bytes)
        return replace(
            projecting,
            task=16 << 20,
            held=projecting.held + drawing,
            solve=edges + max(solve, _SEARCH_BYTES),
        )

    def draw(self, data: Dataset) -> tuple[Array, int]:
        """The sample, and how many rows it was drawn from."""
        values, population = rows_in_order(data, self.sample_size(data), self.random_state)
        return dense(values) if _held_densely(data) else values, population

    def link(self, points: Array) -> Found:
        """Set `sample_` and `n_neighbors_`, and find each point's neighbours."""
        if points.shape[0] < 2:
            raise InputError(f"All rows are the same, so {self.name} has nothing to lay out.")
        if max(float(points.max()), -float(points.min())) > 1e150:
            raise InputError("The distances cannot be squared in float64. Rescale the data.")
        self.sample_, self.n_neighbors_ = (
            NeighbourIndex(points),
            self.neighbour_count(points.shape[0]),
        )
        return self.sample_.among_themselves(self.n_neighbors_, usable_cores())

    def report_parts(self, parts: np.ndarray, repeats: np.ndarray, outcome: str) -> None:
        sizes = np.sort(np.bincount(parts, repeats).astype(int))[::-1]
        named = ", ".join(f"{size:,}" for size in sizes[:_PARTS_NAMED])
        named += ", ..." * (len(sizes) > _PARTS_NAMED)
        notice(
            f"With n_neighbors {self.n_neighbors_}, the graph of {sizes.sum():,} rows has "
            f"{len(sizes):,} separate parts, of {named} rows. "
            f"{outcome} Raise n_neighbors, or fit each part alone."
        )


def _held_densely(data: Dataset) -> bool:
    return data.density is None or data.shape[1] <= _WIDEST_DENSE


def _row_bytes(data: Dataset) -> float:
    return 16 + data.shape[1] * (8 if _held_densely(data) else 12 * (data.density or 0))
