"""What the back ends' walks have in common."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorfuzz import Array, Arrays, Context, Step, Weight
from tensorfuzz.models.numerics.copies import opened

Visit: TypeAlias = Callable[[Step, Array], Array]
NARROW = ("float16", "bfloat16")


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


def narrow(dtype: object) -> str | None:
    name = str(getattr(dtype, "name", dtype)).removeprefix("torch.")
    return name if name in NARROW else None


def float_weight(values: Array) -> Weight:
    floats = narrow(values.dtype)
    return Weight(values=values.astype(np.float32) if floats else values, format=floats)


class WideSource:
    """The model that a low-precision copy was made from. It is loaded when first walked."""

    def __init__(self, copy: Any, context: Context, options: Callable[[], dict[str, Any]]) -> None:
        self._copy, self._options = copy, options
        self._context = replace(context, note=lambda text: None)
        self._cleanup = ExitStack()
        self._source: Any = None

    def walk(self, inputs: Arrays, visit: Visit | None) -> Arrays:
        if self._source is None:
            source = opened(self._copy, self._context, **self._options())
            self._source = self._cleanup.enter_context(source)
            self._source.predict(inputs, ())
        outputs: Arrays = (
            self._source.walk(inputs, {}, visit) if visit else self._source.predict(inputs, ())
        )
        return outputs

    def close(self) -> None:
        self._cleanup.close()
