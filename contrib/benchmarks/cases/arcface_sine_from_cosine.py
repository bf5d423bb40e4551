"""ArcFace margin loss and its gradient, with sin taken as sqrt(1 - cos^2). An embedding
parallel to a class centre rounds cos^2 to 1 or above, giving a NaN loss or gradient.

After https://github.com/ronghuaiyang/arcface-pytorch/issues/32
"""

import numpy as np
import tensorflow as tf

from casework import compile_pair

LOW, HIGH = -1.0, 1.0
_SHAPE = (16,)
CENTRES = np.random.default_rng(0).normal(size=(10, 16))
CENTRES = (CENTRES / np.linalg.norm(CENTRES, axis=1, keepdims=True)).astype(np.float32)
LABEL = np.eye(10, dtype=np.float32)[3]


def _compute(x: tf.Tensor, repaired: bool) -> list[tf.Tensor]:
    cos = tf.reduce_sum(tf.math.l2_normalize(x, axis=1)[:, None, :] * CENTRES, axis=2)
    sin_squared = 1 - tf.square(cos)
    if repaired:
        sin_squared = tf.maximum(sin_squared, 1e-7)
    with_margin = cos * np.float32(np.cos(0.5)) - tf.sqrt(sin_squared) * np.float32(np.sin(0.5))
    logits = 30 * (LABEL * with_margin + (1 - LABEL) * cos)
    return [-tf.reduce_sum(LABEL * tf.nn.log_softmax(logits), axis=1), logits]


buggy, fixed = compile_pair(_compute, _SHAPE, with_gradient=True)


def seeds() -> np.ndarray:
    rng = np.random.default_rng(1)
    x = rng.normal(0, 0.3, (8, *_SHAPE))
    return np.asarray(np.clip(x, LOW, HIGH), np.float32)
