"""The levels that a graph's fake quantisers round to."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tensorfuzz import Array
from tensorfuzz.sdk import Grid, dynamic_grid

_MARK = "dynamic_quantiser"
_FAKE = ("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
_HUGE = np.float32(1e30)


def marked_as_rounded(value: Any, axes: Sequence[int], most: int) -> Any:
    """Tell a walk that the model scales these axes of the value to ±`most`, and rounds them."""
    return tf.identity_n([value, tf.constant(axes, tf.int32), tf.constant(most)], name=_MARK)[0]


def is_quantiser(op: Any) -> bool:
    return "quant" in op.type.lower() or (op.type == "IdentityN" and _MARK in op.name)


def grid_of(op: Any, given: Sequence[Any], run: Callable[[Array], Array]) -> Grid:
    """`run` is the operation itself. It shows the ends of its range, which it nudges to hold 0."""
    value = np.asarray(given[0])
    if op.type == "IdentityN":
        return dynamic_grid(value, 2 * int(given[2]), tuple(given[1].numpy()), symmetric=True)
    if op.type in _FAKE:
        axis = -1 if op.type.endswith("PerChannel") else None
    elif op.type.startswith("QuantizeAndDequantizeV") and not op.type.endswith("Grad"):
        axis = None if op.get_attr("axis") == -1 else op.get_attr("axis")
    else:
        raise NotImplementedError(f"its operation {op.type} has no float form here")
    bits = int(given[3]) if op.type.endswith("V3") else op.get_attr("num_bits")
    levels = 2**bits - 1 - op.get_attr("narrow_range")
    shared = tuple(at for at in range(value.ndim) if axis is None or at != axis % value.ndim)
    if op.type not in _FAKE and not op.get_attr("range_given"):
        return dynamic_grid(value, levels, shared, symmetric=op.get_attr("signed_input"))
    shape = [1 if at in shared else side for at, side in enumerate(value.shape)]
    low, high = (run(np.full(shape, end, value.dtype)) for end in (-_HUGE, _HUGE))
    return Grid(np.where(high > low, (high - low) / levels, 1).astype(np.float32), (low, high))
