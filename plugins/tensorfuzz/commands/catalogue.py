"""Describes installed plugins: their options, their hooks and whether they load."""

import inspect
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from tensorfuzz import TensorFuzzError
from tensorfuzz.engine import BrokenPluginError, Component, Registry, summarize


class _ForToml(GenerateJsonSchema):
    """TOML has no null, and names a function as "file.py:name"."""

    def callable_schema(self, schema: Any) -> JsonSchemaValue:
        return {"type": "string", "format": "file.py:name"}

    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        described = super().default_schema(schema)
        return {k: v for k, v in described.items() if k != "default" or v is not None}

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def options_schema(model: type[BaseModel], prefix: str) -> dict[str, Any]:
    """`prefix` sets its own definitions apart, for a schema that holds those of many plugins."""
    schema = model.model_json_schema(
        ref_template=f"#/$defs/{prefix}.{{model}}", schema_generator=_ForToml
    )
    return schema | {"$defs": {f"{prefix}.{n}": d for n, d in schema.get("$defs", {}).items()}}


@dataclass(frozen=True, kw_only=True)
class Entry:
    distribution: str
    description: str
    hooks: list[str]
    schema: dict[str, Any]


def look_up(registry: Registry, kind: str, name: str) -> Entry:
    """Load a plugin and check its hooks. None of them is called."""
    plugin: Any
    plugin, source = registry.load(kind, name)
    schema = {"properties": {}, "additionalProperties": False, "$defs": {}}
    try:
        if isinstance(plugin, type) and issubclass(plugin, BaseModel):
            # Without validation, since some options may be required.
            schema, plugin = options_schema(plugin, f"{kind}.{name}"), plugin.model_construct()
        component = Component(kind, name, plugin() if isinstance(plugin, type) else plugin, source)
    except TensorFuzzError:
        raise
    except (Exception, SystemExit) as error:
        problem = f"Cannot create the {kind} {name!r} from {source}: {summarize(error)}"
        raise BrokenPluginError(problem) from error
    description = inspect.cleandoc(plugin.__doc__ or "")
    return Entry(distribution=source, description=description, hooks=component.hooks, schema=schema)
