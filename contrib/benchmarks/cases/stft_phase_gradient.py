"""Phase loss on a short-time Fourier transform using tf.math.angle, and its gradient. A bin that
is exactly 0, as in a frame of digital silence, has phase 0 but a NaN gradient.

After https://github.com/tensorflow/tensorflow/issues/50854
"""

import numpy as np
import tensorflow as tf

from casework import compile_pair

LOW, HIGH = -1.0, 1.0
_SHAPE = (256,)
PHASE = np.random.default_rng(0).uniform(-np.pi, np.pi, (15, 17)).astype(np.float32)


def _compute(x: tf.Tensor, repaired: bool) -> list[tf.Tensor]:
    bins = tf.signal.stft(x, frame_length=32, frame_step=16)
    if repaired:
        bins = tf.where(tf.abs(bins) > 1e-6, bins, tf.ones_like(bins))
    return [tf.reduce_mean(1 - tf.cos(tf.math.angle(bins) - PHASE), axis=(1, 2))]


buggy, fixed = compile_pair(_compute, _SHAPE, with_gradient=True)


def seeds() -> np.ndarray:
    rng = np.random.default_rng(1)
    tone = np.sin(rng.uniform(0.1, 1.5, (8, 1)) * np.arange(256) + rng.uniform(0, 6, (8, 1)))
    x = 0.5 * tone + rng.normal(0, 0.05, (8, *_SHAPE))
    return np.asarray(np.clip(x, LOW, HIGH), np.float32)
