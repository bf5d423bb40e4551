"""The user's own function that maps one column's rows back to valid inputs."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import (
    Array,
    Arrays,
    Column,
    InputConfig,
    Plugin,
    TensorFuzzError,
    hookimpl,
)
from tensorfuzz._outputs import flat
from tensorfuzz.engine import as_column, summarize


class Projection(Plugin):
    """Calls a column's `project` function, after its other limits."""

    _functions: dict[str, "_Function"] = PrivateAttr(default_factory=dict)

    @hookimpl
    def constrain(self, name: str, limits: InputConfig | None, column: Column) -> Column | None:
        if limits is None or limits.project is None:
            return None
        self._functions[name] = _Function(name, limits.project)
        return column

    @hookimpl
    def project_last(self, name: str, rows: Arrays) -> tuple[Array, Array]:
        result = self._functions[name](rows)
        values = result.astype(rows[name].dtype)
        if values.dtype.kind == "f":
            return values, np.ones(len(values), bool)
        return values, np.asarray(flat(values == result).all(axis=1))


class _Function:
    def __init__(self, name: str, function: Any) -> None:
        self._name, self._function = name, function
        try:
            every = inspect.signature(function).parameters.values()
            parameters = [each.name for each in every if each.kind is not each.POSITIONAL_ONLY]
        except ValueError:  # Some built-in functions have no signature.
            parameters = []
        self._parameters = parameters if name in parameters else []
        """If it names its own column, it is given every column that it names."""

    def __call__(self, rows: Arrays) -> Array:
        column, title = rows[self._name], f"inputs.{self._name}.project"
        try:
            if named := {name: rows[name].copy() for name in self._parameters if name in rows}:
                result = self._function(**named)
            else:
                result = self._function(column.copy())
            result = as_column(result[self._name] if isinstance(result, Mapping) else result)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise TensorFuzzError(f"{title} failed: {summarize(error)}") from error
        kinds = "T" if column.dtype.kind == "T" else "biuf"
        if result.shape != column.shape or result.dtype.kind not in kinds:
            raise TensorFuzzError(
                f"{title} returned {result.dtype} of shape {result.shape} for a batch of shape "
                f"{column.shape}. It must return the same shape and kind of values."
            )
        return result
