"""A stored model, read an attribute at a time: its covariance alone may take gigabytes."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from dimred_dask.engine.runtime import quietly
from dimred_dask.errors import InputError
from dimred_dask.methods import CLASS_NAMES, method_class
from dimred_dask.models import read_model
from dimred_dask.report.style import percent
from dimred_dask.store.locations import Location
from dimred_dask.store.result import Result, read_result
from dimred_dask.store.serialization import rebuild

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
    number: int

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return self.result.attributes(self._group)

    @property
    def method(self) -> str:
        return str(self.attributes["method"])

    @cached_property
    def kept(self) -> int:
        return int(self.get("n_components"))

    def __contains__(self, name: str) -> bool:
        return self.attributes["fitted"].get(name) is not None

    def get(self, name: str) -> Any:
        """A fitted attribute, named without its final underscore; None if there is none."""
        with self.result.guarded():
            node = self.attributes["fitted"].get(name)
            return rebuild(node, lambda array: self.result[f"{self._group}/{array}"][:])

    @property
    def has_loadings(self) -> bool:
        """Whether it weighs its input's own features, and not a kernel's."""
        features = self.get("n_features_in")
        shapes = {"components": (self.kept, features), "scalings": (features, self.kept)}
        fits = any(self._shape(name) == shape for name, shape in shapes.items())
        return fits and "landmarks" not in self

    def loadings(self, component: int) -> np.ndarray:
        if "components" in self:
            return self.result[f"{self._group}/components"][component : component + 1][0]
        return self.get("scalings")[:, component]

    @cached_property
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

    @property
    def score_variance(self) -> np.ndarray | None:
        """What T² divides by, if the method has a T². Its small attributes are enough to tell."""
        if self.method not in CLASS_NAMES or "t2" not in (kind := method_class(self.method)).offers:
            return None
        state = {
            f"{name}_": self.get(name)
            for name, node in self.attributes["fitted"].items()
            if not isinstance(node, dict) or "value" in node or self._shape(name) == (self.kept,)
        }
        parameters = {name: self.attributes.get(name) for name in kind.__dataclass_fields__}
        parameters = {name: value for name, value in parameters.items() if isinstance(value, bool)}
        return np.asarray(kind.restore(parameters, state).score_variance, np.float64)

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

    @property
    def _group(self) -> str:
        return f"model/{self.number}"

    def _shape(self, name: str) -> tuple[int, ...] | None:
        path = f"{self._group}/{name}"
        return self.result[path].shape if path in self.result else None

    def _with_later_shares(self, shares: np.ndarray) -> np.ndarray:
        """A model that can be merged keeps a summary, which also tells what was left out."""
        mergeable = "summary" in self and self.method in CLASS_NAMES
        if not mergeable or self.get("n_features_in") > _WIDEST_SUMMARY or shares.sum() > 1 - 1e-9:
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
    return [Step(result, number) for number in range(len(result.record["methods"]))]


def step_at(source: ResultLike, number: int) -> Step:
    steps = steps_of(opened(source))
    if not -len(steps) <= number < len(steps):
        raise InputError(f"There is no step {number}: they are numbered 0 to {len(steps) - 1}.")
    return steps[number]
