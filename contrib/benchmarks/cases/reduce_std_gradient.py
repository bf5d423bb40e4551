"""Standard-deviation pooling over 16 frames with tf.math.reduce_std, and its gradient.
One channel that is constant over time has a finite value but a NaN gradient.

After https://github.com/keras-team/keras/issues/2960
"""

import numpy as np
import tensorflow as tf

from casework import compile_pair

LOW, HIGH = -1.0, 1.0
_SHAPE = (16, 8)


def _compute(x: tf.Tensor, repaired: bool) -> list[tf.Tensor]:
    if repaired:
        return [tf.sqrt(tf.math.reduce_variance(x, axis=1) + 1e-10)]
    return [tf.math.reduce_std(x, axis=1)]


buggy, fixed = compile_pair(_compute, _SHAPE, with_gradient=True)


def seeds() -> np.ndarray:
    rng = np.random.default_rng(1)
    x = rng.normal(0, 0.4, (8, *_SHAPE))
    return np.asarray(np.clip(x, LOW, HIGH), np.float32)
