"""Users' files as datasets. Each format is imported only when it is met."""

from dimred_dask.sources.apply_preprocessing import conform
from dimred_dask.sources.opening import open_dataset, with_rows
from dimred_dask.sources.preparation import Preparation
from dimred_dask.sources.reading import zarr_matrix
from dimred_dask.sources.stages import in_input_units, refilled

__all__ = [
    "Preparation",
    "conform",
    "in_input_units",
    "open_dataset",
    "refilled",
    "with_rows",
    "zarr_matrix",
]
