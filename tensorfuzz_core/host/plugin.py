"""The base class and the decorator that plugins are written with."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, get_args, get_origin

import pluggy
from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator

from tensorfuzz_core.config.user_code import UserFiles, is_code_reference
from tensorfuzz_core.spec.common_hooks import PROJECT

hookimpl = pluggy.HookimplMarker(PROJECT)


class Plugin(BaseModel):
    """A frozen pydantic model: its fields are its options, its `@hookimpl` methods its hooks.

    Keep state in attributes whose names start with an underscore, and reset it in `setup`.
    A `Path` option is relative to the config file. A `Callable` option takes "file.py:name".
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        arbitrary_types_allowed=True,
        use_attribute_docstrings=True,
        ser_json_inf_nan="strings",
        defer_build=True,
    )

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            # Hooks read their state on every step, and pydantic's own lookup is slow.
            try:
                return object.__getattribute__(self, "__pydantic_private__")[name]
            except (AttributeError, KeyError, TypeError):
                return super().__getattr__(name)

    @field_validator("*", mode="before")
    @classmethod
    def _load_callables(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(info.context, UserFiles) and info.field_name and is_code_reference(value):
            annotation = cls.model_fields[info.field_name].annotation
            options = (annotation, *get_args(annotation))
            if any((get_origin(option) or option) is Callable for option in options):
                return info.context.load(str(value))
        return value

    @field_validator("*", mode="after")
    @classmethod
    def _resolve_paths(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(info.context, UserFiles):
            if isinstance(value, Path):
                return info.context.resolve(value)
            if type(value) in (list, tuple) and isinstance(value, list | tuple):
                resolved = [info.context.resolve(v) if isinstance(v, Path) else v for v in value]
                return type(value)(resolved)
        return value
