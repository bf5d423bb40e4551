"""Triplet loss on (anchor, positive, negative) embeddings with keras.ops.norm, and its gradient.
If the anchor equals another embedding while the hinge is active, the gradient is NaN.

After https://github.com/tensorflow/tensorflow/issues/30199
"""

import numpy as np
import tensorflow as tf

from casework import compile_pair

LOW, HIGH = -1.0, 1.0
_SHAPE = (3, 16)


def _compute(x: tf.Tensor, repaired: bool) -> list[tf.Tensor]:
    offsets = x[:, 1:] - x[:, :1]
    if repaired:
        distance = tf.sqrt(tf.reduce_sum(tf.square(offsets), axis=2) + 1e-12)
    else:
        distance = tf.keras.ops.norm(offsets, axis=2)
    return [tf.nn.relu(distance[:, 0] - distance[:, 1] + 1), distance]


buggy, fixed = compile_pair(_compute, _SHAPE, with_gradient=True)


def seeds() -> np.ndarray:
    rng = np.random.default_rng(1)
    x = rng.normal(0, 0.3, (8, *_SHAPE))
    x[:, 1] = x[:, 0] + rng.normal(0, 0.15, (8, 16))
    x[:, 2] = x[:, 0] + rng.normal(0, 0.25, (8, 16))
    return np.asarray(np.clip(x, LOW, HIGH), np.float32)
