"""What every method has in common. Nothing here imports scikit-learn, which costs a job 1 s."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, fields, replace
from functools import cache, partial
from typing import Any, ClassVar, Self, get_type_hints

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from dimred_dask.engine.data.dataset import Block, Check, Dataset, Stage, no_check
from dimred_dask.engine.execute.blas import blas_for_solves
from dimred_dask.engine.execute.budget import allowance
from dimred_dask.engine.execute.device import computing_on, on_device, uses_gpu
from dimred_dask.engine.runtime import Footprint, current, notice, using
from dimred_dask.errors import InputError, RowError, first_refusal
from dimred_dask.methods.checking import Answer, Checking, EarlyWrite, ScoreCheck, check_alone
from dimred_dask.numerics.blocks.arrays import Array, beside, score_dtype
from dimred_dask.numerics.blocks.finite import first_non_finite
from dimred_dask.sources.preparation import Preparation


@dataclass(frozen=True)
class Plan:
    """What a fit will do, from the data's metadata alone."""

    solver: str
    passes: int
    n_components: int
    footprint: Footprint
    estimated: frozenset[str] = frozenset()
    """Which of `passes` and `n_components` depend on the values."""
    early: EarlyWrite | None = None


@dataclass(eq=False, repr=False)
class Method(ABC):
    """A dataclass whose fields are its parameters.

    Its whole fitted state is its attributes that end in an underscore. They are arrays, scalars,
    tuples, lists, dicts and this package's dataclasses, so that a store can hold them.
    """

    name: ClassVar[str]
    """The `method` of a config."""
    uses: ClassVar[frozenset[str]] = frozenset()
    """What it takes of a dataset: labels (which it then needs), weights, feature_weights."""
    offers: ClassVar[frozenset[str]] = frozenset()
    """The names that `output.include` may hold."""
    flags: ClassVar[frozenset[str]] = frozenset()
    """The `outputs` that mark rows which a job counts."""

    has_gpu_path: ClassVar[bool] = False
    is_linear: ClassVar[bool] = False
    """Its maps are light work, and a NaN or an infinity in a row shows in the scores."""
    offloads = False
    """Set on a snapshot whose row maps run on the GPU."""

    @abstractmethod
    def plan(self, data: Dataset) -> Plan:
        """Refuse a shape that cannot work, and say what a fit would take. No value is read."""

    @abstractmethod
    def _learn(self, data: Dataset, plan: Plan) -> np.ndarray | None:
        """Set `n_components_` and the rest. Return the rows' scores if the fit computed them."""

    @abstractmethod
    def project(self, values: Array) -> Array:
        """The scores of dense or CSR rows, which may be none, in their `score_dtype`."""

    def reconstruct(self, scores: Array) -> Array:
        """The rows that have these scores."""
        raise InputError(f"{self.name} cannot map scores back to the input.")

    def outputs(self, values: Array, include: Collection[str]) -> dict[str, Array]:
        """`scores`, and each name in `include`, with one entry for each row."""
        return self.outputs_of_scores(self.project(values), include)

    def outputs_of_scores(self, scores: Array, include: Collection[str]) -> dict[str, Array]:
        found = {"scores": scores}
        if "reconstruction" in include:
            found["reconstruction"] = self.reconstruct(scores)
        if "t2" in include:
            standardized = scores / beside(scores, self.score_variance**0.5, scores.dtype)
            found["t2"] = np.einsum("ij,ij->i", standardized, standardized)
        return found

    @property
    def score_variance(self) -> np.ndarray:
        """The variance of each score over the training rows."""
        return self.explained_variance_  # type: ignore[attr-defined]

    def score_check(self) -> ScoreCheck | None:
        """The expected variances of the training rows' scores, if the fit knows them."""
        return None

    def all_shares(self) -> np.ndarray:
        """`explained_variance_ratio_` as if every component were kept, from the summary."""
        whole = self.restore(self.parameters | {"n_components": "all"}, self.state)
        return self.merged([whole]).state["explained_variance_ratio_"]

    def projection_footprint(self, data: Dataset, n_components: int) -> Footprint:
        """What `outputs` needs for a block of `data`, beyond what it returns."""
        return Footprint(task=64 << 20, held=16 * n_components * data.shape[1])

    def learn(self, data: Dataset, early: EarlyWrite | None = None) -> Dataset:
        """Fit to `data`, and return its scores, which are lazy unless the fit computed them."""
        self.checked_parameters()
        self.check_data(data)
        plan = replace(self.plan(data), early=early)
        self._forget()
        try:
            with using(footprint=plan.footprint), computing_on(self._device(data)):
                if not data.matrix.in_memory:
                    allowance(data, plan.footprint)  # refuse a small budget before any reading
                self.n_components_ = plan.n_components
                with blas_for_solves(plan.footprint.solve):
                    scores = self._learn(on_device(data), plan)
        except BaseException:
            self._forget()  # a failed fit must not look fitted
            raise
        self.describe_input(data)
        return self.scores(data) if scores is None else data.with_values(scores)

    def _searched(
        self,
        data: Dataset,
        early: EarlyWrite | None,
        search: Callable[[Checking[Answer]], Answer],
        adopt: Callable[[Answer], np.ndarray],
    ) -> Answer:
        """The answer of `search`. `adopt` takes one on trial, and returns its scores' factors."""
        if early is None:
            return search(check_alone)

        def checking(answer: Answer, scores: Dataset) -> np.ndarray:
            factors, early.answer = adopt(answer), answer
            self.describe_input(data)
            return early.write(
                self, scores.map(partial(scaled, factors), len(factors), scores.dtype)
            )

        answer = search(checking)
        early.stands = answer is early.answer
        return answer

    def _forget(self) -> None:
        for name in self.state:
            delattr(self, name)

    @property
    def is_fitted(self) -> bool:
        return "n_components_" in vars(self) and "n_features_in_" in vars(self)

    def scores(self, data: Dataset) -> Dataset:
        """The lazy scores of `data`."""
        self.check_width(data)
        data, check = self.deferring_check(data.for_light_work() if self.is_linear else data)
        each = partial(_scored, self.snapshot().project, check)
        return data.mapped(Stage(each, self.n_components_, score_dtype(data.dtype)))

    def deferring_check(self, data: Dataset) -> tuple[Dataset, Check]:
        """`data` to project, and the check to make of a block whose scores are not finite."""
        return data.unchecked() if self.is_linear else (data, no_check)

    def check_width(self, data: Dataset) -> None:
        if data.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {data.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )

    def snapshot(self) -> Self:
        """A copy for lazy tasks, without the summary. A later fit does not change it."""
        copied = copy(self)
        vars(copied).pop("summary_", None)
        copied.offloads = self.has_gpu_path and uses_gpu()
        return copied

    def _device(self, data: Dataset) -> str:
        if uses_gpu() and not (self.has_gpu_path and data.density is None):
            notice(f"{self.name} runs on the CPU: the GPU takes pca and kernel_pca of dense data.")
            return "cpu"
        return current().device

    def describe_input(self, data: Dataset) -> None:
        self.n_features_in_, self.input_dtype_ = data.shape[1], data.dtype.name
        if "feature_weights" in self.uses:
            self.feature_weights_ = data.feature_weights
        self.preparation_ = data.preparation
        if data.names is not None:
            self.feature_names_in_ = np.asarray(data.names, dtype=object)

    def known_preparation(self) -> Preparation:
        """`preparation_`, or else what is known of the features of a bare array."""
        names, weights = self.state.get("feature_names_in_"), self.state.get("feature_weights_")
        bare = Preparation(self.n_features_in_, names, feature_weights=weights)
        return self.state.get("preparation_") or bare

    def check_data(self, data: Dataset, fewest_rows: int = 2) -> None:
        rows, features = data.shape
        if rows < fewest_rows or not features:
            raise InputError(
                f"The input has {rows} sample{'s' * (rows != 1)} (rows) and {features} feature(s), "
                f"and {self.name} needs at least {fewest_rows} rows and 1 feature."
            )
        if "labels" in self.uses and data.labels is None:
            raise InputError(f"{self.name} needs a label for each row: set input.labels.")
        for option in ("weights", "feature_weights"):
            if getattr(data, option) is not None and option not in self.uses:
                raise InputError(f"{self.name} cannot use input.{option}; remove that key.")

    def check_same_input(self, other: Self) -> None:
        """Refuse to merge models whose parameters or features differ."""
        for name, value in self.parameters.items():
            if not np.array_equal(value, other.parameters[name]):
                raise InputError(
                    f"The models differ in {name} ({value} and {other.parameters[name]}), "
                    "so they cannot be merged."
                )
        if difference := self.known_preparation().difference(other.known_preparation()):
            raise InputError(
                f"The models differ in their {difference}, so they cannot be merged. "
                "Fit every part to the same columns, with the same options."
            )

    def checked_parameters(self) -> Any:
        """The parameters as validated, such as "all" for None."""
        given = {name: _plain(value) for name, value in self.parameters.items()}
        try:
            return self.schema().model_validate(given)
        except ValidationError as error:
            name, reason = first_refusal(error)
            raise InputError(f"{self.name}: {name} is {given[name]!r:.80}: {reason}.") from None

    @classmethod
    @cache
    def schema(cls) -> type[BaseModel]:
        """The pydantic model of the parameters, from which a config's step is derived."""
        types = get_type_hints(cls, include_extras=True)
        declared: dict[str, Any] = {f.name: (types[f.name], f.default) for f in fields(cls)}
        return create_model(cls.__name__, __config__=ConfigDict(extra="forbid"), **declared)

    @property
    def parameters(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def state(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if name.endswith("_") and not name.startswith("_")
        }

    @classmethod
    def restore(cls, parameters: dict[str, Any], state: dict[str, Any]) -> Self:
        method = cls(**parameters)
        vars(method).update(state)
        return method

    @classmethod
    def merged(cls, parts: list[Self]) -> Self:
        """The model of the union of the data that `parts` were fitted to."""
        raise InputError(f"{cls.name} models cannot be merged; only pca and lda models can.")


def are_kept(count: int, noun: str = "component") -> str:
    return f"1 {noun} is kept" if count == 1 else f"{count} {noun}s are kept"


@contextmanager
def naming_rows(block: Block) -> Iterator[None]:
    """Convert a `RowError` about `block.values` to an `InputError` that locates the row."""
    try:
        yield
    except RowError as error:
        place = block.data.matrix.locate(int(block.rows[error.position]))
        raise InputError(f"{place}: {error.problem}") from None


def refuse_overflow(block: Block, check: Check, name: str, values: Array) -> None:
    """Refuse outputs that overflowed, since a NaN would be mistaken for a dropped row."""
    if (found := first_non_finite(values[:, None] if values.ndim == 1 else values)) is not None:
        check(block)
        raise InputError(
            f"{block.data.matrix.locate(int(block.rows[found[0]]))}: the values are too large: "
            f"their {name} would overflow {values.dtype}. If one stands for a missing value, "
            "make it NaN; else rescale the data, or store it as float64."
        )


def _scored(project: Callable[[Array], Array], check: Check, block: Block) -> Block:
    with np.errstate(over="ignore", invalid="ignore"), naming_rows(block):
        scores = project(block.values)
    refuse_overflow(block, check, "scores", scores)
    return replace(block, values=scores)


def scaled(factors: np.ndarray, scores: Array) -> Array:
    """The first scores, each times its factor."""
    return scores[:, : len(factors)] * beside(scores, factors, scores.dtype)


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
