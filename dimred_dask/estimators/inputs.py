"""What callers hand to an estimator, as a dataset."""

import sys
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import check_array, column_or_1d

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.data.matrix import InMemory
from dimred_dask.engine.passes.block_cache import persist_if_small
from dimred_dask.errors import InputError
from dimred_dask.numerics.blocks.arrays import masked_as_nan
from dimred_dask.sources import Preparation, zarr_matrix
from dimred_dask.sources.ndarrays.condensed import side_of


def as_dataset(X: Any) -> Dataset:
    """A dataset as it is; anything else as a bare one, with no stages."""
    if isinstance(X, Dataset):
        return X
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "fiub" and X.size:
        return Dataset(InMemory(_native(X)))
    if _is(X, "xarray", "DataArray"):
        data = as_dataset(X.data)
        return replace(data, names=_names(X.indexes.get(X.dims[1], ())))
    if _is(X, "dask.dataframe", "DataFrame"):
        return replace(as_dataset(X.to_dask_array(lengths=True)), names=_names(X.columns))
    if _is(X, "zarr", "Array") or _is(X, "h5py", "Dataset") or _is(X, "dask.array", "Array"):
        return _chunked(X)
    if np.ma.is_masked(X) and not _is(X, "pandas", "DataFrame"):
        X = masked_as_nan(X if X.dtype.kind in "fiub" else X.astype(float))
    values = check_array(X, accept_sparse=True, ensure_all_finite=False, input_name="X")
    return Dataset(InMemory(_native(values)), names=_names(getattr(X, "columns", ())))


def as_square(X: Any) -> Any:
    """A condensed vector of distances as its table; anything else as it is."""
    if not isinstance(X, np.ndarray) or X.ndim != 1:
        return X
    from scipy.spatial.distance import squareform

    side_of(len(X), "X")
    return squareform(X)


def as_training_data(X: Any) -> Dataset:
    """A dataset's `array` is only its values: the model gets no preprocessing or weights of it."""
    data = as_dataset(X)
    if data is not X and data.preparation is not None:
        data = replace(data, preparation=None, weights=None, feature_weights=None)
    return data if data.stages else persist_if_small(data).checked()


def as_new_data(X: Any, preparation: Preparation | None, names: Any) -> Dataset:
    """`X`, to be conformed to a model that has this preparation, or features of these names."""
    names = names if preparation is None else preparation.names
    known, columns = set(() if names is None else names), list(getattr(X, "columns", ()))
    if known and columns and (_names(columns) is not None or known <= set(map(str, columns))):
        columns = [name for name in columns if str(name) in known] or columns  # others may be text
        data = as_dataset(X := X[list(dict.fromkeys(columns))])
        data = replace(data, names=np.array(list(map(str, X.columns)), dtype=object))
    else:
        data = as_dataset(X)
    if _rescales(preparation) and data.preparation is None and _is(X, "dask.array", "Array"):
        from dimred_dask.engine.passes.dask_array import datasets_behind

        if any(_rescales(source.preparation) for source in datasets_behind(X)):
            raise InputError(
                "X comes from the array of a dataset that has normalize or log1p, and the model "
                "would apply them a second time. Pass the dataset, or open it without them."
            )
    return data


def is_lazy(X: Any) -> bool:
    """Whether results for `X` are Dask arrays rather than NumPy's."""
    if _is(X, "xarray", "DataArray"):
        X = X.data
    lazy = (
        ("dask.array", "Array"),
        ("dask.dataframe", "DataFrame"),
        ("zarr", "Array"),
        ("h5py", "Dataset"),
    )
    return isinstance(X, Dataset) or any(_is(X, *kind) for kind in lazy)


def with_targets(data: Dataset, y: Any, sample_weight: Any, feature_weights: Any = None) -> Dataset:
    """`data` with whichever of these are given, in the place of its own."""
    rows, features = data.shape
    if y is not None:
        data = replace(data, labels=_one_for_each(y, rows, "y"))
    if sample_weight is not None:
        weights = _one_for_each(sample_weight, rows, "sample_weight")
        data = replace(data, weights=weights.astype(float))
    if feature_weights is not None:
        weights = _one_for_each(feature_weights, features, "feature_weights", "feature")
        weights = weights.astype(float)
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise InputError("feature_weights must be finite, and 0 or more.")
        data = replace(data, feature_weights=weights)
    return data


def _one_for_each(values: Any, length: int, name: str, each: str = "row") -> np.ndarray:
    """Labels or weights, in memory. A masked one is missing."""
    values = values.compute() if _is(values, "dask.array", "Array") else values
    if np.ma.isMaskedArray(values) and values.mask.any():
        numbers = values.dtype.kind in "fiub"
        values = masked_as_nan(values) if numbers else np.where(values.mask, np.array(None), values)
    values = np.asarray(values)
    if values.ndim == 2 and values.shape[1] == 1 and name == "y":
        values = column_or_1d(values, warn=True)
    if values.shape != (length,):
        raise InputError(
            f"{name} has shape {values.shape}, and needs one value for each {each}: ({length},)."
        )
    return values


def _chunked(X: Any) -> Dataset:
    if X.ndim != 2 or X.dtype.kind not in "fiub":
        raise InputError(
            f"X must hold real numbers, samples by features, but it has shape {X.shape} and type "
            f"{X.dtype}. Reshape your data, or read it with open_dataset."
        )
    if _is(X, "zarr", "Array"):
        return Dataset(zarr_matrix(X))
    import dask.array as da

    from dimred_dask.engine.passes.dask_array import DaskMatrix, dataset_of

    if isinstance(X, da.Array):
        return dataset_of(X) or Dataset(DaskMatrix(X))
    return Dataset(DaskMatrix(da.from_array(X, name=False)))


def _rescales(preparation: Preparation | None) -> bool:
    return preparation is not None and (preparation.log1p or preparation.normalize is not None)


def _native(values: Any) -> Any:
    if values.dtype.kind == "f" and values.dtype.itemsize > 8:
        return values.astype(np.float64)
    return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))


def _names(columns: Any) -> np.ndarray | None:
    """Text, or numbers such as wavelengths. The numbers 0, 1, 2, ... are only positions."""
    labels = list(columns)
    named = all(isinstance(name, str | Real) for name in labels)
    if not named or labels == list(range(len(labels))):
        return None
    return np.array(list(map(str, labels)), dtype=object)


def _is(X: Any, module: str, name: str) -> bool:
    """`isinstance`, without importing a library that the caller has not."""
    return isinstance(X, getattr(sys.modules.get(module), name, ()))
