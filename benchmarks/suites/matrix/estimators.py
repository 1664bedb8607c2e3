"""Estimators on NumPy and Dask arrays. These calls are short, so one process times them all."""

import logging
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Run
from benchmarks.inputs import variances
from benchmarks.peers import pca_by_hand
from benchmarks.suites.matrix.draws import Draw
from benchmarks.suites.matrix.methods import K, for_peers, parameters, peer, peer_names
from benchmarks.suites.matrix.ranking import Case

FIXED_COST = 0.001
_SETTLING_SECONDS, _ENOUGH_SECONDS, _MOST_CALLS = 0.1, 0.2, 50


def cases(output: Path, method: str, small: Draw, medium: list[Draw]) -> list[Case]:
    warnings.simplefilter("ignore")
    logging.disable()
    found = list(_on_numpy(method, small, output))
    for draw in medium:
        found += [*_on_numpy(method, draw, None), *_on_dask(method, draw)]
    return [case.without_values() for case in found]


def timed(call: Callable[[], Any]) -> Run:
    """The best of several calls; the first may import, or compile."""
    time.sleep(_SETTLING_SECONDS)  # until the last contender's BLAS threads stop spinning
    times: list[float] = []
    while len(times) < _MOST_CALLS and sum(times[1:]) < _ENOUGH_SECONDS and sum(times) < 1.5:
        started = time.perf_counter()
        value = call()
        times.append(time.perf_counter() - started)
    return Run(min(times), value=value)


def _ours(method: str, draw: Draw) -> Any:
    from dimred_dask.estimators import estimator_class

    return estimator_class(method)(**parameters(method, draw))


def _on_numpy(method: str, draw: Draw, output: Path | None) -> Iterator[Case]:
    """A small draw, which has an `output`, also times what does not depend on the rows."""
    x, y = draw.values()
    ours = _ours(method, draw)
    theirs = {name: peer(method, draw, name) for name in peer_names(method, draw)}

    def case(verb: str, call: Callable[[Any], Any], instead: Any = None, data: Any = draw) -> Case:
        mine = timed(partial(call, ours))
        peers = {name: timed(partial(instead or call, model)) for name, model in theirs.items()}
        found = Case(f"{method} `{verb}`, NumPy", str(data), mine, peers)
        return _with_fixed_cost(found)

    fit = case("fit", lambda model: model.fit(x, y), lambda model: model.fit(for_peers(x), y))
    fit = _judged(fit, x) if method == "pca" else fit
    yield fit
    theirs = {name: model for name, model in theirs.items() if hasattr(model, "transform")}
    rows = x[:1] if output else x
    yield case(
        "transform",
        lambda model: model.transform(rows),
        lambda model: model.transform(for_peers(rows)),
        replace(draw, rows=len(rows)),
    )
    if hasattr(ours, "inverse_transform") and not output:
        scores = ours.transform(x)
        yield case("inverse_transform", lambda model: model.inverse_transform(scores))
    if output and method in ("pca", "kernel_pca"):
        yield from _stored(method, draw, ours, theirs["scikit-learn"], output)
    if method == "pca" and not output and ours.solver_ == "covariance":
        yield from _in_parts(draw, x, fit)


def _with_fixed_cost(case: Case) -> Case:
    return replace(case, allowed=case.best[1] + FIXED_COST)


def _judged(fit: Case, x: np.ndarray) -> Case:
    return fit.judged(variances(x), lambda value: getattr(value, "explained_variance_", value))


def _stored(method: str, draw: Draw, ours: Any, theirs: Any, folder: Path) -> Iterator[Case]:
    import joblib

    from dimred_dask import load, save

    folder.mkdir()
    paths, name = (folder / f"{number}.zarr" for number in count()), "joblib (a pickle)"
    saving = {name: timed(lambda: joblib.dump(theirs, folder / "pickle"))}
    yield Case(f"{method} `save`", str(draw), timed(lambda: save(ours, next(paths))), saving)
    loading = {name: timed(lambda: joblib.load(folder / "pickle"))}
    loaded = Case(f"{method} `load`", str(draw), timed(lambda: load(folder / "0.zarr")), loading)
    yield _with_fixed_cost(loaded)


def _in_parts(draw: Draw, x: np.ndarray, fit: Case) -> Iterator[Case]:
    """No peer updates or merges exactly, so theirs is a fit to all of the rows."""
    from dimred_dask import merge

    quarters = np.array_split(x, 4)
    parts = [_ours("pca", draw).set_params(solver="covariance").fit(rows) for rows in quarters]
    refit = {f"{name}, refitting": run for name, run in fit.peers.items()}
    yield Case("pca `merge` of 4, NumPy", str(draw), timed(lambda: merge(parts)), refit)
    more = timed(lambda: parts[0].partial_fit(quarters[1]))
    yield Case("pca `partial_fit` of a quarter, NumPy", str(draw), more, refit)


def _on_dask(method: str, draw: Draw) -> Iterator[Case]:
    import dask.array as da

    x, y = draw.values()
    lazy = da.from_array(x, draw.chunks, name=False)

    def lazily(model: Any) -> Any:
        model.fit_transform(lazy, y).compute()
        return model

    def computed(model: Any) -> Any:
        model.fit_transform(for_peers(lazy.compute()), y)
        return model

    peers = {
        f"{name}, after `compute`": timed(partial(computed, peer(method, draw, name)))
        for name in peer_names(method, draw)
    }
    if method == "pca":
        peers["Dask by hand"] = timed(partial(_by_hand, for_peers(lazy)))
    data = "{} in chunks of {:,} × {:,}".format(draw, *draw.chunks)
    found = Case(
        f"{method} `fit_transform`, Dask", data, timed(partial(lazily, _ours(method, draw))), peers
    )
    yield _judged(found, x) if method == "pca" else found


def _by_hand(x: Any) -> np.ndarray:
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        scores, found = pca_by_hand(x, K)
        scores.compute()
    return found
