"""Checkpoints: each is one file, replaced whole, that holds a tree and its checksums."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dimred_dask.engine.runtime import log
from dimred_dask.store.arrays import decode, encode
from dimred_dask.store.locations import Location
from dimred_dask.store.serialization import Arrays, flatten, rebuild

_BYTE = np.dtype(np.uint8)


@dataclass(frozen=True)
class Checkpoints:
    """The engine's `Checkpoints`, in a folder."""

    folder: Location
    before_saving: Callable[[Any], None]
    """Given the summary: makes durable whatever else it vouches for, or forbids the save."""

    def save(self, key: str, done: int, summary: Any) -> None:
        self.before_saving(summary)
        arrays: Arrays = {}
        tree = flatten(summary, arrays)
        parts: list[Any] = []
        index = []
        for name, values in arrays.items():
            parts += encode(values)
            index.append((name, values.dtype.str, values.shape, len(parts[-2]) + 4))
        header = json.dumps({"done": done, "tree": tree, "arrays": index}).encode()
        (self.folder / key).write(
            len(header).to_bytes(8, "little"), *encode(np.frombuffer(header, _BYTE)), *parts
        )

    def load(self, key: str) -> tuple[int, Any] | None:
        """A checkpoint that a power cut has damaged counts as none."""
        if (entry := (self.folder / key).stat()) is None:
            return None
        try:
            with (self.folder / key).open() as file:
                length = min(int.from_bytes(file.read(8), "little"), entry.size)
                header = json.loads(decode(file.read(length + 4), _BYTE, (length,)).tobytes())
                arrays = {}
                for name, dtype, shape, size in header["arrays"]:
                    stored = np.empty(size, _BYTE)
                    arrays[name] = decode(stored[: file.readinto(stored)], np.dtype(dtype), shape)
            return header["done"], rebuild(header["tree"], arrays.__getitem__)
        except ValueError:
            log.info("The checkpoint %s is damaged, so its work is done again.", self.folder / key)
            return None
