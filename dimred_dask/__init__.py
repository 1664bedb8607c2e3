"""Dimensionality reduction for data larger than memory."""

from importlib import import_module
from typing import Any

__version__ = "0.3.0"

# Names are imported on first use, so that a job pays only for the libraries it needs.
_HOMES = {
    "PCA": "estimators",
    "KernelPCA": "estimators",
    "LDA": "estimators",
    "KernelLDA": "estimators",
    "SparsePCA": "estimators",
    "LFA": "estimators",
    "cross_validate": "pipeline.cross_validation.python",
    "MDS": "estimators",
    "Isomap": "estimators",
    "LLE": "estimators",
    "ICA": "estimators",
    "KernelICA": "estimators",
    "InputError": "errors",
    "RunError": "errors",
    "computing_on": "engine.execute.device",
    "load": "models",
    "merge": "models",
    "save": "models",
    "open_dataset": "sources",
    "open_result": "pipeline.results.opening",
    "run": "pipeline.running.job",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
