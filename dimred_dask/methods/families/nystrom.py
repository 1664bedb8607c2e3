"""How many landmarks kernel PCA takes, which solver suits them, and the memory that they need."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.execute.device import to_device
from dimred_dask.engine.passes.sampling import Sample
from dimred_dask.engine.runtime import Footprint, notice
from dimred_dask.methods.families.kernel import (
    USUAL_LANDMARKS,
    KernelMethod,
    affordable,
)
from dimred_dask.methods.parameters import Components, Count
from dimred_dask.methods.solvers import krylov
from dimred_dask.methods.solvers.operators.kernel import block_size, sample_bytes, sample_rows
from dimred_dask.numerics.blocks.arrays import Array
from dimred_dask.numerics.kernel.held_out import HeldOut, mean_missed
from dimred_dask.numerics.kernel.kernels import is_indefinite
from dimred_dask.numerics.kernel.nystrom import (
    whitener,
)

_AUTO, _AUTO_ERROR = (USUAL_LANDMARKS, 2048, 4096), 0.01
_BEYOND_A_DOUBLING = 0.03  # twice the landmarks seldom leave under a third of the error
_HELD_OUT = 2048


@dataclass(eq=False, repr=False, kw_only=True)
class NystromMethod(KernelMethod):
    if TYPE_CHECKING:  # each subclass has it as its first parameter
        n_components: Components = "all"
    n_landmarks: Count | Literal["auto"] = "auto"  # type: ignore[assignment]
    solver: Literal["auto", "covariance", "krylov"] = "auto"

    def landmark_counts(self, data: Dataset) -> list[int]:
        if not self._adds_landmarks():
            fixed = (
                replace(self, n_landmarks=USUAL_LANDMARKS) if self.n_landmarks == "auto" else self
            )
            return KernelMethod.landmark_counts(fixed, data)
        counts = [count for count in _AUTO if count >= min(int(self.n_components), _AUTO[-1])]
        counts = counts[:1] + [count for count in counts[1:] if affordable(data, count) == count]
        return sorted({min(count, data.shape[0]) for count in counts})

    def sample_size(self, data: Dataset) -> int:
        """Enough for the pool of landmarks, for held-out rows after it, and for thin passes."""
        pool, counts = super().sample_size(data), self.landmark_counts(data)
        is_thin = any(self.is_thin(count) for count in counts)
        for_passes = affordable(data, sample_rows(data, counts[0])) if is_thin else 0
        held_out = affordable(data, _HELD_OUT) if is_thin or self._adds_landmarks() else 0
        return min(data.shape[0], max(pool + held_out, for_passes))

    def solving_footprint(self, data: Dataset, count: int, kept: int) -> Footprint:
        if count == data.shape[0]:  # exact, which takes no more than whitening does
            footprint = self.kernel_footprint(
                data, count, Footprint(solve=32 * count**2 * (4 * kept > count))
            )
        elif self.is_thin(count):
            tiles = sample_bytes(data, self.sample_size(data), count)
            searching = krylov.search_footprint(count, block_size(kept, count), tiles)
            tile = 12 * max(1 << 18, 256 * count) + 8 * data.block_rows * kept
            footprint = self.kernel_footprint(data, count, replace(searching, task=tile))
        else:
            footprint = self.scatter_footprint(data, count, kept)
        if self._adds_landmarks():
            footprint = replace(footprint, solve=max(footprint.solve, 24 * _HELD_OUT**2))
        return footprint

    def _adds_landmarks(self) -> bool:
        is_chosen = self.n_landmarks == "auto" and isinstance(self.landmarks, str)
        return is_chosen and self._has_few_definite_axes()

    def is_thin(self, landmarks: int) -> bool:
        """Whether thin passes cost less than the scatter of so many landmarks."""
        if self.solver == "covariance" or not self._has_few_definite_axes():
            return False
        return self.solver == "krylov" or landmarks >= 10 * block_size(int(self.n_components), 0)

    def _has_few_definite_axes(self) -> bool:
        is_counted = isinstance(self.n_components, int | np.integer)
        return is_counted and not is_indefinite(self.kernel, self.coef0)

    def enough_landmarks(self, data: Dataset, drawn: Sample) -> tuple[Array, np.ndarray]:
        """Their whitener, or None if every row is one; and their places in the sample."""
        counts, tail = self.landmark_counts(data), slice(-affordable(data, _HELD_OUT), None)
        wanted = int(self.n_components) if isinstance(self.n_components, int | np.integer) else 1
        weights = None if drawn.weights is None else drawn.weights[tail]
        rows = to_device(drawn.values[tail])
        held_out = HeldOut(self.kernel_, rows, weights, self.n_samples_, wanted)
        while True:
            chosen = self.pick_landmarks(data, drawn, count := counts.pop(0))
            if self.is_exact(drawn, count):
                self.eigenvalue_error_: float | None = 0.0
                return None, chosen
            whitening = whitener(self.among_landmarks(), self.kernel_.is_indefinite, wanted)
            if not whitening.shape[1]:
                raise self.flat_kernel()
            if not self._adds_landmarks():
                self.eigenvalue_error_ = None
                return whitening, chosen
            self.eigenvalue_error_ = held_out.eigenvalue_error(self.kernel_features(), whitening)
            if not counts or self.eigenvalue_error_ <= _AUTO_ERROR:
                return whitening, chosen
            del whitening
            counts = counts[-1:] if self.eigenvalue_error_ > _BEYOND_A_DOUBLING else counts

    def advise_on_landmarks(self, missed: float) -> None:
        """Where the eigenvalues were measured, they say more than the trace does."""
        if self.eigenvalue_error_ is None:
            super().advise_on_landmarks(missed)
        elif self.eigenvalue_error_ > _AUTO_ERROR:
            notice(
                f"With {self.landmarks_.shape[0]:,} landmarks, the eigenvalues are up to about "
                f"{self.eigenvalue_error_:.1%} below exact kernel PCA's. Raise n_landmarks, or "
                "keep fewer components."
            )

    def missed_trace(self, drawn: Sample, whitening: Array, chosen: np.ndarray) -> float:
        """About what the landmarks miss of the sum of k(x, x). They miss none of their own."""
        others = np.delete(np.arange(len(drawn.rows)), chosen)[::-1]
        weights = np.ones(len(drawn.rows)) if drawn.weights is None else drawn.weights
        rows = to_device(drawn.values[others])
        each = mean_missed(self.kernel_features(), whitening, rows, weights[others])
        return each * (self.n_samples_ - weights[chosen].sum())
