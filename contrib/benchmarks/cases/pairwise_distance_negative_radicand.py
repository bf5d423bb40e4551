"""Distances between 8 points through sqrt(|a|^2 + |b|^2 - 2ab). Two points that are very
close but not equal cancel to a negative radicand, so the distance is NaN.

After https://github.com/Lightning-AI/torchmetrics/issues/1351
"""

import numpy as np
import tensorflow as tf

from casework import compile_pair

LOW, HIGH = 0.0, 1000.0
_SHAPE = (8, 3)
_FIRST, _SECOND = np.triu_indices(8, k=1)


def _compute(x: tf.Tensor, repaired: bool) -> list[tf.Tensor]:
    a, b = tf.gather(x, _FIRST, axis=1), tf.gather(x, _SECOND, axis=1)
    squared = tf.reduce_sum(a * a, 2) + tf.reduce_sum(b * b, 2) - 2 * tf.reduce_sum(a * b, 2)
    return [tf.sqrt(tf.maximum(squared, 0.0) if repaired else squared)]


buggy, fixed = compile_pair(_compute, _SHAPE)


def seeds() -> np.ndarray:
    rng = np.random.default_rng(1)
    x = rng.uniform(100, 900, (8, *_SHAPE))
    return np.asarray(np.clip(x, LOW, HIGH), np.float32)
