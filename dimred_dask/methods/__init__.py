"""One method for each file: a row map, a mergeable summary and a small solve."""

from importlib import import_module

from dimred_dask.methods.base import Method

CLASS_NAMES = {
    "pca": "PCA",
    "kernel_pca": "KernelPCA",
    "lda": "LDA",
    "kernel_lda": "KernelLDA",
    "sparse_pca": "SparsePCA",
    "lfa": "LFA",
    "mds": "MDS",
    "isomap": "Isomap",
    "lle": "LLE",
    "ica": "ICA",
    "kernel_ica": "KernelICA",
}


def method_class(name: str) -> type[Method]:
    """The class of a config's `method`, imported only now."""
    return getattr(import_module(f"{__name__}.{name}"), CLASS_NAMES[name])
