"""A JSON Schema of the config file, with the options of every installed plugin."""

import re
from collections.abc import Callable
from typing import Any

from tensorfuzz import TensorFuzzError
from tensorfuzz.commands.catalogue import look_up, options_schema
from tensorfuzz.engine import GROUPS, Adaptation, Config, Registry

_Schema = dict[str, Any]
_STRING = {"type": "string"}
_ENABLED = {"type": "boolean", "description": "false removes it."}
_SINGLE = {k: k for k in ("model", "seeds", "sampler", "coverage", "index", "scheduler")} | {
    "reference": "model"
}
_SEVERAL = {"objectives": "objective", "mutators": "mutator", "reporters": "reporter"}


def config_schema(warn: Callable[[str], None]) -> _Schema:
    registry, schema = Registry(), options_schema(Config, "config")
    definitions, properties = schema["$defs"], schema["properties"]
    names = {kind: _define_plugins(registry, kind, definitions, warn) for kind in GROUPS}
    for kind in GROUPS:
        definitions[kind] = _component(registry, kind, names[kind])
    for key, kind in _SINGLE.items():
        properties[key] |= {"allOf": [_ref(kind)]} if key != "seeds" else _or_rows(_ref(kind))
    for key, kind in _SEVERAL.items():
        properties[key] |= _several(kind, names[kind])
    properties["decisions"]["anyOf"] = [{"type": "boolean"}, _ref("decisions")]
    properties["search"]["enum"] = sorted(registry.names("preset"))
    properties["regressions"]["type"] = ["array", "string"]
    definitions["config.InputConfig"]["properties"]["range"] |= {
        "type": "array",
        "minItems": 2,
        "maxItems": 2,
    }
    axis = definitions["config.AxisConfig"]
    definitions["config.AxisConfig"] = {"anyOf": [axis, axis["properties"]["range"]]}
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return header | schema | {"title": "TensorFuzz config", "description": "A run's settings."}


def _define_plugins(
    registry: Registry, kind: str, definitions: _Schema, warn: Callable[[str], None]
) -> list[str]:
    shared: _Schema = {"use": _STRING}
    if kind == "model":
        shared |= options_schema(Adaptation, "model")["properties"]
    elif kind != "seeds":
        shared["enabled"] = _ENABLED
    names = []
    for name in sorted(registry.names(kind)):
        try:
            entry = look_up(registry, kind, name)
        except TensorFuzzError as error:
            warn(str(error))
            continue
        own = dict(entry.schema)
        definitions |= own.pop("$defs")
        if kind == "model":  # `use` or `path` may stand for a required option.
            own.pop("required", None)
        about = {
            "title": name,
            "description": entry.description,
            "x-distribution": entry.distribution,
        }
        definitions[f"{kind}.{name}"] = (
            own | about | {"properties": own.get("properties", {}) | shared}
        )
        names.append(name)
    return names


def _component(registry: Registry, kind: str, names: list[str]) -> _Schema:
    """A name or a path; or a table, whose `use` or `path` picks the plugin."""
    rules = []
    for name in names:
        chosen = [_has("use", {"const": name})]
        claims = registry.claims(kind, name)
        if suffixes := "|".join(re.escape(c.pattern) for c in claims if c.form == "suffix"):
            by_path = _has("path", {"pattern": f"({suffixes})$"})
            chosen.append(by_path | {"not": {"required": ["use"]}})
        rules.append({"if": {"anyOf": chosen}, "then": _ref(f"{kind}.{name}")})
    use = {"anyOf": [{"enum": names}, _STRING], "description": "A plugin's name, or file.py:name."}
    return {"type": ["string", "object"], "properties": {"use": use}, "allOf": rules}


def _several(kind: str, names: list[str]) -> _Schema:
    by_name = {
        "properties": {
            name: {"if": _has("use"), "then": _ref(kind), "else": _ref(f"{kind}.{name}")}
            for name in names
        },
        "additionalProperties": {"allOf": [_ref(kind), {"required": ["use"]}]},
    }
    return {
        "type": ["object", "array", "string"],
        "items": _ref(kind),
        "if": _has("use"),
        "then": _ref(kind),
        "else": by_name,
    }


def _or_rows(component: _Schema) -> _Schema:
    return {"if": {"not": {"type": "array"}}, "then": component}


def _has(key: str, value: _Schema | None = None) -> _Schema:
    return {"type": "object", "required": [key], "properties": {key: value or {}}}


def _ref(name: str) -> _Schema:
    return {"$ref": f"#/$defs/{name}"}
