"""Upgrades from earlier formats. A stored result is never rewritten: it is upgraded as it
is read. A new parameter, or a new field of a record, needs nothing here if it has a default.
"""

from typing import Any

import numpy as np

FORMAT_VERSION = 2

_KERNEL = "kernel gamma degree coef0 n_landmarks landmarks standardize random_state"
_FORMAT_1_KEYS = {
    "pca": "n_components standardize whiten solver random_state",
    "kernel_pca": f"n_components {_KERNEL} fit_inverse_transform alpha",
    "lda": "n_components shrinkage per_class",
    "kernel_lda": f"n_components {_KERNEL} regularization",
    "sparse_pca": "n_components alpha ridge_alpha standardize max_iter tol",
    "lfa": "n_components n_modes standardize random_state",
    "mds": "n_components n_landmarks random_state metric",
    "isomap": "n_components n_landmarks random_state n_neighbors max_samples",
    "lle": "n_components n_neighbors max_samples random_state",
    "ica": "n_components fun max_iter tol random_state",
    "kernel_ica": f"n_components {_KERNEL} fun max_iter tol fit_inverse_transform alpha",
    "cross_validate": "candidates folds learner random_state",
    "csv": "delimiter decimal encoding header skip",
}


def identifying(section: str, given: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """The keys of a method or a section that go into a job's identity.

    Format 1 took all that it had. A later key counts only once it is set, so that a job stays the
    same job, and its result takes appends, when the package gains a parameter.
    """
    original = _FORMAT_1_KEYS.get(section, "").split()
    return {
        key: value
        for key, value in given.items()
        if key in original or repr(value) != repr(defaults[key])
    }


def model_record(record: dict[str, Any]) -> dict[str, Any]:
    """A result's record, with the keys that today's format has about the model."""
    if record["format_version"] > 1:
        return record
    return record | {
        "model_checksum": record["model_id"],
        "parameters": [_FORMAT_1_KEYS[method].split() for method in record["methods"]],
        "training": _training_files_1(record),
    }


def upgraded_step(step: dict[str, Any], version: int) -> dict[str, Any]:
    """A step's `method`, parameters and `fitted` attributes, as today's methods take them.

    A matrix may be an unread `StoredArray`, so take `[:]` of any that a migration computes with.
    """
    if version == 1:
        step = step | {"fitted": _fitted_1(step["method"], step["fitted"])}
    if step["method"] in ("isomap", "lle") and "radii" not in step["fitted"]:
        step = step | {"fitted": _with_radii(step["fitted"])}
    return step


def _with_radii(fitted: dict[str, Any]) -> dict[str, Any]:
    # These load SciPy, which most jobs do not need.
    from dimred_dask.numerics.manifold.coverage import radii_of
    from dimred_dask.numerics.manifold.neighbours import NeighbourIndex

    sample = NeighbourIndex(fitted["sample"].points[:])
    return fitted | {"radii": radii_of(sample.among_themselves(fitted["n_neighbors"]))}


def _fitted_1(method: str, fitted: dict[str, Any]) -> dict[str, Any]:
    fitted = {"input_dtype": "float32", "feature_weights": _feature_weights_1(fitted)} | fitted
    if method == "ica":
        return fitted | {"principal": fitted["principal"] | {"projects_in_float32_": True}}
    if method in ("kernel_pca", "kernel_ica"):
        return fitted | {"eigenvalue_error": None}
    if method == "pca":
        return fitted | {"projects_in_float32": True}
    if method in ("lda", "kernel_lda"):  # they predicted the nearest centroid of the kept scores
        centres = fitted["centroids"][:]
        return fitted | {
            "priors": np.full(len(centres), 1 / len(centres)),
            "decision_map": {},
            "decision_slopes": centres,
            "decision_intercepts": -(centres**2).sum(axis=1) / 2,
        }
    return fitted


def _feature_weights_1(fitted: dict[str, Any]) -> Any:
    return fitted["preparation"] and fitted["preparation"].feature_weights


def _training_files_1(record: dict[str, Any]) -> list[dict[str, Any]]:
    """Format 1 did not list them, but a job that fitted its model began with just those files."""
    config = record.get("config") or {}
    if not config.get("steps"):
        return []
    given = config["input"] if isinstance(config["input"], dict) else {}
    part = {key: given.get(key) for key in ("variable", "range")}
    if "${" in str(part):  # only the digest tells what the environment held
        part = {"variable": record["recipe"]["input"], "range": None}
    fitted_rows = record["appends"][0]["rows"][0] if record.get("appends") else record["rows"]
    used = (source for source in record["sources"] if source["rows"][0] < fitted_rows)
    return [{**part, "files": [source["name"] for source in used]}]
