"""Sets the backward pass against the function's own differences, one element at a time."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tensorfuzz import Array, Arrays
from tensorfuzz._outputs import flat, take
from tensorfuzz.objectives.experiments import row_digests
from tensorfuzz.objectives.gradients.function import Function

_ROUNDINGS = 4  # In an output, as far as they do not cancel between its elements.
_ROUNDINGS_BACKWARD = 64
# Of an element's size. The first gets clear of rounding, and the second of sharp bends.
_STEPS = np.array([0.73 * 2**-7, 0.73 * 2**-12])


@dataclass(frozen=True, kw_only=True)
class Scales:
    """What counts as small."""

    rtol: float
    eps: float
    inputs: Mapping[str, float]
    outputs: Mapping[str, float]
    """Usual sizes. An output near 0 is often what is left of larger terms, and has their noise."""


class Suspect(NamedTuple):
    score: float
    """Above 1, a single step says that the gradient is wrong."""
    name: str
    element: int


class Points:
    """Rows, with their outputs and their gradients for random incoming ones."""

    def __init__(self, function: Function, scales: Scales, rows: Arrays) -> None:
        self.function, self.scales, self.rows = function, scales, rows
        self.layout = function.layout(take(rows, [0]))
        self.values = function.values(rows, self.layout)
        # The same for every row, so that shrinking a finding does not change the question.
        rng, width = np.random.default_rng(0), self.values.shape[1]
        draws = np.round(rng.uniform(0.5, 1.5, width), 2) * np.where(rng.random(width) < 0.5, -1, 1)
        self.incoming = np.where(np.isfinite(self.values), draws if width > 1 else 1.0, 0)
        self.slopes = function.slopes(rows, self.layout, self.incoming)

    def suspects(self, elements: int, is_thorough: bool) -> list[list[Suspect]]:
        """Try so many elements of each input. Return each row's, the most suspect first."""
        count, digests = len(self.values), row_digests(self.rows)
        found: list[list[Suspect]] = [[] for _ in range(count)]
        for name in self.function.wanted:
            chosen = self._elements(name, elements, digests, is_thorough)
            kinds = (digests[:, None] + np.arange(chosen.shape[1])) % len(_STEPS)
            if is_thorough:
                chosen, kinds = np.hstack([chosen, chosen]), np.hstack([kinds, 1 - kinds])
            at = np.arange(count).repeat(chosen.shape[1])
            scores = self._scores(name, at, chosen.ravel(), _STEPS[kinds.ravel()])
            for row, element, score in zip(at, chosen.ravel(), scores, strict=True):
                found[row].append(Suspect(float(score), name, int(element)))
        return [sorted(each, reverse=True) for each in found]

    def stepped(self, name: str, at: Array, elements: Array, steps: Array) -> tuple[Arrays, Array]:
        """Return the rows with one element moved, and how far it went once it was rounded."""
        rows, each = take(self.rows, at), np.arange(len(at))
        column = flat(rows[name])
        before = column[each, elements].astype(float)
        column[each, elements] = before + steps
        rows[name] = column.reshape(rows[name].shape)
        return rows, column[each, elements] - before

    def one_sided(
        self, name: str, at: Array, elements: Array, steps: Array
    ) -> tuple[Array, Array, Array]:
        """Return `(2, n)` slopes to the left and the right, the steps, and which outputs moved."""
        both = np.tile(at, 2)
        rows, taken = self.stepped(name, both, np.tile(elements, 2), np.hstack([-steps, steps]))
        values, before = self.function.values(rows, self.layout), self.values[both]
        changes = np.where(values == before, 0, values - before)
        slopes = (changes * self.incoming[both]).sum(axis=1) / taken
        has_moved = (np.nan_to_num(changes) != 0).reshape(2, len(at), -1).any(axis=0)
        return slopes.reshape(2, -1), np.abs(taken).reshape(2, -1).min(axis=0), has_moved

    def noise(self, at: Array, has_moved: Array) -> Array:
        """Return how far rounding may move the weighted sum of these rows' outputs."""
        sizes = self._weighted_sizes[at]
        outputs = np.where(has_moved.any(axis=1), _norm(sizes * has_moved), sizes.max(axis=1))
        return np.asarray(_ROUNDINGS * self.scales.eps * (outputs + self._sensitivity[at]))

    def allowed(self, at: Array, ours: Array, theirs: Array) -> Array:
        """Return how far a gradient may be from an exact slope."""
        backward = _ROUNDINGS_BACKWARD * self.scales.eps * self._steepest[at]
        return np.asarray(self.scales.rtol * np.fmax(np.abs(ours), np.abs(theirs)) + backward)

    def size_of(self, name: str, at: Array, elements: Array) -> Array:
        values = flat(self.rows[name])[at, elements]
        return np.asarray(np.fmax(np.abs(values), self.scales.inputs[name]))

    def _scores(self, name: str, at: Array, elements: Array, shares: Array) -> Array:
        steps = shares * self.size_of(name, at, elements)
        (left, right), steps, has_moved = self.one_sided(name, at, elements, steps)
        ours, central = self.slopes[name][at, elements], (left + right) / 2
        # At a kink the two sides differ, and anything between them is right.
        doubt = 2 * np.abs(left - right) + self.noise(at, has_moved) / steps
        is_finite = np.isfinite(ours)
        gap = np.where(is_finite, np.abs(ours - central), np.abs(central) + 4 * doubt)
        scores = gap / (self.allowed(at, np.where(is_finite, ours, 0), central) + doubt + 1e-300)
        return np.asarray(np.nan_to_num(scores, posinf=0))

    def _elements(self, name: str, count: int, digests: Array, is_thorough: bool) -> Array:
        """Faults favour the extreme and the special values, so those elements come first."""
        values, slopes = flat(self.rows[name]), np.abs(self.slopes[name])
        if (size := values.shape[1]) <= count:
            return np.tile(np.arange(size), (len(values), 1))
        order = (np.random.default_rng(0).permutation(size) + digests[:, None]) % size
        values, slopes = (np.take_along_axis(each, order, 1) for each in (values, slopes))
        keys = (slopes, np.abs(values), -slopes, values, -values)
        special = np.take_along_axis(order, np.stack([k.argmin(axis=1) for k in keys], 1), 1)
        listed = np.hstack([special, order])
        if is_thorough:
            return listed[:, : count + len(keys)]
        picks = (digests[:, None] // 2 + 3 * np.arange(count)) % min(listed.shape[1], 10)
        return np.take_along_axis(listed, picks, 1)

    @cached_property
    def _weighted_sizes(self) -> Array:
        usual = [
            np.full(math.prod(s), self.scales.outputs.get(n, 0)) for n, s in self.layout.items()
        ]
        return np.asarray(
            np.abs(self.incoming) * np.fmax(np.abs(_finite(self.values)), np.hstack(usual))
        )

    @cached_property
    def _sensitivity(self) -> Array:
        """The first operations round as if the inputs had moved."""
        terms = [_finite(slopes * flat(self.rows[name])) for name, slopes in self.slopes.items()]
        return np.asarray(np.abs(np.hstack(terms)).max(axis=1))

    @cached_property
    def _steepest(self) -> Array:
        return np.asarray(np.abs(_finite(np.hstack([*self.slopes.values()]))).max(axis=1))


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0)


def _norm(values: Array) -> Array:
    return np.asarray(np.linalg.norm(values, axis=1))
