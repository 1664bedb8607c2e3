"""What ICA and kernel ICA share: another method's scores, whitened once and turned by FastICA."""

from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np

from dimred_dask.engine.data.blocks import block_bytes
from dimred_dask.engine.data.dataset import Block, Dataset
from dimred_dask.engine.execute.reduce import reduce
from dimred_dask.engine.passes.block_cache import materialize, room
from dimred_dask.engine.runtime import Footprint, notice, using
from dimred_dask.methods.base import Method, Plan, scaled
from dimred_dask.methods.checking import ScoreCheck
from dimred_dask.methods.parameters import Count, Positive, Seed
from dimred_dask.numerics.blocks.arrays import Array, beside, score_dtype
from dimred_dask.numerics.linalg.contrasts import contrast_sums, nearest_rotation


@dataclass(eq=False, repr=False, kw_only=True)
class UnmixingMethod(Method):
    """The sources are `principal scores @ unmixing_.T`."""

    uses = frozenset({"weights", "feature_weights"})
    offers = frozenset({"reconstruction", "reconstruction_error", "t2"})
    principal_class: ClassVar[type[Method]]
    """The method that gives uncorrelated scores. It takes the parameters that it has in common."""

    fun: Literal["logcosh", "exp", "cube"] = "logcosh"
    max_iter: Count = 200
    tol: Positive = 1e-4
    random_state: Seed = 0

    def principal(self) -> Any:
        """That method, fitted if this one is."""
        names = {field.name for field in fields(self.principal_class)} & set(self.parameters)
        shared = {name: getattr(self, name) for name in names}
        return self.principal_class.restore(shared, getattr(self, "principal_", {}))

    def plan(self, data: Dataset) -> Plan:
        plan = self.principal().plan(data)
        count, first = plan.n_components, plan.footprint
        projecting = self.projection_footprint(data, count)
        size = data.shape[0] * count * score_dtype(data.dtype).itemsize
        whitened = size if size <= room() else room() if "n_components" in plan.estimated else 0
        footprint = Footprint(
            task=max(first.task, projecting.task + 16 * count * data.block_rows)
            + block_bytes(data),
            summary=max(first.summary, 8 * count**2),
            held=max(first.held, projecting.held + whitened),
            solve=max(first.solve, 64 * count**2),
        )
        return replace(
            plan, solver=f"{plan.solver} + fastica", passes=plan.passes + 1, footprint=footprint
        )

    def projection_footprint(self, data: Dataset, n_components: int) -> Footprint:
        return self.principal().projection_footprint(data, n_components)

    def _learn(self, data: Dataset, plan: Plan) -> None:
        principal = self.principal()
        scores = principal.learn(data)
        self.n_components_, rows = principal.n_components_, principal.n_samples_
        # As in scikit-learn, a source has variance 1 when it is divided by n.
        deviations = np.sqrt(principal.explained_variance_ * (rows - 1) / rows)
        whitening = self._signs(principal) / deviations
        # The plan has room for the copy that the budget counts by itself once the rows are mapped.
        with using(footprint=replace(plan.footprint, task=plan.footprint.task - block_bytes(data))):
            whitened = materialize(
                scores.map(partial(scaled, whitening), len(whitening), scores.dtype)
            )
        rotation = self._fastica(whitened)
        self.unmixing_, self.remixing_ = rotation * whitening, rotation / whitening
        self.n_samples_, self.mean_ = rows, principal.mean_
        self.residual_rounding_ = principal.residual_rounding_
        principal.preparation_ = None  # this model keeps it
        self.principal_ = principal.snapshot().state

    def _signs(self, principal: Any) -> np.ndarray:
        """The signs of the principal scores from which the iteration starts."""
        return np.ones(principal.n_components_)

    def _fastica(self, whitened: Dataset) -> np.ndarray:
        """The rotation that makes the columns most independent, from scikit-learn's start."""
        count = whitened.shape[1]
        start = np.random.RandomState(self.random_state % 2**32).normal(size=(count, count))
        rotation, change, self.n_iter_ = nearest_rotation(start), np.inf, 0
        while change >= self.tol and self.n_iter_ < self.max_iter:
            self.n_iter_ += 1
            each = partial(_summarise, rotation, self.fun)
            sums = reduce(whitened, each, title=f"fastica, iteration {self.n_iter_}")
            previous, rotation = rotation, nearest_rotation(sums[:, :-1] - sums[:, -1:] * rotation)
            change = np.abs(np.abs((rotation * previous).sum(axis=1)) - 1).max()
        self.converged_ = bool(change < self.tol)
        if not self.converged_:
            notice(
                f"FastICA did not converge in {self.max_iter} iterations: the last change was "
                f"{change:.2g}, and tol is {self.tol:g}. The scores are uncorrelated, but may "
                "not be independent. Raise max_iter, or lower n_components: Gaussian sources "
                "cannot be told apart."
            )
        return rotation

    def project(self, values: Array) -> Array:
        return _times(self.principal().project(values), self.unmixing_.T)

    def reconstruct(self, scores: Array) -> Array:
        return self.principal().reconstruct(_times(scores, self.remixing_))

    def outputs(self, values: Array, include: Collection[str]) -> dict[str, Array]:
        if not include:
            return {"scores": self.project(values)}
        found = self.principal().outputs(values, include)  # only the scores depend on the basis
        return found | {"scores": _times(found["scores"], self.unmixing_.T)}

    def score_check(self) -> ScoreCheck:
        return ScoreCheck(self.score_variance, slack=np.max(self.principal().score_check().slack))

    @property
    def score_variance(self) -> np.ndarray:
        return np.full(self.n_components_, self.n_samples_ / (self.n_samples_ - 1))


def _times(scores: Array, matrix: np.ndarray) -> Array:
    return scores @ beside(scores, np.ascontiguousarray(matrix), score_dtype(scores.dtype))


def _summarise(rotation: np.ndarray, fun: str, block: Block) -> np.ndarray:
    return contrast_sums(block.values, block.weights, rotation, fun)
