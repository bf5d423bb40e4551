"""Brings the tensors of a graph's loops and branches out to where a session can fetch them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import onnx
from onnx import TensorProto, helper

from tensorfuzz.models.numerics.graphs import Node
from tensorfuzz.models.numerics.operations import find
from tensorfuzz.models.onnx.graph import reads_of
from tensorfuzz.models.onnx.protos import subgraphs

_HANDING_IN = find("onnx", "handing in")


class Scope(NamedTuple):
    """The main graph, or the body of a loop or branch."""

    path: str = ""
    loops: int = 0
    """How many it lies in. Its tensors come out with an axis for the turns of each."""

    def outer_name(self, tensor: str) -> str:
        return self.path + tensor

    def inner(self, node: Any, number: int) -> "Scope | None":
        if node.op_type not in ("Loop", "Scan", "If") or (node.op_type == "If" and self.loops):
            return None  # The turns of a loop must all give one shape.
        return Scope(f"{self.path}{node.output[0]}[{number}]/", self.loops + (node.op_type != "If"))


MAIN = Scope()


def every_node(graph: Any, scope: Scope = MAIN) -> Iterator[tuple[Node, Scope]]:
    for node in graph.node:
        reads, results = reads_of(node), list[str]()
        for number, body in enumerate(subgraphs(node)):
            if inner := scope.inner(node, number):
                taken = [each.name for each in body.input]
                if node.op_type == "Loop":  # The first two are its counter and its condition.
                    taken = taken[2:]
                yield Node(_HANDING_IN, reads, taken or [""], node), inner
                yield from every_node(body, inner)
                results += [each.name for each in body.output]
        yield Node(find("onnx", node.op_type), reads + results, node.output, node), scope


def exposing(model: Any, wanted: Mapping[Scope, Sequence[str]]) -> bytes:
    """Return the model with these tensors for its outputs. Nested ones come out as float64."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    names = [*wanted.get(MAIN, ()), *_lift(copy.graph, MAIN, wanted)]
    del copy.graph.output[:]
    copy.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return bytes(copy.SerializeToString())


def _lift(graph: Any, scope: Scope, wanted: Mapping[Scope, Sequence[str]]) -> list[str]:
    """Return the outer names of what this graph's loops and branches now give."""
    lifted = []
    for node in graph.node:
        bodies = [(body, scope.inner(node, at)) for at, body in enumerate(subgraphs(node))]
        given = [_give(body, inner, wanted) if inner else {} for body, inner in bodies]
        names = [name for each in given for name in each]
        for (body, _), own in zip(bodies, given, strict=True):
            for name in names:
                if name not in own:  # It belongs to the other branch.
                    nothing = helper.make_tensor("nothing", TensorProto.DOUBLE, [0], [])
                    body.node.append(
                        helper.make_node("Constant", [], [f"{name}/absent"], value=nothing)
                    )
                body.output.append(
                    helper.make_tensor_value_info(
                        own.get(name, f"{name}/absent"), TensorProto.DOUBLE, None
                    )
                )
        for attribute in (a for a in node.attribute if a.name.startswith("scan_output_")):
            attribute.ints.extend([0] * len(names))
        node.output.extend(name + "'" * scope.path.count("[") for name in names)
        lifted += names
    return lifted


def _give(body: Any, scope: Scope, wanted: Mapping[Scope, Sequence[str]]) -> dict[str, str]:
    """Return each outer name, with the name that the tensor has in this body."""
    primes = "'" * scope.path.count("[")
    found = {name: name + primes for name in _lift(body, scope, wanted)}
    for tensor in wanted.get(scope, ()):
        name = scope.outer_name(tensor)
        found[name] = name + primes
        body.node.append(helper.make_node("Cast", [tensor], [found[name]], to=TensorProto.DOUBLE))
    return found
