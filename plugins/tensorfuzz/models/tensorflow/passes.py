"""Runs a TensorFlow computation: plainly, with its risky operations tapped, or backwards."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from tensorfuzz import Array, Arrays, Risk, Trace
from tensorfuzz.models.common.batching import attribute_weight_gradients, row_count
from tensorfuzz.models.common.naming import as_array
from tensorfuzz.models.numerics.eager import eager_causes
from tensorfuzz.models.tensorflow.causes import EagerWatcher, GraphCauses, is_limited
from tensorfuzz.models.tensorflow.program import Program, Tensors, to_tensor
from tensorfuzz.models.tensorflow.replay import Replay, types_within
from tensorfuzz.models.tensorflow.state import State, writes_variables
from tensorfuzz.models.tensorflow.taps import tap
from tensorfuzz.models.tensorflow.walk import Walk
from tensorfuzz.models.tensorflow.watching import with_gradients

# Keys that no model would give an output.
_HEADROOM, _REACHED = "\0headroom", "\0reached"


@dataclass(frozen=True, kw_only=True)
class Settings:
    optimize: bool
    also_as_written: bool
    """Where the optimiser hides a NaN or infinity, give the row as the plain graph does."""
    risky_operations: bool
    watch_gradients: bool
    note: Callable[[str], None]
    variables: Sequence[Any]
    """Those that may change, for a model whose graph cannot be read."""


class GraphModel:
    """`example` is a batch that gives the shapes and types that `declared` leaves open."""

    def __init__(
        self,
        function: Callable[[Tensors], Tensors],
        declared: Tensors,
        example: Arrays,
        settings: Settings,
    ) -> None:
        self._settings = settings
        self._function = with_gradients(function) if settings.watch_gradients else function
        self._specs = {name: _spec(column, declared.get(name)) for name, column in example.items()}
        self._measures: dict[str, str] = {}
        self._program: Program | None = None
        self._forward: Program | None = None
        """Gradients change what the optimiser does, so the outputs come from a graph without."""
        self._proven: set[Program] = set()
        variables = settings.variables
        try:
            self._program = Program(self._function, self._specs)
            graph = self._program.concrete.graph
            variables = graph.variables if writes_variables(types_within(graph)) else ()
            if settings.watch_gradients and settings.optimize:
                self._forward = Program(function, self._specs)
        except Exception as error:  # If the model itself is at fault, running it will say so.
            settings.note(
                f"The model cannot be traced for all batch sizes ({_brief(error)}). It is called "
                "directly, without risky operations, gradients or the `optimize` option."
            )
        self.state = State(variables)

    def run_directly(self, inputs: Arrays) -> dict[str, Array]:
        tensors = {name: to_tensor(inputs[name], spec.dtype) for name, spec in self._specs.items()}
        with self.state.kept():
            return {name: as_array(name, each) for name, each in self._function(tensors).items()}

    def _run(self, program: Program, inputs: Arrays, optimize: bool = False) -> dict[str, Array]:
        with self.state.kept():
            return program(inputs, optimize)

    def _try(self, program: Program, inputs: Arrays, consequence: str) -> dict[str, Array] | None:
        """Run a graph of our own making. If it never could run, the model is not to blame."""
        try:
            outputs = self._run(program, inputs)
        except tf.errors.OpError as error:
            if program in self._proven:
                raise
            self.predict({name: inputs[name] for name in self._specs})
            self._settings.note(f"The search goes on without {consequence} ({_brief(error)}).")
            return None
        self._proven.add(program)
        return outputs

    def predict(self, inputs: Arrays) -> dict[str, Array]:
        if self._program is None:
            outputs = self.run_directly(inputs)
        else:
            outputs = self._run(self._program, inputs, self._settings.optimize)
            if self._forward:
                plain = self._run(self._forward, inputs, optimize=True)
                outputs = _unhidden(
                    outputs | plain, {n: outputs[n] for n in plain}, row_count(inputs)
                )
            if self._settings.also_as_written:
                outputs = self._with_written(
                    outputs, self._run(self._program, inputs), row_count(inputs)
                )
        return attribute_weight_gradients(outputs, inputs, self.predict)

    def _with_written(
        self, optimised: dict[str, Array], written: Arrays, count: int
    ) -> dict[str, Array]:
        if (outputs := _unhidden(optimised, written, count)) is not optimised:
            self._settings.note(
                "The graph as written gives a NaN or infinity that TensorFlow's optimiser hides. "
                "To see it yourself, first call "
                'tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True}).'
            )
        return outputs

    def trace(self, inputs: Arrays, predict: Callable[[Arrays], Arrays] | None = None) -> Trace:
        """Run with taps. Given `predict`, the outputs are those that it returns."""
        if predict is None and (self._settings.optimize or self._tapped is None):
            # Taps change what the optimiser does, so they must not share its graph.
            predict = self.predict
        outputs = None if predict is None else predict(inputs)
        if not (written := self._tapped and self._try(self._tapped, inputs, "taps")):
            self._tapped, self._measures = None, {}
            return Trace(outputs or self.predict(inputs), {})
        headroom, reached = written.pop(_HEADROOM), written.pop(_REACHED)
        if outputs is None:
            outputs = attribute_weight_gradients(written, inputs, self.predict)
        elif (
            self._settings.optimize and reached.any() and _finite(outputs) and not _finite(written)
        ):
            self._settings.note(
                "TensorFlow's graph optimiser hides a NaN or infinity that the code as written "
                "gives. To find the input, set the model's option optimize = false."
            )
        risks = {
            name: Risk(headroom=headroom[index], reached=reached[index], measure=measure)
            for index, (name, measure) in enumerate(self._measures.items())
        }
        return Trace(outputs, risks)

    def gradient(
        self, inputs: Arrays, output_weights: Arrays, risk_weights: Arrays
    ) -> Arrays | None:
        if self._backward is None:
            return None
        weights = {_weight_key("output", name): w for name, w in output_weights.items()}
        weights |= {_weight_key("risk", name): w for name, w in risk_weights.items()}
        # A lone zero broadcasts to any output.
        fed = {key: np.ravel(weights.get(key, 0.0)) for key in self._backward.specs}
        if (slopes := self._try(self._backward, fed | dict(inputs), "gradients")) is None:
            self._backward = None
        return slopes

    def explain(self, inputs: Arrays, outputs: Collection[str]) -> dict[str, str] | None:
        if self._causes is None:
            return eager_causes(lambda: self.run_directly(inputs), outputs, [EagerWatcher])
        with self.state.kept():
            return self._causes.find(inputs, outputs)

    @cached_property
    def walk(self) -> Walk:
        if self._program is None:
            raise NotImplementedError("it cannot be traced")
        return Walk(self._program)

    @cached_property
    def _causes(self) -> GraphCauses | None:
        return GraphCauses(self._program, self._settings.optimize) if self._program else None

    @cached_property
    def _tapped(self) -> Program | None:
        program, settings = self._program, self._settings
        if program is None or not settings.risky_operations:
            return None

        def tapped(inputs: Tensors) -> Tensors:
            replay = Replay(program, inputs, side_effects=not settings.optimize)
            taps = tap(replay, inputs)
            self._measures = {name: each.measure for name, each in taps.items()}
            if enclosed := sorted(filter(is_limited, replay.enclosed_types)):
                settings.note(
                    f"Inside loops and branches, {', '.join(enclosed)} cannot be watched."
                )
            return replay.outputs | {
                _HEADROOM: tf.stack([each.headroom for each in taps.values()]),
                _REACHED: tf.stack([each.reached for each in taps.values()]),
            }

        try:
            result = Program(tapped, self._specs)
        except Exception as error:
            self._measures = {}
            settings.note(f"The graph cannot be tapped ({_brief(error)}). Steering by outputs.")
            return None
        return result if self._measures else None

    @cached_property
    def _backward(self) -> Program | None:
        program = self._program
        floats = [name for name, spec in self._specs.items() if spec.dtype.is_floating]
        if program is None or not floats:
            return None
        outputs = zip(program.output_names, program.concrete.outputs, strict=True)
        keys = [_weight_key("output", name) for name, each in outputs if each.dtype.is_floating]
        keys += [_weight_key("risk", name) for name in (self._measures if self._tapped else ())]

        def backward(fed: Tensors) -> Tensors:
            inputs = {name: fed[name] for name in self._specs}
            replay = Replay(program, inputs, side_effects=False, adapt_input=_guard_gradient)
            values = {_weight_key("output", n): each for n, each in replay.outputs.items()}
            if self._tapped:
                values |= {
                    _weight_key("risk", n): t.headroom for n, t in tap(replay, inputs).items()
                }
            terms = [tf.cast(tf.reshape(values[key], [-1]), tf.float64) * fed[key] for key in keys]
            slopes = _differentiate(terms, [inputs[name] for name in floats])
            return {n: slope for n, slope in zip(floats, slopes, strict=True) if slope is not None}

        try:
            weights = {key: tf.TensorSpec([None], tf.float64) for key in keys}
            return Program(backward, self._specs | weights)
        except Exception as error:
            self._settings.note(f"The search goes on without gradients ({_brief(error)}).")
            return None


def _spec(column: Array, declared: Any) -> Any:
    dtype = to_tensor(column[:1]).dtype if declared is None else declared.dtype
    fixed_batch = declared.shape[0] if declared is not None and declared.shape.rank else None
    return tf.TensorSpec((fixed_batch, *column.shape[1:]), dtype)


def _weight_key(kind: str, name: str) -> str:
    return f"\0{kind} {name}"


def _differentiate(terms: list[Any], inputs: list[Any]) -> list[Any]:
    def has_gradient(term: Any) -> bool:
        try:
            tf.gradients(term, inputs)
        except LookupError:
            return False
        return True

    try:
        slopes = tf.gradients(terms, inputs)
    except LookupError:  # Some operation has no gradient. Keep the terms that avoid it.
        slopes = tf.gradients(list(filter(has_gradient, terms)), inputs)
    if all(slope is None for slope in slopes):
        raise ValueError("no output is differentiable by an input")
    return list(slopes)


@tf.custom_gradient
def _finite_gradient(tensor: Any) -> tuple[Any, Callable[[Any], Any]]:
    def backward(slope: Any) -> Any:
        slope = tf.convert_to_tensor(slope)
        return tf.where(tf.math.is_finite(slope), slope, tf.zeros_like(slope))

    return tf.identity(tensor), backward


def _guard_gradient(op_type: str, tensor: Any) -> Any:
    """One harmless sqrt(0) would otherwise turn the gradient of every signal into NaN."""
    guard = is_limited(op_type) and tensor.dtype.is_floating
    return _finite_gradient(tensor) if guard and tf.get_static_value(tensor) is None else tensor


def _unhidden(outputs: dict[str, Array], others: Arrays, count: int) -> dict[str, Array]:
    """Give the rows that are finite only in `outputs` as the others have them."""
    hidden = _finite_rows(outputs, count) & ~_finite_rows(others, count)
    if not hidden.any():
        return outputs
    return outputs | {
        name: np.where(hidden, each.T, outputs[name].T).T if each.shape[:1] == (count,) else each
        for name, each in others.items()
    }


def _finite(outputs: Arrays) -> bool:
    return bool(_finite_rows(outputs, 1).all())


def _finite_rows(outputs: Arrays, count: int) -> Array:
    """An output with no batch axis counts for every row."""
    finite = np.ones(count, bool)
    for each in outputs.values():
        if each.dtype.kind in "fcV":
            rows = count if each.shape[:1] == (count,) else 1
            finite &= np.isfinite(each).reshape(rows, -1).all(axis=1)
    return finite


def _brief(error: Exception) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: {lines[-1][:160] if lines else ''}"
