"""Names whatever a model returns, and finds its hidden layers by name."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import is_dataclass
from difflib import get_close_matches
from enum import Enum
from fnmatch import fnmatchcase
from numbers import Number
from typing import Any

import numpy as np

from tensorfuzz import Array, ConfigError

_DEEPEST, _MOST_LISTED = 12, 30


def name_outputs(
    result: Any, split_lists: bool = True, name: str = "", depth: int = 0
) -> dict[str, Any]:
    """Flatten mappings, sequences and objects. Unnamed parts are `output`, or `output_0` and so on.

    Without `split_lists`, a list has an entry for each row. What cannot be read is refused.
    """
    is_rows = isinstance(result, list) and (not split_lists or (depth > 0 and _is_python(result)))
    if result is None or _is_value(result) or (is_rows and all(map(_is_plain, result))):
        return {} if result is None else {name or "output": result}
    if depth > _DEEPEST or (parts := _parts(result, name)) is None:
        raise _unreadable(name, f"is a {type(result).__name__}, in which no array can be found")
    if is_rows:
        rows = [name_outputs(row, False, name, depth + 1) for row in result]
        if any(row.keys() != rows[0].keys() for row in rows):
            raise _unreadable(name, "does not have the same parts for every row")
        return {key: [row[key] for row in rows] for key in rows[0]}
    named: dict[str, Any] = {}
    for key, part in parts:
        found = name_outputs(part, split_lists, key, depth + 1)
        for clash in found.keys() & named.keys():
            raise _unreadable(clash, "is the name of two outputs")
        named |= found
    return named


def as_array(name: str, value: Any) -> Array:
    """Return a copy, since a model may write its next result in the same place."""
    try:
        if isinstance(value, list) and len({np.shape(row) for row in value}) > 1:
            return np.fromiter((np.array(np.asarray(row)) for row in value), object)
        array = np.array(np.asarray(value))
    except (TypeError, ValueError, RuntimeError) as error:
        raise _unreadable(name, f"is not an array ({error})") from error
    items = np.array(value, object).flat if array.dtype.kind in "US" else ()
    if isinstance(value, list) and any(np.asarray(each).dtype.kind not in "UST" for each in items):
        raise _unreadable(name, "mixes text and numbers, so a NaN would pass for a word")
    return array


def _unreadable(name: str, problem: str) -> ConfigError:
    return ConfigError(
        f"The output {name or 'output'!r} {problem}, so it cannot be checked. Have the model "
        "return arrays by name, or wrap it in a function that does."
    )


def _is_value(result: Any) -> bool:
    return hasattr(result, "__array__") or isinstance(result, Number | str | bytes)


def _is_python(value: Any) -> bool:
    """Lists of Python's own numbers and text are a model's values, and never its structure."""
    is_list = isinstance(value, list) and bool(value)
    return all(map(_is_python, value)) if is_list else isinstance(value, Number | str)


def _is_plain(row: Any) -> bool:
    if isinstance(row, list | tuple) and not hasattr(row, "_asdict"):
        return all(map(_is_plain, row))
    return row is None or _is_value(row)


def _parts(result: Any, name: str) -> list[tuple[str, Any]] | None:
    if hasattr(result, "_asdict"):
        result = result._asdict()
    if isinstance(result, Mapping) and hasattr(result, "to_tuple"):  # A Transformers model's.
        result = {key: part for key, part in result.items() if not _is_cache(key, part)}
    if isinstance(result, tuple | list):
        return [(f"{name or 'output'}_{index}", part) for index, part in enumerate(result)]
    if not isinstance(result, Mapping):
        slots = [slot for kind in type(result).__mro__ for slot in getattr(kind, "__slots__", ())]
        held = {slot: getattr(result, slot, None) for slot in slots if not slot.startswith("__")}
        held = getattr(result, "__dict__", {}) | held
        if not (result := held if is_dataclass(result) else _without_settings(held)):
            return None
    return [(f"{name}.{key}" if name else str(key), part) for key, part in result.items()]


def _is_cache(name: str, output: Any) -> bool:
    """A model returns that only to be handed it back on its next call."""
    return name in ("past_key_values", "mems") or "Cache" in type(output).__name__


def _without_settings(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """An object that is no plain record also holds things such as flags, sizes and types."""

    def is_setting(value: Any) -> bool:
        if isinstance(value, tuple):
            return all(map(is_setting, value))
        kinds = ("dtype", "DType", "device", "NoneType")
        return (
            isinstance(value, int | str | Enum)
            or callable(value)
            or type(value).__name__.endswith(kinds)
        )

    return {name: value for name, value in attributes.items() if not is_setting(value)}


def choose_layers(patterns: Sequence[str], known: Collection[str]) -> list[str]:
    """Return the hidden layers that the names or patterns stand for."""
    matches = {p: {p} if p in known else {n for n in known if fnmatchcase(n, p)} for p in patterns}
    for pattern, names in matches.items():
        if not names:
            nearest = get_close_matches(pattern, known, _MOST_LISTED, 0)
            listed = ", ".join(known if len(known) <= _MOST_LISTED else [*nearest, "and more"])
            raise ConfigError(f"The model has no layer {pattern!r}. It has: {listed}.")
    return [name for name in known if any(name in names for names in matches.values())]
