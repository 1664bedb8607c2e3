"""Shapes, types, chunkings and stores drawn from a seed, and the data that has them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Bench
from benchmarks.inputs import variances

DTYPES = ("uint8", "float16", "float32", "float64")
STORES = ("raw", "zstd", "blosc", "sharded")
CLASSES = 8
_RANK, _CELLS = 48, 1 << 22


@dataclass(frozen=True)
class Draw:
    rows: int
    features: int
    dtype: str = "float32"
    chunk_bytes: float = 16e6
    store: str = "zstd"
    tiled: bool = False
    """Chunks split the columns too."""

    def __str__(self) -> str:
        return f"{self.rows:,} × {self.features:,} {self.dtype}"

    @property
    def chunks(self) -> tuple[int, int]:
        columns = -(-self.features // 4) if self.tiled else self.features
        rows = int(self.chunk_bytes / columns / np.dtype(self.dtype).itemsize)
        return max(1, min(rows, self.rows)), columns

    @property
    def is_large(self) -> bool:
        return self.rows >= 100_000 or self.rows * self.features >= 5e7

    @property
    def layout(self) -> str:
        return "{}, {} chunks of {:,} × {:,}".format(self, self.store, *self.chunks)

    def values(self) -> tuple[np.ndarray, np.ndarray]:
        """Off-centre mixtures of peaked sources of falling variance, with noise; and classes."""
        random, rank = np.random.default_rng(0), min(_RANK, self.features)
        mixing = np.linalg.qr(random.standard_normal((self.features, rank), np.float32))[0].T
        mixing /= np.arange(1, rank + 1, dtype=np.float32)[:, None] ** 0.5
        mixing /= np.linalg.norm(mixing) / self.features**0.5
        values, labels = np.empty((self.rows, self.features), self.dtype), []
        for block in np.array_split(values, -(-values.size // _CELLS)):
            sources = random.laplace(0, 0.5**0.5, (len(block), rank)).astype(np.float32)
            rows = sources @ mixing + random.random(block.shape, np.float32)
            block[:] = np.clip(24 * rows + 100, 0, 255) if self.dtype == "uint8" else rows
            labels.append(sources[:, :CLASSES].argmax(axis=1))
        return values, np.concatenate(labels)

    def stored(self, bench: Bench) -> Path:
        """A Zarr group of rows `x` and labels `y`, beside the float64 `variances.npy`."""
        name = "drawn-{0.rows}x{0.features}-{0.dtype}-in-{1}x{2}-{0.store}"
        return bench.cached(name.format(self, *self.chunks), self._write) / "data.zarr"

    def _write(self, folder: Path) -> None:
        import zarr

        values, labels = self.values()
        options: dict[str, Any] = {
            "raw": {"compressors": None},
            "zstd": {},
            "blosc": {"compressors": zarr.codecs.BloscCodec(cname="lz4", shuffle="shuffle")},
            "sharded": {
                "shards": (
                    min(16, -(-self.rows // self.chunks[0])) * self.chunks[0],
                    self.chunks[1],
                )
            },
        }[self.store]
        group = zarr.open_group(folder / "data.zarr", mode="w")
        group.create_array("x", data=values, chunks=self.chunks, **options)
        group.create_array("y", data=labels, chunks=(100_000,))
        np.save(folder / "variances.npy", variances(values))


def drawn(
    random: np.random.Generator,
    count: int,
    cells: tuple[float, float],
    features: tuple[int, int] = (8, 4096),
    most_rows: float = np.inf,
) -> list[Draw]:
    """A Latin hypercube, so that even a few draws cover each range and each kind."""

    def between(low: float, high: float) -> np.ndarray:
        return low * (high / low) ** ((random.permutation(count) + random.random(count)) / count)

    def among(kinds: tuple[Any, ...]) -> list[Any]:
        return random.permutation(np.resize(random.permutation(kinds), count)).tolist()

    widths = between(*features).round()
    heights = np.clip(between(*cells) / widths, 1000, max(1000, most_rows)).round()
    shapes = heights.astype(int).tolist(), widths.astype(int).tolist()
    layouts = between(1e5, 1e9).tolist(), among(STORES), among((False, True))
    return [Draw(*each) for each in zip(*shapes, among(DTYPES), *layouts, strict=True)]
