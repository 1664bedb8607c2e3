"""A file that holds arrays by name, whatever the library that opens it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from dimred_dask.sources.files import Source
from dimred_dask.sources.ndarrays.absent import Absent
from dimred_dask.sources.ndarrays.cube import Cube


@dataclass(frozen=True)
class Node:
    """An array, or without a shape a group."""

    attributes: dict[str, Any] = field(default_factory=dict)
    shape: tuple[int, ...] | None = None
    dtype: np.dtype | None = None
    dims: tuple[str, ...] | None = None


class Tree(ABC):
    """It lives only while the file is being opened. The root's name is the empty text."""

    source: Source

    @cached_property
    def copies(self) -> list[Any]:
        """The arrays that have been found to need a copy on scratch."""
        return []

    @abstractmethod
    def node(self, name: str) -> Node | None: ...

    @abstractmethod
    def arrays(self) -> list[str]:
        """The name of every array, at any depth."""

    def may_hold(self, leaf: str) -> bool:
        """False if it is known without a read that no array, in any group, has this name."""
        return True

    @abstractmethod
    def cube(self, name: str) -> Cube: ...

    def absent(self, name: str) -> Absent | None:
        """The array's chunks that are not stored, if any."""
        return None


def join(group: str, name: str) -> str:
    return f"{group}/{name}".strip("/")
