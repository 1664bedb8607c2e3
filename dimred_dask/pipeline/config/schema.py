"""The config's JSON Schema, for editors. The package ships it as config.schema.json."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from dimred_dask.methods import CLASS_NAMES, method_class
from dimred_dask.pipeline.config.sections import Sections

_TEXT = {"type": "string"}
_FROM_ENVIRONMENT = {"type": "string", "pattern": r"^\$\{\w+\}$"}


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def config_schema() -> dict[str, Any]:
    methods = {name: method_class(name) for name in CLASS_NAMES}
    models: list[Any] = [Sections, *(method.schema() for method in methods.values())]
    definitions = models_json_schema(
        [(model, "validation") for model in models], schema_generator=_Untitled
    )[1]["$defs"]
    root = definitions.pop("Sections")
    for definition in definitions.values():
        for key, value in definition.get("properties", {}).items():
            definition["properties"][key] = _or(value, _FROM_ENVIRONMENT)
    for name, method in methods.items():
        step = definitions[method.__name__]
        step["description"] = (method.__doc__ or "").strip().partition("\n")[0]
        step["properties"] = {"method": {"const": name}, **step["properties"]}
        step["required"] = ["method"]
    any_step = {"anyOf": [{"$ref": f"#/$defs/{kind.__name__}"} for kind in methods.values()]}
    sections, compute = root["properties"], definitions["ComputeOptions"]["properties"]
    sections["steps"] = {"type": "array", "minItems": 1, "items": any_step}
    sections |= {key: _or(sections[key], _TEXT) for key in ("input", "model", "output")}
    compute["cluster"] = _or(compute["cluster"], {**_TEXT, "examples": ["threads", "local"]})
    return {
        "$schema": GenerateJsonSchema.schema_dialect,
        **root,
        "title": "A job of dimred",
        "oneOf": [{"required": ["steps"]}, {"required": ["model"]}],
        "$defs": definitions,
    }


def _or(schema: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    notes: dict[str, Any] = {
        key: schema[key] for key in ("description", "default") if key in schema
    }
    rest = {key: value for key, value in schema.items() if key not in notes}
    return {**notes, "anyOf": [*(rest["anyOf"] if set(rest) == {"anyOf"} else [rest]), other]}
