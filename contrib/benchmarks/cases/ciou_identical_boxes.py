"""Complete-IoU loss of two (centre x, centre y, width, height) boxes. When the boxes
coincide the aspect-ratio weight v / (1 - iou + v) is 0 / 0.

After https://github.com/ultralytics/yolov5/issues/541
"""

import numpy as np
import tensorflow as tf

from casework import compile_pair

LOW, HIGH = 0.01, 1.0
_SHAPE = (2, 4)


def _compute(x: tf.Tensor, repaired: bool) -> list[tf.Tensor]:
    centre, size = x[:, :, :2], x[:, :, 2:]
    start, end = centre - size / 2, centre + size / 2
    overlap = tf.reduce_prod(tf.nn.relu(tf.reduce_min(end, 1) - tf.reduce_max(start, 1)), 1)
    iou = overlap / (tf.reduce_sum(tf.reduce_prod(end - start, 2), 1) - overlap)
    diagonal = tf.reduce_sum(tf.square(tf.reduce_max(end, 1) - tf.reduce_min(start, 1)), 1)
    offset = tf.reduce_sum(tf.square(centre[:, 0] - centre[:, 1]), 1)
    slant = tf.atan(size[:, :, 0] / size[:, :, 1])
    v = 4 / np.pi**2 * tf.square(slant[:, 0] - slant[:, 1])
    gap = 1 - iou + v
    weight = v / (tf.maximum(gap, 1e-7) if repaired else gap)
    return [1 - iou + offset / diagonal + weight * v, iou]


buggy, fixed = compile_pair(_compute, _SHAPE)


def seeds() -> np.ndarray:
    rng = np.random.default_rng(1)
    x = rng.uniform(0.2, 0.7, (8, 1, 4)) + rng.normal(0, 0.05, (8, *_SHAPE))
    return np.asarray(np.clip(x, LOW, HIGH), np.float32)
