"""Kernels in NumPy, for the operators that ONNX Runtime cannot compute in float64."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx.reference import ReferenceEvaluator

from tensorfuzz import Array
from tensorfuzz.models.onnx.float64 import recurrent, resizing, windows
from tensorfuzz.models.onnx.weights import attributes_of

Kernel: TypeAlias = Callable[[dict[str, Any]], Sequence[Any]]

# Not every operator of ONNX's reference will do: some compute in float32, some ignore attributes,
# and some loop over each element in Python.
_BY_THE_REFERENCE = (
    "Acos Acosh Asin Asinh Atan Atanh Attention CastLike Celu Col2Im Cosh Det Elu "
    "GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish Hardmax InstanceNormalization LRN Mean "
    "Mish NonZero PRelu Selu Sinh Softplus Softsign Swish Tan ThresholdedRelu"
)
_erf = np.vectorize(math.erf, otypes=[float])


def _gelu(options: dict[str, Any], x: Array) -> Array:
    if options.get("approximate") == b"tanh":
        return np.asarray(x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))
    return np.asarray(x / 2 * (1 + _erf(x / math.sqrt(2))))


def _rms_norm(options: dict[str, Any], x: Array, scale: Array) -> Array:
    squares = np.mean(x * x, tuple(range(options.get("axis", -1) % x.ndim, x.ndim)), keepdims=True)
    return np.asarray(x / np.sqrt(squares + options.get("epsilon", 1e-5)) * scale)


_OWN: dict[str, Callable[..., Any]] = {
    "Erf": lambda options, x: _erf(x),
    "LeakyRelu": lambda options, x: np.where(x < 0, x * options.get("alpha", 0.01), x),
    "Gelu": _gelu,
    "RMSNormalization": _rms_norm,
    "Conv": windows.convolution,
    "ConvTranspose": windows.transposed_convolution,
    "AveragePool": windows.average_pool,
    "LSTM": recurrent.lstm,
    "GRU": recurrent.gru,
    "RNN": recurrent.rnn,
}


def has_own_kernel(node: Any) -> bool:
    if node.domain:
        return False
    for family in (recurrent, resizing):
        if node.op_type in family.OPERATORS:
            return bool(family.is_plain(attributes_of(node)))
    return node.op_type in (*_OWN, *_BY_THE_REFERENCE.split())


def own_kernel(node: Any, opset: int, runtime: Callable[[list[Any]], list[Any]]) -> Kernel:
    """`runtime` runs the node on ONNX Runtime, given arguments of a type that it takes."""
    options, kind = attributes_of(node), node.op_type
    if kind in resizing.OPERATORS:
        return resizing.Resizer(options, runtime)
    reference = None if kind in _OWN else ReferenceEvaluator(node, opsets={"": opset})

    def kernel(fed: dict[str, Any]) -> Sequence[Any]:
        with np.errstate(all="ignore"):
            if reference:
                return [*map(np.asarray, reference.run([n for n in node.output if n], fed))]
            made = _OWN[kind](options, *map(fed.get, node.input))
        results = zip(node.output, made if isinstance(made, tuple) else [made], strict=False)
        return [np.asarray(result) for name, result in results if name]

    return kernel
