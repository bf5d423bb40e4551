"""The user's own functions before and after a model: its keys `preprocess` and `postprocess`."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import PrivateAttr

from tensorfuzz import Arrays, ConfigError, InputSpec, ModelInfo, Plugin, hookimpl
from tensorfuzz.adapters.columns import bind
from tensorfuzz.engine import as_column, row_count

_Function = Callable[..., Any]


class Preprocess(Plugin):
    """Calls a model's `preprocess` on its columns, and carries gradients back through it."""

    _function: _Function = PrivateAttr()
    _positional: list[str] = PrivateAttr()
    _model: ModelInfo = PrivateAttr()
    _title: str = PrivateAttr()
    _note: Callable[[str], None] = PrivateAttr()
    _binding: dict[str, str] | None = None

    @hookimpl
    def describe(self, model: ModelInfo, options: Mapping[str, Any]) -> ModelInfo | None:
        if options["preprocess"] is None:
            return None
        inputs = {
            each.name: InputSpec(required=each.default is each.empty)
            for each in _parameters(options["preprocess"])
        }
        return replace(model, inputs=inputs)

    @hookimpl
    def attach(
        self, model: ModelInfo, options: Mapping[str, Any], title: str, note: Callable[[str], None]
    ) -> bool:
        if (function := options["preprocess"]) is None:
            return False
        self._function, self._model, self._title, self._note = function, model, title, note
        self._positional = [p.name for p in _parameters(function) if p.kind is p.POSITIONAL_ONLY]
        return True

    @hookimpl
    def preprocess(self, inputs: Arrays) -> Arrays:
        # Tokenisers take lists, and `x -= mean` is a normal thing for a function to do.
        given = {n: c.tolist() if c.dtype.kind == "T" else c.copy() for n, c in inputs.items()}
        positional = [given.pop(name) for name in self._positional if name in given]
        result = self._function(*positional, **given)
        named = result if isinstance(result, Mapping) else {next(iter(inputs)): result}
        try:
            made = {name: as_column(value) for name, value in named.items()}
        except (TypeError, ValueError) as error:
            raise ConfigError(f"`preprocess` must return arrays: {error}") from error
        if any(column.shape[:1] != (row_count(inputs),) for column in made.values()):
            raise ConfigError("`preprocess` must return one row for each row that it is given.")
        if self._binding is None:
            self._binding = bind(made, self._model, (), self._title, "results of `preprocess`")
        return {name: made[column] for name, column in self._binding.items()}

    @hookimpl
    def input_gradients(self, gradients: Arrays, columns: Arrays) -> Arrays:
        """Right for scaling and normalising. Otherwise a poor hint, which harms no finding."""
        carried, before = {}, self.preprocess(columns)
        for name, slope in gradients.items():
            source = next(iter(columns)) if len(columns) == 1 else name
            column = columns.get(source)
            if column is not None and column.dtype.kind == "f" and column.shape == slope.shape:
                # Towards the middle, so that it stays a valid input.
                nudged = column + (column.mean() - column) * 0.01
                change = self.preprocess({**columns, source: nudged})[name] - before[name]
                step = nudged - column
                carried[source] = slope * change / np.where(step == 0, 1, step)
        if not carried:
            self._note("Gradients cannot pass through a `preprocess` that changes the shape.")
        return carried


class Postprocess(Plugin):
    """Calls a model's `postprocess` on its own outputs. Layers and diagnostics go past it."""

    _function: _Function = PrivateAttr()
    _takes_inputs: bool = False
    _diagnostics: tuple[str, ...] = ()

    @hookimpl
    def describe(self, model: ModelInfo, options: Mapping[str, Any]) -> ModelInfo | None:
        """Every output is then the user's own."""
        return replace(model, summaries=(), optional_outputs=()) if options["postprocess"] else None

    @hookimpl
    def attach(self, model: ModelInfo, options: Mapping[str, Any]) -> bool:
        if (function := options["postprocess"]) is None:
            return False
        self._function, self._diagnostics = function, model.diagnostics
        self._takes_inputs = "inputs" in inspect.signature(function).parameters
        return True

    @hookimpl
    def postprocess(
        self, outputs: Mapping[str, Any], inputs: Arrays, layers: tuple[str, ...]
    ) -> dict[str, Any]:
        added = {name: outputs[name] for name in self._diagnostics if name in outputs}
        own = {name: value for name, value in outputs.items() if name not in added}
        made = self._function(own, inputs=inputs) if self._takes_inputs else self._function(own)
        made = made if isinstance(made, Mapping) else {"output": made}
        return {name: outputs[name] for name in layers} | dict(made) | added


def _parameters(function: _Function) -> list[inspect.Parameter]:
    """A function that names none is taken to have one, which is passed by position."""
    try:
        every = list(inspect.signature(function).parameters.values())
    except ValueError:  # Some built-in functions have no signature.
        every = []
    named = [each for each in every if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return named or [inspect.Parameter("input", inspect.Parameter.POSITIONAL_ONLY)]
