"""Settles what a model is compared with."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from tensorfuzz_core.spec.errors import ConfigError

_PRECISION, _EAGER = "precision", "eager"
_OF_A_COPY = (_PRECISION, "keep_float32")


def with_precision(settings: Mapping[str, Any], precision: str | None) -> dict[str, Any]:
    if precision is None or (model := settings.get("model")) is None:
        return dict(settings)
    table = model if isinstance(model, Mapping) else {"use": model}
    return {**settings, "model": {**table, _PRECISION: precision}}


def with_source(settings: Mapping[str, Any], wide: Sequence[str] = ()) -> Mapping[str, Any]:
    """A copy that is given no reference is compared with what it is a copy of. One in a `wide`
    format is the better of the two, so it is itself the reference."""
    if settings.get("reference") is not None:
        return settings
    model = settings["model"] if isinstance(settings.get("model"), Mapping) else {}
    if model.get(_PRECISION) in wide:
        return {**settings, "model": source_of(model), "reference": model}
    if settings.get("compare") is not True or not is_copy(model):
        return settings
    return {**settings, "reference": source_of(model)}


def require_source(reference: object) -> None:
    if reference is None:
        raise ConfigError(
            "There is nothing to compare the model with. Give its source as `reference`, or set "
            "`precision` to compare it with its own copy."
        )


def is_copy(model: object) -> bool:
    return isinstance(model, Mapping) and bool(model.get(_PRECISION))


def is_self(reference: object) -> bool:
    """An eager reference that names no model is the model itself, with these options."""
    return (
        isinstance(reference, Mapping)
        and _EAGER in reference
        and not reference.keys() & {"use", "path"}
    )


def reference_of(model: Any, reference: Any) -> Any:
    if not is_self(reference):
        return reference
    table = model if isinstance(model, Mapping) else {"use": model}
    if isinstance(plugin := table.get("use"), BaseModel):
        return {**table, "use": plugin.model_copy(update=reference)}
    return {**table, **reference}


def source_of(model: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in model.items() if key not in _OF_A_COPY}
