"""Runs a TensorFlow model for the checks of its backward pass and its whole numbers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute

from tensorfuzz import Arrays
from tensorfuzz.models.numerics.compilers import eagerly
from tensorfuzz.models.numerics.integers import can_wrap, shown
from tensorfuzz.models.numerics.places import RunningPlaces, place_of
from tensorfuzz.models.tensorflow.causes import site_of
from tensorfuzz.models.tensorflow.interpreter import Held, Interpreter, Watcher
from tensorfuzz.models.tensorflow.program import Program, Tensors, to_tensor
from tensorfuzz.models.tensorflow.recording import Recorder
from tensorfuzz.models.tensorflow.state import State
from tensorfuzz.sdk.inspection import WEIGHT, Inspector, Recorded, See, split_weights

_VALUE_TYPES = ("T", "Ta", "Tb", "Tout")


class TensorFlowInspector(Inspector):
    """It differentiates the function itself, since a copied graph has lost the custom gradients."""

    def __init__(
        self,
        function: Callable[[Tensors], Tensors],
        specs: Tensors,
        state: State,
        is_traceable: bool,
    ) -> None:
        self._function, self._specs, self._state = function, specs, state
        self._is_traceable, self._places = is_traceable, RunningPlaces()
        trace = partial(tf.function, autograph=False, reduce_retracing=True)
        self._backward = trace(self._slopes) if is_traceable else self._slopes

    def parameters(self) -> Arrays:
        return {name.removeprefix(WEIGHT): each.numpy() for name, each in self._variables.items()}

    def forward(self, inputs: Arrays) -> Arrays:
        with self._pass(inputs):
            if self._is_traceable:
                return self._program(inputs)
            return {n: np.asarray(o) for n, o in self._function(self._tensors(inputs)).items()}

    def backward(self, inputs: Arrays, wanted: Sequence[str], incoming: Arrays) -> Arrays:
        weights = {name: tf.constant(each) for name, each in incoming.items()}
        with self._pass(inputs):
            slopes = self._backward(self._tensors(inputs), tuple(wanted), weights)
        return {
            n: np.asarray(s)[None] if n in self._variables else np.asarray(s)
            for n, s in slopes.items()
        }

    def record(self, inputs: Arrays, wanted: Sequence[str], incoming: Arrays) -> list[Recorded]:
        tensors = self._tensors(inputs)
        recorder = Recorder(self._sources(tensors, wanted), self._places)
        with self._pass(inputs), eagerly(), recorder.recording():
            outputs = self._function(tensors)
        return recorder.results(*_weighted(outputs, incoming))

    def watch_integers(self, inputs: Arrays, see: See) -> Arrays:
        if not self._is_traceable:
            raise NotImplementedError("it cannot be traced")
        self._integers.see = see
        with self._state.kept():
            outputs = self._integers.run(
                self._tensors(inputs), lambda *given: [None] * len(given[3])
            )
        return {name: np.asarray(each.tensor) for name, each in outputs.items()}

    @cached_property
    def _program(self) -> Program:
        return Program(self._function, self._specs)

    @cached_property
    def _integers(self) -> "_IntegerWatcher":
        return _IntegerWatcher(self._program)

    @cached_property
    def _variables(self) -> dict[str, Any]:
        trained = self._program.concrete.graph.trainable_variables if self._is_traceable else ()
        floats = (each for each in trained if each.dtype.is_floating)
        return {f"{WEIGHT}{v.name.removesuffix(':0')}#{at}": v for at, v in enumerate(floats)}

    @contextmanager
    def _pass(self, inputs: Arrays) -> Iterator[None]:
        with self._state.kept(), ExitStack() as stack:
            for name, value in split_weights(inputs)[1].items():
                variable = self._variables[WEIGHT + name]
                stack.callback(variable.assign, variable.numpy())
                variable.assign(value)
            yield

    def _sources(self, tensors: Tensors, wanted: Sequence[str]) -> dict[str, Any]:
        return {
            name: tensors[name] if name in tensors else self._variables[name] for name in wanted
        }

    def _tensors(self, inputs: Arrays) -> dict[str, Any]:
        return {name: to_tensor(inputs[name], spec.dtype) for name, spec in self._specs.items()}

    def _slopes(self, tensors: Tensors, wanted: tuple[str, ...], incoming: Tensors) -> Tensors:
        sources = self._sources(tensors, wanted)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(sources)
            outputs = self._function(tensors)
        targets, weights = _weighted(outputs, incoming)
        slopes = tape.gradient(targets, sources, weights, tf.UnconnectedGradients.ZERO)
        return {name: tf.convert_to_tensor(each) for name, each in slopes.items()}


def _weighted(outputs: Tensors, incoming: Tensors) -> tuple[list[Any], list[Any]]:
    return [outputs[n] for n in incoming], [
        tf.cast(w, outputs[n].dtype) for n, w in incoming.items()
    ]


class _IntegerWatcher(Interpreter):
    see: See

    def _execute(self, op: Any, given: list[Held], path: str, watcher: Watcher) -> list[Held]:
        results = super()._execute(op, given, path, watcher)
        if not (can_wrap(op.type) and op.outputs[0].dtype.is_integer):
            return results
        name, tensors = path + op.name, [each.tensor for each in given]
        other = shown(
            self.see,
            op.type,
            name,
            lambda: place_of(site_of(op, name)),
            [np.asarray(each) for each in tensors],
            np.asarray(results[0].tensor),
            partial(self._in_float64, op, tensors),
        )
        return results if other is None else [Held(tf.constant(other))]

    def _in_float64(self, op: Any, tensors: list[Any]) -> Any:
        listed = self._attributes[op]
        attributes = dict(zip(listed[::2], listed[1::2], strict=True))
        attributes |= {n: tf.float64.as_datatype_enum for n in _VALUE_TYPES if n in attributes}
        # Axes and indices have a type of their own. Only the last argument may stand for a list.
        kinds = [each.type_attr for each in op.op_def.input_arg]
        kinds += kinds[-1:] * (len(tensors) - len(kinds))
        given = [
            tf.cast(each, tf.float64) if kind in _VALUE_TYPES else each
            for kind, each in zip(kinds, tensors, strict=True)
        ]
        flat = tuple(item for pair in attributes.items() for item in pair)
        return np.asarray(execute.execute(op.type, 1, given, flat, context.context())[0])
