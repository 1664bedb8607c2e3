"""What `krylov` asks of a matrix. Each product with a block of vectors is a pass over the data."""

from abc import ABC, abstractmethod
from itertools import islice
from typing import Generic

import numpy as np

from dimred_dask.methods.checking import Answer, Checking
from dimred_dask.numerics.linalg.corrections import Corrected, SampleScatter
from dimred_dask.numerics.linalg.eigen import new_directions, ritz_pairs

PROBES = 3
"""Random vectors in each block. They find directions of large variance that the sample lacks."""
SAMPLE_BYTES = 256 << 20
SAMPLE_PARTS = 8
_START_STEPS = 3


class Operator(ABC, Generic[Answer]):
    """Making one draws a sample, and multiplies the sample's top vectors in a first pass."""

    size: int
    tolerance: float
    """For an eigenvalue's relative error."""
    precision: str
    """The lowest that its products may have."""
    start: np.ndarray
    """The first pass's product, which may be rough."""
    corrected: Corrected | None
    """The sample's estimate, made exact by the first pass. None if that pass was too rough."""
    score_damping = 0.5
    """An error along a lesser eigenvector reaches the scores times the values' ratio to this."""

    @abstractmethod
    def wanted(self, values: np.ndarray) -> int:
        """How many pairs are wanted, given the largest eigenvalues; maybe more than those."""

    @abstractmethod
    def noise(self, largest: float) -> float:
        """Eigenvalues below this are only rounding."""

    @abstractmethod
    def multiply(self, vectors: np.ndarray, precision: str) -> np.ndarray: ...

    @abstractmethod
    def answer(self, values: np.ndarray, vectors: np.ndarray, precision: str) -> Answer: ...

    @abstractmethod
    def checked(
        self, values: np.ndarray, block: np.ndarray, checking: Checking[Answer]
    ) -> tuple[Answer, np.ndarray]:
        """`answer` for the first columns of `block`, and its product, from the pass that scores."""


def start_from(sample: SampleScatter, drawn: np.ndarray) -> np.ndarray:
    """Orthonormal columns: the sample's top vectors, and the last `PROBES` of those `drawn`."""
    spare = drawn.shape[1] - PROBES
    if spare > 0 and len(sample.parts):
        with np.errstate(all="ignore"):
            if np.isfinite(rough := sample(drawn[:, :spare])).all() and rough.any():
                rough = rough / np.abs(rough).max() + 1e-9 * drawn[:, :spare]
                *_, (_, vectors, _) = islice(ritz_pairs(sample, rough), _START_STEPS)
                drawn = np.c_[vectors, drawn[:, spare:]]
    return new_directions(drawn)
