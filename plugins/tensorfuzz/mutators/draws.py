"""Random shapes and sizes for mutators, a different one for each row of a batch."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tensorfuzz import Array, Context

_POOL_SIZE = 2**19
_FRESH_BELOW = 2**13


class NoisePool:
    """Standard normal noise read from windows of one long draw, which is ten times as fast."""

    def __init__(self, context: Context) -> None:
        widest = max(math.prod(column.shape) for column in context.columns.values())
        self._values = context.rng.standard_normal(_POOL_SIZE + widest, np.float32)

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        if math.prod(shape) < _FRESH_BELOW:
            return rng.standard_normal(shape, np.float32)
        windows = sliding_window_view(self._values, math.prod(shape[1:]))
        return windows[rng.integers(len(windows), size=shape[0])].reshape(shape)


def per_row(values: Array, like: Array) -> Array:
    """Shape `(n,)` values to broadcast against a column."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def chance(probability: float, like: Array, rng: np.random.Generator) -> Array:
    return per_row(rng.random(len(like)) < probability, like)


def log_uniform(low: float, high: float, like: Array, rng: np.random.Generator) -> Array:
    return per_row(np.exp(rng.uniform(math.log(low), math.log(high), len(like))), like)


def signs(like: Array, rng: np.random.Generator) -> Array:
    return np.where(chance(0.5, like, rng), 1.0, -1.0)


def one_of(options: list[Array | float], like: Array, rng: np.random.Generator) -> Array:
    """Pick an option for each row. Each must broadcast against the column."""
    return np.asarray(np.choose(per_row(rng.integers(len(options), size=len(like)), like), options))


def scattered(like: Array, rng: np.random.Generator, most: float = 1.0) -> Array:
    """Return a mask of loose elements: from one of them up to the share `most`."""
    count, size = len(like), like[0].size
    share = log_uniform(0.3 / size, max(most, 0.3 / size), like, rng)
    mask = rng.random(like.shape, np.float32) < share
    mask.reshape(count, size)[np.arange(count), rng.integers(size, size=count)] = True
    return mask


def blocks(like: Array, rng: np.random.Generator, whole: float = 0.0) -> Array:
    """Return a mask of one slice for each row: on each axis all of it, one index or a stretch."""
    count = len(like)
    mask = np.ones((count, *[1] * (like.ndim - 1)), bool)
    for axis, size in enumerate(like.shape[1:], start=1):
        kind = rng.random(count)
        length = np.where(
            kind < 0.45, size, np.where(kind < 0.7, 1, rng.integers(1, size + 1, count))
        )
        # Starts that overhang are pulled back, which favours the ends, where padding lives.
        start = (rng.integers(size + length - 1) - length + 1).clip(0, size - length)
        index = np.arange(size).reshape([-1 if a == axis else 1 for a in range(like.ndim)])
        mask = mask & (index >= per_row(start, like)) & (index < per_row(start + length, like))
    return mask | chance(whole, like, rng)
