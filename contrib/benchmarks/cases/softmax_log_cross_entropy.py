"""Linear image classifier with cross-entropy written as -sum(label * log(softmax)).
A logit gap near 87 underflows one probability to 0, and the loss becomes NaN or Inf.

After https://github.com/tensorflow/models/pull/181
"""

import numpy as np
import tensorflow as tf

from casework import compile_pair

LOW, HIGH = 0.0, 1.0
_SHAPE = (28, 28)
W = np.random.default_rng(0).normal(0, 0.3, (784, 10)).astype(np.float32)
LABEL = np.eye(10, dtype=np.float32)[3]


def _compute(x: tf.Tensor, repaired: bool) -> list[tf.Tensor]:
    logits = tf.matmul(tf.reshape(x, (-1, 784)), W)
    probs = tf.nn.softmax(logits)
    log_probs = tf.nn.log_softmax(logits) if repaired else tf.math.log(probs)
    return [-tf.reduce_sum(LABEL * log_probs, axis=1), probs]


buggy, fixed = compile_pair(_compute, _SHAPE)


def seeds() -> np.ndarray:
    rng = np.random.default_rng(1)
    x = rng.uniform(0.5, 1, (8, *_SHAPE)) * (rng.random((8, *_SHAPE)) < 0.2)
    return np.asarray(np.clip(x, LOW, HIGH), np.float32)
