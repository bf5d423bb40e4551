"""Every edge lies between two of the inputs' levels, so no rounding moves a row across one."""

import tensorflow as tf

WEIGHTS = [[1.0, -2.0], [0.5, 1.5], [-1.0, 0.25], [2.0, 1.0]]


@tf.function
def model(x):
    return {
        "scores": tf.tanh(x @ tf.constant(WEIGHTS)),
        "log": tf.math.log(x[:, 0] - 0.16),
        "sqrt": tf.sqrt(0.84 - x[:, 1]),
    }


@tf.function
def fixed(x):
    return {
        "scores": tf.tanh(x @ tf.constant(WEIGHTS)),
        "log": tf.math.log(x[:, 0] + 1),
        "sqrt": tf.sqrt(2 - x[:, 1]),
    }
