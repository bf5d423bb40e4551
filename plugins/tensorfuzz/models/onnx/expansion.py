"""Writes each quantised operator as a float one, between quantisers and dequantisers."""

import re
from collections.abc import Iterator, MutableMapping
from typing import Any

import numpy as np
from onnx import helper

from tensorfuzz import Array
from tensorfuzz.models.onnx import blocks

QUANTISERS = ("QuantizeLinear", "DynamicQuantizeLinear")
_QUANTISED = re.compile(r"Quant|Dequant|^Q[A-Z]|Integer|NBits|Bnb4|FpQ4|^NhwcMaxPool")
_BLOCKED = ("MatMulNBits", "MatMulBnb4", "GatherBlockQuantized")
_INT8_ACTIVATIONS = 4  # An `accuracy_level` of MatMulNBits.
_UNARY = ("Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool", "Softmax")


def is_quantised(node: Any) -> bool:
    return bool(_QUANTISED.search(node.op_type))


def unpacked_name(node: Any) -> str:
    """Return the name that a block operator's weight goes by, once its bits are unpacked."""
    packed = node.input[0 if node.op_type == "GatherBlockQuantized" else 1]
    return f"{packed}/levels of {node.output[0]}"


class Expansion:
    """The float operator keeps the node's name. New constants are added to `constants`."""

    def __init__(self, node: Any, constants: MutableMapping[str, Array]) -> None:
        self._node, self._constants = node, constants
        self._inputs = [*node.input, *[""] * 18]
        self._attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        self._made: list[Any] = []

    def __iter__(self) -> Iterator[Any]:
        node, kind, given = self._node, self._node.op_type, self._inputs
        if not is_quantised(node) or kind in (*QUANTISERS, "DequantizeLinear"):
            return iter([node])
        plain = kind.removeprefix("QLinear")
        if kind in _BLOCKED:
            self._blocked()
        elif kind == "NhwcMaxPool":
            self._channels_last("MaxPool", given[0], outputs=node.output)
        elif kind == "QEmbedLayerNormalization":
            tables = (
                given[at] and self._real(*given[at::6][:2], given[at + 11]) for at in range(2, 7)
            )
            self._last("EmbedLayerNormalization", *given[:2], *tables, given[7], domain=node.domain)
        elif kind in ("MatMulInteger", "ConvInteger"):
            one, axis = self._constant(np.float32(1)), 0 if kind == "ConvInteger" else -1
            pair = (
                self._real(given[0], one, given[2]),
                self._real(given[1], one, given[3], axis=axis),
            )
            self._last(kind.removesuffix("Integer"), *pair)
        elif kind == "MatMulIntegerToFloat":
            self._product(self._real(*given[0:6:2]), self._real(*given[1:6:2], axis=-1), given[6])
        elif kind == "DynamicQuantizeMatMul":
            self._product(self._dynamic(given[0]), self._real(*given[1:4], axis=-1), given[4])
        elif kind == "QAttention":
            pair = self._real(*given[0:7:3]), self._real(*given[1:8:3], axis=-1)
            self._last("Attention", *pair, given[2], given[5], given[8], domain=node.domain)
        elif kind == "DynamicQuantizeLSTM":
            gates = (self._gates(given[at], *given[6 + 2 * at : 8 + 2 * at]) for at in (1, 2))
            self._last("LSTM", self._dynamic(given[0]), *gates, *given[3:8])
        elif kind == "QLinearConv":
            pair = self._real(*given[:3]), self._real(*given[3:6], axis=0)
            self._requantised("Conv", *pair, self._bias(given[8]), at=6)
        elif kind == "QGemm":
            axis = 0 if self._attributes.get("transB") else 1
            pair = self._real(*given[:3]), self._real(*given[3:6], axis=axis)
            self._attributes["beta"] = self._attributes.get("alpha", 1.0)  # It scales the bias too.
            self._requantised("Gemm", *pair, self._bias(given[6]), at=7)
        elif plain in ("MatMul", "Add", "Mul"):
            pair = self._real(*given[:3]), self._real(*given[3:6], axis=-1)
            self._requantised(plain, *pair, at=6)
        elif plain in _UNARY:
            self._attributes.pop("opset", None)
            self._requantised(plain, self._real(*given[:3]), at=3)
        elif plain == "Concat":
            parts = (self._real(*given[at : at + 3]) for at in range(2, len(node.input), 3))
            self._requantised(plain, *parts, at=0)
        elif plain == "Where":
            self._requantised(
                plain, given[0], self._real(*given[1:4]), self._real(*given[4:7]), at=7
            )
        else:
            raise NotImplementedError(f"its operator {kind} has no float form here")
        return iter(self._made)

    def _name(self) -> str:
        return f"{self._node.output[0]}/float {len(self._made)}.{len(self._constants)}"

    def _constant(self, values: Any) -> str:
        self._constants[name := self._name()] = np.asarray(values)
        return name

    def _add(self, kind: str, *inputs: str, outputs: Any = None, **attributes: Any) -> str:
        given = list(inputs)
        while not given[-1]:
            given.pop()
        outputs = outputs or [self._name()]
        self._made.append(helper.make_node(kind, given, outputs, self._node.name, **attributes))
        return str(outputs[0])

    def _last(self, kind: str, *inputs: str, **domain: str) -> None:
        self._add(kind, *inputs, outputs=self._node.output, **self._attributes | domain)

    def _real(self, *tensor_scale_and_zero: str, axis: int = 1) -> str:
        return self._add("DequantizeLinear", *tensor_scale_and_zero, axis=axis)

    def _blocked(self) -> None:
        kind, given, own = self._node.op_type, self._inputs, self._attributes
        if kind == "GatherBlockQuantized":
            weight = blocks.of_gather(own, *self._stored(given[0], *given[2:4]))
            table, axis = self._unpacked(weight), own.get("gather_axis", 0)
            self._add("Gather", table, given[1], outputs=self._node.output, axis=axis)
            return
        if kind == "MatMulBnb4":
            weight = blocks.of_matmul_bnb4(own, *self._stored(*given[1:3]))
        else:
            weight = blocks.of_matmul_nbits(own, *self._stored(*given[1:5]))
        left = given[0]
        if own.get("accuracy_level") == _INT8_ACTIVATIONS:
            left = self._dynamic(left, block_size=own["block_size"])
        self._product(left, self._unpacked(weight), given[5])

    def _stored(self, *names: str) -> list[Any]:
        if not all(name in self._constants for name in names if name):
            raise NotImplementedError(f"the weights of {self._node.name!r} are not stored")
        return [self._constants.get(name) for name in names]

    def _unpacked(self, weight: blocks.Unpacked) -> str:
        self._constants[levels := unpacked_name(self._node)] = weight.levels
        scale, zero = self._constant(weight.scale), self._constant(weight.zero)
        return self._add("DequantizeLinear", levels, scale, zero, **weight.attributes)

    def _channels_last(self, kind: str, first: str, *others: str, outputs: Any = None) -> str:
        """Einsum moves an axis without being told how many there are."""
        turned = self._add("Einsum", first, equation="n...c->nc...")
        result = self._add(kind, turned, *others, **self._attributes)
        return self._add("Einsum", result, outputs=outputs, equation="nc...->n...c")

    def _dynamic(self, name: str, **attributes: int) -> str:
        parts = [f"{self._name()}/{part}" for part in ("levels", "scale", "zero")]
        self._add("DynamicQuantizeLinear", name, outputs=parts, **attributes)
        return self._real(parts[0], parts[1], parts[2])

    def _product(self, left: str, right: str, bias: str) -> None:
        product = self._add("MatMul", left, right, outputs=None if bias else self._node.output)
        if bias:
            self._add("Add", product, bias, outputs=self._node.output)

    def _bias(self, name: str) -> str:
        if not name:
            return ""
        scales = self._inputs[1], self._inputs[4]
        if all(each in self._constants for each in scales):
            scale = self._constant(np.multiply(*self._stored(*scales)))
        else:
            scale = self._add("Mul", *scales)
        return self._real(name, scale, "", axis=-1)

    def _gates(self, name: str, scale: str, zero: str) -> str:
        """These are stored transposed, with a scale for each direction or for each column."""
        shaped = (
            self._constants[each].reshape(len(self._constants[name]), 1, -1)
            for each in (scale, zero)
        )
        return self._add(
            "Transpose", self._real(name, *map(self._constant, shaped)), perm=[0, 2, 1]
        )

    def _requantised(self, kind: str, *inputs: str, at: int) -> None:
        """`at` is the position of the result's scale, which a float result lacks."""
        if not self._inputs[at]:
            self._last(kind, *inputs)
            return
        if self._attributes.pop("channels_last", 0):
            real = self._channels_last(kind, *inputs)
        else:
            real = self._add(kind, *inputs, **self._attributes)
        self._add("QuantizeLinear", real, *self._inputs[at : at + 2], outputs=self._node.output)
