"""A reference may be the model itself, run another way. Then it holds only options, so a replay
sets each new model against its own self."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel


def is_self(reference: object) -> bool:
    keys = set(reference) if isinstance(reference, Mapping) else set()
    return "eager" in keys and not keys & {"use", "path", "function"}


def reference_of(model: Any, reference: Any) -> Any:
    if not is_self(reference):
        return reference
    table = model if isinstance(model, Mapping) else {"use": model}
    if isinstance(plugin := table.get("use"), BaseModel):
        return {**table, "use": plugin.model_copy(update=reference)}
    return {**table, **reference}
