"""Save, load and merge fitted models. A model is a list of steps, each a fitted `Method`."""

import hashlib
import platform
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from dimred_dask import __version__
from dimred_dask.engine.runtime import using
from dimred_dask.errors import InputError
from dimred_dask.methods import CLASS_NAMES, method_class
from dimred_dask.methods.base import Method
from dimred_dask.store.arrays import encode
from dimred_dask.store.draft import Draft, drafting, now
from dimred_dask.store.locations import Location, Place, locate
from dimred_dask.store.result import Result, digest, read_result
from dimred_dask.store.trees import Arrays, flatten, rebuild
from dimred_dask.store.workspace import claim, explained

Options = Mapping[str, Any] | None
IfExists = Literal["error", "replace"]


def save(
    model: Any, path: Place, *, if_exists: IfExists = "error", storage_options: Options = None
) -> None:
    """Store a fitted estimator, or a scikit-learn `Pipeline` of them, as a Zarr group.

    Examples
    --------
    >>> save(PCA(2).fit(X), "pca.zarr")  # doctest: +SKIP
    """
    write_model(_fitted_steps(model), locate(path, storage_options), if_exists)


def load(path: Place, *, storage_options: Options = None) -> Any:
    """The fitted estimator in a saved model or a job's result; a `Pipeline` for several steps."""
    from dimred_dask.estimators import estimator_class

    steps = read_steps(read_result(path, storage_options))
    estimators = [estimator_class(step.name).restore(step.parameters, step.state) for step in steps]
    if len(estimators) == 1:
        return estimators[0]
    from sklearn.pipeline import make_pipeline

    for later in estimators[1:]:
        later._skips_dropped_rows = getattr(steps[0].preparation_, "missing", None) == "drop"
    return make_pipeline(*estimators)


def merge(*models: Any, storage_options: Options = None) -> Any:
    """The model of the union of separate data, from fitted `PCA` or `LDA` models of the parts.

    Give estimators or the paths of stores, one by one or in a list.
    """
    from dimred_dask.estimators import estimator_class

    if len(models) == 1 and isinstance(models[0], list | tuple):
        models = tuple(models[0])
    union = _merged(
        _fitted_steps(model)
        if isinstance(model, Method) or hasattr(model, "steps")
        else read_steps(read_result(model, storage_options))
        for model in models
    )
    return estimator_class(union.name).restore(union.parameters, union.state)


def merge_stores(stores: Sequence[Location], output: Location, if_exists: IfExists) -> Result:
    for store in stores:
        if store.holds(output) or output.holds(store):
            raise InputError(f"The output {output} overlaps the model {store}. Choose another.")
    if len({store.canonical for store in stores}) < len(stores):
        raise InputError("A store is named twice, which would count its rows twice.")
    parts = [read_result(store) for store in stores]
    with using(notices=[]) as runtime:
        union = _merged(read_steps(part) for part in parts)
    merged = [{"name": str(part.location), "model_id": part.record["model_id"]} for part in parts]
    return write_model([union], output, if_exists, notices=runtime.notices, merged=merged)


def read_steps(result: Result) -> list[Method]:
    """The fitted steps of a result, without scikit-learn."""
    with result.guarded():
        numbers = range(max(1, len(result.record["methods"])))
        steps = [_read_step(result, f"model/{number}") for number in numbers]
        if model_id(steps) != result.record["model_id"]:
            raise ValueError("the model is not the one that was stored")
    return steps


def write_model(steps: list[Method], output: Location, if_exists: IfExists, **more: Any) -> Result:
    if if_exists not in ("error", "replace"):
        raise InputError(f"if_exists is {if_exists!r}; it must be 'error' or 'replace'.")
    identity = model_id(steps)
    with explained(output), claim(output) as space:
        if space.result and space.result.record["identity"] == identity:
            space.tidy(identity)
            return space.result
        if space.result and if_exists == "error":
            raise InputError(
                f"{output} already holds another result. Choose another path, or overwrite it "
                "with if_exists='replace' (--if-exists replace on the command line)."
            )
        with drafting(space, identity) as draft:
            empty = {"rows": 0, "arrays": [], "sources": [], "passes": [], "notices": []}
            return draft.commit({"identity": identity, **add_model(draft, steps), **empty, **more})


def add_model(draft: Draft, steps: list[Method]) -> dict[str, Any]:
    """Add the groups `model/N`, and return the model's part of the result's record."""
    draft.add_group("model", {}, {})
    for number, step in enumerate(steps):
        draft.add_group(f"model/{number}", *flat_step(step))
    libraries = ("numpy", "scipy", "zarr", "dask", "distributed", "sklearn", "pyarrow", "numba")
    versions = {name: sys.modules[name].__version__ for name in libraries if name in sys.modules}
    return {
        "model_id": model_id(steps),
        "methods": [step.name for step in steps],
        "features": int(steps[0].n_features_in_),
        "n_components": int(steps[-1].n_components_),
        "created": now(),
        "versions": {"dimred_dask": __version__, "python": platform.python_version(), **versions},
    }


def model_id(steps: list[Method]) -> str:
    """A digest of the parameters and of every fitted value."""
    contents = hashlib.sha256()
    flat = [flat_step(step) for step in steps]
    for _, arrays in flat:
        for name in sorted(arrays):
            contents.update(encode(arrays[name])[0])
    return digest([attributes for attributes, _ in flat], contents.hexdigest())


def flat_step(step: Method) -> tuple[dict[str, Any], Arrays]:
    """The attributes and the arrays of a step's group."""
    arrays: Arrays = {}
    fitted = {name[:-1]: value for name, value in sorted(step.state.items())}
    fitted = flatten(fitted, arrays)
    parameters = flatten(step.parameters, arrays, "given")
    return {"method": step.name, **parameters, "fitted": fitted}, arrays


def step_from(tree: dict[str, Any]) -> Method:
    parameters = dict(tree)
    name, fitted = parameters.pop("method"), parameters.pop("fitted")
    if name not in CLASS_NAMES:
        raise ValueError(f"this version of dimred_dask has no method {name!r}")
    return method_class(name).restore(parameters, {f"{k}_": value for k, value in fitted.items()})


def as_stored(step: Method) -> Method:
    """`step` as `load` would give it, down to the layout of its arrays in memory."""
    attributes, arrays = flat_step(step)
    return step_from(rebuild(attributes, arrays.__getitem__))


def _read_step(result: Result, group: str) -> Method:
    known = {"method", "fitted"}
    if (name := result.attributes(group)["method"]) in CLASS_NAMES:
        known |= set(method_class(name).__dataclass_fields__)  # it also imports the state's classes
    return step_from({key: value for key, value in result.tree(group).items() if key in known})


def steps_in(model: Any) -> list[Method]:
    """The steps of an estimator, or of a `Pipeline` or list of them."""
    steps = [step for _, step in model.steps] if hasattr(model, "steps") else model
    steps = list(steps) if isinstance(steps, list | tuple) and steps else [steps]
    for step in steps:
        if not isinstance(step, Method):
            raise InputError(
                f"{type(step).__name__} is not an estimator of dimred_dask. To scale features set "
                "standardize=True, and give cross_validate its learner as `learner`."
            )
    return steps


def _fitted_steps(model: Any) -> list[Method]:
    for step in (steps := steps_in(model)):
        if not step.is_fitted:
            raise InputError(f"This {type(step).__name__} is not fitted yet. Call fit first.")
    return steps


def _merged(models: Iterable[list[Method]]) -> Method:
    parts: list[Method] = []
    for steps in models:
        if len(steps) != 1:
            raise InputError(f"Only models of one step can be merged, and one has {len(steps)}.")
        if parts and steps[0].name != parts[0].name:
            raise InputError(
                f"A {parts[0].name} model cannot be merged with a {steps[0].name} one."
            )
        # Limits are quantiles of one part's rows, and say nothing of the union.
        state = {name: value for name, value in steps[0].state.items() if name != "limits_"}
        parts.append(method_class(steps[0].name).restore(steps[0].parameters, state))
    if not parts:
        raise InputError("There is no model to merge.")
    return type(parts[0]).merged(parts)
