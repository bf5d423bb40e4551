"""Dice score of a predicted and a reference mask, each thresholded at 0.5, with no smoothing.
When neither has a foreground pixel the score is 0 / 0.

After https://github.com/lab-midas/autoPETCTIV/issues/9
"""

import numpy as np
import tensorflow as tf

from casework import compile_pair

LOW, HIGH = 0.0, 1.0
_SHAPE = (2, 8, 8)


def _compute(x: tf.Tensor, repaired: bool) -> list[tf.Tensor]:
    masks = tf.cast(x > 0.5, tf.float32)
    shared = 2 * tf.reduce_sum(masks[:, 0] * masks[:, 1], axis=(1, 2))
    total = tf.reduce_sum(masks, axis=(1, 2, 3))
    return [
        tf.where(total > 0, shared / tf.maximum(total, 1.0), 1.0) if repaired else shared / total
    ]


buggy, fixed = compile_pair(_compute, _SHAPE)


def seeds() -> np.ndarray:
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 0.2, (8, *_SHAPE))
    for pair in x:
        row, column = rng.integers(0, 5, 2)
        pair[0, row : row + 3, column : column + 4] += 0.7
        pair[1, row : row + 3, column : column + 3] += 0.8
    return np.asarray(np.clip(x, LOW, HIGH), np.float32)
