"""Random sizes and masks for a batch of flattened rows, a different one for each row."""

import copy
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tensorfuzz import Array

_POOL_SIZE = 2**18
_FRESH_BELOW = 2**12


class Pool:
    """Long draws whose windows serve as rows of noise, ten times as fast as fresh ones."""

    def __init__(self, shape: tuple[int, ...], rng: np.random.Generator) -> None:
        self._width, self._seeds = math.prod(shape), rng.integers(2**63, size=2)
        self.sides = [side for side in shape if side > 1]
        self._draws: dict[str, Array] = {}

    def resized(self, shape: tuple[int, ...]) -> "Pool":
        """Return a pool for rows of another shape, which shares the draws."""
        pool = copy.copy(self)
        pool._width, pool.sides = math.prod(shape), [side for side in shape if side > 1]
        for cached in ("coordinates", "normal", "uniform"):
            vars(pool).pop(cached, None)
        return pool

    @cached_property
    def coordinates(self) -> Array:
        """`(sides, d)`: where each element of a flattened row lies."""
        dtype = np.min_scalar_type(2 * max(self.sides, default=1))
        return np.indices(self.sides, dtype).reshape(len(self.sides), self._width)

    @cached_property
    def normal(self) -> Array:
        return self._windows("standard_normal", self._seeds[0])

    @cached_property
    def uniform(self) -> Array:
        return self._windows("random", self._seeds[1])

    def _windows(self, kind: str, seed: int) -> Array:
        # A longer draw begins with the shorter one, so it does not matter which size came first.
        if len(self._draws.get(kind, ())) < (length := _POOL_SIZE + self._width):
            self._draws[kind] = getattr(np.random.default_rng(seed), kind)(length, np.float32)
        return sliding_window_view(self._draws[kind], self._width)


class Draws:
    """Results are `(n, 1)` with a value for each row, or `(n, d)` with one for each element."""

    def __init__(
        self, shape: tuple[int, ...], dtype: Any, pool: Pool, rng: np.random.Generator
    ) -> None:
        self.rng, self._pool, self._dtype = rng, pool, dtype
        self._count, self._size = shape[0], math.prod(shape[1:])

    def normal(self, count: int | None = None) -> Array:
        count = self._count if count is None else count
        if count * self._size < _FRESH_BELOW:
            values = self.rng.standard_normal((count, self._size), np.float32)
        else:
            values = self._pool.normal[self.rng.integers(_POOL_SIZE, size=count)]
        return values.astype(self._dtype, copy=False)

    def uniform(self, count: int | None = None) -> Array:
        count = self._count if count is None else count
        if count * self._size < _FRESH_BELOW:
            return self.rng.random((count, self._size), np.float32)
        return self._pool.uniform[self.rng.integers(_POOL_SIZE, size=count)]

    def between(self, low: float, high: float) -> Array:
        return self.rng.uniform(low, high, (self._count, 1)).astype(self._dtype)

    def log_between(self, low: float, high: float) -> Array:
        return np.asarray(np.exp(self.between(math.log(low), math.log(high))))

    def chance(self, probability: float) -> Array:
        return self.rng.random((self._count, 1)) < probability

    def rows(self, probability: float) -> Array:
        return np.flatnonzero(self.chance(probability))

    def signs(self) -> Array:
        return np.asarray(np.copysign(1, self.between(-1, 1)))

    def one_of(self, options: Sequence[Any]) -> Array:
        """Pick, for each row, one of several numbers or arrays."""
        choice = self.rng.integers(len(options), size=(self._count, 1))
        return np.asarray(np.choose(choice, options), self._dtype)

    def region(
        self, loose: float = 0, most: float = 1, whole: float = 0, count: int | None = None
    ) -> Array:
        """Return a mask for each row.

        The share `loose` of rows get scattered elements, from one up to the share `most`. The
        rest get one slice, which is the entire row for the share `whole` of them.
        """
        count = self._count if count is None else count
        scattered = self.rng.binomial(count, loose)
        if scattered == count:
            return self._scattered(scattered, most)
        slices = self._slices(count - scattered, whole)
        return np.concatenate([self._scattered(scattered, most), slices]) if scattered else slices

    def _scattered(self, count: int, most: float) -> Array:
        least = min(0.3 / self._size, most)
        share = least * (most / least) ** self.rng.random((count, 1), np.float32)
        mask = self.uniform(count) < share
        mask[np.arange(count), self.rng.integers(self._size, size=count)] = True
        return mask

    def _slices(self, count: int, whole: float) -> Array:
        """On each axis, take all of it, one index or a stretch."""
        sides = np.array(self._pool.sides, int)
        kind, extent, place = self.rng.random((3, count, len(sides)))
        kind *= self.rng.random((count, 1)) >= whole
        length = np.where(kind < 0.45, sides, 1 + (extent * sides * (kind > 0.7)).astype(int))
        # Starts that overhang are pulled back, which favours the ends, where padding lives.
        start = (place * (sides + length - 1)).astype(int) - length + 1
        start = np.minimum(np.maximum(start, 0), sides - length)
        mask = np.ones((count, self._size), bool)
        for axis, index in enumerate(self._pool.coordinates):
            # Unsigned, so that what lies before the start wraps round to beyond the end.
            offset = index - start[:, axis, None].astype(index.dtype)
            mask &= offset < length[:, axis, None].astype(index.dtype)
        return mask
