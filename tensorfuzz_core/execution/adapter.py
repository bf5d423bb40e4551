"""Stands between the run's columns and one model, and calls that model's adapters."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from tensorfuzz_core.host.adaptation import Adaptation
from tensorfuzz_core.host.component import Component, first_answer
from tensorfuzz_core.spec.arrays import Arrays, frozen
from tensorfuzz_core.spec.descriptions import InputSpec, ModelInfo, Processor
from tensorfuzz_core.spec.errors import ConfigError, suggest
from tensorfuzz_core.spec.shapes import Shape

_T = TypeVar("_T")
_RUN_THE_USERS_CODE = ("preprocess", "postprocess")


class Adapter:
    def __init__(
        self,
        wanted: Adaptation,
        own: ModelInfo,
        title: str,
        plugins: Sequence[Component],
        processor: Processor | None,
    ) -> None:
        self._wanted, self._own, self._title = wanted, own, title
        self.plugins, self.processor = plugins, processor
        self.passes_gradients = wanted.postprocess is None and processor is None
        self.info = own
        """The model as the rest of the engine sees it."""
        for plugin in plugins:
            self.info = plugin.call("describe", model=self.info, options=dict(wanted)) or self.info
        if processor:
            terms = ("inputs", "channels", "max_length", "sample_rate")
            self.info = replace(self.info, **{key: getattr(processor.takes, key) for key in terms})

    @property
    def for_seeds(self) -> ModelInfo:
        """What to fit seeds to. Preprocessing of one array tends to keep its shape."""
        own, taken = list((self._own.inputs or {}).values()), self.info.inputs or {}
        if self._wanted.preprocess is None or not len(own) == len(taken) == 1:
            return self.info
        return replace(self.info, inputs=dict.fromkeys(taken, InputSpec(shape=own[0].shape)))

    def attach(
        self, seeds: Arrays, listed: Collection[str], is_paired: bool, note: Callable[[str], None]
    ) -> dict[str, str]:
        """Keep the plugins that have work to do. Return the column that feeds each input."""
        facts = {"model": self._own, "title": self._title, "options": dict(self._wanted)}
        facts |= {"processor": self.processor, "is_paired": is_paired, "note": note}
        self.plugins = [each for each in self.plugins if each.call("attach", **facts) is not False]
        given = {"columns": seeds, "model": self.info, "listed": listed, "title": self._title}
        if not (binding := first_answer(self.plugins, "bind", **given)):
            raise ConfigError("None of the preset's `adapters` matches the seeds to the inputs.")
        return dict(binding)

    def by_column(self, binding: Mapping[str, str], seeds: Arrays) -> ModelInfo:
        """Return the model with each input under its column's name, and its axes in that order."""
        inputs = {}
        for name, column in binding.items():
            spec, row = (self.info.inputs or {}).get(name) or InputSpec(), seeds[column].shape[1:]
            shape = () if spec.is_resized else spec.shape or ()
            inputs[column] = InputSpec(
                axes=self._in_row_order(spec.axes, name, row),
                shape=self._in_row_order(shape, name, row),
            )
        return replace(self.info, inputs=inputs)

    def _in_row_order(self, axes: tuple[_T, ...], name: str, row: Shape) -> tuple[_T, ...]:
        if not axes or len(axes) != len(row):
            return ()
        places = first_answer(self.plugins, "fed_axes", name=name, shape=row)
        return tuple(axes[at] for at in places) if places else axes

    def inputs(self, columns: Arrays) -> Arrays:
        made = self.processor.process(columns) if self.processor else columns
        made = _through(self.plugins, "preprocess", "inputs", made)
        return frozen(_through(self.plugins, "feed", "inputs", frozen(made)))

    def postprocessed(self, named: Mapping[str, Any], **others: object) -> Mapping[str, Any]:
        return _through(self.plugins, "postprocess", "outputs", named, **others)

    def outputs(self, given: Arrays, **others: object) -> Arrays:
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

    def slopes(self, columns: Arrays, by_input: Arrays) -> Arrays:
        """Carry a gradient from the model's inputs back to the columns."""
        plugins = self.plugins[::-1]
        return _through(plugins, "input_gradients", "gradients", by_input, columns=columns)


def _through(
    plugins: Sequence[Component], hook: str, key: str, batch: Arrays, **others: object
) -> Arrays:
    """Hand a batch from one plugin to the next, as the argument `key` of a hook."""
    for plugin in (each for each in plugins if each.has(hook)):
        call = plugin.call_unguarded if hook in _RUN_THE_USERS_CODE else plugin.call
        if not isinstance(batch := call(hook, **{key: batch}, **others), Mapping):
            raise plugin.fault(f"must return a mapping from names to arrays from {hook}().")
    return batch
