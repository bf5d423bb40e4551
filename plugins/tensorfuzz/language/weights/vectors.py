"""Pairing a stored vector, such as a bias or a norm's weight, with the source's."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tensorfuzz import Array
from tensorfuzz.language.weights import limits
from tensorfuzz.language.weights.rounding import Rows
from tensorfuzz.metrics.formats import FORMATS

_STARTS = 8  # The places in one longer vector at which a part of it is tried.
_LEAST_SHARE = 0.5  # Of a stretch's elements, so many must fit.


class Vector(NamedTuple):
    name: str
    values: Array
    added: int
    """Gemma's norms multiply by one plus their weight, and exports store that sum."""


class Stretch(NamedTuple):
    """Stored elements that come from one vector of the source."""

    vector: Vector
    elements: Array
    origins: Array
    is_sound: Array
    error: float


class Vectors:
    def __init__(self, source: Mapping[str, Array]) -> None:
        self.all = [
            Vector(name, np.asarray(tensor, np.float32).ravel() + np.float32(added), added)
            for added in (0, 1)
            for name, tensor in source.items()
            if np.squeeze(tensor).ndim == 1
        ]

    def stretches(self, stored: Rows) -> Iterator[Stretch]:
        """Yield the parts of a vector, which may be fused from several or split from one."""
        start = 0
        while start < len(stored.values):
            best = _best(list(self._in_order(stored, start)))
            if best is None and start == 0:
                best = _best(list(self._in_any_order(stored)))
            if best is None:
                return
            yield best
            start += len(best.elements)

    def _in_order(self, stored: Rows, start: int) -> Iterator[Stretch]:
        left = len(stored.values) - start
        for vector in self.all:
            count = min(left, len(vector.values))
            firsts = [0]
            if spare := len(vector.values) - count:
                starts = _fits(stored.pick(start), vector.values[: spare + 1], vector.added)
                firsts = np.flatnonzero(starts)[:_STARTS].tolist()
            for first in firsts:
                yield _stretch(stored, start + np.arange(count), vector, first + np.arange(count))

    def _in_any_order(self, stored: Rows) -> Iterator[Stretch]:
        """The biases of Q and K are permuted with their rows."""
        ranks = np.argsort(np.argsort(stored.values))
        for vector in self.all:
            if len(vector.values) == len(ranks):
                origins = np.argsort(vector.values)[ranks]
                stretch = _stretch(stored, np.arange(len(ranks)), vector, origins)
                if stretch.is_sound.all():  # Any two vectors of like spread agree in part.
                    yield stretch


def _fits(stored: Rows, source: Array, added: int) -> Array:
    # A converter may add one and take it away again, in float32.
    steps = stored.steps() + FORMATS["float32"].eps
    if added:  # The weight may have been rounded before the sum, as well as after it.
        steps = steps + FORMATS[stored.format].eps * np.abs(source - added)
    return np.asarray(np.abs(stored.values - source) <= limits.NEAREST * steps)


def _stretch(stored: Rows, elements: Array, vector: Vector, origins: Array) -> Stretch:
    part, source = stored.pick(elements), vector.values[origins]
    is_sound = _fits(part, source, vector.added)
    error = float(np.abs(part.values - source)[is_sound].sum())
    return Stretch(vector, elements, origins, is_sound, error)


def _best(stretches: list[Stretch]) -> Stretch | None:
    likely = [each for each in stretches if each.is_sound.mean() > _LEAST_SHARE]
    return max(
        likely,
        key=lambda each: (each.is_sound.mean(), len(each.elements), -each.error),
        default=None,
    )
