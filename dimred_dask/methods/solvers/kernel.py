"""The pass of kernel PCA, in the cheapest precision that meets the error bound."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dimred_dask.engine.data.dataset import Block, Dataset
from dimred_dask.engine.execute.device import may_use_float32, to_device
from dimred_dask.engine.execute.reduce import add_pairs, reduce
from dimred_dask.numerics.blocks.arrays import Array, to_host
from dimred_dask.numerics.kernel.kernels import KernelFeatures
from dimred_dask.numerics.kernel.nystrom import KernelAxes, Whitened, axes_of
from dimred_dask.numerics.linalg.eigen import count_for_share
from dimred_dask.numerics.summaries.moments import FLOAT32, FLOAT64, Moments, moments_of
from dimred_dask.numerics.summaries.precision import FLOAT32_AMPLIFICATION, amplification, is_double

WHITENED = "whitened"
"""The highest precision: whiten each tile before multiplying, at three times the arithmetic."""

_WORTH_A_PILOT = 12  # times the pilot's rows
_AGREEMENT = 1e-5


@dataclass(frozen=True)
class KernelProblem:
    features: KernelFeatures
    whitener: Array
    n_components: int | float | str

    def solve(self, data: Dataset, pilot: Array) -> tuple[KernelAxes, float, str]:
        """The axes, the sum of k(x, x) over all rows, and the precision that was needed."""
        precision = self.first_precision(data, pilot)
        while True:
            whitened = Whitened(self.features, self.whitener) if precision == WHITENED else None
            each = partial(_summarise, self.features, whitened, precision)
            moments, trace = reduce(data, each, add_pairs, title=f"kernel ({precision})")
            axes = self._axes(moments, precision)
            if (needed := self.precision_needed(axes, moments, precision, data.dtype)) == precision:
                return axes, trace, precision
            precision = needed

    def _axes(self, moments: Moments, precision: str) -> KernelAxes:
        count = self.n_components if isinstance(self.n_components, int) else None
        return axes_of(moments, self.whitener, count, whitened=precision == WHITENED)

    def precision_needed(
        self, axes: KernelAxes, moments: Moments, precision: str, dtype: np.dtype
    ) -> str:
        if precision == WHITENED:
            return precision
        count = wanted_count(axes, self.n_components)
        growth = amplification(
            axes.values[:count], axes.coefficients[:, :count], to_host(moments.squares)
        )
        if precision == FLOAT32 and growth <= FLOAT32_AMPLIFICATION:
            return precision
        # In float32 the growth itself may be wrong, so float64 is tried before whitening.
        return (
            FLOAT64
            if precision == FLOAT32 or growth <= (1e6 if is_double(dtype) else 1e9)
            else WHITENED
        )

    def first_precision(self, data: Dataset, pilot: Array) -> str:
        """Try the precisions on a sample. The conditioning of K_mm alone does not predict them."""
        if data.shape[0] < _WORTH_A_PILOT * pilot.shape[0]:
            return WHITENED if self.n_components == "all" else FLOAT64
        pilot = to_device(pilot)
        wide = moments_of(pilot, None, FLOAT64, self.features)
        assert wide is not None
        reference = self._axes(wide, FLOAT64)
        if (
            not may_use_float32(data)
            or self.precision_needed(reference, wide, FLOAT32, data.dtype) != FLOAT32
        ):
            return self.precision_needed(reference, wide, FLOAT64, data.dtype)
        narrow = moments_of(pilot, None, FLOAT32, self.features)
        assert narrow is not None
        tried, count = self._axes(narrow, FLOAT32), wanted_count(reference, self.n_components)
        agree = np.allclose(tried.values[:count], reference.values[:count], _AGREEMENT, 0)
        same_trace = np.isclose(tried.captured, reference.captured, 100 * _AGREEMENT, 0)
        return FLOAT32 if agree and same_trace else FLOAT64


def wanted_count(axes: KernelAxes, n_components: int | float | str) -> int:
    if isinstance(n_components, float):
        return min(len(axes.values), count_for_share(axes.values, axes.captured, n_components))
    return len(axes.values)


def _summarise(
    features: KernelFeatures, whitened: Whitened | None, precision: str, block: Block
) -> tuple[Moments, float] | None:
    products = FLOAT32 if precision == FLOAT32 else FLOAT64
    moments = moments_of(block.values, block.weights, products, whitened or features)
    if moments is None:
        return None
    return moments, features.kernel.trace(block.values, block.weights)
