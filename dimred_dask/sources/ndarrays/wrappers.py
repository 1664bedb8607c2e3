"""Cubes that give a NetCDF variable the shape that NetCDF gives it, where HDF5 has another."""

from typing import Any

import numpy as np

from dimred_dask.sources.ndarrays.cube import Box, Cube, shape_of


class Padded(Cube):
    """NaN in the records that an unlimited axis has gained since this variable was last written."""

    def __init__(self, cube: Cube, shape: tuple[int, ...]) -> None:
        self.cube, self.source, self.shape, self.grain = cube, cube.source, shape, cube.grain
        self.dtype = np.result_type(np.float32, cube.dtype)
        self.buffers, self.copies = cube.buffers, cube.copies + 1

    def read(self, box: Box) -> np.ndarray:
        ends = zip(box, self.cube.shape, strict=True)
        written = tuple(slice(min(part.start, end), min(part.stop, end)) for part, end in ends)
        values = np.full(shape_of(box), np.nan, self.dtype)
        if all(shape := shape_of(written)):
            values[tuple(map(slice, shape))] = self.cube.read(written)
        return values

    def unpacked(self, copies: list[Any]) -> Cube:
        return Padded(self.cube.unpacked(copies), self.shape)


class Spelled(Cube):
    """Text that is stored with a last axis of single bytes."""

    def __init__(self, cube: Cube) -> None:
        self.cube, self.source, self.dtype = cube, cube.source, np.dtype(object)
        self.shape, self.grain, self.buffers = cube.shape[:-1], cube.grain[:-1], cube.buffers

    def read(self, box: Box) -> np.ndarray:
        letters = self.cube.read((*box, slice(0, self.cube.shape[-1])))
        words = ("".join(word) for word in letters.reshape(-1, letters.shape[-1]).tolist())
        text = [word.encode("latin-1").decode(errors="replace") for word in words]
        return np.array(text, dtype=object).reshape(shape_of(box))
