"""Save, load and merge fitted models. A model is a list of steps, each a fitted `Method`."""

import hashlib
import platform
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from dimred_dask import __version__
from dimred_dask.engine.runtime import using
from dimred_dask.errors import InputError, NewerFormatError
from dimred_dask.methods import CLASS_NAMES, method_class
from dimred_dask.methods.base import Method
from dimred_dask.store.arrays import TEXT, StoredArray, encode
from dimred_dask.store.draft import Draft, drafting, now
from dimred_dask.store.locations import Location, Place, locate
from dimred_dask.store.migrations import model_record, upgraded_step
from dimred_dask.store.overlap import Training, refuse_shared_files
from dimred_dask.store.result import Result, digest, read_result
from dimred_dask.store.serialization import Arrays, array_names, flatten, rebuild
from dimred_dask.store.workspace import claim, explained

Options = Mapping[str, Any] | None
IfExists = Literal["error", "replace"]
FlatStep = tuple[dict[str, Any], dict[str, Any]]
"""The attributes and the arrays of a step's group."""


@dataclass(frozen=True)
class Model:
    steps: list[Method]
    id: str | None = None
    """The `model_id` that it was first stored with, which outlasts any change of format."""
    training: list[Training] = field(default_factory=list)
    """The files that it was fitted to, if a job fitted it."""


def save(
    model: Any, path: Place, *, if_exists: IfExists = "error", storage_options: Options = None
) -> None:
    """Store a fitted estimator, or a scikit-learn `Pipeline` of them, as a Zarr group.

    Examples
    --------
    >>> save(PCA(2).fit(X), "pca.zarr")  # doctest: +SKIP
    """
    write_model(Model(_fitted_steps(model)), locate(path, storage_options), if_exists)


def load(path: Place, *, storage_options: Options = None) -> Any:
    """The fitted estimator in a saved model or a job's result; a `Pipeline` for several steps."""
    from dimred_dask.estimators import estimator_class

    steps = read_model(read_result(path, storage_options)).steps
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
    [union] = _merged(
        Model(_fitted_steps(model))
        if isinstance(model, Method) or hasattr(model, "steps")
        else read_model(read_result(model, storage_options))
        for model in models
    ).steps
    return estimator_class(union.name).restore(union.parameters, union.state)


def merge_stores(stores: Sequence[Location], output: Location, if_exists: IfExists) -> Result:
    for store in stores:
        if store.holds(output) or output.holds(store):
            raise InputError(f"The output {output} overlaps the model {store}. Choose another.")
    if len({store.canonical for store in stores}) < len(stores):
        raise InputError("A store is named twice, which would count its rows twice.")
    parts = [read_result(store) for store in stores]
    with using(notices=[]) as runtime:
        union = _merged(map(read_model, parts))
    merged = [{"name": str(part.location), "model_id": part.record["model_id"]} for part in parts]
    return write_model(union, output, if_exists, notices=runtime.notices, merged=merged)


def read_model(result: Result, lazy: bool = False) -> Model:
    """Verify the stored bytes, and then build the steps, without importing scikit-learn.

    With `lazy`, each matrix is verified a chunk at a time and left in the store, as a
    `StoredArray`. Such a model takes little memory and can be inspected, but not applied.
    """
    with result.guarded():
        record = model_record(result.record)
        flat = [_read_step(result, *each, lazy) for each in enumerate(record["parameters"])]
        if _checksum(flat) != record["model_checksum"]:
            raise ValueError("the model is not the one that was stored")
        trees = (rebuild(attributes, arrays.__getitem__) for attributes, arrays in flat)
        steps = [_step_from(upgraded_step(tree, record["format_version"])) for tree in trees]
    return Model(steps, record["model_id"], record["training"])


def write_model(model: Model, output: Location, if_exists: IfExists, **more: Any) -> Result:
    if if_exists not in ("error", "replace"):
        raise InputError(f"if_exists is {if_exists!r}; it must be 'error' or 'replace'.")
    identity = _checksum([_flat_step(step) for step in model.steps])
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
            return draft.commit({"identity": identity, **add_model(draft, model), **empty, **more})


def add_model(draft: Draft, model: Model) -> dict[str, Any]:
    """Add the groups `model/N`, and return the model's part of the result's record."""
    steps, flat = model.steps, [_flat_step(step) for step in model.steps]
    draft.add_group("model", {}, {})
    for number, group in enumerate(flat):
        draft.add_group(f"model/{number}", *group)
    checksum = _checksum(flat)
    libraries = ("numpy", "scipy", "zarr", "dask", "distributed", "sklearn", "pyarrow", "numba")
    versions = {name: sys.modules[name].__version__ for name in libraries if name in sys.modules}
    return {
        "model_id": model.id or checksum,
        "model_checksum": checksum,
        "methods": [step.name for step in steps],
        "parameters": [list(step.parameters) for step in steps],
        "training": model.training,
        "features": int(steps[0].n_features_in_),
        "n_components": int(steps[-1].n_components_),
        "created": now(),
        "versions": {"dimred_dask": __version__, "python": platform.python_version(), **versions},
    }


def _checksum(flat: list[FlatStep]) -> str:
    contents = hashlib.sha256()
    for _, arrays in flat:
        for name in sorted(arrays):
            values = arrays[name]
            for part in values.read_chunks() if isinstance(values, StoredArray) else [values]:
                contents.update(encode(part)[0])
    return digest([attributes for attributes, _ in flat], contents.hexdigest())


def _flat_step(step: Method) -> FlatStep:
    arrays: Arrays = {}
    fitted = {name[:-1]: value for name, value in sorted(step.state.items())}
    fitted = flatten(fitted, arrays)
    parameters = flatten(step.parameters, arrays, "given")
    return {"method": step.name, **parameters, "fitted": fitted}, arrays


def _step_from(tree: dict[str, Any]) -> Method:
    parameters = dict(tree)
    name, fitted = parameters.pop("method"), parameters.pop("fitted")
    if name not in CLASS_NAMES:
        raise NewerFormatError(f"A model of the method {name!r}")
    kind = method_class(name)
    for unknown in parameters.keys() - {parameter.name for parameter in fields(kind)}:
        raise NewerFormatError(f"A {name} model with the parameter {unknown!r}")
    return kind.restore(parameters, {f"{key}_": value for key, value in fitted.items()})


def as_stored(step: Method) -> Method:
    """`step` as `load` would give it, down to the layout of its arrays in memory."""
    attributes, arrays = _flat_step(step)
    return _step_from(rebuild(attributes, arrays.__getitem__))


def _read_step(result: Result, number: int, parameters: list[str], lazy: bool) -> FlatStep:
    group = f"model/{number}"
    stored = result.attributes(group)  # a user may have added attributes of their own
    attributes = {key: stored[key] for key in ("method", *parameters, "fitted")}
    arrays: dict[str, Any] = {}
    for name in array_names(attributes):
        array = result[f"{group}/{name}"]
        is_matrix = len(array.shape) > 1 and array.dtype != TEXT
        arrays[name] = array if lazy and is_matrix else array.read_all()
    return attributes, arrays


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


def _merged(models: Iterable[Model]) -> Model:
    parts: list[Method] = []
    training: list[Training] = []
    for model in models:
        steps, training = model.steps, training + model.training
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
    refuse_shared_files(training)
    return Model([type(parts[0]).merged(parts)], training=training)
