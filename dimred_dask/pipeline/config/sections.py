"""The schema of a config. A step's keys are the parameters of its method."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from dimred_dask.engine.cluster.connecting import ClusterSpec
from dimred_dask.errors import InputError
from dimred_dask.methods import CLASS_NAMES, method_class
from dimred_dask.methods.base import Method
from dimred_dask.methods.parameters import Count
from dimred_dask.pipeline.config.document import Document, Keys, read_document, typed
from dimred_dask.pipeline.config.messages import suggestion, validated
from dimred_dask.pipeline.cross_validation import CrossValidateOptions
from dimred_dask.sources.options import AnyCase, InputOptions
from dimred_dask.store.locations import Location, is_url, locate
from dimred_dask.store.secrets import hide, redacted

MOST_STEPS = 32
_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?)b?|b)", re.IGNORECASE)


def _bytes(value: Any) -> Any:
    if isinstance(value, str) and (match := _SIZE.fullmatch(value.strip()[:30])):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        return int(float(number) * (1024 if binary else 1000) ** power)
    if not isinstance(value, int | float) or value < 1e6:
        raise ValueError("write a size with its unit, such as 512MB or 4GB")
    return int(value)


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | dict) else value


def _with_path(value: Any) -> Any:
    return {"path": value} if isinstance(value, str) else value


Size = Annotated[int, Field(gt=0), BeforeValidator(_bytes, json_schema_input_type=int | str)]
Extra = Literal["reconstruction", "reconstruction_error", "t2", "prediction"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid")


class StoreOptions(Section):
    path: str = Field(min_length=1, description="A folder, or an s3://, gs:// or az:// URL.")
    storage_options: dict[str, Any] | None = Field(None, description="For this URL alone.")


class OutputOptions(StoreOptions):
    if_exists: Annotated[Literal["error", "replace", "append"], AnyCase] = Field(
        "error", description="What to do if the path holds the result of another job."
    )
    scores: bool = Field(True, description="false: fit only.")
    include: Annotated[list[Annotated[Extra, AnyCase]], BeforeValidator(_listed)] = Field(
        [], description="Further arrays, each with an entry for every row."
    )
    limits: Annotated[float, Field(gt=0, le=1)] | None = Field(
        None, description="Keep this quantile of t2 and reconstruction_error, of unseen rows."
    )


class ComputeOptions(Section):
    memory: Size | None = Field(None, description="For this process, or for each worker: 4GB.")
    workers: Annotated[Count, Field(le=100_000)] | None = Field(
        None, description="Threads here, or worker processes on a cluster."
    )
    cluster: ClusterSpec = Field(
        default_factory=lambda: ClusterSpec.model_validate("threads"),
        description="Where tasks run.",
    )
    device: Annotated[Literal["cpu", "cuda"], AnyCase] = "cpu"
    scratch: str | None = Field(None, description="For temporary copies; all workers must see it.")


class Sections(Section):
    input: Annotated[InputOptions, BeforeValidator(_with_path)]
    steps: Annotated[
        list[dict[str, Any]] | None, Field(max_length=MOST_STEPS), BeforeValidator(_listed)
    ] = None
    model: Annotated[StoreOptions | None, BeforeValidator(_with_path)] = None
    fit_rows: Annotated[Count, Field(ge=2)] | None = Field(
        None, description="Fit to a seeded sample of this many rows, and then score all of them."
    )
    cross_validate: CrossValidateOptions | None = None
    output: Annotated[OutputOptions, BeforeValidator(_with_path)]
    compute: ComputeOptions = Field(default_factory=lambda: ComputeOptions.model_validate({}))
    storage_options: dict[str, Any] = Field({}, description="For every URL without its own.")


@dataclass(frozen=True)
class Config:
    """A checked config, whose paths are absolute."""

    sections: Sections
    steps: list[Method]
    """Not yet fitted. There is none if a model is applied."""
    written: dict[str, Any]
    """As the user wrote it, less anything that may be a credential."""

    def storage_options(self, section: Any) -> dict[str, Any]:
        own = section.storage_options
        return self.sections.storage_options if own is None else own

    def location(self, section: StoreOptions) -> Location:
        return locate(section.path, self.storage_options(section))


def load_config(
    source: str | os.PathLike[str] | Mapping[str, Any], overrides: Iterable[str] = ()
) -> Config:
    document = read_document(source)
    for assignment in overrides:
        document.set(assignment)
    data = _without_empty_keys(document.expanded())
    for section in (data, *data.values()):
        if isinstance(section, dict) and isinstance(section.get("storage_options"), dict):
            hide(section["storage_options"])
    sections = validated(Sections, _with_absolute_paths(data, (), document), document, ())
    if bool(sections.steps) == bool(sections.model):
        raise InputError(
            f"{document.name or 'The config'} needs either steps, to fit a model (as in "
            "`steps: [{method: pca, n_components: 8}]`), or model, to apply one; and not both."
        )
    for key in ("cross_validate", "fit_rows"):
        if sections.model and getattr(sections, key):
            place = document.place((key,))
            raise InputError(
                f"{place}: a fitted model has its components. Remove this key, or model."
            )
    cluster = sections.compute.cluster
    folder = document.folder_of(("compute", "cluster", cluster.kind))
    if cluster.kind != "threads":
        sections.compute.cluster = cluster.relative_to(folder)
    steps = [_step(step, ("steps", n), document) for n, step in enumerate(sections.steps or [])]
    return Config(sections, steps, _as_written(document.data, cluster))


def _step(given: dict[str, Any], keys: Keys, document: Document) -> Method:
    # A template may have made a number into text, and no parameter has a capital letter.
    parameters = {k: typed(v.lower()) if isinstance(v, str) else v for k, v in given.items()}
    name = str(parameters.pop("method", "")).replace("-", "_")
    if name not in CLASS_NAMES:
        problem = f"there is no method {name[:80]!r}" if name else "this key is required"
        place = document.place((*keys, "method"))
        raise InputError(f"{place}: {problem}; {suggestion(name, CLASS_NAMES)}")
    kind = method_class(name)
    return kind(**dict(validated(kind.schema(), parameters, document, keys)))


def _without_empty_keys(data: dict[str, Any]) -> dict[str, Any]:
    """A key whose lines are all commented out is as good as absent."""
    return {
        key: {k: v for k, v in value.items() if v is not None} if isinstance(value, dict) else value
        for key, value in data.items()
        if value is not None
    }


def _with_absolute_paths(value: Any, keys: Keys, document: Document) -> Any:
    if "storage_options" in keys or keys == ("compute", "cluster"):
        return value
    if isinstance(value, dict):
        return {k: _with_absolute_paths(v, (*keys, k), document) for k, v in value.items()}
    if isinstance(value, list):
        return [_with_absolute_paths(v, (*keys, n), document) for n, v in enumerate(value)]
    name = next((key for key in reversed(keys) if isinstance(key, str)), None)
    is_path = name in ("path", "scratch") or keys in [("input",), ("model",), ("output",)]
    if not is_path or not isinstance(value, str) or not value:
        return value
    if "\0" in value:
        raise InputError(f"{document.place(keys)}: a path cannot hold a null character.")
    if is_url(value) or (keys[0] == "input" and value.startswith("example:")):
        return value
    return os.path.abspath(document.folder_of(keys) / os.path.expanduser(value))


def _as_written(data: dict[str, Any], cluster: ClusterSpec) -> dict[str, Any]:
    written = redacted(data)
    compute = written.get("compute")
    if compute and isinstance(compute.get("cluster"), dict):
        compute["cluster"] = cluster.kind  # a job script's lines often export keys
    return written
