"""VAE encoder and its KL term against a unit Gaussian. The log-variance head is unbounded,
so exp(log_var) overflows once it passes 88.7.

After https://github.com/vanderschaarlab/synthcity/issues/331
"""

import numpy as np
import tensorflow as tf

from casework import compile_pair

LOW, HIGH = -8.0, 8.0
_SHAPE = (400,)
_rng = np.random.default_rng(0)
W1 = _rng.normal(0, np.sqrt(2 / 400), (400, 64)).astype(np.float32)
W2 = _rng.normal(0, np.sqrt(1 / 64), (64, 16)).astype(np.float32)


def _compute(x: tf.Tensor, repaired: bool) -> list[tf.Tensor]:
    mean, log_var = tf.split(tf.matmul(tf.nn.relu(tf.matmul(x, W1)), W2), 2, axis=1)
    if repaired:
        log_var = tf.clip_by_value(log_var, -30.0, 20.0)
    kl = 0.5 * tf.reduce_sum(tf.exp(log_var) + tf.square(mean) - 1 - log_var, axis=1)
    return [kl, mean, log_var]


buggy, fixed = compile_pair(_compute, _SHAPE)


def seeds() -> np.ndarray:
    rng = np.random.default_rng(1)
    x = rng.normal(0, 1, (8, *_SHAPE))
    return np.asarray(np.clip(x, LOW, HIGH), np.float32)
