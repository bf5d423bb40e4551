"""Angle between a predicted quaternion's rotation and a target, as acos((trace - 1) / 2).
Near 0 or 180 degrees rounding pushes the argument outside [-1, 1] and the angle is NaN.

After https://github.com/papagina/RotationContinuity/issues/1
"""

import numpy as np
import tensorflow as tf

from casework import compile_pair

LOW, HIGH = -1.0, 1.0
_SHAPE = (4,)
TARGET = np.random.default_rng(0).normal(size=4)
TARGET = (TARGET / np.linalg.norm(TARGET)).astype(np.float32)


def _matrix(quaternion: tf.Tensor) -> tf.Tensor:
    w, i, j, k = tf.unstack(tf.math.l2_normalize(quaternion, axis=1), axis=1)
    top = [1 - 2 * (j * j + k * k), 2 * (i * j - k * w), 2 * (i * k + j * w)]
    middle = [2 * (i * j + k * w), 1 - 2 * (i * i + k * k), 2 * (j * k - i * w)]
    bottom = [2 * (i * k - j * w), 2 * (j * k + i * w), 1 - 2 * (i * i + j * j)]
    return tf.stack(top + middle + bottom, axis=1)


def _compute(x: tf.Tensor, repaired: bool) -> list[tf.Tensor]:
    trace = tf.reduce_sum(_matrix(x) * _matrix(tf.constant(TARGET[None])), axis=1)
    cos = (trace - 1) / 2
    return [tf.acos(tf.clip_by_value(cos, -1.0, 1.0) if repaired else cos)]


buggy, fixed = compile_pair(_compute, _SHAPE)


def seeds() -> np.ndarray:
    rng = np.random.default_rng(1)
    x = TARGET + rng.normal(0, 0.25, (8, *_SHAPE))
    return np.asarray(np.clip(x, LOW, HIGH), np.float32)
