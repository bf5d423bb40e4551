"""Copies and compares whatever hooks are handed and return."""

import copy
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from types import MappingProxyType
from typing import Any

import numpy as np


def snapshot(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        copied = value.copy()
        copied.flags.writeable = False
        return copied
    if isinstance(value, np.random.Generator):
        return copy.deepcopy(value)
    if isinstance(value, Mapping):
        return MappingProxyType({key: snapshot(item) for key, item in value.items()})
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{f.name: snapshot(getattr(value, f.name)) for f in fields(value)})
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(map(snapshot, value))
    return value


def same(one: Any, other: Any) -> bool:
    """Generators and functions are not compared: a hook is meant to use them."""
    if isinstance(one, np.random.Generator) or callable(one):
        return True
    if hasattr(one, "__array__") or isinstance(one, float):
        one, other = np.asarray(one), np.asarray(other)
        return one.shape == other.shape and bool(
            ((one == other) | ((one != one) & (other != other))).all()
        )
    if isinstance(one, Mapping):
        return (
            isinstance(other, Mapping)
            and list(one) == list(other)
            and same([*one.values()], [*other.values()])
        )
    if is_dataclass(one):
        return type(one) is type(other) and all(
            same(getattr(one, f.name), getattr(other, f.name)) for f in fields(one)
        )
    if isinstance(one, list | tuple):
        return (
            isinstance(other, list | tuple)
            and len(one) == len(other)
            and all(map(same, one, other))
        )
    return bool(one == other)
