"""Finds where each quantised product keeps its levels and scales, in any of ONNX's forms."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tensorfuzz import Array
from tensorfuzz.models.onnx.weights import attributes_of
from tensorfuzz.repairing.onnx_file import Edit

DEQUANTISER = "DequantizeLinear"
_BIAS_AT = {"Conv": 2, "ConvTranspose": 2, "Gemm": 2, "QLinearConv": 8, "QGemm": 6}


class Slot(NamedTuple):
    """One argument of a node."""

    node: Any
    at: int

    @property
    def name(self) -> str:
        return str(self.node.input[self.at]) if self.at < len(self.node.input) else ""

    def put(self, name: str) -> None:
        self.node.input.extend([""] * (self.at + 1 - len(self.node.input)))
        self.node.input[self.at] = name


class Operand(NamedTuple):
    levels: Slot
    scale: Slot
    zero: Slot

    @classmethod
    def at(cls, node: Any, *places: int) -> "Operand":
        return cls(*(Slot(node, at) for at in places or (0, 1, 2)))


class Product(NamedTuple):
    node: Any
    input: Operand | None
    """None if the node is given floats."""
    weight: Operand
    bias: Slot | None
    """Its levels. In a dequantiser they have a scale of their own."""

    def channel_axis(self, weight: Array) -> int | None:
        """Return the axis along which runtimes take a scale for each channel."""
        kind = self.node.op_type
        if kind == "ConvTranspose" or (weight.ndim != 2 and "Conv" not in kind):
            return None
        return 0 if "Conv" in kind or attributes_of(self.node).get("transB") else 1


def products_of(edit: Edit, constants: Mapping[str, Array]) -> Iterator[Product]:
    """Yield those with a stored weight. Each gets dequantisers that no other node reads."""
    makers = {name: node for node in edit.nodes for name in node.output}
    readers = {name: node for node in edit.nodes for name in node.input}
    uses = Counter(name for node in edit.nodes for name in node.input)

    def dequantiser(slot: Slot, own: bool = True) -> Any:
        if (node := makers.get(slot.name)) is None or node.op_type != DEQUANTISER:
            return None
        if own and uses[slot.name] > 1:
            uses[slot.name] -= 1
            slot.put(edit.copy(node, node.input, slot.name))
            return edit.nodes[-1]
        return node

    for node in list(edit.nodes):
        kind, bias = node.op_type, Slot(node, _BIAS_AT.get(node.op_type, len(node.input)))
        given: Operand | None
        if kind in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
            if not (right := dequantiser(Slot(node, 1), own=False)):
                continue
            if right.input[0] not in constants:
                continue
            left, holder = dequantiser(Slot(node, 0), own=False), dequantiser(bias)
            given, weight = left and Operand.at(left), Operand.at(dequantiser(Slot(node, 1)))
            bias = Slot(holder, 0) if holder else Slot(node, len(node.input))
        elif kind in ("QLinearConv", "QLinearMatMul", "QGemm"):
            given, weight = Operand.at(node), Operand.at(node, 3, 4, 5)
        elif kind == "MatMulIntegerToFloat":
            given, weight = Operand.at(node, 0, 2, 4), Operand.at(node, 1, 3, 5)
        elif kind == "DynamicQuantizeMatMul":
            given, weight = None, Operand.at(node, 1, 2, 3)
        elif kind.endswith("Integer") and (scaling := scaling_of(node, makers, readers)):
            first = int(scaling.scales.input[0] in constants)
            given = Operand(Slot(node, 0), Slot(scaling.scales, first), Slot(node, 2))
            weight = Operand(Slot(node, 1), Slot(scaling.scales, 1 - first), Slot(node, 3))
        else:
            continue
        if weight.levels.name in constants and weight.scale.name in constants:
            is_whole = bias.name in constants and constants[bias.name].dtype == "int32"
            yield Product(node, given, weight, bias if is_whole else None)


class Scaling(NamedTuple):
    """An integer product is cast, and then multiplied by the product of its two scales."""

    cast: Any
    multiplying: Any
    scales: Any


def scaling_of(node: Any, makers: Mapping[str, Any], readers: Mapping[str, Any]) -> Scaling | None:
    cast = readers.get(node.output[0])
    multiplying = readers.get(cast.output[0]) if cast and cast.op_type == "Cast" else None
    if not (cast and multiplying and multiplying.op_type == "Mul"):
        return None
    scales = makers.get(next(name for name in multiplying.input if name != cast.output[0]))
    return Scaling(cast, multiplying, scales) if scales and scales.op_type == "Mul" else None
