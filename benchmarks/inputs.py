"""Seeded inputs, each kept with the eigenvalues that float64 arithmetic gives for it."""

import gzip
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Bench, Table

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
"""Where Debian's package dataset-fashion-mnist puts it."""
_KEPT, _RANK, _CELLS = 64, 512, 1 << 24
_REFERENCES: dict[Any, np.ndarray] = {}


@dataclass(frozen=True)
class Input:
    folder: Path
    shape: tuple[int, int]
    kind: str = "float32"

    def __str__(self) -> str:
        return "{:,} × {:,} {}".format(*self.shape, self.kind)

    @property
    def path(self) -> Path:
        return self.folder / "x.zarr"

    @property
    def variances(self) -> np.ndarray:
        return np.load(self.folder / "variances.npy")

    def error(self, model: dict[str, Any]) -> float:
        return eigenvalue_error(model["explained_variance"], self.variances)

    def table(self, bench: Bench, title: str) -> AbstractContextManager[Table]:
        """A table whose contenders are judged against this input's eigenvalues."""
        return bench.table(title, self.path, measure="eigenvalue error", judge=self.error)


def eigenvalue_error(found: Any, reference: np.ndarray) -> float:
    """The largest relative error among the kept eigenvalues."""
    return float(np.abs(np.asarray(found, np.float64) / reference[: len(found)] - 1).max())


def decaying(
    bench: Bench, shape: tuple[int, int], chunks: tuple[int, int], codec: str = "zstd"
) -> Input:
    """float32 rows in Zarr, off centre, whose i-th variance is 1/i until noise takes over."""

    def make(folder: Path) -> None:
        import zarr

        values = decaying_rows(*shape)
        compressors = {"zstd": "auto", "blosc": zarr.codecs.BloscCodec(cname="lz4"), "raw": None}
        zarr.create_array(
            folder / "x.zarr", data=values, chunks=chunks, compressors=compressors[codec]
        )
        np.save(folder / "variances.npy", variances(values))

    name = "decaying-{}x{}-in-{}x{}-{}".format(*shape, *chunks, codec)
    return Input(bench.cached(name, make), shape)


def decaying_rows(rows: int, columns: int) -> np.ndarray:
    rng, rank = np.random.default_rng(0), min(_RANK, rows, columns)
    directions = np.linalg.qr(rng.standard_normal((columns, rank), np.float32))[0].T
    directions *= np.arange(1, rank + 1, dtype=np.float32)[:, None] ** -0.5
    mean = rng.standard_normal(columns, np.float32) * np.linalg.norm(directions, axis=0)
    noise = float(rank**-0.5 / (1 + np.sqrt(columns / rows)))
    values = np.empty((rows, columns), np.float32)
    for block in _row_blocks(values):
        block[:] = rng.standard_normal((len(block), rank), np.float32) @ directions + mean
        if rank < columns:
            block += noise * rng.standard_normal(block.shape, np.float32)
    return values


def variances(values: np.ndarray) -> np.ndarray:
    """The leading eigenvalues of the covariance, through the smaller side's centred products."""
    from scipy.sparse.linalg import eigsh

    rows, columns = values.shape
    mean, products = values.mean(axis=0, dtype=np.float64), np.zeros((min(rows, columns),) * 2)
    for block in _row_blocks(values if rows >= columns else values.T):
        centred = block - (mean if rows >= columns else block.mean(1, np.float64, keepdims=True))
        products += centred.T @ centred
    if len(products) > 4000:
        leading = eigsh(products, _KEPT, v0=np.ones(len(products)) + products[0])[0]
    else:
        leading = np.linalg.eigvalsh(products)
    return np.sort(leading)[::-1] / (rows - 1)


def nystroem_error(values: np.ndarray, model: dict[str, Any]) -> float:
    """A model's error against RBF kernel PCA in float64, on the model's landmarks and gamma."""
    landmarks, gamma = np.asarray(model["landmarks"], np.float64), float(model["gamma"])
    if (key := (values.shape, landmarks.tobytes(), gamma)) not in _REFERENCES:
        _REFERENCES[key] = _nystroem_variances(values, landmarks, gamma)
    return eigenvalue_error(model["explained_variance"], _REFERENCES[key])


def _nystroem_variances(values: np.ndarray, landmarks: np.ndarray, gamma: float) -> np.ndarray:
    from sklearn.metrics.pairwise import rbf_kernel

    rows = len(values)
    among = rbf_kernel(landmarks, gamma=gamma)
    spectrum, vectors = np.linalg.eigh(among)
    kept = spectrum > 1e-12 * spectrum[-1]
    whitening, origin = vectors[:, kept] / np.sqrt(spectrum[kept]), among.mean(axis=0)
    total, products = 0.0, 0.0
    for start in range(0, rows, 10_000):
        block = np.asarray(values[start : start + 10_000], np.float64)
        features = (rbf_kernel(block, landmarks, gamma=gamma) - origin) @ whitening
        total, products = total + features.sum(axis=0), products + features.T @ features
    return np.linalg.eigvalsh(products - np.outer(total, total) / rows)[::-1] / (rows - 1)


def fashion_mnist() -> tuple[np.ndarray, np.ndarray]:
    """All 70,000 images as rows of bytes, and their labels (Zalando Research, MIT licence)."""
    if not FASHION_MNIST.is_dir():
        raise FileNotFoundError("Fashion-MNIST is absent: apt-get install dataset-fashion-mnist")

    def read(name: str, header: int) -> np.ndarray:
        files = (FASHION_MNIST / f"{part}-{name}-ubyte.gz" for part in ("train", "t10k"))
        content = b"".join(gzip.decompress(file.read_bytes())[header:] for file in files)
        return np.frombuffer(content, np.uint8)

    return read("images-idx3", 16).reshape(-1, 784), read("labels-idx1", 8)


def _row_blocks(values: np.ndarray) -> list[np.ndarray]:
    return np.array_split(values, max(1, values.size // _CELLS))
