"""Test a property: where a GAN's loss is large, its gradient must not have vanished."""

import numpy as np
import tensorflow as tf

import tensorfuzz
from tensorfuzz import Arrays


@tf.function
def discriminator_loss(logit: tf.Tensor) -> dict[str, tf.Tensor]:
    """The loss on a fake image. Once the sigmoid rounds to 1, nothing is learnt from it."""
    with tf.GradientTape() as tape:
        tape.watch(logit)
        loss = -tf.math.log(1 - tf.sigmoid(logit) + 1e-12)
    return {"loss": loss, "gradient": tape.gradient(loss, logit)}


def stops_learning(outputs: Arrays) -> np.ndarray:
    return np.asarray((outputs["loss"] > 0.01) & (abs(outputs["gradient"]) < 1e-4))


if __name__ == "__main__":
    result = tensorfuzz.fuzz(
        # The graph optimiser would merge the epsilon away, which is a different bug.
        {"use": "python", "function": discriminator_loss, "optimize": False},
        np.array([0.5], np.float32),
        inputs={"logit": {"range": (-1000, 1000)}},
        objectives=[stops_learning],
        max_findings=1,
    )
    [finding] = result.findings
    print(f"At a logit of {finding.inputs['logit']:.1f}, the loss is {finding.outputs['loss']:.1f}")
    print(f"and its gradient is {finding.outputs['gradient']:g}.")
