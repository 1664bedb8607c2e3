"""The outcome of a case, and the table of all of them, worst first."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import geometric_mean
from typing import Any

import numpy as np

from benchmarks.harness import Bench, Run, Table
from benchmarks.inputs import eigenvalue_error

ACCURATE = 1e-4


@dataclass(frozen=True)
class Case:
    what: str
    data: str
    ours: Run
    peers: dict[str, Run]
    """A run's score is its eigenvalue error, where that is known."""
    large: bool = False
    allowed: float = 0.0
    """A time that is a fixed cost, and so no loss."""
    planned: float = math.nan

    @property
    def best(self) -> tuple[str, float]:
        """The fastest peer that is as accurate as we promise to be; failing that, the fastest."""
        ran = [
            (run.score > ACCURATE, run.seconds, name)
            for name, run in self.peers.items()
            if run.seconds > 0
        ]
        rough, seconds, name = min(ran, default=(False, math.nan, "none"))
        return name + " (less accurate)" * rough, seconds

    @property
    def ratio(self) -> float:
        return 0.0 if self.ours.trouble else self.best[1] / self.ours.seconds

    @property
    def lost(self) -> bool:
        return self.ratio < 1 and not self.ours.seconds <= self.allowed

    def judged(self, reference: np.ndarray, variances: Callable[[Any], Any]) -> "Case":
        """With each run's eigenvalue error, given the `variances` in its value."""

        def scored(run: Run) -> Run:
            found = None if run.trouble else variances(run.value)
            return run if found is None else replace(run, score=eigenvalue_error(found, reference))

        return self._with(scored)

    def without_values(self) -> "Case":
        return self._with(lambda run: replace(run, value=None))

    def _with(self, change: Callable[[Run], Run]) -> "Case":
        peers = {name: change(run) for name, run in self.peers.items()}
        return replace(self, ours=change(self.ours), peers=peers)


def rank(bench: Bench, cases: list[Case]) -> None:
    print("\n| case | data | time | best peer | its time | times as fast | peak, planned |")
    print("| --- | --- | ---: | --- | ---: | ---: | ---: |")
    for case in sorted(cases, key=lambda case: (math.isnan(case.ratio), case.ratio)):
        ours, (name, seconds) = case.ours, case.best
        ratio = f"{case.ratio:.2f}{' **lost**' * case.lost}" if case.ratio >= 0 else ""
        memory = f"{ours.peak / 1e9:.2f}, {case.planned / 1e9:.2f} GB" * (case.planned > 0)
        cells = case.what, case.data, ours.trouble or _time(ours.seconds), name, _time(seconds)
        print("|", " | ".join([*cells, ratio, memory]), "|")
    table = Table(bench, None)
    table.target(f"Cases lost, of {len(cases)}", sum(case.lost for case in cases), at_most=0)
    large = [case.ratio for case in cases if case.large and case.ratio > 0]
    mean = geometric_mean(large) if large else math.nan
    table.target(f"Geometric mean of {len(large)} large cases", mean, at_least=3)
    errors = [case.ours.score for case in cases if case.ours.score >= 0]
    table.target("Largest eigenvalue error", max(errors, default=math.nan), at_most=ACCURATE)
    shares = [case.ours.peak / case.planned for case in cases if case.ours.peak / case.planned > 0]
    table.target("Largest peak over the planned", max(shares, default=math.nan), at_most=1)
    print("", *table.lines, sep="\n", flush=True)


def _time(seconds: float) -> str:
    if math.isnan(seconds):
        return ""
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"
