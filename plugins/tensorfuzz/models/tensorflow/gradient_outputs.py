"""Adds a model's gradients to its outputs, since many faults exist only in the backward pass."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tensorfuzz import ConfigError
from tensorfuzz.models.common.incoming_gradients import incoming_at
from tensorfuzz.models.common.weight_gradients import WEIGHT_GRADIENTS
from tensorfuzz.models.tensorflow.program import Tensors


def with_gradients(function: Callable[[Tensors], Tensors]) -> Callable[[Tensors], Tensors]:
    """Add `gradient/INPUT` for each float input, and `gradient/weights`, which is 0 or NaN."""

    def watched(inputs: Tensors) -> Tensors:
        floats = {name: tensor for name, tensor in inputs.items() if tensor.dtype.is_floating}
        with tf.GradientTape() as tape:
            tape.watch(floats)
            outputs = dict(function(inputs))
        targets = [output for output in outputs.values() if output.dtype.is_floating]
        incoming = [_incoming(each, next(iter(inputs.values())).shape[0]) for each in targets]
        by_input, by_weight = tape.gradient(targets, (floats, tape.watched_variables()), incoming)
        added = {f"gradient/{name}": each for name, each in by_input.items() if each is not None}
        if slopes := [getattr(each, "values", each) for each in by_weight if each is not None]:
            finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(each)) for each in slopes])
            count = tf.shape(next(iter(inputs.values())))[:1]
            # Not a constant NaN, which could not be followed back to the operation at fault.
            nan = tf.sin(tf.add_n([tf.cast(tf.reduce_sum(each), tf.float32) for each in slopes]))
            added[WEIGHT_GRADIENTS] = tf.fill(count, tf.where(finite, 0.0, nan))
        if not added:
            raise ConfigError("watch_gradients is set, but no output of the model has a gradient.")
        return outputs | {name: tf.convert_to_tensor(each) for name, each in added.items()}

    return watched


def _incoming(output: Any, rows: int | None) -> Any:
    """`rows` is None in a graph for every batch size."""
    sides, positions = list(output.shape) if output.shape.rank else [], []
    for axis in range(int(sides[:1] == [rows]), len(sides)):
        is_known = sides[axis] is not None
        along = (
            np.arange(sides[axis], dtype=np.int32) if is_known else tf.range(tf.shape(output)[axis])
        )
        positions.append(along[(slice(None), *[None] * (len(sides) - 1 - axis))])
    return tf.ones_like(output) * tf.cast(incoming_at(positions), output.dtype)
