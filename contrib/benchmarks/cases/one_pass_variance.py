"""Per-image standardisation with the variance taken as E[x^2] - E[x]^2. On a flat image
at a non-integer level the difference can round below zero, and its square root is NaN.

After https://github.com/tensorflow/tensorflow/issues/411
"""

import numpy as np
import tensorflow as tf

from casework import compile_pair

LOW, HIGH = 0.0, 255.0
_SHAPE = (12, 12, 3)


def _compute(x: tf.Tensor, repaired: bool) -> list[tf.Tensor]:
    pixels = tf.reshape(x, (-1, 432))
    mean = tf.reduce_mean(pixels, axis=1, keepdims=True)
    if repaired:
        variance = tf.reduce_mean(tf.square(pixels - mean), axis=1, keepdims=True)
    else:
        variance = tf.reduce_mean(tf.square(pixels), axis=1, keepdims=True) - tf.square(mean)
    std = tf.sqrt(variance)
    return [std, (pixels - mean) / tf.maximum(std, 432**-0.5)]


buggy, fixed = compile_pair(_compute, _SHAPE)


def seeds() -> np.ndarray:
    rng = np.random.default_rng(1)
    x = np.round(rng.normal(128, 45, (8, *_SHAPE)))
    return np.asarray(np.clip(x, LOW, HIGH), np.float32)
