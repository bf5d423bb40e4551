"""Adds a model's gradients to its outputs, since many faults exist only in the backward pass."""

from collections.abc import Callable

import tensorflow as tf

from tensorfuzz import ConfigError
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
        by_input, by_weight = tape.gradient(targets, (floats, tape.watched_variables()))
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
