"""Lays the branches of each If out in one list of nodes, so that the walk sees inside them."""

from collections.abc import Iterator
from typing import Any

import onnx
from onnx import helper

from tensorfuzz.models.onnx.graph import with_nested
from tensorfuzz.models.onnx.protos import subgraphs
from tensorfuzz.models.onnx.weights import attributes_of


class Flattened:
    """An If that is left in `nodes` hands one branch's result on. It reads that and the guard."""

    def __init__(self, graph: Any) -> None:
        self.stored: dict[str, Any] = {}
        """The tensors that the branches hold."""
        self.origins: dict[str, str] = {}
        """What the file calls a tensor that was renamed, since two branches may share a name."""
        self._taken = {*_made_in(graph), *(each.name for each in graph.input)}
        self.nodes = list(self._nodes(graph, ""))
        """Each with its guard, if it has one: the tensor that is true when it is to run."""

    def _nodes(self, graph: Any, guard: str) -> Iterator[tuple[Any, str]]:
        for node in graph.node:
            if guard and node.op_type == "Constant" and node.attribute[0].name == "value":
                self.stored[node.output[0]] = node.attribute[0].t
            elif node.op_type == "If":
                yield from self._branch(node, "then_branch", "Identity", guard)
                yield from self._branch(node, "else_branch", "Not", guard)
            else:
                yield node, guard

    def _branch(self, node: Any, key: str, test: str, outer: str) -> Iterator[tuple[Any, str]]:
        guard, body = f"{node.output[0]}/{key}", onnx.GraphProto()
        body.CopyFrom(attributes_of(node)[key])
        renamed = {name: f"{guard}/{name}" for name in _made_in(body) if name in self._taken}
        _rename(body, renamed)
        self._taken.update(_made_in(body))
        self.origins |= {new: old for old, new in renamed.items()}
        self.stored |= {each.name: each for each in body.initializer}
        yield helper.make_node(test, node.input, [guard], node.name), outer
        yield from self._nodes(body, guard)
        for result, name in zip(body.output, node.output, strict=True):
            if name:
                yield helper.make_node("If", [result.name, guard], [name], node.name), guard


def _made_in(graph: Any) -> list[str]:
    made = [name for node in graph.node for name in node.output if name]
    return [*made, *(each.name for each in graph.initializer)]


def _rename(body: Any, renamed: dict[str, str]) -> None:
    nodes = list(with_nested(body.node))
    for node in nodes:
        for names in (node.input, node.output):
            names[:] = [renamed.get(name, name) for name in names]
    for graph in (body, *(inner for node in nodes for inner in subgraphs(node))):
        for each in (*graph.initializer, *graph.input, *graph.output, *graph.value_info):
            each.name = renamed.get(each.name, each.name)
