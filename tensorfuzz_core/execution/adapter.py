"""Stands between the run's columns and one model: the user's own functions, and the adapters."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from tensorfuzz_core.host.adaptation import Adaptation
from tensorfuzz_core.host.component import Component, first_answer
from tensorfuzz_core.spec.arrays import Arrays, as_column, frozen, row_count
from tensorfuzz_core.spec.descriptions import InputSpec, ModelInfo, Processor
from tensorfuzz_core.spec.errors import ConfigError, suggest
from tensorfuzz_core.spec.shapes import Shape

_T = TypeVar("_T")


class Adapter:
    def __init__(
        self,
        wanted: Adaptation,
        own: ModelInfo,
        title: str,
        note: Callable[[str], None],
        plugins: Sequence[Component],
        processor: Processor | None,
    ) -> None:
        self._wanted, self._title, self._note = wanted, title, note
        self.plugins, self.processor = plugins, processor
        if wanted.postprocess:  # Then every output is the user's own.
            own = replace(own, summaries=(), optional_outputs=())
        self._own, self.info = own, replace(own, channels=wanted.channels or own.channels)
        """`info` is the model as the rest of the engine sees it."""
        self._binding: Mapping[str, str] | None = None
        self._positional: list[str] = []
        self.passes_gradients = wanted.postprocess is None and processor is None
        self._postprocess_wants_inputs = (
            wanted.postprocess is not None
            and "inputs" in inspect.signature(wanted.postprocess).parameters
        )
        if wanted.preprocess is not None:
            self.info = replace(self.info, inputs=self._parameters(wanted.preprocess))
        elif processor:
            terms = ("inputs", "channels", "max_length", "sample_rate")
            self.info = replace(self.info, **{key: getattr(processor.takes, key) for key in terms})

    @property
    def for_seeds(self) -> ModelInfo:
        """What to fit seeds to. Preprocessing of one array tends to keep its shape."""
        own, taken = list((self._own.inputs or {}).values()), self.info.inputs or {}
        if self._wanted.preprocess is None or not len(own) == len(taken) == 1:
            return self.info
        return replace(self.info, inputs=dict.fromkeys(taken, InputSpec(shape=own[0].shape)))

    def attach(self, seeds: Arrays, listed: Collection[str], is_paired: bool) -> Mapping[str, str]:
        """Keep the plugins that have work to do. Return the column that feeds each input."""
        facts = {
            "model": self._own,
            "title": self._title,
            "channels": self._wanted.channels,
            "processor": self.processor,
            "is_paired": is_paired,
            "note": self._note,
        }
        self.plugins = [each for each in self.plugins if each.call("attach", **facts) is not False]
        return self._bind(seeds, self.info, listed, "seeds")

    def _bind(
        self, columns: Arrays, model: ModelInfo, listed: Collection[str], source: str
    ) -> Mapping[str, str]:
        given = {"columns": columns, "model": model, "listed": listed, "source": source}
        if not (binding := first_answer(self.plugins, "bind", title=self._title, **given)):
            raise ConfigError(f"None of the preset's `adapters` matches the {source} to inputs.")
        return dict(binding)

    def inputs(self, columns: Arrays) -> Arrays:
        return _through(self.plugins, "feed", "inputs", frozen(self._preprocessed(columns)))

    def in_row_order(self, axes: tuple[_T, ...], name: str, row: Shape) -> tuple[_T, ...]:
        """Return what an input says of its axes, in the order of the column that feeds it."""
        if not axes or len(axes) != len(row):
            return ()
        places = first_answer(self.plugins, "fed_axes", name=name, shape=row)
        return tuple(axes[at] for at in places) if places else axes

    def postprocessed(
        self, named: Mapping[str, Any], inputs: Arrays, layers: tuple[str, ...]
    ) -> Mapping[str, Any]:
        if self._wanted.postprocess is None:
            return named
        extras = {"inputs": inputs} if self._postprocess_wants_inputs else {}
        added = {name: named[name] for name in self._own.diagnostics if name in named}
        made = self._wanted.postprocess(
            {n: v for n, v in named.items() if n not in added}, **extras
        )
        made = made if isinstance(made, Mapping) else {"output": made}
        return {name: named[name] for name in layers} | dict(made) | added

    def outputs(self, given: Arrays, **others: object) -> Arrays:
        """`others` are the rest of the arguments of the hook `read`."""
        names = {old: new for new, old in (self._wanted.outputs or {}).items()}
        if missing := [old for old in names if old not in given]:
            hint = suggest(missing[0], given)
            raise ConfigError(f"{self._title} has no output {missing[0]!r} to rename. {hint}")
        renamed = {names.get(n, n): o for n, o in given.items()}
        if len(renamed) < len(given):
            raise ConfigError(f"{self._title} would have two outputs of one name.")
        return _through(self.plugins, "read", "outputs", renamed, **others)

    def own_name(self, output: str) -> str:
        return (self._wanted.outputs or {}).get(output, output)

    def weights(self, by_output: Arrays) -> Arrays:
        """Undo `outputs`, for the weights of a gradient."""
        weights = _through(self.plugins[::-1], "output_weights", "weights", by_output)
        return {self.own_name(name): each for name, each in weights.items()}

    def slopes(self, columns: Arrays, by_input: Arrays) -> Arrays | None:
        """Carry a gradient from the model's inputs back to the columns."""
        slopes = _through(self.plugins[::-1], "input_gradients", "gradients", by_input)
        if self._wanted.preprocess is None:
            return {name: slope.reshape(columns[name].shape) for name, slope in slopes.items()}
        # Right for scaling and normalising. Otherwise it is a poor hint, which harms no finding.
        carried, before = {}, self._preprocessed(columns)
        for name, slope in slopes.items():
            source = next(iter(columns)) if len(columns) == 1 else name
            column = columns.get(source)
            if column is not None and column.dtype.kind == "f" and column.shape == slope.shape:
                # Towards the middle, so that it stays a valid input.
                nudged = column + (column.mean() - column) * 0.01
                change = self._preprocessed({**columns, source: nudged})[name] - before[name]
                step = nudged - column
                carried[source] = slope * change / np.where(step == 0, 1, step)
        if not carried:
            self._note("Gradients cannot pass through a `preprocess` that changes the shape.")
        return carried or None

    def _parameters(self, function: Callable[..., Any]) -> dict[str, InputSpec]:
        try:
            every = list(inspect.signature(function).parameters.values())
        except ValueError:  # Some built-in functions have no signature.
            every = []
        named = [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self._positional = [p.name for p in named if p.kind is p.POSITIONAL_ONLY]
        if not named:
            self._positional = ["input"]
            return {"input": InputSpec()}
        return {p.name: InputSpec(required=p.default is p.empty) for p in named}

    def _preprocessed(self, columns: Arrays) -> Arrays:
        if self._wanted.preprocess is None:
            return self.processor.process(columns) if self.processor else columns
        # Tokenisers take lists, and `x -= mean` is a normal thing for a function to do.
        given = {n: c.tolist() if c.dtype.kind == "T" else c.copy() for n, c in columns.items()}
        positional = [given.pop(name) for name in self._positional if name in given]
        result = self._wanted.preprocess(*positional, **given)
        named = result if isinstance(result, Mapping) else {next(iter(columns)): result}
        try:
            made = {name: as_column(value) for name, value in named.items()}
        except (TypeError, ValueError) as error:
            raise ConfigError(f"`preprocess` must return arrays: {error}") from error
        if any(column.shape[:1] != (row_count(columns),) for column in made.values()):
            raise ConfigError("`preprocess` must return one row for each row that it is given.")
        if self._binding is None:
            self._binding = self._bind(made, self._own, (), "results of `preprocess`")
        return {name: made[column] for name, column in self._binding.items()}


def _through(
    plugins: Sequence[Component], hook: str, key: str, batch: Arrays, **others: object
) -> Arrays:
    """Hand a batch from one plugin to the next, as the argument `key` of a hook."""
    for plugin in (each for each in plugins if each.has(hook)):
        result = plugin.call(hook, **{key: batch}, **others)
        if not isinstance(result, Mapping):
            raise plugin.fault(f"must return a mapping from names to arrays from {hook}().")
        batch = frozen(result)
    return batch
