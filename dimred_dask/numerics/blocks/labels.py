"""Labels, which are numbers or text: which rows have one, and their classes."""

from typing import Any

import numpy as np

from dimred_dask.errors import InputError


def has_label(labels: np.ndarray, unlabelled: Any = None) -> np.ndarray:
    """False for None, NaN, NaT, empty text and the value `unlabelled`."""
    if labels.dtype.kind in "OUST":
        texts = labels.tolist()
        known = {text: not (_is_missing(text) or _equal(text, unlabelled)) for text in set(texts)}
        return np.fromiter(map(known.__getitem__, texts), bool, len(texts))
    present = labels == labels
    marker = unlabelled if isinstance(unlabelled, int) else _number(unlabelled)
    return present & (labels != marker) if labels.dtype.kind in "biuf" else present


def encode(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes of labels that are all present, and each label's place among them."""
    if labels.dtype.kind != "O":
        return np.unique(labels, return_inverse=True)
    try:  # NumPy would sort every row's object, and not just one of each
        classes = np.array(sorted(set(labels.tolist())), dtype=object)
    except TypeError:
        raise InputError("The labels mix text with numbers. Make them all one kind.") from None
    return classes, places(labels, classes)


def places(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Where each label stands in the sorted `classes`, which hold them all."""
    if labels.dtype.kind != "O":
        return classes.searchsorted(labels)
    place = {name: number for number, name in enumerate(classes.tolist())}
    return np.fromiter(map(place.__getitem__, labels.tolist()), np.intp, len(labels))


def _is_missing(label: Any) -> bool:
    same = label == label  # pandas' NA answers with neither true nor false
    return label is None or not (isinstance(same, bool | np.bool_) and same) or label in ("", b"")


def _equal(label: Any, marker: Any) -> bool:
    """A config's `unlabelled: 0` also means the text "0", and the other way round."""
    if marker is None or isinstance(label, str) == isinstance(marker, str):
        return bool(label == marker)
    return str(label) == str(marker) or _number(label) == _number(marker)


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return np.nan
