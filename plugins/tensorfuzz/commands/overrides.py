"""Applies `--set key=value` to a run's settings."""

import tomllib
from typing import Any

from tensorfuzz import ConfigError
from tensorfuzz.engine import EVERY_INPUT, by_name

_SEVERAL = ("objectives", "mutators", "reporters")
_SINGLE = ("model", "reference", "seeds", "sampler", "coverage", "index", "decisions", "scheduler")


def override(settings: dict[str, Any], assignment: str) -> None:
    *path, last = _keys(assignment)
    table = settings
    for depth, key in enumerate(path):
        inner = table.get(key, {})
        if depth == 0 and key in _SEVERAL:
            inner = by_name(key.removesuffix("s"), inner, {})
        if isinstance(inner, str) and path[0] in _SEVERAL + _SINGLE:
            inner = {"use": inner}
        if not isinstance(inner, dict):
            raise ConfigError(f"--set {assignment}: {key!r} is not a table.")
        table[key] = inner
        table = inner
    table[last] = _value(assignment.partition("=")[2])


def _keys(assignment: str) -> list[str]:
    key, equals, _ = assignment.partition("=")
    try:
        nested: Any = tomllib.loads(f"{key.replace(f'.{EVERY_INPUT}.', f'.{EVERY_INPUT!r}.')} = 0")
    except tomllib.TOMLDecodeError:
        nested = None
    if not (equals and nested):
        raise ConfigError(
            f"--set takes key=value, as in mutators.noise.sigma=0.2, not {assignment!r}."
        )
    keys = []
    while isinstance(nested, dict):
        key, nested = nested.popitem()
        keys.append(key)
    return keys


def _value(text: str) -> Any:
    """What is not TOML is a string, so that a name needs no quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text.strip()
