"""Finds the user's own code behind a model, and the objects that this code names."""

import sysconfig
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_INSTALLED = (
    *(sysconfig.get_path(n) for n in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[2] / "models"),
)
_MOST_OBJECTS, _MOST_ITEMS = 20_000, 256


def own_functions(roots: Iterable[Any]) -> Iterator[FunctionType]:
    for value in reached_from(roots):
        if type(value) is FunctionType and _is_own(value.__code__.co_filename):
            yield value


def reached_from(roots: Iterable[Any]) -> Iterator[Any]:
    """A function that only a rare branch calls has not run yet, so this goes by what code names."""
    seen, waiting = dict[int, Any](), list(roots)
    while waiting and len(seen) < _MOST_OBJECTS:
        if id(value := waiting.pop()) not in seen:
            seen[id(value)] = value
            yield value
            waiting += _held_by(value)


def _is_own(file: str | None) -> bool:
    """A notebook's cell is a file to `linecache`."""
    return bool(file) and not str(file).startswith(_INSTALLED) and "-packages" not in str(file)


def _held_by(value: Any) -> list[Any]:
    """By its type alone, since a lazy module or a mock runs code for any attribute."""
    kind = type(value)
    if kind is FunctionType:
        cells = [cell.cell_contents for cell in value.__closure__ or () if _is_filled(cell)]
        if not _is_own(value.__code__.co_filename):
            return [vars(value).get("__wrapped__")]
        names = list(_names_in(value.__code__))
        named = [value.__globals__.get(name) for name in names] + cells
        modules = [m for m in named if type(m) is ModuleType and _is_own(vars(m).get("__file__"))]
        return [*named, *(vars(m).get(name) for m in modules for name in names), value.__defaults__]
    if kind in (list, tuple, dict):
        return list(islice(value.values() if kind is dict else value, _MOST_ITEMS))
    if kind in (MethodType, staticmethod, classmethod):
        return [value.__func__, getattr(value, "__self__", None)]
    if kind in (partial, property, np.vectorize):
        return [
            getattr(value, name, None) for name in ("func", "args", "keywords", "fget", "pyfunc")
        ]
    if issubclass(kind, type):
        return [*vars(value).values(), *value.__bases__] if _has_own_code(value) else []
    return [kind, getattr(value, "__dict__", None)] if _has_own_code(kind) else []


def _has_own_code(kind: type) -> bool:
    methods = (
        getattr(m, "__func__", m) if type(m) in (staticmethod, classmethod) else m
        for m in vars(kind).values()
    )
    return any(
        type(m) is FunctionType
        and m.__code__.co_filename[0] != "<"
        and _is_own(m.__code__.co_filename)
        for m in methods
    )


def _is_filled(cell: Any) -> bool:
    return bool(cell != type(cell)())


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names_in(inner) if isinstance(inner, CodeType) else ()
