"""Rules that say where an operation stops being finite, and how far its values are from there.

A distance uses only what NumPy and PyTorch spell alike, and is handed the library to use.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from tensorfuzz import Array
from tensorfuzz.metrics.formats import Format

RESULT = -1


class Call(NamedTuple):
    """What is known of one use of an operation, without its values."""

    floats: Format
    """That of its result."""
    source: Format
    """That of its first argument."""
    exponent: Any = None
    """Its second argument, if that is fixed."""
    axis: int = -1
    has_denormals: bool = True


class Edge(NamedTuple):
    measure: str
    reads: tuple[int, ...]
    """Positions among the arguments, or RESULT. It is watched if an input affects any of them."""
    distance: Callable[..., Any]
    """Of the library and those values. It is positive on the safe side."""
    side: str = ""
    when: Literal["always", "feeding", "masked"] = "always"
    """Some matter only ahead of an operation with a limited domain, or behind an infinite mask."""
    quick: Callable[..., Array] | None = None
    """A shortcut for NumPy. Unless some of it is 0 or less, it has the same least distances."""

    def in_numpy(self, *values: Array) -> Any:
        if self.quick and values[0].size and ((found := self.quick(*values)) > 0).all():
            return found
        return self.distance(np, *values)

    def named(self, site: str) -> str:
        return f"{site}, {self.side}" if self.side else site


class Tap(NamedTuple):
    """A Risk, while its values are still the framework's tensors."""

    measure: str
    headroom: Any
    reached: Any


Rule = Callable[[Call], list[Edge]]


def above(limit: float, position: int = 0, what: str = "argument") -> Rule:
    edge = Edge(f"distance of the {what} from {limit:g}", (position,), lambda _, x: x - limit)
    return lambda call: [edge]


def nonzero(what: str, *reads: int) -> Rule:
    return lambda call: [Edge(f"size of the {what}", reads, lambda _, *xs: sum(map(abs, xs)))]


def within_one(call: Call) -> list[Edge]:
    upper = Edge("distance of the argument from 1", (0,), lambda _, x: 1 - x, "upper")
    return [upper, Edge("distance of the argument from -1", (0,), lambda _, x: 1 + x, "lower")]


def exponential(call: Call, size: Callable[[Any], Any] = lambda x: x) -> list[Edge]:
    limit = math.log(call.floats.max)
    measure = f"distance of the argument from {limit:.3g}, where it overflows"
    return [Edge(measure, (0,), lambda _, x: limit - size(x))]


def overflow(call: Call, position: int = RESULT, side: str = "") -> list[Edge]:
    measure, top = (
        f"powers of ten left before {call.floats.name} overflows",
        math.log10(call.floats.max),
    )
    return [Edge(measure, (position,), lambda lib, x: top - lib.log10(abs(x) + 1e-30), side)]


def early_overflow(call: Call) -> list[Edge]:
    return overflow(call) if call.floats.overflows_early else []


def cast(call: Call) -> list[Edge]:
    return overflow(call, 0) if call.source.max > 2 * call.floats.max else []


def power(call: Call) -> list[Edge]:
    exponent = math.nan if call.exponent is None else call.exponent
    found = nonzero("base", 0)(call) if np.any(exponent < 0) else []
    if np.any(exponent % 1):
        found = above(0, what="base")(call)
    grows = call.floats.overflows_early or not np.all(exponent <= 2)
    return found + overflow(call, side="result") * grows


def tangent(call: Call) -> list[Edge]:
    return [Edge("size of the argument's cosine", (0,), lambda lib, x: abs(lib.cos(x)))]


def pivots(call: Call) -> list[Edge]:
    measure = "distance of the smallest pivot from 0"
    return [Edge(measure, (RESULT,), lambda lib, x: lib.diagonal(x, 0, -2, -1))]


def length(call: Call) -> list[Edge]:
    measure = "size of a vector's largest element"
    return [Edge(measure, (0,), lambda lib, x: lib.amax(abs(x), axis=call.axis))]


def lengths(call: Call) -> list[Edge]:
    (edge,) = length(call)
    return [edge._replace(side="first"), edge._replace(reads=(1,), side="second")]


def spread(call: Call) -> list[Edge]:
    def width(lib: Any, x: Any) -> Any:
        return lib.amax(x, axis=-1) + lib.amax(-x, axis=-1)

    return [Edge("spread of the values that are normalised", (0,), width)]


def within_unit(call: Call) -> list[Edge]:
    return [within_one(call)[0], above(0)(call)[0]._replace(side="lower")]


def gaps(call: Call) -> list[Edge]:
    def gap(lib: Any, x: Any) -> Any:
        return abs(x[..., 1:] - x[..., :-1]) / (lib.amax(abs(x), axis=-1, keepdims=True) + 1e-30)

    return [Edge("relative gap between two eigenvalues or singular values", (RESULT,), gap)]


def singularity(call: Call) -> list[Edge]:
    least = math.log(call.floats.tiny)
    return [Edge("log of the determinant, above its least", (RESULT,), lambda _, x: x - least)]


def _saturation(call: Call) -> tuple[Callable[..., Edge], float, float]:
    """Return how far the argument must go for a result of 1, and of 0. It keeps moving long after
    the result has stopped, so it leads on where the log or division that follows gives no sign."""
    edge = partial(Edge, "distance of the argument from saturation", (0,), when="feeding")
    to_zero = -math.log(call.floats.tiny) - math.log(call.floats.eps) * call.has_denormals
    return edge, -math.log(call.floats.eps / 2), to_zero


def sigmoid(call: Call) -> list[Edge]:
    edge, to_one, to_zero = _saturation(call)
    return [edge(lambda _, x: to_one - x, "upper"), edge(lambda _, x: to_zero + x, "lower")]


def tanh(call: Call) -> list[Edge]:
    edge, to_one, _ = _saturation(call)
    return [edge(lambda _, x: (to_one + math.log(2)) / 2 - abs(x))]


def softmax(call: Call) -> list[Edge]:
    edge, _, to_zero = _saturation(call)
    gap = edge(lambda lib, x: to_zero + (x - lib.amax(x, axis=call.axis, keepdims=True)))

    def widest_gap(x: Array) -> Array:
        # On short lines, `reduceat` is twice as fast as `min` and `max`.
        lines = np.moveaxis(x, call.axis, -1)
        flat, starts = lines.ravel(), np.arange(0, x.size, lines.shape[-1])
        spread = np.maximum.reduceat(flat, starts) - np.minimum.reduceat(flat, starts)
        return np.expand_dims(np.reshape(to_zero - spread, lines.shape[:-1]), call.axis)

    return [gap._replace(quick=widest_gap), *masking(call)]


def masking(call: Call) -> list[Edge]:
    def unmasked(lib: Any, x: Any) -> Any:
        return lib.sum(lib.where(lib.isfinite(x), 1.0, 0.0), axis=call.axis)

    def if_none_is_masked(x: Array) -> Array:
        entries = x.shape[call.axis] * float(np.isfinite(x).all())
        return np.full(np.delete(x.shape, call.axis), entries)

    return [Edge("entries left unmasked", (0,), unmasked, "mask", "masked", if_none_is_masked)]


def reduce_by_row(distance: Any, count: int, library: Any) -> tuple[Any, Any]:
    """Return each row's headroom, and whether it reached the edge.

    The batch axis is guessed from the sizes. A wrong guess blurs a signal and harms nothing else.
    """
    sizes = list(distance.shape)
    if count in sizes:
        distance = library.moveaxis(distance, sizes.index(count), 0)
    if not math.prod(sizes) or math.prod(sizes) % count:
        nearest = library.amin(distance) if math.prod(sizes) else distance.sum() + math.inf
        distance = library.broadcast_to(nearest, (count,))
    rows = distance.reshape(count, -1)
    if library is np and ((least := rows.min(axis=1)) > 0).all():  # As is usual. It takes one pass.
        return least.astype(np.result_type(least, math.inf)), np.zeros(count, bool)
    return library.amin(library.where(rows > 0, rows, math.inf), axis=1), (rows <= 0).any(axis=1)


def reduce_over_visits(distances: Sequence[Any], count: int) -> tuple[Array, Array]:
    """Like `reduce_by_row`, for an operation in a loop, which may take the rows in turn."""
    if len(distances) == count > 1 and not any(count in np.shape(each) for each in distances):
        rows = [reduce_by_row(np.asarray(each), 1, np) for each in distances]
        return np.concatenate([h for h, _ in rows]), np.concatenate([r for _, r in rows])
    headroom, reached = np.full(count, np.inf), np.zeros(count, bool)
    for own, is_reached in (reduce_by_row(np.asarray(each), count, np) for each in distances):
        headroom, reached = np.minimum(headroom, own), reached | is_reached
    return headroom, reached
