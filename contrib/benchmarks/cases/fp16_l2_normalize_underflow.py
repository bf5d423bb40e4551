"""tf.math.l2_normalize on a float16 embedding. Its default epsilon rounds to 0 in float16, so a
vector small enough for every square to underflow (below about 1.7e-4) gives Inf or NaN.

After https://github.com/pytorch/pytorch/issues/61954
"""

import numpy as np
import tensorflow as tf

from casework import compile_pair

LOW, HIGH = -1.0, 1.0
_SHAPE = (8,)


def _compute(x: tf.Tensor, repaired: bool) -> list[tf.Tensor]:
    half = tf.cast(x, tf.float16)
    unit = tf.math.l2_normalize(tf.cast(half, tf.float32) if repaired else half, axis=1)
    return [tf.cast(unit, tf.float32)]


buggy, fixed = compile_pair(_compute, _SHAPE)


def seeds() -> np.ndarray:
    rng = np.random.default_rng(1)
    x = rng.normal(0, 0.3, (8, *_SHAPE))
    return np.asarray(np.clip(x, LOW, HIGH), np.float32)
