"""What the kernel methods share: their parameters, the kernel, and the choice of landmarks."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PlainValidator

from dimred_dask.engine.data.dataset import Dataset
from dimred_dask.engine.execute.device import offloaded, to_device
from dimred_dask.engine.passes.sampling import Sample, sample
from dimred_dask.engine.runtime import Footprint, log, notice
from dimred_dask.errors import InputError
from dimred_dask.methods.base import Method
from dimred_dask.methods.parameters import Count, Positive, Seed
from dimred_dask.methods.solvers.covariance import scatter_footprint
from dimred_dask.methods.solvers.problem import factors_of_constants, scale_columns
from dimred_dask.numerics.blocks.arrays import (
    Array,
    beside,
    dense,
    is_sparse,
    on_gpu,
    score_dtype,
    to_host,
)
from dimred_dask.numerics.blocks.tiles import by_tiles, stack, tile_rows
from dimred_dask.numerics.kernel import landmarks as choose
from dimred_dask.numerics.kernel.kernels import (
    SHIFT_INVARIANT,
    Kernel,
    KernelFeatures,
    automatic_gamma,
)
from dimred_dask.numerics.kernel.nystrom import share_left_out
from dimred_dask.numerics.summaries.precision import is_double

_WAYS = ("pivoted", "uniform", "kmeans")
_WIDEST_DENSE = 4096
PILOT_ROWS, USUAL_LANDMARKS = 2048, 1024
_JUDGED_ROWS = 256
_LARGE_APPROXIMATION_ERROR = 0.2


def _check_landmarks(value: Any) -> Any:
    if isinstance(value, str) and value in _WAYS:
        return value
    try:
        points = np.asarray(dense(value), dtype=np.float64)
    except (TypeError, ValueError):
        points = np.empty(0)
    if points.ndim != 2 or not points.size or not np.isfinite(points).all():
        raise ValueError("must be pivoted, uniform, kmeans, or a table of finite points, one a row")
    return value


Landmarks = Annotated[
    Any,
    PlainValidator(
        _check_landmarks,
        json_schema_input_type=Literal["pivoted", "uniform", "kmeans"] | list[list[float]],
    ),
]


@dataclass(eq=False, repr=False, kw_only=True)
class KernelMethod(Method):
    kernel: Literal["rbf", "poly", "sigmoid", "laplacian", "cosine", "linear"] = "rbf"
    gamma: Positive | Literal["auto"] = "auto"
    degree: Annotated[Count, Field(le=100)] = 3
    coef0: Annotated[float, Field(allow_inf_nan=False)] = 1.0
    n_landmarks: Count = USUAL_LANDMARKS
    landmarks: Landmarks = "pivoted"
    standardize: bool = False
    random_state: Seed = 0

    def landmark_count(self, data: Dataset) -> int:
        """The most landmarks that a fit to `data` will have."""
        return self.landmark_counts(data)[-1]

    def landmark_counts(self, data: Dataset) -> list[int]:
        """The numbers of landmarks that a fit may try, in turn."""
        if isinstance(self.landmarks, str):
            return [min(self.n_landmarks, data.shape[0])]
        count, width = np.shape(self.landmarks)
        if width != data.shape[1]:
            raise InputError(f"The landmarks have {width} features, and the input {data.shape[1]}.")
        given = getattr(self.landmarks, "columns", None)
        if not (given is None or data.names is None or [*map(str, given)] == [*data.names]):
            raise InputError("The landmarks' columns must be the input's, in the same order.")
        return [count]

    @property
    def parameters(self) -> dict[str, Any]:
        """A frame of landmarks is stored as an array."""
        given = super().parameters
        is_frame = hasattr(self.landmarks, "columns")
        return given | {"landmarks": np.asarray(self.landmarks)} if is_frame else given

    def kernel_footprint(self, data: Dataset, count: int, summing: Footprint) -> Footprint:
        """For choosing and whitening `count` landmarks, and then for the passes of `summing`."""
        width, row, square = data.shape[1], _sample_row_bytes(data), 8 * count**2
        rows_in_a_tile = (
            24 * width * min(data.block_rows, tile_rows(width, 1024 * max(width, 4096)))
        )
        drawn, pool = self.sample_size(data), self.pool_size(data, count) * self._searches()
        choosing = 2 * drawn * row + pool * (8 * count + 24 * choose.proposals(count))
        held = square + summing.held
        return Footprint(
            task=summing.task + (rows_in_a_tile if _held_densely(data) else 0),
            summary=summing.summary,
            held=int(held + drawn * min(row, data.row_bytes) + 3 * count * row),
            solve=int(max(max(choosing, 4 * square) - held, summing.solve)),
        )

    def scatter_footprint(self, data: Dataset, count: int, n_components: int) -> Footprint:
        """For a fit that sums the scatter of the kernel with `count` landmarks."""
        summing = scatter_footprint(count, data.block_rows, n_components)
        return self.kernel_footprint(
            data, count, replace(summing, solve=summing.solve + 2 * summing.summary)
        )

    def projection_footprint(self, data: Dataset, n_components: int) -> Footprint:
        fitted = self.state.get("landmarks_")
        count = self.landmark_count(data) if fitted is None else fitted.shape[0]
        held = 3 * count * _sample_row_bytes(data) + 16 * count * n_components
        return Footprint(task=96 << 20, held=int(held))

    def choose_landmarks(self, data: Dataset) -> Sample:
        """In one pass, set `kernel_`, `gamma_` and `landmarks_`. Return the sample that was drawn.

        With no more rows than `n_landmarks`, they are all landmarks, in their order.
        """
        drawn = sample(data, self.sample_size(data), self.random_state)
        drawn = self.adopt_sample(data, drawn)
        self.pick_landmarks(data, drawn, self.landmark_count(data))
        return drawn

    def adopt_sample(self, data: Dataset, drawn: Sample | None) -> Sample:
        """Set the kernel from the moments of the sample's `columns`."""
        columns = scale_columns(
            drawn.columns if drawn else None, self.standardize, data.feature_weights, data.dtype
        )
        assert drawn is not None
        moments = columns.moments
        self.mean_, self.scale_, self.n_samples_ = moments.mean, columns.scale, moments.weight
        centred = self.standardize or self.kernel in SHIFT_INVARIANT
        centre = self.mean_ if centred else np.zeros_like(self.mean_)
        if isinstance(self.gamma, str):
            mean, variance = (
                (self.mean_ - centre) * columns.factors,
                columns.squares / moments.weight,
            )
            self.gamma_ = automatic_gamma(self.kernel, mean, variance)
        else:
            self.gamma_ = float(self.gamma)
        factors = columns.factors
        factors = factors + factors_of_constants(centre, factors, data.feature_weights, data.dtype)
        self.kernel_ = Kernel(
            self.kernel, self.gamma_, int(self.degree), float(self.coef0), centre, factors
        )
        return drawn

    def pick_landmarks(self, data: Dataset, drawn: Sample, count: int) -> np.ndarray:
        """Set `landmarks_` to at most `count` points. Return the places of those in the sample."""
        pool, chosen = drawn.values[: self.pool_size(data, count)], np.empty(0, np.intp)
        pool = dense(pool) if _held_densely(data) else pool
        if not isinstance(self.landmarks, str):
            self.landmarks_: Array = np.array(dense(self.landmarks), dtype=np.float64)
        elif self.landmarks == "kmeans" and not self.is_exact(drawn, count):
            if is_sparse(pool):
                raise InputError(
                    f"kmeans landmarks take sparse data of up to {_WIDEST_DENSE:,} features. "
                    "Use pivoted or uniform."
                )
            self.landmarks_ = choose.kmeans(self.kernel_, pool, count, self.random_state)
        else:
            chosen = self._chosen_rows(drawn, pool, count)
            self.landmarks_ = pool[chosen[np.argsort(drawn.rows[chosen])]]
        return chosen

    def is_exact(self, drawn: Sample, count: int) -> bool:
        return isinstance(self.landmarks, str) and drawn.population <= count

    def kernel_features(self) -> KernelFeatures:
        """The row map from x to its kernel with the landmarks."""
        return vars(self).get("_features") or KernelFeatures(self.kernel_, self.landmarks_)

    def snapshot(self) -> Self:
        copied = super().snapshot()
        if "kernel_" in self.state:  # kernel ICA keeps its kernel in its principal model
            vars(copied)["_features"] = self.kernel_features()  # prepared once, not for each block
        return copied

    def among_landmarks(self) -> Array:
        """K_mm, on the device in use."""
        with np.errstate(over="ignore", invalid="ignore"):
            matrix = self.kernel_features()(to_device(self.landmarks_))
        if not np.isfinite(matrix).all():
            raise InputError(f"The {self.kernel} kernel overflows. Lower gamma, or standardize.")
        return matrix

    def adopt_scores(
        self, coefficients: np.ndarray, offsets: np.ndarray, in_float32: bool = False
    ) -> None:
        """The scores are the kernel with the landmarks, times `coefficients`, less `offsets`."""
        self.coefficients_, self.offsets_ = coefficients, offsets
        self.projects_in_float32_ = in_float32

    @offloaded
    def project(self, values: Array) -> Array:
        narrow = self.projects_in_float32_ and not (is_double(values.dtype) or on_gpu(values))
        scores = self._scores(values, np.float32 if narrow else np.float64)
        return scores.astype(score_dtype(values.dtype), copy=False)

    def through_kernel(self, values: Array, coefficients: np.ndarray, dtype: type) -> Array:
        each = partial(_times, self.kernel_features(), beside(values, coefficients, dtype))
        return by_tiles(each, values, tile_rows(values.shape[1], like=values))

    def float32_error(self, rows: Array) -> np.ndarray:
        """For each score, the most that float32 arithmetic changes it on these rows."""
        with np.errstate(all="ignore"):
            apart = self._scores(rows, np.float32) - self._scores(rows, np.float64)
        return to_host(np.abs(apart).max(axis=0))

    def missed_share(self, captured: float, mean_square: float, trace: float) -> float:
        """Of the kernel's `trace`, given the Nyström features' scatter and their squared mean."""
        covered = captured + self.n_samples_ * mean_square
        return float(np.clip(1 - covered / trace, 0, 1)) if trace else 0.0

    def left_out_of_indefinite(self, sample: Array, whitening: Array | None) -> float:
        """An indefinite kernel's trace measures nothing, so compare kernels on sampled rows.

        With no `whitening`, the fit has all of the kernel's positive part.
        """
        rows = sample[-_JUDGED_ROWS:]  # uniform landmarks are the head of the sample
        among = to_host(KernelFeatures(self.kernel_, rows)(rows))
        if whitening is None:
            return share_left_out(among, None)
        return share_left_out(among, to_host(self.kernel_features()(rows)) @ to_host(whitening))

    def report_kernel(self, missed: float, largest: float, captured: float) -> None:
        """Set `approximation_error_`, and give the notices of a kernel that suits the rows badly.

        The scatter of the Nyström features has the top eigenvalue `largest` and trace `captured`.
        """
        self.approximation_error_ = missed
        rbf_like = self.kernel in ("rbf", "laplacian")
        if rbf_like and largest < 2 and self.n_samples_ > 20 and captured > 10:
            notice(
                f"The kernel is degenerate: with gamma {self.gamma_:.3g} no two rows are alike, "
                "so the components mean little. Lower gamma, or set it to auto."
            )
        elif rbf_like and captured < 1e-3 * self.n_samples_ and missed < 1e-3:
            notice(
                f"The kernel is degenerate: with gamma {self.gamma_:.3g} all rows are alike, "
                "so this is close to the linear method. Raise gamma, or set it to auto."
            )
        is_large = missed > _LARGE_APPROXIMATION_ERROR
        if self.kernel_.is_indefinite:
            advice = " The components may be poor. Lower gamma, or use another kernel."
            notice(
                f"This {self.kernel} kernel is indefinite, and only its positive part can be "
                f"used. The fit leaves out about {missed:.1%} of the kernel.{advice * is_large}"
            )
        else:
            self.advise_on_landmarks(missed)
        log.info("%d landmarks miss %.2g of the kernel", self.landmarks_.shape[0], missed)

    def advise_on_landmarks(self, missed: float) -> None:
        if missed > _LARGE_APPROXIMATION_ERROR:
            other = ", or lower gamma" * (self.kernel in ("rbf", "laplacian"))
            notice(
                f"The {self.landmarks_.shape[0]:,} landmarks miss {missed:.0%} of the kernel's "
                f"trace, so later components may be poor. Raise n_landmarks{other}."
            )

    def flat_kernel(self) -> InputError:
        return InputError(
            f"The {self.kernel} kernel is the same for all rows, so there is no variance to "
            "explain. Check that the rows differ; then change gamma, or set standardize."
        )

    def _scores(self, values: Array, dtype: type) -> Array:
        scores = self.through_kernel(values, self.coefficients_, dtype)
        scores -= beside(scores, self.offsets_, dtype)
        return scores

    def _chosen_rows(self, drawn: Sample, pool: Array, count: int) -> np.ndarray:
        head = np.arange(min(count, len(drawn.rows)))
        if self.is_exact(drawn, count) or self.landmarks == "uniform":
            return head
        if self.kernel_.is_indefinite:
            notice(f"This {self.kernel} kernel is indefinite, so its landmarks are uniform.")
            return head
        with np.errstate(over="ignore", invalid="ignore"):
            pivots = choose.pivoted(self.kernel_, to_device(pool), count, self.random_state)
        return pivots if len(pivots) else head

    def _searches(self) -> bool:
        return isinstance(self.landmarks, str) and self.landmarks != "uniform"

    def sample_size(self, data: Dataset) -> int:
        return max(self.pool_size(data, count) for count in self.landmark_counts(data))

    def pool_size(self, data: Dataset, count: int) -> int:
        """Rows to pick from: enough to find rare clusters in, at far less cost than a pass."""
        searched = self._searches()
        most = min(max(data.shape[0] // 8, 1 << 13), 1 << 15)
        wanted = min((1 << 23) // count, most) if searched else PILOT_ROWS
        return min(data.shape[0], max(affordable(data, wanted), count * (2 if searched else 1)))


def affordable(data: Dataset, rows: int) -> int:
    """Of so many sampled rows, as many as fit in 64 MiB."""
    return min(rows, int((64 << 20) / _sample_row_bytes(data)))


def _times(features: KernelFeatures, coefficients: Array, values: Array) -> Array:
    tiles = features.tiles(values, coefficients.dtype)
    return stack([(coefficients.T @ tile.T).T.copy() for _, tile in tiles])


def _held_densely(data: Dataset) -> bool:
    return data.density is None or data.shape[1] <= _WIDEST_DENSE


def _sample_row_bytes(data: Dataset) -> float:
    return max(8.0, data.shape[1] * (8 if _held_densely(data) else 12 * (data.density or 0)))
