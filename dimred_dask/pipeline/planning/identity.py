"""What a job is, and what it must therefore do with whatever its output holds."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import BaseModel

from dimred_dask.errors import InputError
from dimred_dask.methods.base import Method
from dimred_dask.models import Model, read_model
from dimred_dask.pipeline.config.sections import Config, OutputOptions
from dimred_dask.pipeline.planning.inputs import Inputs, check_apart
from dimred_dask.pipeline.steps.limits import MONITORED
from dimred_dask.sources.options import Elsewhere
from dimred_dask.store.locations import Location
from dimred_dask.store.migrations import identifying
from dimred_dask.store.result import Result, digest, read_result
from dimred_dask.store.secrets import redact, redacted
from dimred_dask.store.serialization import flatten
from dimred_dask.store.workspace import occupant

Action = Literal["write", "replace", "append", "nothing"]


@dataclass(frozen=True)
class Job:
    config: Config
    output: Location
    inputs: Inputs
    model: Model
    """The config's steps, not yet fitted, or the stored model that it names."""

    @classmethod
    def of(cls, config: Config) -> Self:
        """The input is listed and the model is read, but no data is opened."""
        sections = config.sections
        options = sections.input.model_copy(
            update={"storage_options": config.storage_options(sections.input)}
        )
        output = config.location(sections.output)
        model = config.location(sections.model) if sections.model else None
        check_apart(output, options, model)
        present = occupant(output)
        seen = (
            present.record["sources"] if present and sections.output.if_exists == "append" else []
        )
        inputs = Inputs.listed(options, [source["name"] for source in seen])
        found = read_model(read_result(model)) if model else Model(config.steps)
        _check_outputs(sections.output, found.steps, fitted=model is not None)
        distances = found.steps[0].parameters.get("metric") == "precomputed"
        return cls(config, output, replace(inputs, distances=distances), found)

    @property
    def steps(self) -> list[Method]:
        return self.model.steps

    @property
    def model_id(self) -> str | None:
        """None if the job fits its own."""
        return self.model.id

    @property
    def wanted(self) -> OutputOptions:
        return self.config.sections.output

    @cached_property
    def recipe(self) -> dict[str, str]:
        """A digest of each part of the config that bears on the result, paths aside."""
        keys = {
            key: {"elsewhere": value.variable} if isinstance(value, Elsewhere) else value
            for key, value in self.inputs.options
            if value is not None and key not in ("path", "storage_options", "allow")
        }
        if csv := self.inputs.options.csv:
            keys["csv"] = " ".join(f"{k}={v!r}" for k, v in _section_keys("csv", csv).items())
        steps = [(step.name, flatten(_step_keys(step), {})) for step in self.config.steps]
        choice = self.config.sections.cross_validate
        limits = None if self.model_id else self.wanted.limits
        return {
            "input": digest(keys),
            "steps": digest(steps, limits),
            "cross_validate": digest(choice and _section_keys("cross_validate", choice)),
            "output": digest(self.wanted.scores, sorted(set(self.wanted.include))),
        }

    @cached_property
    def identity(self) -> str:
        files = redacted([self.inputs.files, self.inputs.side_files])
        return digest(self.recipe, self.model_id, files)

    def action(self, present: Result | None) -> Action:
        """What to do, given the result that the output holds."""
        if present is None:
            return "write"
        if present.record["identity"] == self.identity:
            return "nothing"
        if self.wanted.if_exists == "replace":
            return "replace"
        if self.wanted.if_exists == "error":
            raise InputError(
                f"{self.output} already holds another result ({self._difference(present)}). "
                "Set output.if_exists to replace or append, or choose another output.path."
            )
        self._check_appendable(present)
        seen = {source["name"]: source for source in present.record["sources"]}
        same = (
            (known := seen.get(redact(file.name))) and (known["size"], known["stamp"]) == file[1:]
            for file in self.inputs.files
        )
        return "nothing" if all(same) else "append"

    def _difference(self, present: Result) -> str:
        recipe = present.record.get("recipe")
        if not recipe:
            return "a saved model"
        for section, mine in self.recipe.items():
            if recipe.get(section) != mine:
                return f"`{section}` differs"
        if self.model_id not in (None, present.record["model_id"]):
            return "the model differs"
        return "the input files differ"

    def _check_appendable(self, present: Result) -> None:
        theirs = present.record.get("recipe") or {}
        if "scores" not in present or theirs.get("output") != self.recipe["output"]:
            cause = "it holds other arrays than output.scores and output.include ask for"
        elif self.model_id not in (None, present.record["model_id"]):
            cause = "its scores come from another model than the one at `model`"
        elif self.model_id is None and theirs != self.recipe:
            cause = f"its scores come from another model ({self._difference(present)})"
        else:
            return
        raise InputError(
            f"Nothing can be appended to {self.output}: {cause}. "
            "Set output.if_exists to replace to score all rows anew, or choose another output.path."
        )


def _step_keys(step: Method) -> dict[str, Any]:
    return identifying(step.name, step.parameters, {one.name: one.default for one in fields(step)})


def _section_keys(name: str, section: BaseModel) -> dict[str, Any]:
    defaults = {key: field.default for key, field in type(section).model_fields.items()}
    return identifying(name, section.model_dump(), defaults)


def _check_outputs(wanted: OutputOptions, steps: list[Method], fitted: bool) -> None:
    """Also have each step learn its way back if `reconstruction` needs one."""
    for name in wanted.include:
        for step in steps if name == "reconstruction" else steps[-1:]:
            if name not in step.offers:
                offers = ", ".join(sorted(step.offers)) or "only scores"
                raise InputError(f"output.include: {step.name} has no {name}; it offers {offers}.")
            if name == "reconstruction" and step.parameters.get("fit_inverse_transform") is False:
                if fitted:
                    raise InputError(
                        f"output.include: the model's {step.name} has no reconstruction. "
                        "Fit it again with fit_inverse_transform: true."
                    )
                vars(step)["fit_inverse_transform"] = True
    if wanted.limits and not steps[-1].offers & set(MONITORED):
        raise InputError(f"output.limits: {steps[-1].name} has no t2 or reconstruction_error.")
    if fitted and wanted.limits not in (None, steps[-1].state.get("limits_", {}).get("quantile")):
        raise InputError(
            f"output.limits: the model was not fitted with limits: {wanted.limits}. Limits come "
            "from held-out training rows, so set the key in the job that fits, and remove it here."
        )
    if wanted.if_exists == "append" and not wanted.scores:
        raise InputError("output.if_exists: append adds scores, so output.scores must be true.")
