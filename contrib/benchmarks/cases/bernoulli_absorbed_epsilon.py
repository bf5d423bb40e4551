"""VAE decoder with a Bernoulli likelihood guarded as log(1e-10 + 1 - p). The guard is lost
when added to 1 in float32, so a latent code that saturates one sigmoid gives log(0).

After https://github.com/kvfrans/variational-autoencoder/issues/5
"""

import numpy as np
import tensorflow as tf

from casework import compile_pair

LOW, HIGH = -4.0, 4.0
_SHAPE = (32,)
_rng = np.random.default_rng(0)
W1 = _rng.normal(0, np.sqrt(2 / 32), (32, 64)).astype(np.float32)
W2 = _rng.normal(0, np.sqrt(1 / 64), (64, 64)).astype(np.float32)
PIXELS = (_rng.random(64) < 0.3).astype(np.float32)


def _compute(x: tf.Tensor, repaired: bool) -> list[tf.Tensor]:
    logits = tf.matmul(tf.nn.relu(tf.matmul(x, W1)), W2)
    p = tf.sigmoid(logits)
    if repaired:
        log_on, log_off = tf.math.log_sigmoid(logits), tf.math.log_sigmoid(-logits)
    else:
        log_on, log_off = tf.math.log(1e-10 + p), tf.math.log(1e-10 + 1 - p)
    return [-tf.reduce_sum(PIXELS * log_on + (1 - PIXELS) * log_off, axis=1), p]


buggy, fixed = compile_pair(_compute, _SHAPE)


def seeds() -> np.ndarray:
    rng = np.random.default_rng(1)
    x = rng.normal(0, 1, (8, *_SHAPE))
    return np.asarray(np.clip(x, LOW, HIGH), np.float32)
