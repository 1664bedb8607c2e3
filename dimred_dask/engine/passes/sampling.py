"""A few rows of a dataset, for methods that start from a sample."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset
from dimred_dask.engine.execute.reduce import reduce, stream
from dimred_dask.engine.execute.scratch import made_ready
from dimred_dask.errors import InputError
from dimred_dask.numerics.blocks.arrays import Array, to_host
from dimred_dask.numerics.blocks.keys import row_keys
from dimred_dask.numerics.blocks.tiles import stack
from dimred_dask.numerics.summaries.moments import DIAGONAL, Moments, moments_of


@dataclass(frozen=True)
class Sample:
    """Rows in a random order that depends on their numbers alone, so any head is a sample too."""

    rows: np.ndarray
    values: Array
    weights: np.ndarray | None
    population: int
    """How many rows could have been drawn: those in use, with a weight above 0."""
    columns: Moments
    """The mean and variance of each column over all rows."""


@dataclass(frozen=True)
class Draws:
    """The summary of a sampling pass."""

    parts: list[tuple[np.ndarray, Array, np.ndarray | None]]
    population: int
    columns: Moments

    def __add__(self, other: Self) -> "Draws":
        return Draws(
            self.parts + other.parts,
            self.population + other.population,
            self.columns + other.columns,
        )


def rows_drawn(size: int) -> float:
    """About so many rows are drawn for a sample of `size`, so that there are seldom too few."""
    return size + 6 * size**0.5 + 16


def sample(data: Dataset, size: int, seed: int) -> Sample | None:
    """`size` rows drawn evenly, or all if there are no more; None if no row is in use."""
    population = data.shape[0]
    while True:  # a second pass is needed only if many rows turn out not to be in use
        chance = rows_drawn(size) / population
        draws = reduce(data, partial(_draw, chance, seed), title="sample")
        if draws is None:
            return None
        rows, values, weights = zip(*draws.parts, strict=True)
        numbers = np.concatenate(rows)
        if len(numbers) >= min(size, draws.population):
            break
        population = min(draws.population, int(0.9 * population))
    order = np.argsort(row_keys(numbers, seed))[:size]
    drawn_weights = None if data.weights is None else np.concatenate(weights)[order]
    return Sample(
        numbers[order], stack(values)[order], drawn_weights, draws.population, draws.columns
    )


def sample_of_two_or_more(data: Dataset, size: int, seed: int) -> Sample:
    drawn = sample(data, size, seed)
    if drawn is None or drawn.population < 2:
        raise InputError("Fewer than 2 rows are left once those with missing values are dropped.")
    return drawn


def from_some_blocks(data: Dataset, size: int, seed: int, each: Callable[[Block], Any]) -> list:
    """`each` of the blocks that hold about `size` rows. A few are read, spread over the input."""
    blocks = made_ready(data)[0].spans
    needed = -(-size * len(blocks) // data.shape[0])
    count = min(len(blocks), max(needed, min(16, -(-len(blocks) // 8))))
    if data.matrix.in_memory:
        count = min(len(blocks), max(count, 32))
    chosen = [blocks[(2 * at + 1) * len(blocks) // (2 * count)] for at in range(count)]
    chance, found = size / sum(span.stop - span.start for span in chosen), list[Any]()
    stream(data, partial(_thinned, chance, seed, each), found.append, title="sample", spans=chosen)
    return found


def _thinned(chance: float, seed: int, each: Callable[[Block], Any], block: Block) -> Any:
    return each(block.where(row_keys(block.rows, seed) < chance))


def _draw(chance: float, seed: int, block: Block) -> Draws | None:
    columns = moments_of(block.values, block.weights, DIAGONAL)
    if columns is None:
        return None
    if block.weights is not None:
        block = block.where(block.weights > 0)
    drawn = np.flatnonzero(row_keys(block.rows, seed) < chance)
    weights = None if block.weights is None else block.weights[drawn]
    part = block.rows[drawn], to_host(block.values[drawn]), weights
    return Draws([part], block.values.shape[0], columns)
