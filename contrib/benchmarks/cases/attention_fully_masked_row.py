"""Sliding-window self-attention that masks all-zero (padding) tokens with -inf. When padding
covers a query's whole window, softmax sees only -inf and returns NaN.

After https://github.com/pytorch/pytorch/issues/41508
"""

import numpy as np
import tensorflow as tf

from casework import compile_pair

LOW, HIGH = -1.0, 1.0
_SHAPE = (8, 8)
QKV = np.random.default_rng(0).normal(0, 8**-0.5, (8, 24)).astype(np.float32)
WINDOW = np.abs(np.arange(8)[:, None] - np.arange(8)) <= 1


def _compute(x: tf.Tensor, repaired: bool) -> list[tf.Tensor]:
    is_token = tf.reduce_any(tf.not_equal(x, 0.0), axis=2)
    allowed = tf.logical_and(WINDOW, is_token[:, None, :])
    q, k, v = tf.split(tf.tensordot(x, QKV, 1), 3, axis=2)
    scores = tf.matmul(q, k, transpose_b=True) / 8**0.5
    weights = tf.nn.softmax(tf.where(allowed, scores, -1e9 if repaired else -np.inf))
    return [tf.matmul(weights * tf.cast(allowed, tf.float32), v)]


buggy, fixed = compile_pair(_compute, _SHAPE)


def seeds() -> np.ndarray:
    rng = np.random.default_rng(1)
    x = rng.normal(0, 0.4, (8, *_SHAPE))
    return np.asarray(np.clip(x, LOW, HIGH), np.float32)
