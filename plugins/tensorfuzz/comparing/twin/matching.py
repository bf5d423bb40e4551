"""Finds a tensor's partner among another model's, by its values, in whatever order of axes."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import accumulate, permutations
from operator import mul
from typing import NamedTuple

import numpy as np

from tensorfuzz import Array, Arrays
from tensorfuzz.metrics import thresholds
from tensorfuzz.metrics.gaps import norm

_HUGE = 1e18  # Its square is still a float32.


class Permuted(NamedTuple):
    name: str
    axes: tuple[int, ...]

    @classmethod
    def as_it_is(cls, name: str, tensor: Array) -> "Permuted":
        return cls(name, tuple(range(np.squeeze(tensor).ndim)))

    def fits(self, tensors: Arrays, value: Array) -> bool:
        theirs = np.squeeze(tensors.get(self.name, np.zeros(0)))
        return bool(value.size) and (theirs.size, theirs.ndim) == (value.size, len(self.axes))

    def of(self, tensors: Arrays, shape: tuple[int, ...]) -> Array:
        return np.squeeze(tensors[self.name]).transpose(self.axes).reshape(shape)


class TensorMatcher:
    def __init__(self, tensors: Arrays) -> None:
        self.tensors = tensors
        self._by_size = defaultdict(list)
        for name, tensor in tensors.items():
            if tensor.dtype.kind in "fiu" and tensor.size:
                self._by_size[tensor.size].append(name)
        self._samples: dict[tuple[int, ...], tuple[list[Permuted], Array]] = {}
        self._norms: dict[str, float] = {}

    def layouts(self, shape: tuple[int, ...]) -> Iterator[Permuted]:
        """Yield each way in which some tensor can be turned, and then split or merged, to fit."""
        wanted = set(accumulate(shape, mul)) - {1}
        for name in self._by_size.get(math.prod(shape), ()):
            own = np.squeeze(self.tensors[name]).shape
            orders = (
                permutations(range(len(own)))
                if len(own) <= thresholds.MOST_AXES
                else [tuple(range(len(own)))]
            )
            for number, axes in enumerate(orders):
                cuts = set(accumulate((own[axis] for axis in axes), mul))
                if not number or cuts <= wanted or wanted <= cuts:
                    yield Permuted(name, axes)

    def nearest(self, value: Array, count: int, taken: Collection[str] = ()) -> list[Permuted]:
        """Return the likeliest partners, going by a sample of their elements and their norms."""
        if not value.size:
            return []
        if value.size > thresholds.SAMPLED_ELEMENTS:
            spots = np.random.default_rng(0).integers(value.size, size=thresholds.SAMPLED_ELEMENTS)
        else:
            spots = np.arange(value.size)
        if value.shape not in self._samples:
            layouts = list(self.layouts(value.shape))
            turned = (np.squeeze(self.tensors[name]).transpose(axes) for name, axes in layouts)
            rows = [
                np.r_[_tame(t.flat[spots]), self._norm(n)]
                for t, (n, _) in zip(turned, layouts, strict=True)
            ]
            self._samples[value.shape] = layouts, np.reshape(rows, (-1, len(spots) + 1))
        layouts, samples = self._samples[value.shape]
        distances = np.linalg.norm(samples - np.r_[_tame(value.flat[spots]), _size(value)], axis=1)
        ranked = (layouts[at] for at in np.argsort(distances, kind="stable"))
        return [each for each in ranked if each.name not in taken][:count]

    def _norm(self, name: str) -> float:
        if name not in self._norms:
            self._norms[name] = _size(self.tensors[name])
        return self._norms[name]


def _tame(values: Array) -> Array:
    tame = values.astype(float).clip(-_HUGE, _HUGE)
    return np.where(np.isnan(tame), 0, tame)


def _size(values: Array) -> float:
    length = norm(values)
    return (length if length < _HUGE else norm(_tame(values))) / math.sqrt(values.size)
