"""A trained digit classifier under a cross-entropy written the way that it is on paper."""

from pathlib import Path

import keras
import tensorflow as tf

_classifier = keras.saving.load_model(Path(__file__).with_name("classifier.keras"))
_signature = [tf.TensorSpec((None, 28, 28, 1), tf.float32), tf.TensorSpec((None,), tf.int32)]


@tf.function(input_signature=_signature)
def naive(image: tf.Tensor, label: tf.Tensor) -> dict[str, tf.Tensor]:
    """Finite on every MNIST image. But let one probability round to 0, and 0 * log(0) is NaN."""
    logits = _classifier(image)
    odds = tf.exp(logits)
    probabilities = odds / tf.reduce_sum(odds, axis=1, keepdims=True)
    loss = -tf.reduce_sum(tf.one_hot(label, 10) * tf.math.log(probabilities), axis=1)
    return {"logits": logits, "loss": loss}


@tf.function(input_signature=_signature)
def stable(image: tf.Tensor, label: tf.Tensor) -> dict[str, tf.Tensor]:
    """The same loss, without ever forming the probabilities."""
    logits = _classifier(image)
    return {"logits": logits, "loss": tf.nn.sparse_softmax_cross_entropy_with_logits(label, logits)}
