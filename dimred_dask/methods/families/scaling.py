"""What MDS and Isomap share: scores by classical scaling of the distances to landmarks."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal

import numpy as np

from dimred_dask.engine.runtime import log, notice
from dimred_dask.errors import InputError
from dimred_dask.methods.base import Method, are_kept
from dimred_dask.methods.checking import ScoreCheck
from dimred_dask.methods.parameters import Count, Seed
from dimred_dask.numerics.manifold.scaling import Scaling, residual_variance

_ALWAYS_EXACT = 2500
JUDGED_POINTS = 512
"""The residual variance is taken among this many landmarks."""


@dataclass(eq=False, repr=False)
class ScalingMethod(Method):
    offers = frozenset({"t2"})
    usual_landmarks: ClassVar[int]

    n_components: Count = 2
    _: KW_ONLY
    n_landmarks: Count | Literal["auto"] = "auto"
    random_state: Seed = 0

    def landmark_count(self, rows: int) -> int:
        """The number of landmarks for an input of `rows` rows."""
        if isinstance(self.n_landmarks, str):
            usual = max(self.usual_landmarks, 4 * self.n_components)
            return rows if rows <= _ALWAYS_EXACT else min(rows, usual)
        if self.n_landmarks < rows and self.n_components >= self.n_landmarks:
            raise InputError(
                f"n_components is {self.n_components}, but {self.n_landmarks} landmarks give at "
                f"most {self.n_landmarks - 1} components. Raise n_landmarks, or ask for fewer."
            )
        return min(rows, self.n_landmarks)

    def scaling_check(self, rounding: float) -> ScoreCheck:
        """`rounding` is that of the squared distances, as a share of the largest."""
        variance = self.explained_variance_
        return ScoreCheck(variance, slack=rounding * variance[0] / variance)

    def check_distances(self, among: np.ndarray) -> None:
        if not among.any():
            raise InputError(f"Every distance is 0, so {self.name} has nothing to lay out.")
        if not 1e-150 < float(among.max()) < 1e150:
            raise InputError("The distances cannot be squared in float64. Rescale the data.")

    def adopt_scaling(self, scaling: Scaling, among: np.ndarray, rows: int) -> None:
        """Set the fitted attributes. `among` holds the distances among the landmarks."""
        eigenvalues, triangulation = scaling
        scores = triangulation(among)
        self.triangulation_ = triangulation.signed(scores)
        judged = slice(None, None, -(-len(among) // JUDGED_POINTS))
        self.adopt_spectrum(eigenvalues, rows, among[judged, judged], scores[judged])

    def adopt_spectrum(
        self, eigenvalues: np.ndarray, rows: int, among: np.ndarray, scores: np.ndarray
    ) -> None:
        """The fit is judged on a few points, with these distances `among` them and these scores."""
        self.n_components_, self.eigenvalues_ = len(eigenvalues), eigenvalues
        self.n_samples_, self.explained_variance_ = rows, eigenvalues / (rows - 1)
        if self.n_components_ < self.n_components:
            notice(
                f"The distances have only {self.n_components_} positive eigenvalue(s), so "
                f"{are_kept(self.n_components_)}."
            )
        self.residual_variance_ = residual_variance(among, scores)
        log.info("%s leaves a residual variance of %.3g", self.name, self.residual_variance_)


def scaling_bytes(landmarks: int, exact: bool) -> int:
    """For the distances among the landmarks, their kernel and its eigenvectors."""
    return 8 * landmarks**2 * (5 if exact else 8)
