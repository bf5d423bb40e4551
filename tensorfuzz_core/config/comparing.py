"""Settles what a model is compared with."""

from collections.abc import Mapping
from typing import Any

from tensorfuzz_core.spec.errors import ConfigError

_PRECISION = "precision"
_OF_A_COPY = (_PRECISION, "keep_float32")


def with_precision(settings: Mapping[str, Any], precision: str | None) -> dict[str, Any]:
    if precision is None or (model := settings.get("model")) is None:
        return dict(settings)
    table = model if isinstance(model, Mapping) else {"use": model}
    return {**settings, "model": {**table, _PRECISION: precision}}


def with_source(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """A low-precision copy that is given no reference is compared with what it is a copy of."""
    if settings.get("compare") is not True or settings.get("reference") is not None:
        return settings
    if not (isinstance(model := settings.get("model"), Mapping) and model.get(_PRECISION)):
        raise ConfigError(
            "There is nothing to compare the model with. Give its source as `reference`, or set "
            "`precision` to compare it with its own copy."
        )
    return {**settings, "reference": source_of(model)}


def source_of(model: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in model.items() if key not in _OF_A_COPY}
