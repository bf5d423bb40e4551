"""Finds a graph's risky operations and decisions, and measures them from their tensors."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

import numpy as np
import onnx

from tensorfuzz import Arrays, Risk, Trace
from tensorfuzz.metrics.formats import Format, format_of
from tensorfuzz.models.numerics.decision_log import numpy_tensors
from tensorfuzz.models.numerics.decisions import Decider, Use
from tensorfuzz.models.numerics.edges import Call, Edge, reduce_over_visits
from tensorfuzz.models.numerics.forests import Forest
from tensorfuzz.models.numerics.graphs import LARGEST_MASK, Node, deciding_nodes, watched_edges
from tensorfuzz.models.onnx.causes import site_of
from tensorfuzz.models.onnx.graph import FLOATS, Graph, name_of
from tensorfuzz.models.onnx.nesting import MAIN, Scope, every_node
from tensorfuzz.models.onnx.trees import trees_of
from tensorfuzz.models.onnx.weights import attributes_of

_MOST_TURNS = 256
_ONE_ARGUMENT = (
    "activation",
    "branch",
    "move",
    "cast",
    "whole",
    "largest",
    "smallest",
    "least",
    "most",
    "total",
    "distance",
)
_NUMBERS = (
    *FLOATS,
    *(getattr(onnx.TensorProto, n) for n in ("BOOL", "INT8", "UINT8", "INT32", "INT64")),
)


class Taps:
    def __init__(
        self, graph: Graph, watch: Collection[str], nested: bool, note: Callable[[str], None]
    ) -> None:
        self._graph, self._watch = graph, watch
        placed = [pair for pair in every_node(graph.written) if nested or pair[1] == MAIN]
        nodes, scopes = [node for node, _ in placed], {id(node): scope for node, scope in placed}
        small = [n for n, each in graph.constants.items() if np.prod(each.dims) <= LARGEST_MASK]
        masks = [
            n for n in small if (c := graph.constant(n)).dtype.kind == "f" and np.isinf(c).any()
        ]
        edges = watched_edges(nodes, graph.inputs, masks, self._call) if "risks" in watch else ()
        self._edges: dict[str, tuple[Edge, list[str], Scope]] = {
            edge.named(site_of(node.own).title): (edge, node.tensors(edge), scopes[id(node)])
            for node, edge in edges
        }
        self._deciding = defaultdict[Scope, list[tuple[Node, str]]](list)
        for node in filter(self._is_numeric, deciding_nodes(nodes, graph.inputs, watch)):
            line = (site := site_of(node.own)).caller or site.line
            title = f"{name_of(node.own)} ({node.own.op_type})" + (f", {line}" if line else "")
            self._deciding[scopes[id(node)]].append((node, title))
        self._forests = {
            f"{name_of(node.own)} ({node.own.op_type})": (Forest(trees, note), node.reads[0])
            for node, scope in placed
            if "decisions" in watch
            and scope == MAIN
            and node.own.op_type.startswith("TreeEnsemble")
            if (trees := list(trees_of(node.own)))
        }
        wanted = defaultdict[Scope, dict[str, None]](dict)
        for _, tensors, scope in self._edges.values():
            wanted[scope] |= dict.fromkeys(tensors)
        for scope, deciding in self._deciding.items():
            wanted[scope] |= {
                n: None for node, _ in deciding for part in _operands(node) for n in part if n
            }
        for _, table in self._forests.values():
            wanted[MAIN][table] = None
        self.wanted = {scope: tuple(names) for scope, names in wanted.items()}

    def measure(self, values: Arrays, count: int) -> Trace:
        tensors = numpy_tensors(count)
        turns = {scope: list(self._turns(scope, values)) for scope in self.wanted}
        risks = {}
        for name, (edge, read, scope) in self._edges.items():
            visits = [edge.in_numpy(*(tensors.real(t[n]) for n in read)) for t in turns[scope]]
            headroom, reached = reduce_over_visits(visits, count)
            risks[name] = Risk(headroom=headroom, reached=reached, measure=edge.measure)
        decider = Decider(tensors, self._watch)
        for scope, deciding in self._deciding.items():
            for turn in turns[scope]:
                margins: dict[str, Any] = {}
                for node, title in deciding:
                    margins[node.writes[0]] = decider.see(self._use(node, title, turn, margins))
        leaves = {
            n: forest.decision(values[t].reshape(count, -1))
            for n, (forest, t) in self._forests.items()
            if len(values[t]) == count
        }
        return Trace({}, risks, decider.log.decisions() | leaves)

    def _turns(self, scope: Scope, values: Arrays) -> Iterator[Arrays]:
        """Yield a scope's tensors for each time that it ran."""
        if scope == MAIN:
            yield values
            return
        own = {name: values[scope.outer_name(name)] for name in self.wanted[scope]}
        if all(each.size for each in own.values()):
            turns = list(np.ndindex(next(iter(own.values())).shape[: scope.loops]))
            for turn in turns[:: 1 + len(turns) // _MOST_TURNS]:
                yield {
                    name: np.asarray(each[turn], self._dtype(name)) for name, each in own.items()
                }

    def _use(self, node: Node, title: str, values: Arrays, margins: dict[str, Any]) -> Use:
        role, (reads, writes) = str(node.operation.decision), _operands(node)
        given, attributes = (
            [values[name] if name else None for name in reads],
            attributes_of(node.own),
        )
        axis = attributes.get("axis", 0 if node.own.op_type.startswith("Arg") else -1)
        if node.own.op_type.startswith("Reduce"):
            listed = self._graph.constant(node.reads[1]).ravel().tolist() if node.reads[1:] else ()
            axis = tuple(attributes.get("axes", listed)) or None
        if role == "clip" and len(given) == 1:
            given += [attributes.get("min"), attributes.get("max")]
        return Use(
            role=role if attributes.get("largest", 1) else "smallest",
            site=partial(str, title),
            arguments=given,
            results=[values[name] for name in writes] or given[:1],
            margins=[margins.get(name) for name in reads],
            axis=axis,
        )

    def _is_numeric(self, node: Node) -> bool:
        """A reduction is of no use if its axes are not known."""
        types, names = self._graph.types, [n for part in _operands(node) for n in part if n]
        has_axes = (
            not node.own.op_type.startswith("Reduce")
            or set(node.reads[1:]) <= self._graph.constants.keys()
        )
        return has_axes and all(types.get(name, FLOATS[0]) in _NUMBERS for name in names)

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
        is_downcast = tensor in self._graph.downcast
        return format_of(str(self._graph.precision) if is_downcast else self._dtype(tensor).name)

    def _dtype(self, tensor: str) -> np.dtype[Any]:
        given = self._graph.types.get(tensor) or onnx.TensorProto.FLOAT
        dtype: np.dtype[Any] = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(given))
        return dtype


def _operands(node: Node) -> tuple[list[str], list[str]]:
    """Return the arguments and the results that the node's role reads."""
    role, given = node.operation.decision, list(node.own.input)
    if node.own.op_type == "Relu":
        # Its result has the same largest value, and can be exposed without undoing a fusion.
        return list(node.writes), []
    reads = given[:1] if role in _ONE_ARGUMENT else given[:3]
    return reads, [] if role in ("activation", "branch", "clip") else list(node.writes[-1:])
