"""What each of PyTorch's quantised kernels computes, in floats.

A form takes the kernel's own arguments, with quantised tensors as floats and packed weights as
`Unpacked`. It may ignore the last ones, which are the levels of the result.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn import functional

Form = Callable[..., Any]


class Unpacked(NamedTuple):
    packed: Any
    tensors: list[Any]
    """The weights, and then the biases."""


def _same(x: Any, *_: Any, **__: Any) -> Any:
    return x.clone()


def _first(count: int, function: Form) -> Form:
    return lambda *arguments, **_: function(*arguments[:count])


def _linear(x: Any, layer: Unpacked, *_: Any) -> Any:
    return functional.linear(x, *layer.tensors)


def _convolution(x: Any, layer: Unpacked, *_: Any) -> Any:
    (weight, bias), packed = layer.tensors, layer.packed
    sides = x.dim() - 2  # One that has a single axis is packed as if it had two.
    stride, padding, dilation, more = (
        list(each())[-sides:]
        for each in (packed.stride, packed.padding, packed.dilation, packed.output_padding)
    )
    weight = weight.squeeze(2) if weight.dim() > x.dim() else weight
    options = stride, padding, dilation, packed.transpose(), more, packed.groups()
    return torch.convolution(x, weight, bias, *options)


def _batch_norm(x: Any, weight: Any, bias: Any, mean: Any, var: Any, eps: float, *_: Any) -> Any:
    return functional.batch_norm(x, mean, var, weight, bias, eps=eps)


def _recurrent(function: Form, *arguments: Any, **_: Any) -> Any:
    """The form for sequences of several lengths has one argument more in front."""
    at = 3 if isinstance(arguments[3], list) else 2
    has_biases = arguments[at + 1]
    flat = [each for cell in arguments[at] for each in cell.tensors[: 4 if has_biases else 2]]
    return function(*arguments[:at], flat, *arguments[at + 1 :])


def _cell(function: Form, x: Any, state: Any, ih: Unpacked, hh: Unpacked, *_: Any) -> Any:
    return function(x, state, ih.tensors[0], hh.tensors[0], ih.tensors[1], hh.tensors[1])


def _embedding(table: Unpacked, indices: Any, *_: Any) -> Any:
    return functional.embedding(indices, table.tensors[0])


def _product_of_codes(x: Any, weight: Any) -> Any:
    if not x.is_floating_point():
        raise NotImplementedError("its own code rounds its activations")
    return x @ weight.float()


_FORMS: dict[str, Form] = {
    **dict.fromkeys(
        ("quantize_per_tensor", "quantize_per_channel", "dequantize", "dropout"), _same
    ),
    **dict.fromkeys(("conv1d", "conv2d", "conv3d"), _convolution),
    **dict.fromkeys(("conv_transpose1d", "conv_transpose2d", "conv_transpose3d"), _convolution),
    **dict.fromkeys(("batch_norm", "batch_norm1d", "batch_norm2d", "batch_norm3d"), _batch_norm),
    **dict.fromkeys(("embedding_byte", "embedding_4bit"), _embedding),
    **dict.fromkeys(("add", "add_scalar"), _first(2, torch.add)),
    **dict.fromkeys(("mul", "mul_scalar"), _first(2, torch.mul)),
    "linear": _linear,
    "linear_tanh": lambda *arguments: _linear(*arguments).tanh(),
    "linear_leaky_relu": lambda *arguments: functional.leaky_relu(
        _linear(*arguments), arguments[4]
    ),
    "conv2d_add": lambda x, other, layer, *_: _convolution(x, layer) + other,
    "matmul": _first(2, torch.matmul),
    "cat": _first(2, torch.cat),
    "softmax": _first(2, torch.softmax),
    "sigmoid": _first(1, torch.sigmoid),
    "hardswish": _first(1, functional.hardswish),
    "relu6": _first(1, functional.relu6),
    "leaky_relu": _first(2, functional.leaky_relu),
    "prelu": _first(2, functional.prelu),
    "clamp": _first(3, torch.clamp),
    "threshold": _first(3, torch.threshold),
    "elu": lambda x, scale, zero, *options: torch.ops.aten.elu(x, *options),
    "celu": lambda x, scale, zero, *options: torch.celu(x, *options),
    "layer_norm": _first(5, functional.layer_norm),
    "group_norm": _first(5, functional.group_norm),
    "instance_norm": lambda x, weight, bias, eps, *_: functional.instance_norm(
        x, weight=weight, bias=bias, eps=eps
    ),
    "max_pool1d": torch.max_pool1d,
    "max_pool2d": torch.max_pool2d,
    "max_pool3d": torch.max_pool3d,
    "lstm": partial(_recurrent, torch.lstm),
    "gru": partial(_recurrent, torch.gru),
    "lstm_cell": partial(_cell, torch.lstm_cell),
    "gru_cell": partial(_cell, torch.gru_cell),
    "rnn_tanh_cell": partial(_cell, torch.rnn_tanh_cell),
    "rnn_relu_cell": partial(_cell, torch.rnn_relu_cell),
    "int_mm": _product_of_codes,
    "weight_int8pack_mm": lambda x, codes, scales: x @ codes.to(x.dtype).T * scales,
}


def float_form(name: str) -> tuple[str, Form]:
    """Return a kernel's operation, and what it computes."""
    name = name.removeprefix("quantized_").removesuffix("_fp16").removesuffix("_dynamic")
    bare = name if name in _FORMS else name.removesuffix("_relu")
    if (form := _FORMS.get(bare)) is None:
        raise NotImplementedError(f"it calls the quantised {name}, which has no float form here")
    if bare == name:
        return name, form
    return bare, lambda *arguments, **options: form(*arguments, **options).relu()
