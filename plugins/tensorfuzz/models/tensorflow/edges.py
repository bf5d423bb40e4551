"""Where each operation with a limited domain or range has its edge."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf


@dataclass(frozen=True)
class Edge:
    measure: str
    watched: Any
    """The tensor whose values matter. An edge is ignored if no input affects it."""
    distance: Callable[[Any], Any]
    """Maps the watched values to their distance from the edge: positive on the safe side."""
    side: str = ""


def _above(tensor: Any, limit: float, what: str = "argument") -> Edge:
    return Edge(f"distance of the {what} from {limit:g}", tensor, lambda x: x - limit)


def _nonzero(tensor: Any, what: str) -> Edge:
    return Edge(f"size of the {what}", tensor, tf.abs)


def _within_one(op: Any) -> list[Edge]:
    upper = Edge("distance of the argument from 1", op.inputs[0], lambda x: 1 - x, "upper")
    return [upper, Edge("distance of the argument from -1", op.inputs[0], lambda x: 1 + x, "lower")]


def _overflow(tensor: Any, dtype: Any) -> Edge:
    def decades(x: Any) -> Any:
        return math.log10(dtype.max) - tf.math.log(tf.abs(x) + 1e-30) / math.log(10)

    return Edge(f"powers of ten left before {dtype.name} overflows", tensor, decades)


def _exponential(op: Any) -> list[Edge]:
    limit = math.log(op.outputs[0].dtype.real_dtype.max)
    size = tf.abs if op.type in ("Sinh", "Cosh") else tf.identity
    measure = f"distance of the argument from {limit:.3g}, where it overflows"
    return [Edge(measure, op.inputs[0], lambda x: limit - size(x))]


def _power(op: Any) -> list[Edge]:
    base, result = op.inputs[0], op.outputs[0]
    exponent = tf.get_static_value(op.inputs[1])
    overflow = _overflow(result, result.dtype.real_dtype)
    if exponent is None or np.any(exponent % 1):
        return [_above(base, 0, "base"), replace(overflow, side="result")]
    if np.any(exponent < 0):
        return [_nonzero(base, "base")]
    return [overflow] if result.dtype == tf.float16 or np.any(exponent > 2) else []


def _cast(op: Any) -> list[Edge]:
    source, target = op.inputs[0].dtype, op.outputs[0].dtype
    narrows = (
        target.is_floating
        and source.is_numeric
        and float(source.real_dtype.max) > 2 * float(target.max)
    )
    return [_overflow(op.inputs[0], target)] if narrows else []


def _cholesky(op: Any) -> list[Edge]:
    return [_above(tf.linalg.diag_part(op.outputs[0]), 0, "smallest pivot")]


def _atan2(op: Any) -> list[Edge]:
    return [_nonzero(tf.abs(op.inputs[0]) + tf.abs(op.inputs[1]), "two arguments")]


def _result_overflow(op: Any) -> list[Edge]:
    return [_overflow(op.outputs[0], op.outputs[0].dtype.real_dtype)]


def _half_overflow(op: Any) -> list[Edge]:
    return _result_overflow(op) if op.outputs[0].dtype == tf.float16 else []


def _each(types: str, rule: Callable[[Any], list[Edge]]) -> dict[str, Callable[[Any], list[Edge]]]:
    return dict.fromkeys(types.split(), rule)


# Operations whose value or gradient stops being finite somewhere.
LIMITED = {
    **_each("Log Sqrt Rsqrt Lgamma Digamma", lambda op: [_above(op.inputs[0], 0)]),
    **_each("Log1p", lambda op: [_above(op.inputs[0], -1)]),
    **_each("Acosh", lambda op: [_above(op.inputs[0], 1)]),
    **_each("Xlogy", lambda op: [_above(op.inputs[1], 0)]),
    **_each("Xlog1py", lambda op: [_above(op.inputs[1], -1)]),
    **_each("Reciprocal Inv Angle", lambda op: [_nonzero(op.inputs[0], "argument")]),
    **_each("RealDiv Div FloorDiv FloorMod Xdivy", lambda op: [_nonzero(op.inputs[1], "divisor")]),
    **_each("EuclideanNorm", lambda op: [_nonzero(op.outputs[0], "norm")]),
    **_each("Tan", lambda op: [_nonzero(tf.cos(op.inputs[0]), "argument's cosine")]),
    **_each("Acos Asin Atanh Erfinv", _within_one),
    **_each("Exp Expm1 Sinh Cosh", _exponential),
    **_each("Prod Cumprod MatrixDeterminant MatrixInverse MatrixSolve", _result_overflow),
    "Pow": _power,
    "Atan2": _atan2,
    "Cholesky": _cholesky,
}
# Operations that are a risk only in a narrow type.
NARROW = {
    "Cast": _cast,
    **_each("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 Einsum", _half_overflow),
    **_each("Conv2D Conv3D DepthwiseConv2dNative", _half_overflow),
    **_each("Mul Square SquaredDifference Sum Cumsum AddN", _half_overflow),
}


def saturation(op: Any) -> list[Edge]:
    """Where a squashing function rounds to its limit. Its argument keeps moving long after its
    result has stopped, so this leads on where the log or division that follows gives no sign."""
    if op.type not in ("Sigmoid", "Tanh", "Softmax") or not op.inputs[0].dtype.is_floating:
        return []
    argument = op.inputs[0]
    # bfloat16, which NumPy lacks, has float32's range and 8 bits of precision.
    floats = np.finfo(np.float32 if argument.dtype == tf.bfloat16 else argument.dtype.name)
    to_one = -math.log(2**-8 if argument.dtype == tf.bfloat16 else floats.epsneg)
    to_zero = -math.log(floats.tiny)
    measure = "distance of the argument from saturation"
    if op.type == "Tanh":
        return [Edge(measure, argument, lambda x: (to_one + math.log(2)) / 2 - tf.abs(x))]
    if op.type == "Softmax":
        gaps = argument - tf.reduce_max(argument, axis=-1, keepdims=True)
        return [Edge(measure, gaps, lambda x: to_zero + x)]
    upper = Edge(measure, argument, lambda x: to_one - x, "upper")
    return [upper, Edge(measure, argument, lambda x: to_zero + x, "lower")]


def masking(op: Any) -> list[Edge]:
    """A softmax over nothing but minus infinity is NaN."""
    if op.type not in ("Softmax", "LogSoftmax"):
        return []
    unmasked = tf.reduce_sum(tf.cast(tf.math.is_finite(op.inputs[0]), tf.float32), axis=-1)
    return [Edge("entries left unmasked", unmasked, tf.identity, "mask")]
