"""A model's table may ask for a copy of it in another precision."""

from collections.abc import Mapping
from typing import Any

from tensorfuzz.engine import ConfigError

_OF_A_COPY = ("precision", "keep_float32")


def with_precision(settings: Mapping[str, Any], precision: str | None) -> dict[str, Any]:
    if precision is None or (model := settings.get("model")) is None:
        return dict(settings)
    table = model if isinstance(model, Mapping) else {"use": model}
    return {**settings, "model": {**table, "precision": precision}}


def precision_of(model: object) -> Any:
    return model.get("precision") if isinstance(model, Mapping) else None


def source_of(model: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in model.items() if key not in _OF_A_COPY}


def no_source() -> ConfigError:
    return ConfigError(
        "There is nothing to compare the model with. Give its source as `reference`, or set "
        "`precision` to compare it with its own copy."
    )
