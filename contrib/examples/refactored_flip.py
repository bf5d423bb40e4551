"""Check two faster versions of a random image flip against the one that they would replace.

The random number is an input, so that all three make the same choice.
"""

import numpy as np
import tensorflow as tf

import tensorfuzz


@tf.function
def one_at_a_time(image: tf.Tensor, coin: tf.Tensor) -> tf.Tensor:
    def flip(row: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        return tf.cond(row[1] >= 0.5, lambda: tf.reverse(row[0], [1]), lambda: row[0])

    return tf.map_fn(flip, (image, coin), fn_output_signature=image.dtype)


@tf.function
def batched(image: tf.Tensor, coin: tf.Tensor) -> tf.Tensor:
    return tf.where(coin[:, None, None, None] >= 0.5, tf.reverse(image, [2]), image)


@tf.function
def blended(image: tf.Tensor, coin: tf.Tensor) -> tf.Tensor:
    """Wrong for one value of the coin: a half rounds to the even number, which is 0."""
    flips = tf.round(coin)[:, None, None, None]
    return flips * tf.reverse(image, [2]) + (1 - flips) * image


def seeds() -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    return {"image": rng.random((2, 8, 8, 3), np.float32), "coin": np.array([0.2, 0.9], np.float32)}


if __name__ == "__main__":
    for candidate in (batched, blended):
        result = tensorfuzz.fuzz(
            candidate,
            seeds(),
            reference=one_at_a_time,
            inputs={"*": {"range": (0, 1)}},
            executions=4000,
            max_findings=1,
        )
        verdicts = [f"differs at coin = {each.inputs['coin']}" for each in result.findings]
        print(f"{candidate.__name__}: {', '.join(verdicts) or 'no difference found'}.")
