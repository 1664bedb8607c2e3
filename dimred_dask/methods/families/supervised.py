"""What LDA and kernel LDA share: the rows that have labels, their classes, and predictions."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import numpy as np

from dimred_dask.engine.dataset import Block, Dataset
from dimred_dask.engine.runtime import notice
from dimred_dask.engine.verbs import reduce
from dimred_dask.errors import InputError
from dimred_dask.methods.base import Method, are_kept
from dimred_dask.numerics.arrays import Array
from dimred_dask.numerics.classes import ClassMoments, class_moments_of
from dimred_dask.numerics.discriminants import Discriminants, nearest
from dimred_dask.numerics.eigen import count_for_share
from dimred_dask.numerics.labels import encode, has_label
from dimred_dask.numerics.moments import Features
from dimred_dask.numerics.tiles import spans
from dimred_dask.store.arrays import TEXT, storable, stored_dtype

LIKELY_CLASSES = 100
"""What a plan assumes, since it reads no label. A fit counts them and checks the budget again."""
MOST_CLASSES = 1_000_000
_LABELS_AT_ONCE = 1 << 20


@dataclass(eq=False, repr=False)
class Discriminant(Method):
    """A method whose scores separate classes, and which predicts the nearest projected mean."""

    uses = frozenset({"labels", "weights", "feature_weights"})
    offers = frozenset({"prediction"})

    def outputs_of_scores(self, scores: Array, include: Collection[str]) -> dict[str, Array]:
        found = super().outputs_of_scores(scores, include)
        if "prediction" in include:
            found["prediction"] = self.classes_[nearest(scores, self.centroids_)]
        return found

    def class_places(self, values: Array) -> np.ndarray:
        """Where each row's predicted class stands in `classes_`, as one column."""
        return nearest(self.project(values), self.centroids_)[:, None].astype(np.float64)

    def accuracy(self, data: Dataset) -> float:
        """The share of the labelled rows' weight whose class is predicted."""
        right, weight = reduce(data.where(is_labelled), self._right_and_all, title="accuracy")
        if not weight:
            raise InputError("No row has a label, so there is nothing to score.")
        return float(right / weight)

    def _right_and_all(self, block: Block) -> np.ndarray:
        weights = np.ones(len(block.rows)) if block.weights is None else block.weights
        found, labels = self.outputs(block.values, ("prediction",))["prediction"], block.labels
        assert labels is not None
        if (stored_dtype(found.dtype) == TEXT) != (stored_dtype(labels.dtype) == TEXT):
            found, labels = storable(found, TEXT), storable(labels, TEXT)  # 1 is the class "1"
        right = found == labels
        return np.array([weights @ right, weights.sum()])

    def check_count(self, most: int, limit: str) -> None:
        wanted = self.checked_parameters().n_components
        if isinstance(wanted, int) and wanted > most:
            raise InputError(
                f"n_components is {wanted}, but {self.name} finds at most {most} with {limit}. "
                "Ask for fewer."
            )

    def count_classes(self, data: Dataset) -> int:
        """How many classes there are at most, from the labels alone."""
        count = len(classes_of(data))
        self.check_count(count - 1, f"{count} classes")
        return count

    def kept_directions(self, found: Discriminants) -> np.ndarray:
        """The directions that `n_components` asks for."""
        wanted, count = self.checked_parameters().n_components, len(found.ratios)
        if not count:
            raise InputError("The classes all have the same mean, so no direction separates them.")
        if isinstance(wanted, float):
            count = min(count, count_for_share(found.ratios, found.ratios.sum(), wanted))
        elif isinstance(wanted, int):
            if wanted > count:
                notice(f"The class means span {count} dimension(s), so {are_kept(count)}.")
            count = min(count, wanted)
        return found.directions[:, :count]

    def adopt_classes(
        self, summary: ClassMoments, found: Discriminants, directions: np.ndarray
    ) -> None:
        self.classes_, self.priors_ = summary.classes, summary.weights / summary.weight
        self.n_components_, self.n_samples_ = directions.shape[1], summary.weight
        self.centroids_ = summary.deviations @ directions
        self.eigenvalues_ = found.ratios[: self.n_components_].copy()
        self.explained_variance_ratio_ = self.eigenvalues_ / found.ratios.sum()


def is_labelled(block: Block) -> np.ndarray:
    assert block.labels is not None
    return has_label(block.labels, block.data.unlabelled)


def classes_of(data: Dataset) -> np.ndarray:
    """The sorted classes of all rows, in use or not. Only the labels are read."""
    assert data.labels is not None
    classes, rows = np.empty(0, data.labels.dtype), 0
    for span in spans(data.shape[0], _LABELS_AT_ONCE):
        labels = np.asarray(data.labels[span])
        labels = labels[has_label(labels, data.unlabelled)]
        classes, rows = encode(np.concatenate([classes, labels]))[0], rows + len(labels)
        if len(classes) > MOST_CLASSES:
            break
    fractions = classes.dtype.kind == "f" and (classes != np.rint(classes)).any()
    if len(classes) > MOST_CLASSES or (fractions and 2 * len(classes) > min(rows, 20_000)):
        raise InputError(
            f"The labels look continuous: {rows:,} rows have {len(classes):,} different ones, and "
            "classes are needed. Bin them, or for cross_validate set learner: ridge."
        )
    check_classes(len(classes))
    return classes


def check_classes(count: int) -> None:
    if count < 2:
        raise InputError(
            f"The rows that have a label and a weight above zero are of {count} "
            f"class{'es' * (count != 1)}, and at least 2 are needed. Check the labels, and which "
            "one is `unlabelled`."
        )


def summed_by_class(
    data: Dataset, features: Features | None = None, title: str = "class scatter"
) -> ClassMoments:
    """One pass over rows that all have labels, with products in float64."""
    summary = reduce(data, partial(_summarise, features), title=title)
    check_classes(len(summary.classes) if summary else 0)
    return summary


def _summarise(features: Features | None, block: Block) -> ClassMoments | None:
    assert block.labels is not None
    return class_moments_of(block.values, block.labels, block.weights, features=features)
