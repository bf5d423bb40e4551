"""The output in which `watch_gradients` says whether the weights' gradients are finite."""

from collections.abc import Callable

import numpy as np

from tensorfuzz import Array, Arrays

WEIGHT_GRADIENTS = "gradient/weights"


def attribute_weight_gradients(
    outputs: dict[str, Array], inputs: Arrays, predict: Callable[[Arrays], Arrays]
) -> dict[str, Array]:
    """The weights have one gradient for the batch. If it is not finite, find the rows to blame."""
    verdicts = outputs.get(WEIGHT_GRADIENTS)
    if verdicts is None or len(verdicts) == 1 or np.isfinite(verdicts).all():
        return outputs
    middle = len(verdicts) // 2
    halves = [
        predict({name: column[half] for name, column in inputs.items()})[WEIGHT_GRADIENTS]
        for half in (slice(middle), slice(middle, None))
    ]
    return outputs | {WEIGHT_GRADIENTS: np.concatenate(halves)}
