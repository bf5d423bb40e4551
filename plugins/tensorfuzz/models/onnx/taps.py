"""Finds the risky operations in an ONNX graph, and measures them from the tensors around them."""

import numpy as np
import onnx

from tensorfuzz import Array, Arrays, Risk
from tensorfuzz.models.numerics.edges import Call, reduce_by_row
from tensorfuzz.models.numerics.graphs import LARGEST_MASK, Node, watched_edges
from tensorfuzz.models.numerics.precision import Format, format_of
from tensorfuzz.models.onnx.causes import site_of
from tensorfuzz.models.onnx.graph import FLOATS, Graph


class Taps:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        small = [n for n, each in graph.constants.items() if np.prod(each.dims) <= LARGEST_MASK]
        masks = [
            n for n in small if (c := graph.constant(n)).dtype.kind == "f" and np.isinf(c).any()
        ]
        self._edges = {
            edge.named(site_of(node.own).title): (edge, node.tensors(edge))
            for node, edge in watched_edges(graph.nodes, graph.inputs, masks, self._call)
        }
        self.tensors = tuple({name: 0 for _, names in self._edges.values() for name in names})

    def measure(self, values: Arrays, count: int) -> dict[str, Risk]:
        found = {}
        for name, (edge, tensors) in self._edges.items():
            distance = edge.distance(np, *(_widened(values[each]) for each in tensors))
            headroom, reached = reduce_by_row(np.asarray(distance), count, np)
            found[name] = Risk(headroom=headroom, reached=reached, measure=edge.measure)
        return found

    def _call(self, node: Node) -> Call | None:
        graph, kind = self._graph, node.operation.kind
        if node.own.domain or (
            graph.types.get(node.writes[0]) not in (*FLOATS, None) and kind != "div"
        ):
            return None
        is_fixed = kind == "pow" and node.reads[1] in graph.constants
        axes = (each.i for each in node.own.attribute if each.name == "axis")
        return Call(
            self._format(node.writes[0]),
            self._format(node.reads[0]),
            graph.constant(node.reads[1]) if is_fixed else None,
            next(axes, -1 if graph.opset >= 13 else 1),
        )

    def _format(self, tensor: str) -> Format:
        if tensor in self._graph.narrowed:
            return format_of(str(self._graph.precision))
        given = self._graph.types.get(tensor) or onnx.TensorProto.FLOAT
        return format_of(onnx.helper.tensor_dtype_to_np_dtype(given).name)


def _widened(values: Array) -> Array:
    return values if values.dtype == np.float64 else values.astype(np.float32, copy=False)
