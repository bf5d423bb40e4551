"""Gives names to whatever a model returns."""

from collections.abc import Mapping
from typing import Any


def name_outputs(result: Any, split_lists: bool = True, name: str = "") -> dict[str, Any]:
    """Flatten mappings and sequences. Unnamed parts are `output`, or `output_0` and so on.

    Without `split_lists`, a list is one output with an entry for each row.
    """
    if hasattr(result, "_asdict"):
        result = result._asdict()
    if isinstance(result, Mapping):
        parts = {f"{name}.{key}" if name else str(key): part for key, part in result.items()}
    elif isinstance(result, tuple) or (split_lists and isinstance(result, list)):
        parts = {f"{name or 'output'}_{index}": part for index, part in enumerate(result)}
    else:
        return {} if result is None else {name or "output": result}
    named = (name_outputs(part, split_lists, key) for key, part in parts.items())
    return {key: value for each in named for key, value in each.items()}
