"""What the back ends' walks have in common."""

from typing import Any, NamedTuple

import numpy as np

from tensorfuzz import Array, Weight

_LOW_PRECISION = ("float16", "bfloat16")


class Grid(NamedTuple):
    """The levels that a quantiser rounds to. Its parts broadcast against their tensor."""

    spacing: Array
    range: tuple[Array, Array] | None = None
    """If calibration has fixed it."""


def dynamic_grid(values: Array, levels: int, axis: Any, symmetric: bool = False) -> Grid:
    """Spread the levels over the values along an axis, or over all of them."""
    low, high = (end(values, axis, keepdims=True, initial=0) for end in (np.min, np.max))
    width = 2 * np.maximum(high, -low) if symmetric else high - low
    return Grid(np.where(width > 0, width / levels, 1).astype(np.float32))


def low_precision_format(dtype: object) -> str | None:
    name = str(getattr(dtype, "name", dtype)).removeprefix("torch.")
    return name if name in _LOW_PRECISION else None


def float_weight(values: Array) -> Weight:
    floats = low_precision_format(values.dtype)
    return Weight(values=values.astype(np.float32) if floats else values, format=floats)
