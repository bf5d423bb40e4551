"""Writes a convolution as a sum of products, for which ONNX Runtime has float64 kernels."""

from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from tensorfuzz import Array
from tensorfuzz.models.onnx.weights import attributes_of

_END = np.iinfo(np.int64).max


def as_products(node: Any, kernel: Array, bias: Array | None) -> list[Any]:
    """Return no nodes if the padding depends on the input's size."""
    options, (outputs, _, *sides) = attributes_of(node), kernel.shape
    if options.get("auto_pad", b"NOTSET") not in (b"NOTSET", b"VALID"):
        return []
    count, nodes = len(sides), list[Any]()

    def add(kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{node.output[0]}/part {len(nodes)}"
        nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def constant(values: Any, dtype: type = np.int64) -> str:
        return add("Constant", value=numpy_helper.from_array(np.array(values, dtype)))

    pads = np.pad(np.reshape(options.get("pads", [0] * 2 * count), (2, count)), [(0, 0), (2, 0)])
    padded = add("Pad", node.input[0], constant(pads.ravel()))
    axes, strides = constant(range(2, 2 + count)), constant(options.get("strides", [1] * count))
    dilations, dense = (
        options.get("dilations", [1] * count),
        _dense(kernel, options.get("group", 1)),
    )
    terms = []
    for place in np.ndindex(*sides):
        after = (np.array(sides) - 1 - place) * dilations
        ends = constant(np.where(after, -after, _END))
        window = add("Slice", padded, constant(np.multiply(place, dilations)), ends, axes, strides)
        weights = constant(dense[(..., *place)], np.float64)
        terms.append(add("Einsum", window, weights, equation="nc...,mc->nm..."))
    if bias is not None:
        terms.append(constant(bias.reshape(outputs, *[1] * count), np.float64))
    return [*nodes, helper.make_node("Sum", terms, node.output, node.name)]


def _dense(kernel: Array, groups: int) -> Array:
    """Return the kernel with zeros for the channels of the other groups."""
    outputs, inputs = kernel.shape[0] // groups, kernel.shape[1]
    dense = np.zeros((groups * outputs, groups * inputs, *kernel.shape[2:]))
    for group in range(groups):
        rows = slice(group * outputs, (group + 1) * outputs)
        dense[rows, group * inputs : (group + 1) * inputs] = kernel[rows]
    return dense
