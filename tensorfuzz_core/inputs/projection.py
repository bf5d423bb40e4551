"""The user's own function that maps one column's rows back to valid inputs."""

import inspect
from collections.abc import Mapping
from typing import Any

from tensorfuzz_core.config.user_code import UserFiles
from tensorfuzz_core.spec.arrays import NUMERIC_KINDS, Array, Arrays, as_column
from tensorfuzz_core.spec.errors import ConfigError, TensorFuzzError, summarize


class Projection:
    def __init__(self, name: str, project: Any, columns: Arrays, files: UserFiles) -> None:
        function: Any = files.load(project) if isinstance(project, str) else project
        self._name, self._function = name, function
        if not callable(function):
            raise ConfigError(f"inputs.{name}.project must be a function, or file.py:function.")
        try:
            every = inspect.signature(function).parameters.values()
            parameters = [each.name for each in every if each.kind is not each.POSITIONAL_ONLY]
        except ValueError:  # Some built-in functions have no signature.
            parameters = []
        self._by_name = [each for each in parameters if each in columns and name in parameters]

    def __call__(self, rows: Arrays) -> Array:
        column, title = rows[self._name], f"inputs.{self._name}.project"
        try:
            if self._by_name:
                result = self._function(**{name: rows[name].copy() for name in self._by_name})
            else:
                result = self._function(column.copy())
            result = as_column(result[self._name] if isinstance(result, Mapping) else result)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise TensorFuzzError(f"{title} failed: {summarize(error)}") from error
        kinds = "T" if column.dtype.kind == "T" else NUMERIC_KINDS
        if result.shape != column.shape or result.dtype.kind not in kinds:
            raise TensorFuzzError(
                f"{title} returned {result.dtype} of shape {result.shape} for a batch of shape "
                f"{column.shape}. It must return the same shape and kind of values."
            )
        return result
