"""Advice on a NaN or an infinity. Each piece is given only for the values that it fits."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tensorfuzz import Array

_ROUNDING = 1e-2
"""Rounding does not carry a value further than this past an edge."""
_NEAR_ZERO = 1e-12
"""An epsilon would make a difference to a value as small as this."""


class Facts(NamedTuple):
    arguments: Sequence[Array]
    """The operation's float arguments: one element of each, if it works element by element."""
    result: Array
    in_gradient: bool

    def has(self, test: Callable[[Array], Array], position: int | None = None) -> bool:
        chosen = self.arguments if position is None else self.arguments[position:][:1]
        return any(test(each.real).any() for each in chosen)

    def has_zero(self, position: int | None = None) -> bool:
        return self.has(lambda values: np.abs(values) <= _NEAR_ZERO, position)

    def is_just_past(self, *edges: float) -> bool:
        is_near = (self.has(lambda v, edge=edge: abs(v - edge) < _ROUNDING) for edge in edges)  # type: ignore[misc]
        return any(is_near) and bool(np.isnan(self.result)) and not self.in_gradient


# Returns the advice, or None if it does not fit.
Hint = Callable[[Facts], str | None]

_PAST_THE_EDGE = "Rounding can carry a value just past the edge, so clip the argument."
_NO_SLOPE = (
    "Roots, norms and angles have no finite gradient at 0, even in a branch that `where` drops. "
    "Add an epsilon to the argument."
)


def logarithm(facts: Facts) -> str | None:
    if facts.has(lambda values: values < -1):
        return None
    return (
        "Clip the argument above 0. For a probability, work from the logits instead, with "
        "log_softmax or a loss that takes logits."
    )


def exponential(facts: Facts) -> str | None:
    if not facts.has(lambda values: np.abs(values) > 10):
        return None
    return "Subtract the maximum first, as softmax and logsumexp do, or clip the argument."


def root(facts: Facts) -> str | None:
    if facts.in_gradient:
        return _NO_SLOPE if facts.has(lambda values: values <= _NEAR_ZERO) else None
    return _PAST_THE_EDGE if facts.is_just_past(0) else None


def length(facts: Facts) -> str | None:
    return _NO_SLOPE if facts.in_gradient and facts.has_zero() else None


def inverse_function(facts: Facts) -> str | None:
    if facts.is_just_past(-1, 1):
        return _PAST_THE_EDGE
    if facts.has(lambda values: np.abs(values) == 1):
        return "Its slope is infinite at the edge, so clip the argument short of it."
    return None


def epsilon(facts: Facts) -> str | None:
    if not (facts.has_zero() or facts.is_just_past(0)):
        return None
    return "Add an epsilon that the type can hold, and clip the argument above 0."


def divisor(facts: Facts) -> str | None:
    if not facts.has_zero(position=-1):
        return None
    return "Keep the divisor away from 0, with an epsilon that its type can hold."


def power(facts: Facts) -> str | None:
    if facts.in_gradient:
        return _NO_SLOPE if facts.has(lambda base: base == 0, position=0) else None
    if not facts.has(lambda base: base <= 0, position=0):
        return None
    return "A fractional power needs a base of 0 or more, and a negative one a base that is not 0."


def masked(facts: Facts) -> str | None:
    if not facts.has(np.isneginf):
        return None
    return (
        "A row with every entry masked has no softmax. Leave one entry open, or mask with a large "
        "finite number."
    )


def equal_values(facts: Facts) -> str | None:
    if not facts.in_gradient:
        return None
    return (
        "Where two eigenvalues or singular values are equal, their vectors have no gradient. Use a "
        "method that needs no vectors, or add a little noise to the diagonal."
    )
