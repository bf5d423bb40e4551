"""The edges of risky operations, for back ends that can see an operation's actual values.

The rules use only what NumPy and PyTorch spell alike, and are told which of the two to use.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Operation:
    kind: str
    library: Any
    arguments: Sequence[Any]
    """Arrays of float32 or float64. None stands for one that no input affects."""
    result: Any
    floats: Any
    """The finfo of the type that the operation gave."""
    exponent: float | None = None
    """Of a power, if it is one fixed number."""
    axis: int = -1


class Edge(NamedTuple):
    side: str
    measure: str
    distance: Any
    """Positive on the safe side."""


_Rule = Callable[[Operation], Iterator[Edge]]


def _above(limit: float, position: int = 0, what: str = "argument") -> _Rule:
    def rule(op: Operation) -> Iterator[Edge]:
        if (values := op.arguments[position]) is not None:
            yield Edge("", f"distance of the {what} from {limit:g}", values - limit)

    return rule


def _nonzero(position: int, what: str) -> _Rule:
    def rule(op: Operation) -> Iterator[Edge]:
        if (values := op.arguments[position]) is not None:
            yield Edge("", f"size of the {what}", abs(values))

    return rule


def _within_one(op: Operation) -> Iterator[Edge]:
    yield Edge("upper", "distance of the argument from 1", 1 - op.arguments[0])
    yield Edge("lower", "distance of the argument from -1", 1 + op.arguments[0])


def _exponential(op: Operation) -> Iterator[Edge]:
    limit = math.log(op.floats.max)
    size = op.arguments[0] if op.kind.startswith("exp") else abs(op.arguments[0])
    yield Edge("", f"distance of the argument from {limit:.3g}, where it overflows", limit - size)


def _overflow(op: Operation) -> Iterator[Edge]:
    values = op.arguments[0] if op.kind == "cast" else op.result
    decades = math.log10(op.floats.max) - op.library.log10(abs(values) + 1e-30)
    side = "result" if op.kind == "pow" else ""
    yield Edge(side, f"powers of ten left before {op.floats.dtype} overflows", decades)


def _power(op: Operation) -> Iterator[Edge]:
    if op.exponent is None or op.exponent % 1:
        yield from _above(0, what="base")(op)
    elif op.exponent < 0:
        yield from _nonzero(0, "base")(op)
    if op.exponent is None or op.exponent > 2 or float(op.floats.max) < 1e5:
        yield from _overflow(op)


def _vanishing(op: Operation) -> Iterator[Edge]:
    yield Edge("", f"size of the {op.kind}", abs(op.result))


def _tangent(op: Operation) -> Iterator[Edge]:
    yield Edge("", "size of the argument's cosine", abs(op.library.cos(op.arguments[0])))


def _angle(op: Operation) -> Iterator[Edge]:
    sizes = [abs(each) for each in op.arguments[:2] if each is not None]
    yield Edge("", "size of the two arguments", sum(sizes))


def _saturation(op: Operation) -> Iterator[Edge]:
    """The argument keeps moving long after the result has rounded to its limit."""
    values, measure = op.arguments[0], "distance of the argument from saturation"
    to_one = -math.log(float(op.floats.eps) / 2)
    to_zero = -math.log(float(op.floats.tiny) * float(op.floats.eps))  # Denormals count here.
    if op.kind == "tanh":
        yield Edge("", measure, (to_one + math.log(2)) / 2 - abs(values))
    elif op.kind == "softmax":
        top = op.library.amax(values, axis=op.axis, keepdims=True)
        yield Edge("", measure, to_zero + values - top)
    else:
        yield Edge("upper", measure, to_one - values)
        yield Edge("lower", measure, to_zero + values)


def _each(kinds: str, rule: _Rule) -> dict[str, _Rule]:
    return dict.fromkeys(kinds.split(), rule)


# Operations whose value or gradient stops being finite somewhere.
LIMITED = {
    **_each("log log2 log10 sqrt rsqrt lgamma digamma", _above(0)),
    **_each("acos asin atanh erfinv", _within_one),
    **_each("exp expm1 sinh cosh", _exponential),
    **_each("prod cumprod det inv inverse solve", _overflow),
    **_each("div remainder fmod", _nonzero(1, "divisor")),
    **_each("norm std", _vanishing),
    "log1p": _above(-1),
    "acosh": _above(1),
    "xlogy": _above(0, position=1),
    "reciprocal": _nonzero(0, "argument"),
    "tan": _tangent,
    "atan2": _angle,
    "pow": _power,
}
# These matter only where they feed one of those.
SATURATING = _each("sigmoid tanh softmax", _saturation)
# These are a risk only where they give float16.
NARROW = _each("cast matmul linear conv einsum mul square sum cumsum", _overflow)
RULES = LIMITED | SATURATING | NARROW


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
    return library.amin(library.where(rows > 0, rows, math.inf), axis=1), (rows <= 0).any(axis=1)
