"""Finds the risky operations in an ONNX graph, and measures them from the tensors around them."""

from typing import Any

import numpy as np
import onnx

from tensorfuzz import Array, Arrays, Risk
from tensorfuzz.models.numerics import risks
from tensorfuzz.models.onnx.graph import FLOATS, Graph

# Other operations are called in the rules what ONNX calls them, in lower case.
_KINDS = {
    "Gemm": "matmul",
    "Mod": "fmod",
    "ReduceL2": "norm",
    "ReduceProd": "prod",
    "ReduceSum": "sum",
    "ReduceSumSquare": "sum",
}
_READS_SECOND = ("div", "fmod")
_READS_RESULT = (risks.NARROW.keys() - {"cast"}) | {"norm", "prod", "det"}


class Taps:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        feeds_limited: set[str] = set()
        for node in reversed(graph.nodes):
            if _kind(node) in risks.LIMITED or feeds_limited.intersection(node.output):
                feeds_limited.update(node.input)
        self._nodes = [node for node in graph.nodes if self._is_risky(node, feeds_limited)]
        self.tensors = tuple(dict.fromkeys(name for n in self._nodes for name in self._reads(n)))

    def measure(self, values: Arrays, count: int) -> dict[str, Risk]:
        found = {}
        with np.errstate(all="ignore"):
            for node in self._nodes:
                for side, measure, distance in risks.RULES[_kind(node)](
                    self._operation(node, values)
                ):
                    headroom, reached = risks.reduce_by_row(np.asarray(distance), count, np)
                    name = f"{node.output[0]} ({node.op_type})" + (f", {side}" if side else "")
                    found[name] = Risk(headroom=headroom, reached=reached, measure=measure)
        return found

    def _is_risky(self, node: Any, feeds_limited: set[str]) -> bool:
        kind, given = _kind(node), self._graph.types.get(node.output[0])
        if kind not in risks.RULES or given not in (*FLOATS, None) or not self._reads(node):
            return False
        if kind in risks.NARROW:
            return bool(given == onnx.TensorProto.FLOAT16)
        if kind == "pow" and self._exponent(node) in (1, 2):
            return bool(given == onnx.TensorProto.FLOAT16)
        return kind in risks.LIMITED or node.output[0] in feeds_limited

    def _reads(self, node: Any) -> list[str]:
        kind = _kind(node)
        names = node.input[1:2] if kind in _READS_SECOND else node.input[:1]
        if kind in _READS_RESULT or kind == "pow":
            names = [node.output[0], *(names if kind == "pow" else ())]
        return [name for name in names if name in self._graph.moved]

    def _exponent(self, node: Any) -> float | None:
        stored = self._graph.constants.get(node.input[1]) if node.op_type == "Pow" else None
        if stored is None or stored.external_data or np.prod(stored.dims) != 1:
            return None
        return float(onnx.numpy_helper.to_array(stored).item())

    def _operation(self, node: Any, values: Arrays) -> risks.Operation:
        read = {name: _widened(values[name]) for name in self._reads(node)}
        given = self._graph.types.get(node.output[0], onnx.TensorProto.FLOAT)
        default_axis = -1 if self._graph.opset >= 13 else 1
        return risks.Operation(
            kind=_kind(node),
            library=np,
            arguments=[read.get(name) for name in node.input],
            result=read.get(node.output[0]),
            floats=np.finfo(onnx.helper.tensor_dtype_to_np_dtype(given)),
            exponent=self._exponent(node),
            axis=next((each.i for each in node.attribute if each.name == "axis"), default_axis),
        )


def _kind(node: Any) -> str:
    return "" if node.domain else _KINDS.get(node.op_type, str(node.op_type).lower())


def _widened(values: Array) -> Array:
    return values if values.dtype == np.float64 else values.astype(np.float32, copy=False)
