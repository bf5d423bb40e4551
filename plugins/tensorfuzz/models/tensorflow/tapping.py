"""The graphs that are built from a model's own: one with taps, and one for gradients."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from tensorfuzz import Array, Arrays, Decision, Risk, Trace
from tensorfuzz.models.tensorflow.causes import is_limited
from tensorfuzz.models.tensorflow.decisions import decide
from tensorfuzz.models.tensorflow.enclosed import Enclosed
from tensorfuzz.models.tensorflow.program import Program, Tensors
from tensorfuzz.models.tensorflow.replay import GraphCopy
from tensorfuzz.models.tensorflow.taps import nodes_of, tap

# Keys that no model would give an output.
_HEADROOM, _REACHED, _DISTANCES = "\0headroom", "\0reached", "\0distances"


class NoGradientError(ValueError):
    pass


class Tapping:
    """One choice of what to watch. Building any of its graphs may raise."""

    def __init__(self, source: Program, watch: Collection[str], side_effects: bool) -> None:
        self._source, self._watch, self._side_effects = source, watch, side_effects
        self._measures: dict[str, str] = {}
        self._decisions: dict[str, tuple[Decision, slice]] = {}
        """Each with its columns among all the distances."""
        program = Program(self._tapped, source.specs) if watch else None
        self.program = program if self._measures or self._decisions else None
        self.enclosed = Enclosed(source, watch)
        self.decides = bool(self._decisions or self.enclosed.deciding)

    def trace(self, given: dict[str, Array]) -> Trace:
        """Sort what `program` gave."""
        headroom, reached, distances = (
            given.pop(k, np.zeros(0)) for k in (_HEADROOM, _REACHED, _DISTANCES)
        )
        risks = {
            name: Risk(headroom=headroom[index], reached=reached[index], measure=measure)
            for index, (name, measure) in enumerate(self._measures.items())
        }
        decisions = {
            n: replace(d, distances=distances[:, span]) for n, (d, span) in self._decisions.items()
        }
        return Trace(given, risks, decisions)

    @cached_property
    def backward(self) -> Program:
        source = self._source
        floats = [name for name, spec in source.specs.items() if spec.dtype.is_floating]
        outputs = zip(source.output_names, source.concrete.outputs, strict=True)
        keys = [_weight_key("output", name) for name, each in outputs if each.dtype.is_floating]
        keys += [_weight_key("risk", name) for name in self._measures]
        keys += [_weight_key("decision", name) for name in self._decisions]

        def backward(fed: Tensors) -> Tensors:
            inputs = {name: fed[name] for name in source.specs}
            replay = GraphCopy(source, inputs, side_effects=False, adapt_input=_guard_gradient)
            taps, decisions = self._watched(replay, inputs)
            values = {_weight_key("output", n): each for n, each in replay.outputs.items()}
            values |= {_weight_key("risk", n): each.headroom for n, each in taps.items()}
            values |= {_weight_key("decision", n): each.distances for n, each in decisions.items()}
            terms = [tf.cast(tf.reshape(values[key], [-1]), tf.float64) * fed[key] for key in keys]
            slopes = _differentiate(terms, [inputs[name] for name in floats])
            return {n: slope for n, slope in zip(floats, slopes, strict=True) if slope is not None}

        return Program(
            backward, source.specs | {key: tf.TensorSpec([None], tf.float64) for key in keys}
        )

    def feed(
        self, inputs: Arrays, by_output: Arrays, by_risk: Arrays, by_decision: Arrays
    ) -> Arrays:
        """Return the arguments of `backward`."""
        weights = {_weight_key("output", name): w for name, w in by_output.items()}
        weights |= {_weight_key("risk", name): w for name, w in by_risk.items()}
        for name, (_, span) in self._decisions.items():
            if (given := by_decision.get(name)) is not None:
                lacking = span.stop - span.start - given.shape[1]
                weights[_weight_key("decision", name)] = np.pad(given, [(0, 0), (0, lacking)])
        # A lone zero broadcasts to any output.
        return {key: np.ravel(weights.get(key, 0.0)) for key in self.backward.specs} | dict(inputs)

    def _watched(
        self, replay: GraphCopy, inputs: Tensors
    ) -> tuple[dict[str, Any], dict[str, Decision]]:
        nodes = nodes_of(tf.compat.v1.get_default_graph())  # Before any of our own are added.
        decisions = decide(replay, nodes, list(inputs.values()), self._watch)
        return tap(replay, nodes, inputs) if "risks" in self._watch else {}, decisions

    def _tapped(self, inputs: Tensors) -> Tensors:
        replay = GraphCopy(self._source, inputs, self._side_effects)
        (taps, decisions), added, start = self._watched(replay, inputs), {}, 0
        self._measures = {name: each.measure for name, each in taps.items()}
        for name, each in decisions.items():
            span = slice(start, start := start + each.distances.shape[1])
            self._decisions[name] = replace(each, distances=np.zeros(0)), span
        if taps:
            added[_HEADROOM] = tf.stack([each.headroom for each in taps.values()])
            added[_REACHED] = tf.stack([each.reached for each in taps.values()])
        if decisions:
            added[_DISTANCES] = tf.concat([each.distances for each in decisions.values()], axis=1)
        return replay.outputs | added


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
        raise NoGradientError("no output is differentiable by an input")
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
