"""Hands a function the columns that its parameters name."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from tensorfuzz import InputSpec

_LONE_INPUT = inspect.Parameter("input", inspect.Parameter.POSITIONAL_ONLY)


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._goes_by_order = _has_unnamed_operands(function)
        self._parameters = None if self._goes_by_order else _parameters(function)
        self.inputs = (
            None
            if self._parameters is None
            else {n: InputSpec(required=p.default is p.empty) for n, p in self._parameters.items()}
        )
        """None: it takes every column, as keywords or, if it is a built-in, in their order."""

    def call(self, function: Callable[..., Any], columns: Mapping[str, Any]) -> Any:
        positional, keywords = self.arrange(columns)
        return function(*positional, **keywords)

    def arrange(self, columns: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        if self._goes_by_order:
            return list(columns.values()), {}
        keywords = dict(columns)
        positional = [
            keywords.pop(name, parameter.default)
            for name, parameter in (self._parameters or {}).items()
            if parameter.kind is parameter.POSITIONAL_ONLY
        ]
        return positional, keywords


def _has_unnamed_operands(function: Callable[..., Any]) -> bool:
    """A built-in such as `torch.atan2` has no signature, and `jnp.add` has only `*args`."""
    try:
        kinds = [each.kind for each in inspect.signature(function).parameters.values()]
    except ValueError:
        return True
    return type(function).__name__ == "ufunc" and inspect.Parameter.VAR_POSITIONAL in kinds


def _parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter] | None:
    every = list(inspect.signature(function).parameters.values())
    named = {p.name: p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    kinds = {parameter.kind for parameter in every}
    if not named and inspect.Parameter.VAR_POSITIONAL in kinds:
        return {_LONE_INPUT.name: _LONE_INPUT}
    return None if not named and inspect.Parameter.VAR_KEYWORD in kinds else named
