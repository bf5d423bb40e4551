"""Brings a graph's nodes to the form that the walk runs: float operators, with quantisers and
dequantisers whose arguments are stored."""

from typing import Any

import onnx
from onnx import TensorProto, helper

from tensorfuzz import Array
from tensorfuzz.models.onnx.branching import Flattened
from tensorfuzz.models.onnx.expansion import QUANTISERS, Expansion, is_quantised
from tensorfuzz.models.onnx.graph import Graph, reads_of, with_nested
from tensorfuzz.models.onnx.idioms import Idioms
from tensorfuzz.models.onnx.kernels import Anonymous, Kernels
from tensorfuzz.models.onnx.protos import subgraphs
from tensorfuzz.models.onnx.weights import attributes_of, read_tensor

HALF_TYPES = {TensorProto.FLOAT16: "float16", TensorProto.BFLOAT16: "bfloat16"}
_BYTES = (TensorProto.INT8, TensorProto.UINT8)
# The attributes by which an operator is told the type of its result.
_TYPE_ATTRIBUTES = ("to", "dtype", "output_datatype")


class Lowering:
    def __init__(self, graph: Graph, kernels: Kernels) -> None:
        self._graph, self._kernels = graph, kernels
        flat = Flattened(graph.written)
        self.origins = flat.origins
        self.constants: dict[str, Array] = {
            name: graph.weights[name] if name in graph.weights else read_tensor(each, graph.folder)
            for name, each in (graph.constants | flat.stored).items()
        }
        self._makers = {name: node for node, _ in flat.nodes for name in node.output}
        self._varying = set(graph.inputs)
        for node, _ in flat.nodes:
            is_plain = not (is_quantised(node) or may_vary(node) or any(subgraphs(node)))
            if not (is_plain and self._varying.isdisjoint(node.input)):
                self._varying.update(filter(None, node.output))
        # Exporters share equal zero points through Identity, and cast or reshape stored levels.
        for node in (each for each, _ in flat.nodes if is_quantised(each)):
            for name in node.input[node.op_type in QUANTISERS :]:
                self._fold(name)
        for node in (each for each, _ in flat.nodes if each.op_type == "Clip"):
            for name in (n for n in node.input[1:] if graph.types.get(n) in _BYTES):
                self._fold(name)
        parts = [
            (_in_float32(part), guard)
            for node, guard in flat.nodes
            if not set(node.output) <= self.constants.keys()
            for part in Expansion(self._checked(node), self.constants)
        ]
        # What a range does is learnt from the seeds, which may never take its branch.
        for node in (each for each, guard in parts if guard and each.op_type == "QuantizeLinear"):
            raise NotImplementedError(f"its quantiser {node.name!r} is in a branch")
        idioms = Idioms([node for node, _ in parts], graph.outputs, self.constants)
        idioms.tighten_ranges()
        spent = idioms.name_dequantisers()
        parts = [(node, guard) for node, guard in parts if node.output[0] not in spent]
        self.nodes, self.guards = [node for node, _ in parts], [guard for _, guard in parts]

    def _fold(self, name: str) -> Array | None:
        """Store a tensor, if it is made from stored ones alone."""
        if name and name not in self.constants and name not in self._varying:
            node = self._makers[name]
            reads = list(dict.fromkeys(reads_of(node)))
            values = [self._fold(each) for each in reads]
            if node.op_type != "Identity":
                values = self._kernels.run(Anonymous(node, reads), values)
            self.constants.update(zip(filter(None, node.output), values, strict=True))  # type: ignore[arg-type]
        return self.constants.get(name)

    def _checked(self, node: Any) -> Any:
        inner = (each for graph in subgraphs(node) for each in with_nested(graph.node))
        if any(
            is_quantised(n) or any(self._graph.types.get(o) in HALF_TYPES for o in n.output)
            for n in inner
        ):
            raise NotImplementedError(f"it rounds inside the loop {node.name!r}")
        return node


def may_vary(node: Any) -> bool:
    """Even if its arguments do not. The result of an If may come from its other branch."""
    return node.op_type == "If" or bool(
        node.op_type.startswith(("Random", "Bernoulli", "Multinomial"))
    )


def _in_float32(node: Any) -> Any:
    """Return a copy that makes no low-precision float, and no map."""
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    if node.op_type == "ZipMap":
        return helper.make_node("Identity", node.input, node.output, node.name)
    if node.op_type == "BitCast" and attributes_of(node)["to"] in HALF_TYPES:
        return copy
    for attribute in copy.attribute:
        if attribute.name in _TYPE_ATTRIBUTES and attribute.i in HALF_TYPES:
            attribute.i = TensorProto.FLOAT
    return copy
