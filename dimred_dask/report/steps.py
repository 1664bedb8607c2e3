"""What the plots need to know of each step of a stored model."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from dimred_dask.engine.runtime import quietly
from dimred_dask.errors import InputError
from dimred_dask.methods.base import Method
from dimred_dask.models import read_model
from dimred_dask.report.style import percent
from dimred_dask.store.locations import Location
from dimred_dask.store.result import Result, read_result

ResultLike: TypeAlias = Any
"""The path or URL of a result, or what `open_result` gives for it."""

_SPECTRA = {"explained_variance": "variance", "eigenvalues": "eigenvalue"}
_PREFIXES = {"pca": "PC", "lda": "LD", "ica": "IC"}
_WIDEST_SUMMARY = 1500  # past this, solving it again would take longer than all the rest


@dataclass(frozen=True)
class Spectrum:
    """The size of each component. Past the first `kept`, they are those that the fit left out."""

    title: str
    values: np.ndarray
    kept: int
    are_shares: bool


@dataclass(frozen=True)
class Step:
    result: Result
    model: list[Method]
    """All steps, with their matrices left in the store: a covariance may take gigabytes."""
    number: int

    @property
    def fitted(self) -> Method:
        return self.model[self.number]

    @property
    def method(self) -> str:
        return self.fitted.name

    @property
    def kept(self) -> int:
        return int(self.fitted.n_components_)

    def __contains__(self, name: str) -> bool:
        return self.get(name) is not None

    def get(self, name: str) -> Any:
        """A fitted attribute, named without its final underscore; None if there is none."""
        return self.fitted.state.get(f"{name}_")

    @property
    def has_loadings(self) -> bool:
        """Whether the scores are linear in the input's features."""
        return "components" in self or "scalings" in self

    def loadings(self, component: int) -> np.ndarray:
        if "components" in self:
            return self.get("components")[component : component + 1][0]
        return self.get("scalings")[:][:, component]

    @property
    def shares(self) -> np.ndarray | None:
        return self.get("explained_variance_ratio")

    @cached_property
    def spectrum(self) -> Spectrum | None:
        if self.shares is not None:
            title = "share of the variance" + " between classes" * ("classes" in self)
            return Spectrum(title, self._with_later_shares(self.shares), self.kept, True)
        for name, title in _SPECTRA.items():
            # Equal values, such as those of whitened sources, say nothing.
            if name in self and not np.allclose(self.get(name), 1, atol=1e-4):
                return Spectrum(title, self.get(name), self.kept, False)
        return None

    def component_name(self, component: int) -> str:
        return f"{_PREFIXES.get(self.method, 'component')} {component + 1}"

    def component_title(self, component: int) -> str:
        share = "" if self.shares is None else f" ({percent(self.shares[component])})"
        return self.component_name(component) + share

    def checked(self, component: int) -> int:
        if not isinstance(component, int | np.integer) or not 0 <= component < self.kept:
            raise InputError(
                f"There is no component {component!r}: {self.method} kept {self.kept}, "
                f"numbered from 0 to {self.kept - 1}."
            )
        return int(component)

    def _with_later_shares(self, shares: np.ndarray) -> np.ndarray:
        """Add the shares of the next components, if the model stores a summary to solve."""
        is_cheap = "summary" in self and self.fitted.n_features_in_ <= _WIDEST_SUMMARY
        if not is_cheap or shares.sum() > 1 - 1e-9:
            return shares
        with suppress(InputError), quietly():
            found = read_model(self.result).steps[self.number].all_shares()
            if len(found) > len(shares) and np.allclose(found[: len(shares)], shares, rtol=1e-3):
                return np.r_[shares, found[len(shares) : max(2 * self.kept, 20)]]
        return shares


def opened(source: ResultLike) -> Result:
    if isinstance(source, Result):
        return source
    place = getattr(source, "encoding", {}).get("location", source)
    if not isinstance(place, str | os.PathLike | Location):
        raise InputError(
            f"A {type(source).__name__} is not a result. Give the path of one, or what open_result "
            "returns. To plot a fitted estimator, save it first."
        )
    result = read_result(place)
    for name in result.record["arrays"] if place is not source else ():
        rows = name != "reconstruction" and name in source
        if rows and source[name].size != np.prod(result[name].shape):
            raise InputError(
                f"Plots are drawn from all of {result.location}, and this is only a part of it. "
                "Give the whole result, or plot the selection with xarray."
            )
    return result


def steps_of(result: Result) -> list[Step]:
    model = read_model(result, lazy=True).steps
    return [Step(result, model, number) for number in range(len(model))]


def step_at(source: ResultLike, number: int) -> Step:
    steps = steps_of(opened(source))
    if not -len(steps) <= number < len(steps):
        raise InputError(f"There is no step {number}: they are numbered 0 to {len(steps) - 1}.")
    return steps[number]
