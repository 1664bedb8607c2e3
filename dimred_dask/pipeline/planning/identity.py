"""What a job is, and what it must therefore do with whatever its output holds."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal, Self

from dimred_dask.errors import InputError
from dimred_dask.methods.base import Method
from dimred_dask.models import Model, read_model
from dimred_dask.pipeline.config.sections import Config, OutputOptions
from dimred_dask.pipeline.planning.inputs import FREE_KEYS, Inputs, check_apart, section_keys
from dimred_dask.pipeline.planning.ledger import Ledger, written_input
from dimred_dask.pipeline.steps.limits import MONITORED
from dimred_dask.store.locations import Location
from dimred_dask.store.migrations import identifying
from dimred_dask.store.result import Result, digest, read_result
from dimred_dask.store.secrets import redacted
from dimred_dask.store.serialization import flatten
from dimred_dask.store.verify import lost_chunks
from dimred_dask.store.workspace import occupant

Action = Literal["write", "replace", "append", "nothing"]


@dataclass(frozen=True)
class Job:
    config: Config
    output: Location
    inputs: Inputs
    model: Model
    """The config's steps, not yet fitted, or the stored model that it names."""
    force: bool = False
    """Nothing is taken to be up to date."""

    @classmethod
    def of(cls, config: Config, force: bool = False) -> Self:
        """The input is listed and the model is read, but no data is opened."""
        sections = config.sections
        options = sections.input.model_copy(
            update={"storage_options": config.storage_options(sections.input)}
        )
        output = config.location(sections.output)
        model = config.location(sections.model) if sections.model else None
        check_apart(output, options, model)
        present = occupant(output)
        seen = present.record if present and sections.output.if_exists == "append" else {}
        names = [source["name"] for source in seen.get("sources", ())]
        if present and sections.output.if_exists != "replace":
            config = replace(config, steps=_as_first_fitted(config.steps, present))
        inputs = Inputs.listed(options, [*seen.get("paths", ()), *names])
        found = read_model(read_result(model)) if model else Model(config.steps)
        _check_outputs(sections.output, found.steps, fitted=model is not None)
        distances = found.steps[0].parameters.get("metric") == "precomputed"
        return cls(config, output, replace(inputs, distances=distances), found, force)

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

    @property
    def may_update(self) -> bool:
        return self.wanted.on_change == "update"

    @cached_property
    def recipe(self) -> dict[str, str]:
        """A digest of each part of the config that bears on the result, paths aside."""
        steps = [(step.name, flatten(_step_keys(step), {})) for step in self.config.steps]
        choice = self.config.sections.cross_validate
        limits = None if self.model_id else self.wanted.limits
        sample = [rows] if (rows := self.config.sections.fit_rows) else []
        return {
            "input": self.inputs.digest(),
            "steps": digest(steps, limits, *sample),
            "cross_validate": digest(choice and section_keys("cross_validate", choice)),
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
        if present.record["identity"] == self.identity:  # so building it anew loses no row
            return "replace" if self.force or lost_chunks(present) else "nothing"
        if self.wanted.if_exists == "replace":
            return "replace"
        if self.wanted.if_exists == "error":
            raise InputError(
                f"{self.output} already holds another result ({self._difference(present)}). "
                "Set output.if_exists to replace or append, or choose another output.path."
            )
        self._check_appendable(present)
        is_done = not self.force and not Ledger(self.inputs, present.record).to_read(False)
        return "nothing" if is_done and not lost_chunks(present) else "append"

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
        elif keys := self._other_keys(present.record):
            cause = f"its rows were read with {keys}, and only `path` and `range` may change"
        else:
            return
        raise InputError(
            f"Nothing can be appended to {self.output}: {cause}. Undo that change, or choose "
            "another output.path. `if_exists: replace` keeps only the files that are there now."
        )

    def _other_keys(self, record: dict[str, Any]) -> str | None:
        """What differs in `input`, if more than the range does."""
        mine, theirs = written_input({"config": self.config.written}), written_input(record)
        keys = (mine.keys() | theirs.keys()) - {*FREE_KEYS, "range"}
        keys = {key for key in keys if _pathless(mine.get(key)) != _pathless(theirs.get(key))}
        if "reading" in record:
            is_same = record["reading"] == self.inputs.summary["reading"]
        else:  # format 1 kept the input of its first job alone, and let later ones differ
            is_same = record["recipe"]["input"] == self.recipe["input"] or not keys
            is_same |= "appends" in record
        names = " and ".join(f"input.{key}" for key in sorted(keys)) or "`input`"
        return None if is_same else f"another {names}"


def _pathless(value: Any) -> Any:
    return value | {"path": None} if isinstance(value, dict) and "path" in value else value


def _as_first_fitted(steps: list[Method], present: Result) -> list[Method]:
    """Before `auto`, a kernel step that named no `n_landmarks` had 1,024. It stays that job."""
    written = (present.record.get("config") or {}).get("steps") or []
    written = [written] if isinstance(written, dict) else written
    steps = list(steps)
    for number, (step, given) in enumerate(zip(steps, written, strict=False)):
        is_auto = "kernel" in step.parameters and step.parameters["n_landmarks"] == "auto"
        if is_auto and "n_landmarks" not in given and f"model/{number}" in present.nodes:
            stored = present.attributes(f"model/{number}").get("n_landmarks", "auto")
            steps[number] = step.restore(step.parameters | {"n_landmarks": stored}, {})
    return steps


def _step_keys(step: Method) -> dict[str, Any]:
    return identifying(step.name, step.parameters, {one.name: one.default for one in fields(step)})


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
