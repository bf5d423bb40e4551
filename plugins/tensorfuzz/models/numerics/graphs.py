"""Chooses the edges that are worth watching in a graph, whatever its framework."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tensorfuzz.models.numerics.decisions import CARRIERS, GIVE_MARGINS, matters
from tensorfuzz.models.numerics.edges import RESULT, Call, Edge
from tensorfuzz.models.numerics.operations import Operation

LARGEST_MASK = 2**16  # A larger constant is taken for weights, and is not searched for infinities.
_SHAPE_ONLY = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")


class Node(NamedTuple):
    """Tensors go by their names."""

    operation: Operation
    reads: Sequence[str]
    writes: Sequence[str]
    own: Any
    """The framework's object."""

    def tensors(self, edge: Edge) -> list[str]:
        return [self.writes[0] if at == RESULT else self.reads[at] for at in edge.reads]


def downstream(nodes: Iterable[Node], sources: Iterable[str]) -> set[str]:
    reached = set(sources)
    for node in nodes:
        if node.operation.kind not in _SHAPE_ONLY and reached.intersection(node.reads):
            reached.update(node.writes)
    return reached


def watched_edges(
    nodes: Sequence[Node],
    inputs: Iterable[str],
    masks: Iterable[str],
    call_of: Callable[[Node], Call | None],
) -> Iterator[tuple[Node, Edge]]:
    """`masks` are the infinite constants. `call_of` gives None for a node to pass over."""
    moved, feeding = downstream(nodes, inputs), set[str]()
    for node in reversed(nodes):
        if node.operation.limited or feeding.intersection(node.writes):
            feeding.update(node.reads)
    matters = {"always": moved, "feeding": feeding, "masked": downstream(nodes, masks)}
    for node in nodes:
        for edge in (
            rule(call) if (rule := node.operation.edges) and (call := call_of(node)) else ()
        ):
            if node.writes[0] in matters[edge.when] and moved.intersection(node.tensors(edge)):
                yield node, edge


def deciding_nodes(
    nodes: Sequence[Node], inputs: Iterable[str], watch: Collection[str]
) -> list[Node]:
    """Return those that decide on what an input affects, and those that hand a margin on."""
    moved, with_margins, chosen = downstream(nodes, inputs), set[str](), []
    for node in nodes:
        role = node.operation.decision
        carries = role in CARRIERS and not with_margins.isdisjoint(node.reads)
        if carries or (matters(role, watch) and not moved.isdisjoint(node.reads)):
            chosen.append(node)
            with_margins.update(node.writes if carries or role in GIVE_MARGINS else ())
    return chosen
