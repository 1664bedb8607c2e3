"""Fisher's linear discriminant analysis, from one pass."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import reduce as fold
from operator import add
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from dimred_dask.engine.data.dataset import Block, Dataset
from dimred_dask.engine.execute.reduce import reduce
from dimred_dask.engine.runtime import Footprint, notice, using
from dimred_dask.errors import InputError
from dimred_dask.methods.base import Plan
from dimred_dask.methods.families.linear import LinearMethod
from dimred_dask.methods.families.supervised import (
    LIKELY_CLASSES,
    Discriminant,
    classes_of,
    is_labelled,
)
from dimred_dask.methods.parameters import Components
from dimred_dask.methods.solvers import SQUARE_IS_CHEAP, is_wide
from dimred_dask.methods.solvers.covariance import scatter_footprint
from dimred_dask.methods.solvers.discriminant import (
    Solved,
    directions_of,
    summed_by_class,
    wide_directions,
)
from dimred_dask.methods.solvers.spectrum import spectrum_plan
from dimred_dask.numerics.blocks.labels import encode
from dimred_dask.numerics.linalg.discriminants import freedom
from dimred_dask.numerics.linalg.eigen import signs
from dimred_dask.numerics.summaries.classes import ClassMoments, Grouped, class_moments_of

_WIDEST_SCATTER = SQUARE_IS_CHEAP["cpu"]


@dataclass(eq=False, repr=False)
class LDA(Discriminant, LinearMethod):
    """Linear discriminant analysis of any number of rows and of thousands of classes.

    Parameters
    ----------
    n_components : int, float or "all"
        How many directions (at most the classes less one), or the share (below 1) of the
        separation that they must reach.
    shrinkage : float, "auto" or None
        From 0 to 1: how far the covariance within classes is moved towards a sphere. "auto" moves
        it towards its diagonal, by an amount that it estimates.
    per_class : bool
        One direction for each class, against that class's own scatter.
    priors : list of float or None
        Each class's probability, in the order of `classes_`. None takes their shares of the rows.
        Predictions use them and all directions, whatever `n_components` and `per_class` are.

    Attributes
    ----------
    classes_, priors_ : (n_classes,)
    means_ : (n_classes, n_features)
    scalings_ : (n_features, n_components)
        The scores, `(x - mean_) @ scalings_`, have unit variance within classes.
    centroids_ : (n_classes, n_components)
    eigenvalues_, explained_variance_ratio_ : (n_components,)
        The scatter between classes over that within, and its shares.
    score_variance_ : (n_components,)
        The variance of each score over the labelled training rows.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from dimred_dask import LDA
    >>> LDA().fit(*load_iris(return_X_y=True)).explained_variance_ratio_.round(4)
    array([0.9912, 0.0088])
    """

    name = "lda"

    n_components: Components = "all"
    _: KW_ONLY
    shrinkage: Annotated[float, Field(ge=0, le=1)] | Literal["auto"] | None = None
    per_class: bool = False

    def plan(self, data: Dataset) -> Plan:
        wanted, (rows, width) = self.checked_parameters().n_components, data.shape
        if not self.per_class:
            self.check_count(min(rows - 1, width), f"{rows:,} rows of n_features={width}")
        most = min(rows, max(width, LIKELY_CLASSES)) if self.per_class else min(rows - 1, width)
        count = wanted if isinstance(wanted, int) else most
        estimated = frozenset(() if isinstance(wanted, int) else ("n_components",))
        if self._is_wide(data):
            inner = spectrum_plan(data, copies=6)
            return Plan("gram", inner.passes + 1, count, inner.footprint, estimated)
        footprint = self._footprint(data, 2 if self.per_class else LIKELY_CLASSES)
        return Plan("scatter", 1, count, footprint, estimated)

    def count_classes(self, data: Dataset) -> int:
        if not self.per_class:
            return super().count_classes(data)
        count = len(classes_of(data))
        if self.checked_parameters().n_components not in ("all", count):
            raise InputError(
                f"n_components is {self.n_components}, but per_class gives one for each of the "
                f"{count} classes. Set it to all."
            )
        return count

    def _learn(self, data: Dataset, plan: Plan) -> None:
        classes, data = self.count_classes(data), data.where(is_labelled)
        self.feature_weights_, self.input_dtype_ = data.feature_weights, data.dtype.name
        if plan.solver == "gram":
            self._adopt(wide_directions(data, self.checked_parameters().shrinkage))
            return
        with using(footprint=self._footprint(data, classes)):
            if self.per_class:
                self._solve(reduce(data, _summarise_each, title="class scatters"))
            else:
                self._solve(summed_by_class(data))

    @classmethod
    def merged(cls, parts: list[Self]) -> Self:
        first = parts[0]
        for part in parts:
            first.check_same_input(part)
            if "summary_" not in part.state:
                raise InputError(
                    f"An lda model of fewer rows than features, with over {_WIDEST_SCATTER:,} "
                    "features, keeps no scatter to merge. Fit all of the rows in one job."
                )
        if len({isinstance(part.classes_[0], str) for part in parts}) > 1:
            raise InputError("Some models' labels are text and some numbers, so they cannot merge.")
        union = cls.restore(first.parameters, first.state)
        floats = [part.input_dtype_ for part in parts if part.input_dtype_.startswith("float")]
        union.input_dtype_ = min(floats, default=first.input_dtype_)  # the coarsest sorts first
        union._solve(fold(add, (part.summary_ for part in parts)))
        return union

    def _solve(self, summary: ClassMoments | Grouped) -> None:
        shrinkage = self.checked_parameters().shrinkage
        self._adopt(directions_of(summary, shrinkage, self.feature_weights_, self.input_dtype_))
        self.summary_ = summary

    def _adopt(self, solved: Solved) -> None:
        summary, found, every = solved.means, solved.scored, solved.pooled.directions
        if found.regularised:
            notice(
                f"The classes differ in {found.regularised} dimension(s) in which they have no "
                "spread, so the scatter within them was regularised. Set shrinkage if the rows "
                "are few."
            )
        if self.per_class and every.size:
            directions = found.directions
        else:
            directions = self.kept_directions(solved.pooled)
            directions = directions * signs(directions.T)
        self.adopt_map(summary.mean, directions, solved.variance, 1.0)
        self.adopt_classes(summary, found, directions, solved.within)
        self.means_ = summary.origin + summary.offsets
        # As scikit-learn's does, the rule divides the scatter by the number of rows.
        covariance = np.eye(every.shape[1]) * freedom(summary) / summary.weight
        if self.per_class or directions.shape != every.shape:
            centres = summary.deviations @ every
            self.adopt_rule(centres, covariance, scalings_=every, projects_in_float32_=False)
        else:
            self.adopt_rule(self.centroids_, covariance)

    def _is_wide(self, data: Dataset) -> bool:
        return is_wide(data) and data.shape[1] > _WIDEST_SCATTER and not self.per_class

    def _footprint(self, data: Dataset, classes: int) -> Footprint:
        width = data.shape[1]
        one, means = scatter_footprint(width, data.block_rows, width), 8 * classes * width
        summary = one.summary * (classes if self.per_class else 1) + means
        in_a_block = 8 * width * min(classes, data.block_rows)
        task = one.task + one.summary + 4 * in_a_block
        return replace(one, task=task, summary=summary, solve=7 * one.summary + 5 * means)


def _summarise_each(block: Block) -> Grouped:
    assert block.labels is not None
    classes, codes = encode(block.labels)
    parts = {}
    for number, label in enumerate(classes.tolist()):
        rows = np.flatnonzero(codes == number)
        weights = None if block.weights is None else block.weights[rows]
        if part := class_moments_of(block.values[rows], block.labels[rows], weights):
            parts[label] = part
    return Grouped(parts)
