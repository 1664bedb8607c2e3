"""What LDA and kernel LDA share: the rows that have labels, their classes, and predictions."""

from collections.abc import Collection
from copy import copy
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from pydantic import PlainValidator

from dimred_dask.engine.data.dataset import Block, Dataset
from dimred_dask.engine.execute.reduce import reduce
from dimred_dask.engine.runtime import notice
from dimred_dask.errors import InputError
from dimred_dask.methods.base import Method, are_kept
from dimred_dask.methods.checking import ScoreCheck
from dimred_dask.methods.parameters import NonNegative
from dimred_dask.methods.solvers.discriminant import check_classes
from dimred_dask.numerics.blocks.arrays import Array
from dimred_dask.numerics.blocks.labels import encode, has_label
from dimred_dask.numerics.blocks.tiles import by_tiles, spans, tile_rows
from dimred_dask.numerics.linalg.discriminants import (
    Discriminants,
    bayes_rule,
    decisions,
    likeliest,
)
from dimred_dask.numerics.linalg.eigen import count_for_share
from dimred_dask.numerics.summaries.classes import ClassMoments
from dimred_dask.store.arrays import TEXT, storable, stored_dtype

LIKELY_CLASSES = 100
"""What a plan assumes, since it reads no label. A fit counts them and checks the budget again."""
MOST_CLASSES = 1_000_000
_LABELS_AT_ONCE = 1 << 20


def _check_priors(value: Any) -> list[float] | None:
    if value is None:
        return None
    try:  # a mapping or a Series is refused: its order need not be that of the classes
        priors = np.array(value if isinstance(value, list | tuple | np.ndarray) else (), float)
    except (TypeError, ValueError):
        priors = np.empty(0)
    if priors.ndim != 1 or len(priors) < 2:
        raise ValueError("must be a list with a number for each class, in their sorted order")
    if not ((priors >= 0).all() and 0 < priors.sum() < np.inf):
        raise ValueError("must be finite and 0 or more, and not all 0")
    return priors.tolist()


Priors = Annotated[
    Any, PlainValidator(_check_priors, json_schema_input_type=list[NonNegative] | None)
]


@dataclass(eq=False, repr=False, kw_only=True)
class Discriminant(Method):
    """A method whose scores separate classes, and which predicts by Bayes' rule.

    The rule is linear in the scores along all of Fisher's directions, kept or not. Where the kept
    ones are not those, `decision_map_` holds the attributes that make `project` give them.
    """

    uses = frozenset({"labels", "weights", "feature_weights"})
    offers = frozenset({"prediction"})

    priors: Priors = None

    def classifier(self) -> Self:
        """A copy whose scores are the ones that the rule takes."""
        whole = copy(self)
        vars(whole).update(self.decision_map_)
        return whole

    def outputs(self, values: Array, include: Collection[str]) -> dict[str, Array]:
        found = super().outputs(values, include)
        if "prediction" in include:
            found["prediction"] = self.classes_[self._places(values, found["scores"])]
        return found

    def _places(self, values: Array, scores: Array) -> np.ndarray:
        if not self.decision_map_:
            return self.class_places(scores)
        whole = self.classifier()
        step = tile_rows(whole.n_components_, 1 << 20)
        return by_tiles(lambda tile: self.class_places(whole.project(tile)), values, step)

    def class_places(self, scores: Array) -> np.ndarray:
        """Where each row's predicted class stands in `classes_`, from the classifier's scores."""
        return likeliest(scores, self.decision_slopes_, self.decision_intercepts_)

    def class_decisions(self, scores: Array) -> np.ndarray:
        """Each class's log posterior, up to a constant for each row, from the same scores."""
        return decisions(scores, self.decision_slopes_, self.decision_intercepts_)

    def score_check(self) -> ScoreCheck:
        return ScoreCheck(self.score_variance_, uncorrelated=False, labelled_only=True)

    def accuracy(self, data: Dataset) -> float:
        """The share of the labelled rows' weight whose class is predicted."""
        scores = self.classifier().scores(data.where(is_labelled))
        right, weight = reduce(scores, self._right_and_all, title="accuracy")
        if not weight:
            raise InputError("No row has a label, so there is nothing to score.")
        return float(right / weight)

    def _right_and_all(self, block: Block) -> np.ndarray:
        weights = np.ones(len(block.rows)) if block.weights is None else block.weights
        found, labels = self.classes_[self.class_places(block.values)], block.labels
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
        self,
        summary: ClassMoments,
        found: Discriminants,
        directions: np.ndarray,
        within: np.ndarray,
    ) -> None:
        """`directions` are the first of `found`, and `within` the real scatter along each."""
        self.classes_, self.priors_ = summary.classes, self._priors_of(summary)
        self.n_components_, self.n_samples_ = directions.shape[1], summary.weight
        self.centroids_ = summary.deviations @ directions
        self.eigenvalues_ = found.ratios[: self.n_components_].copy()
        self.explained_variance_ratio_ = self.eigenvalues_ / found.ratios.sum()
        squares = within[: self.n_components_] + summary.weights @ self.centroids_**2
        self.score_variance_ = squares / (summary.weight - 1)

    def adopt_rule(self, centres: np.ndarray, covariance: np.ndarray, **map_: Any) -> None:
        """Given the classes' means and shared covariance, in the scores that `map_` gives."""
        self.decision_map_ = map_ and {**map_, "n_components_": centres.shape[1]}
        rule = bayes_rule(centres, covariance, self.priors_)
        self.decision_slopes_, self.decision_intercepts_ = rule

    def _priors_of(self, summary: ClassMoments) -> np.ndarray:
        given, classes = self.checked_parameters().priors, summary.classes
        if given is None:
            return summary.weights / summary.weight
        if len(given) != len(classes):
            listed = ", ".join(map(str, classes[:10])) + ", ..." * (len(classes) > 10)
            raise InputError(
                f"priors has {len(given):,} numbers, but the rows in use have {len(classes):,} "
                f"classes. Give one for each, in this order: {listed}."
            )
        if abs((total := sum(given)) - 1) > 1e-5:
            notice(f"The priors add up to {total:g}, so they were divided by that.")
        return np.array(given) / total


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
