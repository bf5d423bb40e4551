"""Float16 self-attention weights, scaled only after the query-key product. A large aligned
query and key pass 65504, and softmax turns the Inf into NaN.

After https://github.com/philipturner/metal-flash-attention/issues/8
"""

import numpy as np
import tensorflow as tf

from casework import compile_pair

LOW, HIGH = -40.0, 40.0
_SHAPE = (4, 64)
WQ, WK = np.random.default_rng(0).normal(0, 1 / 8, (2, 64, 64)).astype(np.float32)


def _compute(x: tf.Tensor, repaired: bool) -> list[tf.Tensor]:
    q, k = (
        tf.cast(tf.tensordot(x, WQ, 1), tf.float16),
        tf.cast(tf.tensordot(x, WK, 1), tf.float16),
    )
    if repaired:
        scores = tf.matmul(q * 0.125, k, transpose_b=True)
    else:
        scores = tf.matmul(q, k, transpose_b=True) * 0.125
    return [tf.nn.softmax(tf.cast(scores, tf.float32))]


buggy, fixed = compile_pair(_compute, _SHAPE)


def seeds() -> np.ndarray:
    rng = np.random.default_rng(1)
    x = rng.normal(0, 4, (8, *_SHAPE))
    return np.asarray(np.clip(x, LOW, HIGH), np.float32)
