"""Names whatever a model returns, and finds its hidden layers by name."""

from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from tensorfuzz import ConfigError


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


def choose_layers(patterns: Sequence[str], known: Collection[str]) -> list[str]:
    """Return the hidden layers that the names or patterns stand for."""
    matches = {p: [n for n in known if n == p or fnmatchcase(n, p)] for p in patterns}
    for pattern, names in matches.items():
        if not names:
            raise ConfigError(f"The model has no layer {pattern!r}. It has: {', '.join(known)}.")
    return [name for name in known if any(name in names for names in matches.values())]
